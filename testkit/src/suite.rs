//! The conformance suite: random calls in every mode, on any route and transport, against the serial oracle.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;
use std::task::Poll;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use unisono::raw::Task;
use unisono::{Collective, Context, Kind, Result, Team};
use unisono_algorithms::Algorithm;

use crate::job::placement;
use crate::model::{Arithmetic, Case, Memory, Participant, arithmetics, cases, draw, routes_on};
use crate::{calls, rank, team_of};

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
pub struct Suite<'a> {
    context: &'a Context,
    world: Team,
    allocate: Box<dyn Fn(usize) -> Memory + 'a>,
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
        Self { context, world, allocate: Box::new(|len| Box::new(vec![0; len])), runner }
    }

    /// Takes its buffers from there, and not from the heap.
    pub fn allocating(self, allocate: impl Fn(usize) -> Memory + 'a) -> Self {
        Self { allocate: Box::new(allocate), ..self }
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

    pub fn try_one(
        &mut self,
        kind: Kind,
        route: Option<Algorithm>,
        arithmetic: impl Strategy<Value = Arithmetic>,
        bytes: impl Strategy<Value = usize>,
    ) {
        let all = cases(kind, self.world.size() as usize, arithmetic, bytes);
        let served = std::iter::repeat_with(|| draw(&mut self.runner, &all))
            .find(|case| route.is_none_or(|route| case.is_served_by(route, &placement())));
        let modes = vec![Mode::Blocking, Mode::Posted, Mode::Persistent, Mode::Prepared];
        let (case, mode) = (served.unwrap(), draw(&mut self.runner, select(modes)));
        let route = route.map(|route| route.to_string());
        self.world.force_route(route.as_deref()).unwrap();
        let before = calls(self.context, kind, route.as_deref());
        let _note = NoteOnPanic(&route, mode, &case);
        let starts = self.run(&case, mode).unwrap();
        assert_eq!(calls(self.context, kind, route.as_deref()), before + starts);
        self.world.force_route(None).unwrap();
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
            let case =
                draw(&mut self.runner, cases(kind, memberships[which].len(), arithmetics(kind), &bytes));
            if let Some(team) = &teams[which] {
                calls.push((number, team, Participant::new(&case, team.rank() as usize, &self.allocate)));
            }
        }
        calls.sort_by_key(|&(number, ..)| place(number));
        let outcome = self.context.scope(|scope| {
            calls.iter().try_for_each(|(number, team, mine)| {
                // SAFETY: the participant owns the buffers, and is not used again until the scope has ended.
                let collective = unsafe { Collective::from_call(mine.call()) };
                scope.post(team, if is_tagged { collective.tag(*number) } else { collective }).map(drop)
            })
        });
        outcome.unwrap();
        calls.iter().for_each(|(.., mine)| mine.check());
    }

    /// Returns how often the call was started.
    fn run(&self, case: &Case, mode: Mode) -> Result<u64> {
        let mut mine = Participant::new(case, self.world.rank() as usize, &self.allocate);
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
