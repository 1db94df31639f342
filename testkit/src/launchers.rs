//! Other projects' launchers, which `cargo xtask test launchers` installs.

use std::env;
use std::process::{Command, Stdio};

use crate::{clear_settings, command, is_in_vm, output_of};

thread_local! {
    /// Its first use gives this thread, and all that it starts, a network with only loopback. That takes root.
    static HAS_OWN_NETWORK: bool = {
        // SAFETY: it changes nothing but this thread's network.
        let has_own = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
        if has_own {
            output_of(&mut command("ip link set lo up"));
        }
        has_own
    };
}

pub fn leave_the_network() -> bool {
    HAS_OWN_NETWORK.with(|&has_own| has_own)
}

/// A launcher's command line, which cannot hang.
pub fn launcher(program: &str, options: &str) -> Command {
    let mut command = Command::new("timeout");
    clear_settings(&mut command).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let seconds = if is_in_vm() { "900" } else { "120" };
    command.args(["--kill-after=10", seconds, program]).args(options.split_whitespace());
    command
}

pub fn installed(prefix: &str, file: &str) -> String {
    let prefix = env::var(prefix).expect("no MPI is named; run `cargo xtask test launchers`");
    format!("{prefix}/{file}")
}

pub fn mpirun(options: &str) -> Command {
    leave_the_network();
    let options = format!(
        "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm {options}"
    );
    launcher(&installed("MPI_PREFIX", "bin/mpirun"), &options)
}

pub fn mpiexec(options: &str) -> Command {
    leave_the_network();
    let mut command = launcher(
        &installed("MPICH_PREFIX", "bin/mpiexec"),
        &format!("-launcher fork -hosts localhost {options}"),
    );
    command.env("UCX_TLS", "self,sm");
    command
}
