//! The conformance suite: random calls in every mode, on any route and transport, against the serial oracle.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::Poll;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unisono::cuda::{Device, ROUTES, Stream};
use unisono::raw::Task;
use unisono::{Collective, Context, Kind, Offload, Op, Result, Scalar, Team};
use unisono_algorithms::Algorithm;
use unisono_cuda::STAGED;

use crate::job::placement;
use crate::model::{
    Allocate, Arithmetic, Case, Memory, OnHost, Participant, Purpose, arithmetics, cases, draw, hash,
    offloaded_routes, routes_on,
};
use crate::{Origin, calls, driver, rank, team_of};

/// How often a call that can be restarted is.
const STARTS: u64 = 3;

#[derive(Clone, Copy, Debug)]
enum Mode {
    Blocking,
    Posted,
    Persistent,
    /// As a C front end does it.
    Prepared,
    PostedOnStream,
    PersistentOnStream,
}

impl Mode {
    /// Those that need a stream come last.
    const ALL: &[Self] = &[
        Self::Blocking,
        Self::Posted,
        Self::Persistent,
        Self::Prepared,
        Self::PostedOnStream,
        Self::PersistentOnStream,
    ];
    const WITHOUT_STREAM: &[Self] = Self::ALL.split_at(4).0;

    fn off_stream(self) -> Self {
        match self {
            Self::PostedOnStream => Self::Posted,
            Self::PersistentOnStream => Self::Persistent,
            other => other,
        }
    }
}

/// One rank's run through a series of cases, which is the same on all ranks.
pub struct Suite<'a> {
    context: &'a Context,
    world: Team,
    allocate: Box<Allocate<'a>>,
    /// It fills the buffers that CUDA allocated.
    stream: Option<Rc<Stream>>,
    modes: &'static [Mode],
    adapt: fn(Case) -> Case,
    runner: TestRunner,
}

/// Block sizes on both sides of one at which something changes.
pub fn around(bytes: usize) -> Range<usize> {
    bytes - 20..bytes + 20
}

fn runner(seed: u64) -> TestRunner {
    TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() })
}

impl<'a> Suite<'a> {
    pub fn new(context: &'a Context) -> Self {
        let world = context.world();
        let runner = runner(world.size().into());
        let allocate: Box<Allocate> = Box::new(|_, len| OnHost::on_heap(len));
        Self {
            context,
            world,
            allocate,
            stream: None,
            modes: Mode::WITHOUT_STREAM,
            adapt: |case| case,
            runner,
        }
    }

    /// Takes its buffers from there, and not from the heap.
    pub fn allocating(self, allocate: impl Fn(usize) -> Memory + 'a) -> Self {
        Self { allocate: Box::new(move |_, len| OnHost::boxed(allocate(len))), ..self }
    }

    /// Takes each buffer from where `origin` says, and posts some calls on a stream of that GPU.
    pub fn with_gpu(self, gpu: u32, origin: impl Fn(Purpose<'_>) -> Origin + 'a) -> Self {
        driver::enter(gpu);
        let stream = Rc::new(Device::open(gpu).and_then(|device| device.stream()).unwrap());
        let filler = stream.clone();
        let allocate: Box<Allocate> = Box::new(move |purpose, len| {
            if purpose.is_opaque { purpose.pick(Origin::ON_HOST) } else { origin(purpose) }
                .allocate(len, &filler)
        });
        Self { allocate, stream: Some(stream), modes: Mode::ALL, ..self }
    }

    /// For a route that a call on a stream cannot take, or cannot set up.
    pub fn off_streams(self) -> Self {
        Self { modes: Mode::WITHOUT_STREAM, ..self }
    }

    /// Changes each case that it draws, as [`Case::made_plain`] does.
    pub fn adapting(self, adapt: fn(Case) -> Case) -> Self {
        Self { adapt, ..self }
    }

    /// Draws other cases than a suite with another seed.
    pub fn seeded(self, seed: u64) -> Self {
        Self { runner: runner(seed), ..self }
    }

    pub fn on_every_route(&mut self, repeats: usize, bytes: impl Fn(Kind) -> BoxedStrategy<usize>) {
        for (kind, route) in routes_on(placement()) {
            (0..repeats).for_each(|_| self.try_one(kind, route, arithmetics(kind), bytes(kind)));
        }
    }

    /// Forces each of an offload's routes, flat and hierarchical, on every collective that it serves. The
    /// atomics get short sums of integers, and the other combiners what `can` allows.
    pub fn on_offload_with(
        &mut self,
        offload: Offload,
        repeats: usize,
        bytes: impl Fn(Kind) -> BoxedStrategy<usize>,
        can: impl Fn(Scalar, Op) -> bool + Copy,
    ) {
        let is_combined = move |arithmetic: &Arithmetic| match *arithmetic {
            Arithmetic::Predefined { op, from, into } => from.size() <= into.size() && can(into, op),
            Arithmetic::User { .. } => false,
        };
        let combined: Vec<_> = Arithmetic::predefined()
            .into_iter()
            .chain(Arithmetic::converting())
            .filter(is_combined)
            .collect();
        for (kind, route) in offloaded_routes(placement(), offload) {
            let arithmetic = match kind.reduces() && offload != Offload::Multicast {
                true => select(combined.clone()).boxed(),
                false => arithmetics(kind),
            };
            let bytes = if offload == Offload::Atomics { (1..=40_usize).boxed() } else { bytes(kind) };
            (0..repeats).for_each(|_| self.try_one(kind, Some(route), &arithmetic, &bytes));
        }
    }

    /// [`Suite::on_offload_with`] all that the offload is meant to combine.
    pub fn on_offload(
        &mut self,
        offload: Offload,
        repeats: usize,
        bytes: impl Fn(Kind) -> BoxedStrategy<usize>,
    ) {
        self.on_offload_with(offload, repeats, bytes, |scalar, op| match offload {
            Offload::Atomics => scalar.is_integer() && op == Op::Sum,
            _ => !scalar.to_string().contains("long"),
        });
    }

    pub fn try_one(
        &mut self,
        kind: Kind,
        route: Option<Algorithm>,
        arithmetic: impl Strategy<Value = Arithmetic>,
        bytes: impl Strategy<Value = usize>,
    ) {
        let all = cases(kind, self.world.size() as usize, arithmetic, bytes);
        let served = std::iter::repeat_with(|| self.draw_case(&all))
            .find(|case| route.is_none_or(|route| case.is_served_by(route, &placement())));
        self.try_case(&served.unwrap(), route.map(|route| route.to_string()).as_deref());
    }

    /// Forces one of the routes for GPU memory, which must serve all that the suite and the strategies draw.
    pub fn try_on_gpu(
        &mut self,
        kind: Kind,
        route: &str,
        arithmetic: impl Strategy<Value = Arithmetic>,
        bytes: impl Strategy<Value = usize>,
    ) {
        let case = self.draw_case(cases(kind, self.world.size() as usize, arithmetic, bytes));
        self.try_case(&case, Some(route));
    }

    /// Posts random calls on overlapping teams of a job of four, in the order of `place`, and only then waits.
    pub fn post_all_at_once(
        &mut self,
        count: u32,
        bytes: impl Strategy<Value = usize>,
        place: impl Fn(u32) -> u64,
        is_tagged: bool,
    ) {
        let memberships: [&[u32]; 4] = [&[0, 1, 2, 3], &[3, 2, 1, 0], &[0, 2, 3], &[1, 2]];
        let teams = memberships.map(|ranks| ranks.contains(&rank()).then(|| team_of(self.context, ranks)));
        teams[1].as_ref().unwrap().force_route(Some("direct")).unwrap();
        let mut calls: Vec<(u32, &Team, Participant)> = Vec::new();
        for number in 0..count {
            let (which, kind) = draw(&mut self.runner, (0..teams.len(), select(Kind::ALL)));
            let case = self.draw_case(cases(kind, memberships[which].len(), arithmetics(kind), &bytes));
            if let Some(team) = &teams[which] {
                calls.push((number, team, Participant::new(&case, team.rank() as usize, &*self.allocate)));
            }
        }
        calls.sort_by_key(|&(number, ..)| place(number));
        self.await_stream();
        let outcome = self.context.scope(|scope| {
            calls.iter().try_for_each(|(number, team, mine)| {
                let collective = collective(mine);
                scope.post(team, if is_tagged { collective.tag(*number) } else { collective }).map(drop)
            })
        });
        outcome.unwrap();
        calls.iter().for_each(|(.., mine)| mine.check());
    }

    fn draw_case(&mut self, cases: impl Strategy<Value = Case>) -> Case {
        (self.adapt)(draw(&mut self.runner, cases))
    }

    fn try_case(&mut self, case: &Case, route: Option<&str>) {
        let mode = draw(&mut self.runner, select(self.modes));
        // Whether a call is on a stream is each rank's own affair.
        let is_off_stream = hash(&[case.seed, self.world.rank().into()]).is_multiple_of(4);
        let mode = if is_off_stream { mode.off_stream() } else { mode };
        self.world.force_route(route).unwrap();
        let before = self.calls_on(case.kind, route);
        let _note = NoteOnPanic(route, mode, case);
        let starts = self.run(case, mode).unwrap();
        assert_eq!(self.calls_on(case.kind, route), before + starts);
        self.world.force_route(None).unwrap();
    }

    fn calls_on(&self, kind: Kind, route: Option<&str>) -> u64 {
        let on = |route| calls(self.context, kind, route);
        match route {
            // A staged call is counted on the host's route that it takes.
            Some(STAGED) => on(None) - ROUTES.iter().map(|&route| on(Some(route))).sum::<u64>(),
            _ => on(route),
        }
    }

    /// Returns how often the call was started. On a stream, only the stream orders it with filling and checking.
    fn run(&self, case: &Case, mode: Mode) -> Result<u64> {
        let mine = Rc::new(Participant::new(case, self.world.rank() as usize, &*self.allocate));
        let stream = || self.stream.as_deref().unwrap();
        match mode {
            Mode::Blocking => {
                self.await_stream();
                self.world.run(collective(&mine))?;
                mine.check();
            }
            Mode::Posted => {
                self.await_stream();
                self.context.scope(|scope| scope.post(&self.world, collective(&mine)).map(drop))?;
                mine.check();
            }
            Mode::PostedOnStream => self.context.scope(|scope| {
                let request = scope.post_on(&self.world, stream(), collective(&mine))?;
                self.check_after_stream(&mine, || request.wait())
            })?,
            Mode::Persistent | Mode::PersistentOnStream => {
                let mut persistent = self.world.persistent(mine.clone(), |mine| Ok(collective(mine)));
                for _ in 0..STARTS {
                    mine.refill();
                    if let Mode::PersistentOnStream = mode {
                        persistent.start_on(stream())?;
                        self.check_after_stream(&mine, || persistent.wait().map(drop))?;
                    } else {
                        self.await_stream();
                        persistent.start()?;
                        persistent.wait()?.check();
                    }
                }
                return Ok(STARTS);
            }
            Mode::Prepared => return self.restart_one_task(&mine).map(|()| STARTS),
        }
        Ok(1)
    }

    fn await_stream(&self) {
        self.stream.iter().for_each(|stream| stream.synchronize().unwrap());
    }

    /// Checks before it asks for the call's outcome, whose error then explains a wrong result.
    fn check_after_stream(&self, mine: &Participant, outcome: impl FnOnce() -> Result<()>) -> Result<()> {
        self.await_stream();
        let checked = catch_unwind(AssertUnwindSafe(|| mine.check()));
        outcome().map(|()| checked.unwrap_or_else(|panic| resume_unwind(panic)))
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
            self.await_stream();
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
}

fn collective(mine: &Participant) -> Collective<'_> {
    // SAFETY: the participant owns the buffers that its call describes, and the suite leaves them alone
    // while that runs.
    unsafe { Collective::from_call(mine.call()) }
}

struct NoteOnPanic<'a>(Option<&'a str>, Mode, &'a Case);

impl Drop for NoteOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("on route {:?}, {:?}: {:?}", self.0, self.1, self.2);
        }
    }
}
