//! Ranks that the system keeps apart.

use std::process::Command;
use std::{io, thread};

use unisono::{Context, ErrorKind};

use crate::harness::{Mechanism, assert_fails, assert_sums, messages, rank, skip};

const LONG: usize = 1 << 20;

/// Makes this thread's `process_vm_readv` fail, as a container's default profile does.
fn forbid_cma() -> io::Result<()> {
    use libc::*;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, SYS_process_vm_readv as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ERRNO | EPERM as u32),
        step(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (on, unused): (c_ulong, c_ulong) = (1, 0);
    // SAFETY: the program is valid during the call.
    checked(unsafe {
        prctl(PR_SET_NO_NEW_PRIVS, on, unused, unused, unused);
        prctl(PR_SET_SECCOMP, c_ulong::from(SECCOMP_MODE_FILTER), &raw const program)
    })
}

fn checked(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Tries a change on a thread that then ends.
fn is_allowed(change: fn() -> io::Result<()>) -> bool {
    thread::spawn(change).join().unwrap().map_err(skip).is_ok()
}

#[test]
fn a_rank_that_is_refused_cma_is_served_through_the_ring() {
    if Mechanism::Cma.is_available() && is_allowed(forbid_cma) {
        Mechanism::Cma.job(2).env("UNISONO_ROUTE", "direct").run_bare(|| {
            if rank() == 1 {
                forbid_cma().unwrap();
                let reason = crate::harness::lack_of("cma").unwrap().to_string();
                assert!(reason.contains("the ring is used"), "{reason}");
            }
            let context = Context::new().unwrap();
            context.world().barrier().unwrap();
            assert_sums(&context.world(), LONG);
            let used = ["ring", "cma"].map(|mechanism| messages(&context, mechanism) > 0);
            assert_eq!(used, [rank() == 0, rank() == 1]);
        });
    }
}

#[test]
fn ranks_in_separate_pid_namespaces_use_the_ring_and_notice_a_departure() {
    const UNSHARE: [&str; 4] = ["unshare", "--map-root-user", "--pid", "--kill-child"];
    if !testkit::is_rank()
        && !Command::new(UNSHARE[0])
            .args(&UNSHARE[1..])
            .arg("true")
            .status()
            .is_ok_and(|status| status.success())
    {
        return skip("PID namespaces are not allowed");
    }
    Mechanism::Cma.job(2).under(&UNSHARE).run(|context| {
        context.world().barrier().unwrap();
        assert_sums(&context.world(), LONG);
        assert!(messages(context, "ring") > 0 && messages(context, "cma") == 0);
        if rank() == 1 {
            // SAFETY: the process ends here, with no farewell.
            unsafe { libc::_exit(0) };
        }
        assert_fails(context.world().barrier(), ErrorKind::PeerLost, &["rank 1 (", "has died"]);
    });
}
