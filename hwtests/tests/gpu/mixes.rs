//! Seeded mixes of all the ways to make a call, and of moments to give one up or to die.

use std::time::{Duration, Instant};
use std::{env, thread};

use testkit::faults::die;
use testkit::model::hash;
use testkit::{Job, assert_fails, duplicate, rank};
use unisono::cuda::Buffer;
use unisono::{Collective, Context, Destination, Error, ErrorKind, Members, Multi, Op, Source, Team};

use crate::driver::Graph;
use crate::gpus::{device, has_standins, on_gpus};

fn seed() -> u64 {
    env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// None on a real GPU, where no thread may free memory while another has a post pending.
fn jobs() -> Vec<Job> {
    if !has_standins() {
        return Vec::new();
    }
    let all = [
        on_gpus(Job::new(1), 1),
        on_gpus(Job::new(3), 2),
        on_gpus(Job::new(3), 3).env("STANDIN_LACKS", "peer,multicast"),
        on_gpus(Job::on_nodes(&[0, 1, 0, 1]), 4),
    ];
    all.map(|job| job.env("UNISONO_GPU_SCRATCH", "256k").env("UNISONO_TIMEOUT", "30")).into()
}

enum Memory {
    Host(Vec<u32>),
    Gpu(Buffer<u32>),
}

impl Memory {
    fn new(items: Vec<u32>, is_on_host: bool) -> Self {
        if is_on_host { Self::Host(items) } else { Self::Gpu(device().upload(&items).unwrap()) }
    }

    fn source(&self) -> Source<'_, u32> {
        match self {
            Self::Host(items) => items.into(),
            Self::Gpu(buffer) => Source::gpu(buffer),
        }
    }

    fn destination(&mut self) -> Destination<'_, u32> {
        match self {
            Self::Host(items) => items.into(),
            Self::Gpu(buffer) => Destination::gpu(buffer),
        }
    }

    fn read(&self) -> Vec<u32> {
        match self {
            Self::Host(items) => items.clone(),
            Self::Gpu(buffer) => buffer.read().unwrap(),
        }
    }
}

/// One rank's part in a call that all work out from its seed.
struct Trial {
    seed: u64,
    root: u32,
    /// What this rank sends to each, and receives from each, in an alltoallv.
    counts: Vec<usize>,
    source: Memory,
    result: Memory,
    expected: Vec<u32>,
}

impl Trial {
    const KINDS: u64 = 7;

    fn new(seed: u64, me: u32, size: u32) -> Self {
        let count = [0, 1, 700, 700, 3000, 70_000][hash(&[seed, 1]) as usize % 6];
        let root = (hash(&[seed, 2]) % u64::from(size)) as u32;
        let items =
            |from: u32, len: usize| (0..len as u32).map(move |at| (seed as u32 >> 8) + from * 77 + at);
        let sum = || (0..count as u32).map(|at| (0..size).map(|r| (seed as u32 >> 8) + r * 77 + at).sum());
        let between =
            |peer: u32| count * (hash(&[seed, me.min(peer).into(), me.max(peer).into()]) % 2) as usize;
        let mine = items(me, count).collect();
        let (source, expected): (Vec<_>, Vec<_>) = match seed % Self::KINDS {
            0 | 1 => (mine, sum().collect()),
            2 => (mine, items(root, count).collect()),
            3 => (mine, (0..size).flat_map(|from| items(from, count)).collect()),
            4 => (mine, sum().filter(|_| me == root).collect()),
            5 => (mine, (0..size).filter(|_| me == root).flat_map(|from| items(from, count)).collect()),
            _ => (
                (0..size).flat_map(|to| items(me * size + to, between(to))).collect(),
                (0..size).flat_map(|from| items(from * size + me, between(from))).collect(),
            ),
        };
        let is_on_host = hash(&[seed, 3]).is_multiple_of(3) && hash(&[seed, 4, me.into()]).is_multiple_of(2);
        let result =
            if matches!(seed % Self::KINDS, 1 | 2) { source.clone() } else { vec![0; expected.len()] };
        let [source, result] = [source, result].map(|items| Memory::new(items, is_on_host));
        Self { seed, root, counts: (0..size).map(between).collect(), source, result, expected }
    }

    fn collective(&mut self) -> Collective<'_> {
        let (source, result) = (self.source.source(), self.result.destination());
        let collective = match self.seed % Self::KINDS {
            0 => Collective::allreduce(source, result, Op::Sum),
            1 => Collective::allreduce_in_place(result, Op::Sum),
            2 => Collective::broadcast(result, self.root),
            3 => Collective::allgather(source, result),
            4 => Collective::reduce(source, result, Op::Sum, self.root),
            5 => Collective::gather(source, result, self.root),
            _ => Collective::alltoallv(
                source.with_blocks(&self.counts, None).unwrap(),
                result.with_blocks(&self.counts, None).unwrap(),
            ),
        };
        match hash(&[self.seed, 5]) % 6 {
            tag @ 0..2 => collective.tag(tag as u32),
            _ => collective,
        }
    }
}

/// A few calls at once, each made in a way of this rank's own choosing, beside a message round the ring.
fn run_batch(context: &Context<Multi>, team: &Team<Multi>, seed: u64) {
    let (me, size, streams) = (team.rank(), team.size(), [(); 2].map(|()| device().stream().unwrap()));
    let mut trials: Vec<_> = (0..4).map(|index| Trial::new(hash(&[seed, index]), me, size)).collect();
    let len = [5, 70_000][seed as usize % 2];
    let [sent, mut received] = [me, size]
        .map(|item| Memory::new(vec![item; len], hash(&[seed, me.into(), item.into()]).is_multiple_of(4)));
    let (next, previous) =
        (team.endpoint((me + 1) % size).unwrap(), team.endpoint((me + size - 1) % size).unwrap());
    let outcome = context.scope(|scope| {
        if size > 1 {
            scope.send(&next, 0, sent.source())?;
            scope.receive(&previous, 0, received.destination())?;
        }
        // NCCL may wait for a stream that is posted on after it has been chosen.
        let ways = if hash(&[seed, 6]).is_multiple_of(2) { [0, 1, 1] } else { [0, 2, 3] };
        trials.iter_mut().try_for_each(|trial| match ways[hash(&[trial.seed, me.into()]) as usize % 3] {
            0 => team.run(trial.collective()),
            1 => scope.post(team, trial.collective()).map(drop),
            way => scope.post_on(team, &streams[way - 2], trial.collective()).map(drop),
        })
    });
    outcome.unwrap();
    assert!(size == 1 || received.read() == vec![(me + size - 1) % size; len]);
    trials.iter().for_each(|trial| assert!(trial.result.read() == trial.expected, "seed {}", trial.seed));
}

#[test]
fn threads_mix_blocking_posted_and_streamed_calls_on_teams_that_come_and_go() {
    for job in jobs() {
        job.run_bare(|| {
            let context = Context::builder().build_multi().unwrap();
            thread::scope(|threads| {
                for lane in 0..2 {
                    let (context, world) = (&context, context.world());
                    threads.spawn(move || {
                        for round in 0..3 {
                            let team = world
                                .subteam_with_id(
                                    Members::Strided { start: 0, stride: 1, size: world.size() },
                                    lane,
                                )
                                .unwrap();
                            (0..3).for_each(|batch| {
                                run_batch(context, &team, hash(&[seed(), lane, round, batch]))
                            });
                        }
                    });
                }
            });
            context.world().barrier().unwrap();
        });
    }
}

#[test]
fn a_call_given_up_at_any_moment_ends_on_all_and_leaves_its_buffers_alone() {
    for job in jobs().into_iter().skip(1) {
        job.run(|context| {
            let (world, stream) = (context.world(), device().stream().unwrap());
            for round in 0..15 {
                let (team, seed) = (duplicate(&world), hash(&[seed(), round]));
                let mut trial = Trial::new(seed, rank(), world.size());
                let gives_up = hash(&[seed, 7]) % u64::from(world.size()) == u64::from(rank());
                let patience = Duration::from_micros(hash(&[seed, 8]) % (200 << (round % 8)));
                let outcome = context.scope(|scope| {
                    let request = match hash(&[seed, 9, rank().into()]) % 4 {
                        0 => scope.post_on(&team, &stream, trial.collective()),
                        _ => scope.post(&team, trial.collective()),
                    }?;
                    let start = Instant::now();
                    while gives_up && request.test().is_none() {
                        if start.elapsed() > patience {
                            return Err(Error::new(ErrorKind::Aborted, "enough"));
                        }
                    }
                    Ok(())
                });
                let at_the_end = trial.result.read();
                match outcome {
                    Ok(()) => assert!(at_the_end == trial.expected, "seed {seed}"),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Aborted, "{error}"),
                }
                stream.synchronize().unwrap();
                world.barrier().unwrap();
                assert!(trial.result.read() == at_the_end, "seed {seed}");
            }
        });
    }
}

#[test]
fn a_graph_runs_beside_other_calls_until_a_rank_is_killed() {
    for (number, job) in (0..).zip(jobs()).skip(1) {
        job.losing(1, libc::SIGKILL).run_bare(|| {
            let context = Context::builder().build_multi().unwrap();
            let (world, stream, seed) =
                (context.world(), device().stream().unwrap(), hash(&[seed(), number]));
            let trial = |index| Trial::new(hash(&[seed, index]), rank(), world.size());
            let mut captured = world.persistent(trial(0), |trial| Ok(trial.collective()));
            // SAFETY: only the graph uses the buffers.
            let graph = Graph::capture(&stream, || unsafe { captured.capture(&stream) }.unwrap());
            let round = |index| {
                if index == 4 && rank() == 1 {
                    thread::spawn(move || (thread::sleep(Duration::from_micros(seed % 20_000)), die()));
                }
                let mut trial = trial(index);
                graph.launch(&stream);
                let outcome = world.run(trial.collective());
                stream.synchronize().unwrap();
                outcome.map(|()| assert!(trial.result.read() == trial.expected, "seed {}", trial.seed))
            };
            let outcome = (1..).map(round).find(Result::is_err).unwrap();
            assert_fails(outcome, ErrorKind::PeerLost, &["rank 1 ("]);
        });
    }
}
