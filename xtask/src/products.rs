//! Builds the command and the C libraries, and finds them through cargo's messages.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// The profile in which tests run.
pub const DEV: &str = "dev";
const PACKAGES: [&str; 4] = ["unisono-cli", "unisono-mpi", "unisono-ucc", "unisono-shmem"];

pub struct Products {
    messages: Vec<Value>,
}

impl Products {
    pub fn build(shell: &Shell, profile: &str, features: Option<&str>) -> Result<Self> {
        let selection = match profile {
            // With the features of `cargo test --workspace`, what that has built serves again.
            DEV => vec!["--workspace", "--lib", "--bin", "unisono", "--test", "cli"],
            _ => PACKAGES.into_iter().flat_map(|name| ["--package", name]).collect(),
        };
        let features = features.into_iter().flat_map(|features| ["--features", features]);
        let build = cmd!(shell, "cargo build --profile {profile} {selection...} {features...}");
        Ok(Self::from_messages(&build.args(["--message-format", "json-render-diagnostics"]).read()?))
    }

    pub fn from_messages(lines: &str) -> Self {
        Self { messages: lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect() }
    }

    /// Where cargo has put a file, which depends on its target directory and configuration.
    pub fn file(&self, name: &str) -> Result<&Path> {
        let files = self.messages.iter().filter_map(|message| message["filenames"].as_array()).flatten();
        let mut paths = files.filter_map(Value::as_str).map(Path::new);
        paths.find(|path| path.ends_with(name)).with_context(|| format!("cargo did not build {name}"))
    }

    /// Where a package's build script has put its files.
    pub fn generated(&self, package: &str) -> Result<&Path> {
        let mark = format!("#{package}@");
        self.of_packages(|id| id.contains(&mark))
            .find_map(|message| message["out_dir"].as_str().map(Path::new))
            .with_context(|| format!("cargo did not run the build script of {package}"))
    }

    /// The source folders of other people's crates that went into the build.
    pub fn dependencies(&self) -> BTreeSet<PathBuf> {
        let manifests = self.of_packages(|id| !id.starts_with("path+"));
        manifests
            .filter_map(|message| Some(Path::new(message["manifest_path"].as_str()?).parent()?.into()))
            .collect()
    }

    fn of_packages(&self, has_id: impl Fn(&str) -> bool) -> impl Iterator<Item = &Value> {
        self.messages.iter().filter(move |message| message["package_id"].as_str().is_some_and(&has_id))
    }
}
