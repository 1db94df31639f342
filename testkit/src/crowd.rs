//! What peers cost that a rank never talks to.

use unisono::{Bootstrap, Context, ContextRank, Result};

use crate::Traffic;

const CROWD: u32 = 100_000;
const MOST_BYTES: f64 = 256.0;

/// Makes a job of two ranks look larger. Every further rank has the other one's address.
struct Crowd {
    pair: Box<dyn Bootstrap + Send>,
    size: u32,
}

impl Bootstrap for Crowd {
    fn rank(&self) -> ContextRank {
        self.pair.rank()
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let both = self.pair.allgather(mine)?;
        let other = &both[(1 - self.rank().index()) * mine.len()..][..mine.len()];
        Ok([both.clone(), other.repeat(self.size as usize - 2)].concat())
    }
}

/// The bytes that all threads have from the allocator.
fn allocated() -> f64 {
    // SAFETY: it takes no pointer.
    let usage = unsafe { libc::mallinfo2() };
    (usage.uordblks + usage.hblkhd) as f64
}

/// Both ranks of a job on two nodes call this. It prints the bytes for each peer.
pub fn a_peer_not_talked_to_is_cheap(transports: &str) {
    let [(few, _), (many, context)] = [2, CROWD].map(|size| {
        let (mut crowd, before) = (Crowd { pair: unisono::launch::join().unwrap(), size }, allocated());
        let context = Context::builder().bootstrap(&mut crowd).build().unwrap();
        (allocated() - before, context)
    });
    let each = (many - few) / f64::from(CROWD);
    eprintln!("a peer takes {each:.0} bytes on {transports}");
    assert!((16.0..MOST_BYTES).contains(&each));

    let pair = crate::team_of(&context, &[0, 1]);
    (0..40).for_each(|_| crate::assert_works(&pair));
    Traffic::among(&context, pair).assert_only(transports);

    let world = context.world();
    forbid_system_calls(|| {
        (0..CROWD).for_each(|rank| drop(std::hint::black_box(world.endpoint(rank).unwrap())))
    });
}

/// Runs `work` in a child that the kernel kills at any system call but `read`, `write` and `exit`.
fn forbid_system_calls(work: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the child runs only `work`, which takes no lock, and then exits.
    unsafe {
        match libc::fork() {
            0 => {
                let refused = libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT as libc::c_ulong);
                work();
                libc::syscall(libc::SYS_exit, refused);
            }
            child => _ = libc::waitpid(child, &mut status, 0),
        }
    }
    assert_eq!(status, 0, "it made a system call, or the kernel has no seccomp");
}
