//! The tiers of tests.

use std::env;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::dist::check;
use crate::networks::{self, OVER_VERBS};
use crate::summary::require;
use crate::{conda, debian, launchers, lint, ptx};

pub struct Tier {
    pub name: &'static str,
    /// Whether it runs when no tier is named.
    is_default: bool,
    /// Fetches what `run` will need, while earlier tiers run. That asks again, and reports what is lacking.
    pub install: fn(&Shell) -> Result<()>,
    pub run: fn(&Shell) -> Result<()>,
}

const TIERS: &[Tier] = &[
    Tier { name: "lint", is_default: true, install: lint::install, run: lint::run },
    Tier { name: "ptx", is_default: true, install: ptx::install, run: ptx::check },
    Tier { name: "rust", is_default: true, install: nothing, run: rust },
    Tier { name: "mpi", is_default: true, install: install_mpi, run: mpi },
    Tier {
        name: "namespaces",
        is_default: true,
        install: networks::install_tools,
        run: networks::namespaces,
    },
    Tier { name: "rdma", is_default: true, install: networks::install_verbs, run: networks::rdma },
    Tier { name: "launchers", is_default: true, install: launchers::install, run: launchers::run },
    Tier { name: "archive", is_default: true, install: check::install, run: check::dev_archive },
    Tier { name: "aarch64", is_default: false, install: nothing, run: aarch64 },
    Tier { name: "sharp", is_default: false, install: nothing, run: sharp },
    Tier { name: "dist", is_default: false, install: check::install, run: check::release },
    Tier { name: "browser", is_default: false, install: install_browser, run: browser },
];

fn nothing(_: &Shell) -> Result<()> {
    Ok(())
}

/// The tiers of those names, or the default set.
pub fn select(names: &[&str]) -> Result<Vec<&'static Tier>> {
    if names.is_empty() {
        return Ok(TIERS.iter().filter(|tier| tier.is_default).collect());
    }
    let known = TIERS.iter().map(|tier| tier.name).collect::<Vec<_>>().join(", ");
    let find = |name: &&str| {
        let tier = TIERS.iter().find(|tier| tier.name.eq_ignore_ascii_case(name));
        tier.with_context(|| format!("unknown tier {name:?}; the tiers are {known}"))
    };
    names.iter().map(find).collect()
}

fn rust(shell: &Shell) -> Result<()> {
    // The tests would otherwise build the C libraries one by one, beside an idle core.
    cmd!(shell, "cargo build --workspace --lib --bins --tests --examples").run()?;
    Ok(cmd!(shell, "cargo test --workspace --no-fail-fast").run()?)
}

/// The tier `rust` runs the same tests with the adapter's C in a library. Building that in rebuilds much.
fn sharp(shell: &Shell) -> Result<()> {
    with_sharp(shell, cmd!(shell, "cargo test --workspace --features sharp --test sharp"))
}

fn install_browser(shell: &Shell) -> Result<()> {
    debian::ensure(shell, &["chromium"])
}

fn browser(shell: &Shell) -> Result<()> {
    install_browser(shell)?;
    Ok(cmd!(shell, "cargo test --workspace --test cli -- --ignored report::").run()?)
}

pub fn with_sharp(shell: &Shell, cargo: Cmd<'_>) -> Result<()> {
    Ok(cargo.env("SHARP_HOME", shell.current_dir().join("hwtests/standins/sharp")).run()?)
}

fn install_mpi(shell: &Shell) -> Result<()> {
    [conda::MPI, conda::MPICH, conda::FORTRAN].iter().try_for_each(|needed| needed.ensure(shell).map(drop))
}

fn mpi(shell: &Shell) -> Result<()> {
    let _prefix = shell.push_env("MPI_PREFIX", conda::MPI.ensure(shell)?);
    cmd!(shell, "cargo test --workspace --test ucc -- --ignored --skip {OVER_VERBS}").run()?;
    cmd!(shell, "cargo test --workspace --test shmem -- --ignored mpi").run()?;
    let mut preload = cmd!(shell, "cargo test --workspace --test mpi -- --ignored")
        .env("MPICH_PREFIX", conda::MPICH.ensure(shell)?)
        .env("FORTRAN_PREFIX", conda::FORTRAN.ensure(shell)?);
    if shell.var_os("TEST_THOROUGHLY").is_some() {
        debian::ensure(shell, &["libopenmpi-dev", "openmpi-bin"])?;
        preload = preload.env("IMPI_PREFIX", conda::INTEL_MPI.ensure(shell)?);
    }
    Ok(preload.run()?)
}

fn aarch64(shell: &Shell) -> Result<()> {
    const LINKER: &str = "aarch64-linux-gnu-gcc";
    const SYSROOT: &str = "/usr/aarch64-linux-gnu";
    require(shell, "qemu-aarch64", "install Debian's qemu-user")?;
    require(shell, LINKER, "install Debian's gcc-aarch64-linux-gnu")?;
    let tools = conda::CROSS_RUST.ensure(shell)?.join("bin");
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([tools.clone()].into_iter().chain(env::split_paths(&path)))?;
    let packages = ["unisono-core", "unisono-reduce", "unisono-memory", "unisono-shm", "unisono"];
    let packages = packages.into_iter().flat_map(|package| ["-p", package]);
    let test =
        cmd!(shell, "{tools}/cargo test --no-fail-fast --target aarch64-unknown-linux-gnu {packages...}")
            .env("PATH", path)
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", LINKER)
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", format!("qemu-aarch64 -L {SYSROOT}"))
            // For the ranks that tests start, which the runner's option does not reach.
            .env("QEMU_LD_PREFIX", SYSROOT);
    Ok(test.run()?)
}
