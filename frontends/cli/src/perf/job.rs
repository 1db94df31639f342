//! What each rank does: measures the cases in turn, while rank 0 records them.

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context as _, Result};
use unisono::text::show_bytes;
use unisono::{Collective, Context, ErrorKind, Members};

use super::buffers::Buffers;
use super::case::{Case, library_name};
use super::interrupt::Interrupt;
use super::measure::{Seat, measure};
use super::overlap::Work;
use super::placement::Placement;
use super::plan::Plan;
use super::recorder::Recorder;
use super::requests::Requests;
use super::teams::Grouping;
use super::{Arguments, facts};
use crate::exchange::{gather_in, report_once_in};
use crate::memory::Memory;
use crate::output;
use crate::results::{Row, Skipped};
use crate::sizes::Size;

/// Only rank 0 has one, and only until it has finished.
#[derive(Clone)]
struct SharedRecorder(Arc<Mutex<Option<Recorder>>>);

impl SharedRecorder {
    fn with(&self, act: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map_or(Ok(()), act)
    }

    /// The lock is held to the end, so that no other thread ends the process meanwhile.
    fn finish(&self) -> Result<()> {
        let mut recorder = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        recorder.take().map_or(Ok(()), Recorder::finish)
    }
}

/// There is a context for each value of `--progress-thread`.
pub fn run(
    contexts: &[Context],
    arguments: &Arguments,
    plan: &Plan,
    placement: &Placement,
) -> Result<ExitCode> {
    let run = facts::of_run(&contexts[0], plan, placement)?;
    let is_first = run.is_some();
    let recorder = SharedRecorder(Arc::new(Mutex::new(run.map(|run| Recorder::new(arguments, run, plan)))));
    let last_words = {
        let recorder = recorder.clone();
        move || recorder.finish().unwrap_or_else(|error| output::note(format_args!("{error:#}")))
    };
    let interrupt = Interrupt::watch(is_first.then_some(last_words)).context("cannot watch for signals")?;

    let outcome = Sweep { contexts, arguments, plan, recorder: &recorder, seats: HashMap::new() }.run();
    let finished = recorder.finish();
    // A rank that loses its peers to the same signal has nothing to add.
    interrupt.status().map_or_else(|| outcome.and_then(|status| finished.map(|()| status)), Ok)
}

struct Sweep<'a> {
    contexts: &'a [Context],
    arguments: &'a Arguments,
    plan: &'a Plan,
    recorder: &'a SharedRecorder,
    /// Teams are kept, since the library spares one that is made again and again the test of its offloads.
    seats: HashMap<SeatKey, Option<Seat>>,
}

type SeatKey = (Grouping, Option<String>, bool);

fn seat_key(case: &Case) -> SeatKey {
    (case.subject.team, case.route.clone(), case.manner.progress_thread)
}

enum Outcome {
    /// Absent on a rank that was idle.
    Measured(Option<Box<Row>>),
    Refused(String),
    /// One rank has said why.
    Failed,
}

impl<'a> Sweep<'a> {
    fn run(mut self) -> Result<ExitCode> {
        let cells =
            self.plan.cases.iter().flat_map(|(case, sizes)| sizes.iter().map(move |&size| (case, size)));
        for pass in 1..=self.arguments.repeat {
            for (case, size) in cells.clone() {
                let label = format!("{} of {}", case.subject.kind, show_bytes(size.bytes));
                let written = match self.cell(case, size, &label)? {
                    Outcome::Measured(None) => Ok(()),
                    Outcome::Measured(Some(row)) => {
                        self.recorder.with(|it| it.add(Row { pass: Some(pass), ..*row }))
                    }
                    Outcome::Refused(reason) => self.recorder.with(|it| {
                        it.skip(Skipped::new(&case.row(), reason));
                        Ok(())
                    }),
                    Outcome::Failed => return Ok(ExitCode::FAILURE),
                };
                // If the output has closed, all ranks stop together, and none takes rank 0 for lost.
                let mut must_stop = [u8::from(written.is_err())];
                self.context(case).world().run(Collective::broadcast(&mut must_stop, 0).on_any_route())?;
                if must_stop == [1] {
                    return written.map(|()| ExitCode::SUCCESS);
                }
            }
        }
        // It warns by itself if it fails.
        self.contexts.iter().for_each(|context| _ = context.finish());
        Ok(ExitCode::SUCCESS)
    }

    fn cell(&mut self, case: &Case, size: Size, label: &str) -> Result<Outcome> {
        let (context, seat) = (self.context(case), self.seat(case)?);
        let (world, memory) = (context.world(), case.subject.memory);
        let workload = case.workload(self.plan.team_ranks(case.subject.team), size);
        let allocate = |seat: &Seat| {
            let gpu = self.plan.gpus.mine.filter(|_| memory == Memory::Cuda);
            Buffers::of_member(
                context,
                workload,
                (memory, gpu),
                seat.team.rank(),
                case.manner.offset as usize,
            )
        };
        let buffers = seat.as_ref().map(allocate).transpose();
        let buffers = buffers.with_context(|| format!("{label} on rank {}", world.rank()));
        let Some(buffers) = report_once_in(&world, buffers)? else { return Ok(Outcome::Failed) };
        let mut member = seat.zip(buffers);

        if case.forced_route().is_some() {
            let refusal = member.as_mut().map_or(Ok(None), |(seat, buffers)| try_route(case, seat, buffers));
            let refusal = refusal.with_context(|| label.to_owned())?;
            if let Some(reason) = gather_in(&world, &refusal)?.into_iter().flatten().next() {
                self.seats.remove(&seat_key(case));
                return Ok(Outcome::Refused(reason));
            }
        }
        let row =
            member.map(|(seat, buffers)| measure(context, self.arguments, &seat, (case, workload), buffers));
        Ok(Outcome::Measured(row.transpose().with_context(|| label.to_owned())?.map(Box::new)))
    }

    fn context(&self, case: &Case) -> &'a Context {
        let suits = |context: &&Context| context.settings().progress_thread == case.manner.progress_thread;
        self.contexts.iter().find(suits).expect("the plan has the same list")
    }

    /// `None` if this rank is idle.
    fn seat(&mut self, case: &Case) -> Result<Option<Seat>> {
        if let Some(seat) = self.seats.get(&seat_key(case)) {
            return Ok(seat.clone());
        }
        let (world, teams) = (self.context(case).world(), &self.plan.teams[&case.subject.team]);
        let sit = |members: &Vec<u32>| {
            let team = match (case.subject.team, &case.route) {
                (Grouping::World, None) => world.clone(),
                _ => world.subteam(Members::Listed(members))?,
            };
            if case.route.is_some() {
                team.force_route(case.forced_route().map(library_name))?;
            }
            let crowd = teams.concat();
            let is_everyone = crowd.len() as u32 == world.size();
            let crowd = if is_everyone { world.clone() } else { world.subteam(Members::Listed(&crowd))? };
            anyhow::Ok(Seat { team, crowd })
        };
        let seat = teams.iter().find(|members| members.contains(&world.rank())).map(sit).transpose()?;
        self.seats.insert(seat_key(case), seat.clone());
        Ok(seat)
    }
}

/// Makes one call, and says why if its route refuses it. The plan knows only a model of the hardware.
fn try_route(case: &Case, seat: &Seat, buffers: &mut Buffers) -> Result<Option<String>> {
    match Requests::new(&seat.team, buffers, case.manner.mode).run(0, Work::NONE) {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::Unsupported) => {
            // What comes before the route is the number of the call and the team, which a later size does not share.
            let words = error.to_string();
            Ok(Some(words[words.find("the forced route").unwrap_or(0)..].to_owned()))
        }
        outcome => Ok(outcome.map(|()| None)?),
    }
}
