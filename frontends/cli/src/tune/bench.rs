//! Times the entrants of contests by a deadline. Every rank learns the same times, and so decides alike.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use unisono::{Collective, Context, ErrorKind, Kind, Members, Op, Team};

use super::contest::{Contest, Stage};
use crate::memory::Memory;
use crate::perf::buffers::Buffers;
use crate::perf::manner::Mode;
use crate::perf::overlap::Work;
use crate::perf::requests::Requests;
use crate::perf::timing::{Rhythm, Timer};
use crate::perf::workload::Workload;
use crate::results::noise::geometric_mean;

/// Each goes through all cells with so many rounds, and ends by that share of the time. So a cell's rounds lie
/// seconds apart, and a verdict does not rest on one mood of the machine.
pub const PASSES: [(Stage, usize, f64); 8] = [
    (Stage::Heat, 2, 0.33),
    (Stage::Heat, 2, 0.46),
    (Stage::Heat, 2, 0.55),
    (Stage::Final, 4, 0.68),
    (Stage::Final, 4, 0.8),
    (Stage::Final, 4, 0.88),
    (Stage::Rematch, 6, 0.95),
    (Stage::Rematch, 6, 1.0),
];
/// However short the time, a sample is given so many seconds.
const SHORTEST_SLICE: f64 = 50e-6;
/// More would take a large team too long, and overfill its cache of schedules.
const MOST_ROOTS: u32 = 8;
const CACHE_LINE: usize = 64;

/// What the program is taken to do with its buffers.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Habit {
    /// Both count alike
    Both,
    /// Nothing between calls, as in most benchmarks
    Reused,
    /// It writes the source before each call
    Fresh,
    /// It reads the result after each call, and that is timed too
    #[value(skip)]
    Reading,
}

/// One way to run a call.
#[derive(Clone)]
pub struct Entrant {
    /// It has the parameters.
    pub context: Context,
    /// Absent if the selector chooses.
    pub route: Option<String>,
}

/// A contest, and what it is run on. An entrant's time is the geometric mean over the workloads.
pub struct Cell {
    pub workloads: Vec<Workload>,
    pub entrants: Vec<Entrant>,
    pub contest: Contest,
}

impl Cell {
    pub fn new(workloads: Vec<Workload>, entrants: Vec<Entrant>) -> Self {
        Self { workloads, contest: Contest::new(entrants.len()), entrants }
    }

    /// How many samples it takes if no entrant drops out, and there is no rematch.
    fn samples(&self) -> usize {
        let field = |stage| match stage {
            Stage::Heat => self.entrants.len(),
            Stage::Final => 2,
            Stage::Rematch => 0,
        };
        self.workloads.len() * PASSES.iter().map(|&(stage, rounds, _)| rounds * field(stage)).sum::<usize>()
    }
}

/// The world falls into teams of so many consecutive ranks, which all work at once. This is this rank's.
pub fn neighbours(world: &Team, size: u32) -> Members<'static> {
    Members::Strided { start: world.rank() / size * size, stride: 1, size }
}

/// Whether a few calls are likely to outlast a sample's time.
pub fn is_long(workload: &Workload) -> bool {
    workload.size.bytes > 1 << 20
}

pub struct Bench {
    start: Instant,
    longest_slice: f64,
    /// Seconds since the start, as all ranks last agreed.
    pub now: f64,
    /// For the contests under way: the seconds for a sample, and when the pass ends.
    slice: f64,
    deadline: f64,
    habit: Habit,
    teams_made: u64,
}

impl Bench {
    pub fn start(longest_sample: Duration) -> Self {
        Self {
            longest_slice: longest_sample.as_secs_f64(),
            habit: Habit::Both,
            start: Instant::now(),
            now: 0.0,
            slice: 0.0,
            deadline: 0.0,
            teams_made: 0,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Holds the contests, as far as it gets by `end`. Earlier cells come first.
    pub fn run(&mut self, cells: &mut [&mut Cell], habit: Habit, end: f64) -> Result<()> {
        self.habit = habit;
        let (begin, samples) = (self.now, cells.iter().map(|cell| cell.samples()).sum::<usize>());
        // The other half is for long calls, which outlast their slices.
        self.slice = ((end - begin) / 2.0 / samples as f64).max(SHORTEST_SLICE).min(self.longest_slice);
        for (stage, rounds, share) in PASSES {
            self.deadline = begin + share * (end - begin);
            for cell in cells.iter_mut() {
                let field: Vec<_> =
                    cell.contest.field(stage).into_iter().map(|at| &cell.entrants[at]).collect();
                if field.is_empty() {
                    continue;
                }
                let Some(times) = self.visit(&cell.workloads, &field, rounds)? else { break };
                cell.contest.record(stage, &times);
            }
        }
        Ok(())
    }

    /// Gives the slowest rank's seconds, and sets the clock.
    pub fn agree(&mut self, world: &Team, seconds: f64) -> Result<f64> {
        let mut both = [seconds, self.elapsed().as_secs_f64()];
        world.run(Collective::allreduce_in_place(&mut both, Op::Max).on_any_route())?;
        self.now = both[1];
        Ok(both[0])
    }

    /// The times by round and entrant, unless the deadline comes first.
    fn visit(
        &mut self,
        workloads: &[Workload],
        field: &[&Entrant],
        rounds: usize,
    ) -> Result<Option<Vec<Vec<f64>>>> {
        let mut times = vec![vec![Vec::new(); field.len()]; rounds];
        for &workload in workloads {
            if self.now >= self.deadline {
                return Ok(None);
            }
            let mut lanes =
                field.iter().map(|entrant| self.lane(entrant, workload)).collect::<Result<Vec<_>>>()?;
            let mut buffers = Buffers::of_member(
                &field[0].context,
                workload,
                (Memory::Host, None),
                lanes[0].team.rank(),
                0,
            )?;
            // This touches every page.
            buffers.fill(0);
            for (round, times) in times.iter_mut().enumerate() {
                for turn in 0..lanes.len() {
                    if self.now >= self.deadline {
                        return Ok(None);
                    }
                    // Every other round runs backwards, so that no place in the order is an advantage.
                    let at = if round % 2 == 0 { turn } else { lanes.len() - 1 - turn };
                    times[at].push(self.sample(&mut lanes[at], &mut buffers)?);
                }
            }
        }
        Ok(Some(times.into_iter().map(|round| round.into_iter().map(geometric_mean).collect()).collect()))
    }

    fn lane(&mut self, entrant: &Entrant, workload: Workload) -> Result<Lane> {
        // With an id of its own, a team is not taken for one of many that are too short-lived for an offload.
        self.teams_made += 1;
        let world = entrant.context.world();
        let team = world.subteam_with_id(neighbours(&world, workload.ranks), self.teams_made)?;
        team.force_route(entrant.route.as_deref())?;
        let most_roots = if is_long(&workload) { 2 } else { MOST_ROOTS };
        let roots = if workload.kind.is_rooted() { workload.ranks.min(most_roots) } else { 1 };
        Ok(Lane { world, team, kind: workload.kind, roots, seconds: None })
    }

    /// Builds the schedules, and gives the seconds for one call. If calls are short, building was most of the first.
    fn warm_up(&mut self, lane: &Lane, buffers: &mut Buffers) -> Result<f64> {
        let mut cycle =
            |bench: &mut Self| bench.agree(&lane.world, lane.time(buffers, lane.roots, Habit::Reused)?);
        let first = cycle(self)?;
        if first < self.slice { cycle(self) } else { Ok(first) }
    }

    /// The seconds for one call. Infinite if an offload has failed its test.
    fn sample(&mut self, lane: &mut Lane, buffers: &mut Buffers) -> Result<f64> {
        let habits = match self.habit {
            _ if !lane.kind.moves_data() => vec![Habit::Reused],
            Habit::Both => vec![Habit::Reused, Habit::Fresh],
            habit => vec![habit],
        };
        let pace = match lane.seconds {
            // One call takes the caches over from another entrant.
            Some(known) => lane.time(buffers, 1, Habit::Reused).map(|_| known)?,
            None => self.warm_up(lane, buffers)?,
        };
        let turns = self.slice / habits.len() as f64 / pace.max(1e-8) / f64::from(lane.roots);
        let calls = (turns as u32).max(1) * lane.roots;
        let mut times = Vec::new();
        for habit in habits {
            let seconds = lane.time(buffers, calls, habit)?;
            times.push(self.agree(&lane.world, seconds)?);
        }
        Ok(*lane.seconds.insert(geometric_mean(times)))
    }
}

/// An entrant on one workload.
struct Lane {
    world: Team,
    team: Team,
    kind: Kind,
    /// How many members take turns as the root.
    roots: u32,
    /// For each call, in its last sample.
    seconds: Option<f64>,
}

impl Lane {
    /// This rank's seconds for each of so many calls.
    fn time(&self, buffers: &mut Buffers, calls: u32, habit: Habit) -> Result<f64> {
        let (team, roots) = (&self.team, self.roots);
        let root = |turn: u32| turn * team.size() / roots;
        let seconds = if habit == Habit::Reading {
            let call_and_read = |turn| {
                buffers.caller(team)(root(turn))?;
                black_box(buffers.destination_block(0).iter().step_by(CACHE_LINE).max().copied());
                Ok(())
            };
            Timer::mean_of(calls, Rhythm::new(self.kind, roots, None), team, call_and_read)
        } else {
            let requests = Requests::new(team, buffers, Mode::Blocking);
            let rewrite: &dyn Fn() = &|| requests.rewrite();
            let rhythm = Rhythm::new(self.kind, roots, (habit == Habit::Fresh).then_some(rewrite));
            Timer::mean_of(calls, rhythm, team, |turn| requests.run(root(turn), Work::NONE))
        };
        match seconds {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(f64::INFINITY),
            seconds => Ok(seconds?),
        }
    }
}
