//! Builds integration tests that run outside cargo.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// The binaries of those integration tests, in that order.
pub fn build(shell: &Shell, profile: &str, names: &[String]) -> Result<Vec<PathBuf>> {
    let options = names.iter().flat_map(|name| ["--test", name]);
    // With the features of the whole workspace, what the `rust` tier has built serves again.
    let build = cmd!(shell, "cargo test --workspace --no-run --profile {profile} {options...}")
        .args(["--message-format", "json-render-diagnostics"]);
    let messages: Vec<Value> =
        build.read()?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let find = |name: &String| {
        let is_it = |target: &Value| target["name"] == **name && target["kind"][0] == "test";
        let binary = messages
            .iter()
            .find(|message| is_it(&message["target"]))
            .and_then(|message| message["executable"].as_str());
        binary.map(PathBuf::from).with_context(|| format!("cargo did not build the test {name}"))
    };
    names.iter().map(find).collect()
}

/// What cargo says of the workspace.
pub fn metadata(shell: &Shell) -> Result<Value> {
    Ok(serde_json::from_str(&cmd!(shell, "cargo metadata --no-deps --format-version 1").read()?)?)
}
