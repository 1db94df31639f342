//! Every collective on every route and mechanism, against the serial oracle.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::task::Poll;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unisono::raw::Task;
use unisono::{Collective, Context, Kind, Op, Result, Team};
use unisono_algorithms::Algorithm;

use crate::harness::{Job, Mechanism, calls, messages, rank};
use crate::model::{Arithmetic, Case, Participant, arithmetics, cases, draw, routes};

const SLOT_BYTES: usize = 24;
const POOL_BLOCK_BYTES: usize = 64 << 10;
/// How often a call that can be restarted is.
const STARTS: u64 = 3;

#[derive(Clone, Copy, Debug)]
enum Mode {
    Blocking,
    Posted,
    Persistent,
    /// As a C front end does it.
    Prepared,
}

/// One rank's run through a series of cases, which is the same on all ranks.
struct Suite<'a> {
    context: &'a Context,
    world: Team,
    mechanism: Mechanism,
    runner: TestRunner,
}

fn fragment_bytes() -> usize {
    unisono_shm::capabilities(1.0).fragment_bytes
}

fn around(bytes: usize) -> Range<usize> {
    bytes - 20..bytes + 20
}

/// Block sizes on both sides of each size at which something changes.
fn edges() -> BoxedStrategy<usize> {
    prop_oneof![
        4 => around(SLOT_BYTES),
        4 => 1..3000_usize,
        1 => around(fragment_bytes()),
        1 => around(fragment_bytes() / 2),
        1 => 1..3 * fragment_bytes(),
    ]
    .boxed()
}

impl<'a> Suite<'a> {
    fn new(context: &'a Context, mechanism: Mechanism) -> Self {
        let world = context.world();
        let rng_seed = RngSeed::Fixed(u64::from(world.size()));
        Self { context, world, mechanism, runner: TestRunner::new(Config { rng_seed, ..Config::default() }) }
    }

    fn on_every_route(&mut self, repeats: usize, bytes: impl Fn(Kind) -> BoxedStrategy<usize>) {
        for (kind, route) in routes() {
            (0..repeats).for_each(|_| self.try_one(kind, route, arithmetics(kind), bytes(kind)));
        }
    }

    fn try_one(
        &mut self,
        kind: Kind,
        route: Option<Algorithm>,
        arithmetic: impl Strategy<Value = Arithmetic>,
        bytes: impl Strategy<Value = usize>,
    ) {
        let all = cases(kind, self.world.size() as usize, arithmetic, bytes);
        let served = std::iter::repeat_with(|| draw(&mut self.runner, &all))
            .find(|case| route.is_none_or(|route| case.is_served_by(route)));
        let modes = vec![Mode::Blocking, Mode::Posted, Mode::Persistent, Mode::Prepared];
        let (case, mode) = (served.unwrap(), draw(&mut self.runner, select(modes)));
        let route = route.map(|route| route.to_string());
        self.world.force_route(route.as_deref()).unwrap();
        let before = calls(self.context, kind, route.as_deref());
        let _note = NoteOnPanic(&route, mode, &case);
        let starts = self.run(&case, mode).unwrap();
        assert_eq!(calls(self.context, kind, route.as_deref()), before + starts);
    }

    /// Returns how often the call was started.
    fn run(&self, case: &Case, mode: Mode) -> Result<u64> {
        let allocate = |len| self.mechanism.allocate(self.context, len);
        let mut mine = Participant::new(case, self.world.rank() as usize, &allocate);
        match mode {
            Mode::Blocking => self.world.run(collective(&mut mine))?,
            Mode::Posted => {
                self.context.scope(|scope| scope.post(&self.world, collective(&mut mine)).map(drop))?
            }
            Mode::Persistent => {
                let mut persistent = self.world.persistent(mine, |mine| Ok(collective(mine)));
                for _ in 0..STARTS {
                    persistent.wait()?.refill();
                    persistent.start()?;
                    persistent.wait()?.check();
                }
                return Ok(STARTS);
            }
            Mode::Prepared => return self.restart_one_task(&mine).map(|()| STARTS),
        }
        mine.check();
        Ok(1)
    }

    fn restart_one_task(&self, mine: &Participant) -> Result<()> {
        thread_local!(static OUTCOME: Cell<Option<Result<()>>> = const { Cell::new(None) });
        let call = mine.call();
        let mut place = MaybeUninit::uninit();
        // SAFETY: the call and its buffers outlive the task, which is written if this succeeds.
        let mut task = unsafe { self.world.prepare(&call, &mut place).map(|()| place.assume_init()) }?;
        let note = |_: NonNull<Task>, outcome| OUTCOME.set(Some(outcome));
        for _ in 0..STARTS {
            mine.refill();
            // SAFETY: the task is left alone until its callback has been called.
            let mut state = unsafe { self.world.start(NonNull::from(&mut task), true, note) };
            while state.is_pending() {
                self.context.progress();
                std::thread::yield_now();
                state = OUTCOME.take().map_or(Poll::Pending, Poll::Ready);
            }
            _ = state?;
            mine.check();
        }
        Ok(())
    }

    /// Fails unless some rank has sent by each of these.
    fn assert_used(&self, mechanisms: &[&str]) {
        self.world.force_route(None).unwrap();
        let mut sent: Vec<_> = mechanisms.iter().map(|name| messages(self.context, name)).collect();
        sent.chunks_mut(1).for_each(|count| self.world.allreduce_in_place(count, Op::Sum).unwrap());
        assert!(self.world.size() == 1 || !sent.contains(&0), "{mechanisms:?} sent {sent:?}");
    }
}

fn collective(mine: &mut Participant) -> Collective<'_> {
    // SAFETY: the participant owns the buffers that its call describes, and stays borrowed.
    unsafe { Collective::from_call(mine.call()) }
}

struct NoteOnPanic<'a>(&'a Option<String>, Mode, &'a Case);

impl Drop for NoteOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("on route {:?}, {:?}: {:?}", self.0, self.1, self.2);
        }
    }
}

fn conforms_on(mechanism: Mechanism, repeats: usize) {
    for ranks in (1..=9).filter(|_| mechanism.is_available()) {
        mechanism.job(ranks).run(|context| {
            let mut suite = Suite::new(context, mechanism);
            suite.on_every_route(repeats, |_| edges());
            suite.assert_used(&["slots", mechanism.name()]);
        });
    }
}

#[test]
fn every_route_conforms_through_slots_and_the_ring() {
    conforms_on(Mechanism::Ring, 4);
}

#[test]
fn every_route_conforms_through_cma() {
    conforms_on(Mechanism::Cma, 2);
}

#[test]
fn every_route_conforms_on_mapped_buffers() {
    conforms_on(Mechanism::Mapped, 2);
}

#[test]
fn every_route_conforms_through_xpmem() {
    conforms_on(Mechanism::Xpmem, 2);
}

#[test]
fn every_route_conforms_with_the_default_settings() {
    for ranks in [2, 5] {
        Job::new(ranks).run(|context| {
            Suite::new(context, Mechanism::Ring).on_every_route(1, |_| (1..12 * fragment_bytes()).boxed());
        });
    }
}

#[test]
fn ranks_may_each_use_another_mechanism() {
    use Mechanism::*;
    if !(Cma.is_available() && Xpmem.is_available()) {
        return;
    }
    let choices = [(Xpmem, "xpmem"), (Xpmem, "auto"), (Cma, "cma"), (Mapped, "cma"), (Ring, "off")];
    let job = (0..)
        .zip(choices)
        .fold(Xpmem.job(5), |job, (rank, (_, setting))| job.env_of(rank, "UNISONO_SINGLE_COPY", setting));
    job.run(|context| {
        let mut suite = Suite::new(context, choices[rank() as usize].0);
        suite.on_every_route(3, |_| edges());
        suite.assert_used(&Mechanism::ALL.map(Mechanism::name));
    });
}

#[test]
fn every_route_conforms_on_messages_that_need_credit() {
    for (mechanism, ranks) in Mechanism::available().zip([3, 2, 2, 2]) {
        mechanism.job(ranks).run(|context| {
            let mut suite = Suite::new(context, mechanism);
            suite.on_every_route(1, |kind| {
                // Some routes cut these into a piece for each rank.
                let is_cut = matches!(kind, Kind::Allreduce | Kind::Reduce | Kind::Broadcast);
                let pieces = if is_cut { ranks as usize } else { 1 };
                (64 * fragment_bytes() * pieces..82 * fragment_bytes() * pieces).boxed()
            });
            suite.assert_used(&[mechanism.name()]);
        });
    }
}

#[test]
fn every_collective_conforms_on_buffers_that_outgrow_the_cache() {
    const OUTGROWN: usize = 16 << 20;
    Job::new(2).run(|context| {
        let mut suite = Suite::new(context, Mechanism::Ring);
        for &kind in Kind::ALL.iter().filter(|kind| kind.moves_data() && !kind.reduces()) {
            suite.try_one(kind, None, arithmetics(kind), OUTGROWN..OUTGROWN + 5000);
        }
    });
}

#[test]
fn every_operation_conforms_on_every_scalar() {
    Job::new(3).run(|context| {
        let mut suite = Suite::new(context, Mechanism::Ring);
        for arithmetic in [Arithmetic::predefined(), Arithmetic::converting()].concat() {
            for &kind in Kind::ALL.iter().filter(|kind| kind.reduces()) {
                suite.try_one(kind, None, Just(arithmetic), edges());
            }
        }
    });
}

#[test]
fn a_users_element_may_be_larger_than_a_fragment() {
    for mechanism in Mechanism::available() {
        mechanism.job(4).run(|context| {
            let mut suite = Suite::new(context, mechanism);
            let huge = Arithmetic::user(&[fragment_bytes() + 1, POOL_BLOCK_BYTES + 8, 2 * POOL_BLOCK_BYTES]);
            for (kind, route) in routes().filter(|(kind, _)| kind.reduces()) {
                suite.try_one(kind, route, select(huge.clone()), 1..6 * POOL_BLOCK_BYTES);
            }
            suite.assert_used(&[mechanism.name()]);
        });
    }
}
