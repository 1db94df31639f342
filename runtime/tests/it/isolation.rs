//! Ranks that the system keeps apart.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::{io, thread};

use unisono::{Context, ErrorKind};

use crate::harness::{Job, Mechanism, assert_fails, assert_sums, messages, rank, signals, skip, team_of};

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

/// Gives this thread a network namespace of its own.
fn leave_the_network() -> io::Result<()> {
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNET) })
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

#[test]
fn teams_that_span_nodes_are_declined_alike_and_local_teams_work() {
    if !is_allowed(leave_the_network) {
        return;
    }
    Job::new(4).run_bare(|| {
        if rank() == 1 {
            leave_the_network().unwrap();
            signals::publish("thread", std::fs::read_link("/proc/thread-self").unwrap().display());
        } else if rank() == 3 {
            let namespace = File::open(format!("/proc/{}/ns/net", signals::wait("thread"))).unwrap();
            // SAFETY: the descriptor is open.
            checked(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }).unwrap();
        }
        let context = Context::new().unwrap();
        assert_fails(context.world().barrier(), ErrorKind::Unsupported, &["spans nodes"]);
        // Even a rank with a bad argument declines as the others do.
        assert_fails(context.world().fanin(rank() * 2), ErrorKind::Unsupported, &["spans nodes"]);
        assert_eq!(context.stats().declined.values().sum::<u64>(), 2);
        assert_sums(&team_of(&context, &[rank() % 2, rank() % 2 + 2]), LONG);
    });
}
