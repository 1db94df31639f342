//! The tier in which real launchers start jobs.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::summary::skip;
use crate::{conda, debian};

/// A package, whose service has the same name, and its program in `/usr/sbin`.
const DAEMONS: [(&str, &str); 3] = [("slurmctld", "slurmctld"), ("slurmd", "slurmd"), ("munge", "munged")];
/// Slurm loads libpmix by the name that only the development package has.
const TOOLS: [&str; 4] = ["slurm-client", "libpmix-dev", "pkg-config", "iproute2"];

pub fn install(shell: &Shell) -> Result<()> {
    conda::MPI.ensure(shell)?;
    conda::MPICH.ensure(shell)?;
    install_slurm(shell)
}

pub fn run(shell: &Shell) -> Result<()> {
    let _open_mpi = shell.push_env("MPI_PREFIX", conda::MPI.ensure(shell)?);
    let _mpich = shell.push_env("MPICH_PREFIX", conda::MPICH.ensure(shell)?);
    let slurm = install_slurm(shell);
    let filter = slurm.is_err().then_some(["--skip", "srun"]).into_iter().flatten();
    cmd!(shell, "cargo test --workspace --test cli -- --ignored launchers:: {filter...}").run()?;
    slurm?;
    cmd!(shell, "cargo test --workspace --test shmem -- --ignored srun pkg_config").run()?;
    Ok(cmd!(shell, "cargo test --workspace --test pmix_header -- --ignored").run()?)
}

fn install_slurm(shell: &Shell) -> Result<()> {
    if cmd!(shell, "id -u").read()? != "0" {
        return Err(skip("mpirun and mpiexec passed, but Slurm's daemons need root".to_owned()));
    }
    let absent = DAEMONS.iter().filter(|(_, program)| !Path::new("/usr/sbin").join(program).exists());
    let new_services: Vec<&str> = absent.map(|&(package, _)| package).collect();
    debian::ensure(shell, &[&DAEMONS.map(|(package, _)| package)[..], &TOOLS].concat())?;
    // Debian starts what it installs, now and at every boot. The tests run daemons of their own.
    for service in new_services {
        cmd!(shell, "update-rc.d {service} disable").run()?;
        cmd!(shell, "invoke-rc.d --quiet {service} stop").ignore_status().run()?;
    }
    Ok(())
}
