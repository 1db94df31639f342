//! The Debian packages that tiers need.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::summary::skip;

/// Apt fails if it is started twice, so threads take turns. The flag says whether its lists have been renewed.
pub fn take_turn() -> MutexGuard<'static, bool> {
    static APT: Mutex<bool> = Mutex::new(false);
    APT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Installs those of `packages` that are missing. Only root can, so for others it skips the tier.
pub fn ensure(shell: &Shell, packages: &[&str]) -> Result<()> {
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !is_installed(shell, name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let has_apt = cmd!(shell, "apt-get --version").quiet().output().is_ok();
    if !has_apt || cmd!(shell, "id -u").read()? != "0" {
        return Err(skip(format!(
            "Debian packages are missing; as root, run `apt-get update && apt-get install --no-install-recommends {}`",
            missing.join(" ")
        )));
    }
    let _unattended = shell.push_env("DEBIAN_FRONTEND", "noninteractive");
    let mut has_lists = take_turn();
    if !*has_lists {
        cmd!(shell, "apt-get update").run()?;
        *has_lists = true;
    }
    // Another checkout may be installing too.
    cmd!(shell, "apt-get install -y --no-install-recommends -o DPkg::Lock::Timeout=300 {missing...}")
        .run()?;
    Ok(())
}

fn is_installed(shell: &Shell, package: &str) -> bool {
    let query = shell.cmd("dpkg-query").args(["-W", "-f", "${db:Status-Status}\n", package]);
    query.ignore_stderr().read().is_ok_and(|states| states.lines().any(|state| state == "installed"))
}
