//! Brings each rank's report and trace to rank 0.
//!
//! The job may have gone wrong, so this is no collective. Each rank deals with rank 0 alone, and every wait ends
//! if the other is gone or silent. A rank whose trace is not taken leaves it in a file of its own.

use std::time::{Duration, Instant};

use unisono_core::settings::LogLevel;
use unisono_core::{ContextRank, Result};

use super::job::{Report, Tally, decode, encode};
use super::trace::{Slice, Trace, TraceFile};
use super::{Observer, Stats, Wishes};
use crate::engine::INSPECTION;
use crate::log::{self, log};
use crate::shared::HostEngine;

const COLLECTOR: ContextRank = ContextRank(0);
/// Once rank 0 has asked for the traces, a rank waits so long for its turn.
const WHILE_OTHERS_ARE_SERVED: Duration = Duration::from_secs(60);
const EVENTS_IN_A_NOTE: usize = 1024;
const BETWEEN_POLLS: Duration = Duration::from_micros(100);

// The numbers of the notes from rank 0.
const INVITATION: u32 = 0;
/// Its one byte says whether the rank's trace is in the file.
const RECEIPT: u32 = 1;
// The numbers of those to it. After the report come events, and an empty note.
const REPORT: u32 = 0;

/// All that a rank has observed.
pub struct Account {
    observer: Box<Observer>,
    stats: Stats,
    report: Report,
    unfinished: Vec<Slice>,
}

impl Account {
    /// Ends the observing. `None` if there was none.
    pub fn close(engine: &mut HostEngine) -> Option<Self> {
        let (observer, now) = (engine.observer.take()?, engine.now());
        let stats = engine.stats();
        let (report, unfinished) = (Report::new(&stats, observer.read(now)), observer.unfinished(now));
        Some(Self { observer, stats, report, unfinished })
    }

    pub fn has_seen_failure(&self) -> bool {
        self.observer.has_seen_failure
    }

    /// Hands it in, or on rank 0 collects all. It warns of the error that it returns.
    pub fn settle(self, engine: &mut HostEngine, patience: Duration) -> Result<()> {
        let Self { mut observer, stats, report, unfinished } = self;
        let file = observer.trace.as_mut().and_then(|trace| trace.file.take());
        let part =
            observer.trace.as_ref().map(|trace| Part { trace, stats: &stats, unfinished: &unfinished });
        let mut line = Line { engine, patience };
        let outcome = match line.engine.rank() {
            COLLECTOR => line.collect(report, part.zip(file)),
            _ => line.hand_in(report, part),
        };
        engine.rewind(&stats);
        outcome.inspect_err(|error| log(engine.settings.log, LogLevel::Warn, error))
    }
}

/// This rank's part of the trace.
#[derive(Clone, Copy)]
struct Part<'a> {
    trace: &'a Trace,
    stats: &'a Stats,
    unfinished: &'a [Slice],
}

impl<'a> Part<'a> {
    fn events(self) -> impl Iterator<Item = String> + 'a {
        self.trace.events(&self.stats.routes, self.unfinished)
    }

    fn save(self) -> Result<()> {
        self.trace.save_part(&self.stats.routes, self.unfinished)
    }
}

/// What rank 0 has had from a rank.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Uninvited,
    Awaited,
    Absent,
    /// Its report, and not its trace.
    Reported,
    Traced,
}

struct Line<'a> {
    engine: &'a mut HostEngine,
    patience: Duration,
}

impl Line<'_> {
    fn hand_in(&mut self, mut report: Report, part: Option<Part<'_>>) -> Result<()> {
        // A receipt that is here already says that rank 0 has given up on us.
        let is_invited = part.is_some()
            && self.receive(COLLECTOR, INVITATION).is_some()
            && self.engine.take_note(COLLECTOR, RECEIPT).is_none();
        let Some(part) = part.filter(|_| is_invited) else {
            // It is there before the report, so rank 0 finds it if they share a file system.
            let outcome = part.map_or(Ok(()), Part::save);
            self.send(COLLECTOR, REPORT, &encode(&report));
            return outcome;
        };
        (report.brings_trace, self.patience) = (true, WHILE_OTHERS_ARE_SERVED);
        let mut events = part.events();
        let batches =
            std::iter::repeat_with(|| Vec::from_iter(events.by_ref().take(EVENTS_IN_A_NOTE)).join("\n"));
        let batches = batches.take_while(|batch| !batch.is_empty()).map(String::into_bytes);
        let notes = [encode(&report)].into_iter().chain(batches).chain([Vec::new()]);
        let is_taken = (REPORT..).zip(notes).all(|(number, note)| self.send(COLLECTOR, number, &note))
            && self.receive(COLLECTOR, RECEIPT).is_some_and(|receipt| receipt == [1]);
        if !is_taken {
            return part.save();
        }
        part.trace.remove_part(self.engine.rank().0);
        Ok(())
    }

    fn collect(&mut self, own: Report, mut trace: Option<(Part<'_>, TraceFile)>) -> Result<()> {
        let mut tally = Tally::new(self.engine.directory());
        tally.add(COLLECTOR, own);
        if let Some((part, file)) = &mut trace {
            part.events().for_each(|event| file.add(&event));
        }
        let standings = self.hear_all(&mut tally, trace.as_mut().map(|(_, file)| file));
        let stats = tally.total();
        // A front end may make a context for one rank, and never use it.
        let is_unused = stats.ranks.len() == 1 && stats.routes.is_empty() && stats.declined.is_empty();
        if self.engine.directory().wishes().any(Wishes::wants_summary) && !is_unused {
            log::print(&stats.to_string());
        }
        trace.map_or(Ok(()), |(part, file)| self.complete(part, file, &standings))
    }

    /// Takes the reports in the order in which they come, until none has come for its patience.
    fn hear_all(&mut self, tally: &mut Tally, mut file: Option<&mut TraceFile>) -> Vec<Standing> {
        let at_first = if file.is_some() { Standing::Uninvited } else { Standing::Awaited };
        let mut standings = vec![at_first; self.engine.directory().size() as usize];
        standings[COLLECTOR.index()] = Standing::Traced;
        let is_due = |standing: &Standing| matches!(standing, Standing::Uninvited | Standing::Awaited);
        let mut vigil = Vigil::new(self.patience);
        while standings.iter().any(is_due)
            && let Some(must_inspect) = vigil.next_turn()
        {
            for (peer, standing) in (0..).map(ContextRank).zip(&mut standings).filter(|(_, it)| is_due(it)) {
                // A peer may send its report and leave, so its state is read first.
                let is_gone = must_inspect && self.engine.is_gone(peer);
                if let Some(note) = self.engine.take_note(peer, REPORT) {
                    *standing = self.accept(peer, &note, tally, file.as_deref_mut());
                    vigil.renew();
                } else if is_gone {
                    *standing = Standing::Absent;
                } else if *standing == Standing::Uninvited
                    && self.engine.offer_note(peer, INVITATION, &[], &mut 0)
                {
                    *standing = Standing::Awaited;
                }
            }
        }
        standings
    }

    fn accept(
        &mut self,
        peer: ContextRank,
        note: &[u8],
        tally: &mut Tally,
        file: Option<&mut TraceFile>,
    ) -> Standing {
        let Ok(report) = decode::<Report>(note) else { return Standing::Absent };
        let file = file.filter(|_| report.brings_trace);
        tally.add(peer, report);
        let Some(file) = file else { return Standing::Reported };
        for number in REPORT + 1.. {
            match self.receive(peer, number) {
                Some(events) if events.is_empty() => return Standing::Traced,
                Some(events) => file.add(&String::from_utf8_lossy(&events)),
                None => break,
            }
        }
        Standing::Absent
    }

    /// Adds the parts that ranks have left in files, names the trace, and tells the ranks.
    fn complete(&mut self, own: Part<'_>, mut file: TraceFile, standings: &[Standing]) -> Result<()> {
        let (trace, ranks) = (own.trace, || (0..).zip(standings.iter().copied()));
        let others = ranks().filter(|&(_, standing)| standing != Standing::Traced);
        let (merged, missing): (Vec<_>, Vec<_>) =
            others.partition(|&(rank, _)| file.merge(&trace.part(rank)).is_ok());
        let outcome = file.commit();
        for (rank, standing) in ranks().skip(1) {
            let receipt = [u8::from(outcome.is_ok() && standing == Standing::Traced)];
            match standing {
                Standing::Traced => self.send(ContextRank(rank), RECEIPT, &receipt),
                Standing::Awaited => self.engine.offer_note(ContextRank(rank), RECEIPT, &receipt, &mut 0),
                _ => continue,
            };
        }
        outcome.inspect_err(|_| _ = own.save())?;
        // A rank that has not reported may yet replace its part.
        let spent = merged.into_iter().filter(|&(_, standing)| standing == Standing::Reported);
        spent.map(|(rank, _)| rank).chain([COLLECTOR.0]).for_each(|rank| trace.remove_part(rank));
        let gap = missing.first().map(|&(rank, _)| {
            let (count, part) = (missing.len(), trace.part(rank));
            format!(
                ", without {count} of the ranks; look on their nodes for parts such as {}",
                part.display()
            )
        });
        log::print(&format!("unisono: trace: wrote {}{}\n", trace.path.display(), gap.unwrap_or_default()));
        Ok(())
    }

    fn send(&mut self, to: ContextRank, number: u32, note: &[u8]) -> bool {
        let mut sent = 0;
        self.wait_on(to, |engine| engine.offer_note(to, number, note, &mut sent).then_some(())).is_some()
    }

    fn receive(&mut self, from: ContextRank, number: u32) -> Option<Vec<u8>> {
        self.wait_on(from, |engine| engine.take_note(from, number))
    }

    fn wait_on<R>(
        &mut self,
        peer: ContextRank,
        mut poll: impl FnMut(&mut HostEngine) -> Option<R>,
    ) -> Option<R> {
        let mut vigil = Vigil::new(self.patience);
        loop {
            let is_gone = vigil.next_turn()? && self.engine.is_gone(peer);
            let answer = poll(self.engine);
            if answer.is_some() || is_gone {
                return answer;
            }
        }
    }
}

/// Paces the polls of a wait that has an end. The engine stays held, so that no code of the program's runs.
struct Vigil {
    patience: Duration,
    /// Absent until the first turn, and after news.
    since: Option<Instant>,
    inspected: Instant,
}

impl Vigil {
    fn new(patience: Duration) -> Self {
        Self { patience, since: None, inspected: Instant::now() }
    }

    /// Whether it is time to ask after the peers, or `None` once the patience has run out.
    fn next_turn(&mut self) -> Option<bool> {
        match self.since {
            None => self.since = Some(Instant::now()),
            Some(since) if since.elapsed() >= self.patience => return None,
            Some(_) => std::thread::sleep(BETWEEN_POLLS),
        }
        let must_inspect = self.inspected.elapsed() >= INSPECTION;
        if must_inspect {
            self.inspected = Instant::now();
        }
        Some(must_inspect)
    }

    fn renew(&mut self) {
        self.since = None;
    }
}
