//! Two ranks as threads, each on a core of its own.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Runs `rank` with its number and its input, and returns what rank 0 does.
pub fn on_two_cores<I: Send, R: Send>(
    inputs: impl IntoIterator<Item = I>,
    rank: impl Fn(usize, I) -> R + Sync,
) -> R {
    let allowed = sched_getaffinity(None).expect("a process may ask for its own cores");
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(2).collect();
    assert_eq!(cpus.len(), 2, "this benchmark needs two cores");
    let pinned = &|me: usize, input: I| {
        let mut only = CpuSet::new();
        only.set(cpus[me]);
        sched_setaffinity(None, &only).expect("the core is among those allowed");
        rank(me, input)
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = inputs
            .into_iter()
            .enumerate()
            .map(|(me, input)| scope.spawn(move || pinned(me, input)))
            .collect();
        ranks.into_iter().next().expect("there is a rank 0").join().expect("rank 0 finishes")
    })
}
