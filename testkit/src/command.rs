//! Runs the programs that tests need beside their ranks.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

/// The command of a line whose words have spaces between them.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Keeps the user's settings and profile away from a test.
pub fn clear_settings(command: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"UNISONO_")) {
        command.env_remove(name);
    }
    command.env("UNISONO_PROFILE", "none")
}

/// So that no process outlives a test that is killed.
pub fn die_with_this_thread(command: &mut Command) -> &mut Command {
    // SAFETY: the hook makes one system call.
    unsafe {
        command.pre_exec(|| match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    }
}

/// Puts a rank's code at the same address in every job, so that an emulator translates it only once.
/// Mappings begin below the stack's limit, so each rank still has its buffers at addresses of its own.
pub(crate) fn fix_addresses(command: &mut Command, rank: u32) {
    const STEP: u64 = 257 << 20;
    let stack = libc::rlimit { rlim_cur: STEP * (1 + u64::from(rank)), rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the hook makes two system calls.
    unsafe {
        command.pre_exec(move || {
            let has_failed = libc::personality(libc::ADDR_NO_RANDOMIZE as libc::c_ulong) < 0
                || libc::setrlimit(libc::RLIMIT_STACK, &stack) < 0;
            if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    };
}

pub fn is_root() -> bool {
    // SAFETY: it takes no pointer.
    unsafe { libc::geteuid() == 0 }
}

/// Whether this is the guest of `hwtests/softroce-vm`, which is slow, and whose network a test may break.
pub fn is_in_vm() -> bool {
    env::var_os("SOFTROCE_VM").is_some()
}
