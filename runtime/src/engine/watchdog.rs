//! Looks after tasks that are stuck, and turns faults into errors that every member hears of.

use std::thread::Thread;
use std::time::Duration;

use unisono_core::settings::LogLevel;
use unisono_core::{
    Call, Compute, ContextRank, Envelope, Error, ErrorKind, Kind, Part, PeerState, TeamRank, Transport,
};

use super::task::{Extra, Stage, Task};
use super::{Engine, TeamState, roll_call, trial};
use crate::executor::{Fault, Outcome, Progress};
use crate::log::log;
use crate::selector;

/// A wait this long is no longer the ordinary lag between ranks, so early messages are moved aside.
const PATIENCE: Duration = Duration::from_micros(30);
/// How often a stuck task asks after its members. It takes a system call for each.
pub const INSPECTION: Duration = Duration::from_millis(25);
/// A member of an offload may finish and leave while the network still owes us its result, so it is missed only
/// by so many inspections in a row. They are counted, not timed, since this rank may have been stopped.
const ABSENCES_IN_AN_OFFLOAD: u32 = 200;
/// The most ranks that one message names.
const MOST_NAMED: usize = 8;

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Notes how a task's turn went. `now` is read at most once for all tasks.
    pub(super) fn watch(
        &mut self,
        task: &mut Task,
        progress: Progress,
        now: &mut Option<Duration>,
    ) -> Outcome<()> {
        let team = task.team();
        if progress != Progress::Stuck {
            team.has_warned.set(false);
        }
        let Some(Extra { watch, stage, .. }) = task.extra.as_deref_mut() else { return Ok(()) };
        // While a copy or reduction runs, the messages that it reads must stay where they are.
        let is_stuck = progress == Progress::Stuck && !self.executor.compute.is_busy();
        if !is_stuck || matches!(stage, Stage::Gated(_)) {
            (watch.stuck_since, watch.absences) = (None, 0);
            // A trial does not wait for the call's events, and may need early messages moved aside.
            return if is_stuck && task.must_book() { self.await_peers(task) } else { Ok(()) };
        }
        let now = *now.get_or_insert_with(&self.clock);
        let first_wait = *watch.first_wait.get_or_insert(now);
        let stuck = now - *watch.stuck_since.get_or_insert(now);
        let must_inspect = now - watch.inspected.max(first_wait) >= INSPECTION;
        let must_warn = must_inspect && stuck >= self.settings.stall_warning && !watch.has_warned;
        if must_inspect {
            (watch.inspected, watch.has_warned) = (now, watch.has_warned || must_warn);
            if now - self.reviewed >= INSPECTION {
                self.reviewed = now;
                self.executor.mailbox.review_allowances();
            }
            self.inspect(task)?;
        } else if stuck >= PATIENCE {
            self.await_peers(task)?;
        }
        if stuck >= PATIENCE {
            self.observe_wait(task, now);
        }
        if must_warn && !team.has_warned.replace(true) {
            let message =
                format!("{} has waited {:.0?} for {}", task.place(), stuck, self.describe_awaited(task));
            self.save_trace();
            log(self.settings.log, LogLevel::Warn, message);
        }
        match task.call().timeout.or(self.settings.timeout) {
            Some(timeout) if now - first_wait >= timeout => {
                // A member whose time ran out first is not the cause, and says what is.
                self.inspect(task)?;
                let message =
                    format!("timed out after {timeout:?} waiting for {}", self.describe_awaited(task));
                let error = Error::new(ErrorKind::TimedOut, message);
                Err(self
                    .awaited
                    .first()
                    .map_or(error.clone(), |&peer| blame(task.team(), peer, error))
                    .into())
            }
            _ => Ok(()),
        }
    }

    /// Looks after a wait for one peer that is no task's. Fails if the peer is gone, or the wait too long.
    pub fn check_on(&mut self, team: &TeamState, peer: ContextRank, waited: Duration) -> Result<(), Error> {
        let mailbox = &mut self.executor.mailbox;
        mailbox.transport.inquire(peer);
        match (mailbox.transport.inspect(peer), self.settings.timeout) {
            (PeerState::Dead, _) => Err(Error::new(ErrorKind::PeerLost, "it has died")),
            // One that is out of reach says why.
            (PeerState::Left, _) => mailbox
                .find(peer, &team.failure_key())
                .and(Err(Error::new(ErrorKind::PeerLost, "it has left the job"))),
            (_, Some(timeout)) if waited >= timeout => Err(Error::new(
                ErrorKind::TimedOut,
                format_args!("timed out after {timeout:?} waiting for it"),
            )),
            _ => Ok(()),
        }
    }

    /// Looks after a wait for a write that any rank of the job may make. Fails if one has died, or has left and
    /// `is_needed`.
    pub fn check_on_all(&mut self, is_needed: bool) -> Result<(), Error> {
        let (transport, me) = (&mut self.executor.mailbox.transport, self.directory.me);
        for peer in (0..self.directory.size()).map(ContextRank).filter(|&peer| peer != me) {
            // Each rank keeps watch on its own node and on the next rank, and those that fail are missed in turn.
            let is_next = peer.0 == (me.0 + 1) % self.directory.size();
            is_next.then(|| transport.inquire(peer));
            let fate = match transport.inspect(peer) {
                PeerState::Dead => "has died",
                PeerState::Left if is_needed => "has left the job",
                _ => continue,
            };
            let message = format!("{} {fate}", self.directory.describe_in_job(peer));
            return Err(Error::new(ErrorKind::PeerLost, message).blaming(TeamRank(peer.0)));
        }
        Ok(())
    }

    /// [`Engine::check_on_all`] for a caller that may be about to stop waiting, so that only a death matters. It looks
    /// once in an inspection's time.
    pub fn check_for_deaths(&mut self) -> Result<(), Error> {
        let now = (self.clock)();
        if now - self.polled < INSPECTION {
            return Ok(());
        }
        self.polled = now;
        self.check_on_all(false)
    }

    /// This rank's number in the job.
    pub fn rank(&self) -> ContextRank {
        self.directory.me
    }

    /// Such as `rank 5 (node17, pid 3121)`.
    pub fn describe(&self, team: &TeamState, peer: ContextRank) -> String {
        self.directory.describe(team, peer)
    }

    /// Fills `self.awaited`.
    fn await_peers(&mut self, task: &mut Task) -> Outcome<()> {
        self.awaited.clear();
        self.gather_awaited(task)?;
        self.extra(task).watch.needs = self.awaited.first().copied();
        self.awaited.sort_unstable();
        self.awaited.dedup();
        Ok(())
    }

    /// Adds to it, in the order in which the task needs them.
    pub(super) fn gather_awaited(&mut self, task: &mut Task) -> Outcome<()> {
        if task.must_book() {
            return self.await_trials(task.team());
        }
        if let Some(outcome) = self.with_mission(task, Self::await_crew) {
            return outcome;
        }
        let Self { executor, awaited, .. } = self;
        match task.split() {
            Some((work, _, Some(Extra { stage: Stage::Pipeline, pipeline, .. }))) => {
                pipeline.await_peers(executor, &work, awaited)?;
                if let Some(seat) = pipeline.seat() {
                    roll_call::refuse_neighbour(executor, work.envelope, seat.neighbours[0])?;
                }
            }
            Some((work, whole, _)) => whole.await_peers(executor, &work, awaited),
            None => {}
        }
        roll_call::refuse(executor, &task.plan.envelope, awaited);
        Ok(())
    }

    /// Fails if the task can never finish.
    fn inspect(&mut self, task: &mut Task) -> Outcome<()> {
        let (team, me) = (task.team(), self.directory.me);
        // A peer may send its last message and leave, so its state is read before its messages are.
        let gone: Vec<_> = (team.members.iter().filter(|&peer| peer != me))
            .map(|peer| (peer, self.executor.mailbox.transport.inspect(peer)))
            .filter(|(_, state)| state.is_gone())
            .collect();
        gone.iter().for_each(|&(peer, _)| self.executor.mailbox.allow_the_rest(peer));
        self.await_peers(task)?;
        let has_left =
            |(peer, state): &(_, PeerState)| *state == PeerState::Left && self.awaited.contains(peer);
        let misses_one = gone.iter().any(has_left);
        let is_seated = task.extra.as_ref().is_some_and(|extra| extra.pipeline.seat().is_some());
        // A member with host buffers may have done its part, and left, without a word in the roll call.
        let is_calling = self.with_mission(task, |_, _, mission| misses_one && mission.stop_calling());
        if is_calling == Some(true) {
            return Ok(());
        }
        // It may be waiting for a kernel that will never end, or for an offload that any member holds up.
        let needs_all = is_calling.is_some() || is_seated || task.must_book();
        // A member on another route may have finished, and its message need not be from one that this awaits.
        if needs_all || !team.trials.borrow().is_empty() {
            for peer in team.members.iter().filter(|&peer| peer != me) {
                match self.hear_from(task, peer) {
                    // It may have done its part and ended. If not, a member that awaits it says so.
                    Err(fault) if is_calling.is_none() && matches!(*fault, Fault::Unreadable(..)) => {}
                    heard => heard?,
                }
            }
        }
        if !task.must_book() {
            trial::check_other_offloads(task)?;
        }
        if !needs_all && self.awaited.is_empty() && task.plan.choice.program.is_some() {
            return Ok(());
        }
        for index in 0..self.awaited.len() {
            self.executor.mailbox.transport.inquire(self.awaited[index]);
            self.hear_from(task, self.awaited[index])?;
        }
        let absences = &mut self.extra(task).watch.absences;
        *absences = if misses_one { *absences + 1 } else { 0 };
        let is_missed = !is_seated || *absences >= ABSENCES_IN_AN_OFFLOAD;
        let dead = gone.iter().find(|(_, state)| *state == PeerState::Dead);
        match dead.or_else(|| gone.iter().find(|(peer, _)| is_missed && self.awaited.contains(peer))) {
            Some(&(peer, state)) => Err(self.lost(team, peer, state).into()),
            None => Ok(()),
        }
    }

    /// Fails if a peer has reported a failure, or is in another call under the same number.
    fn hear_from(&mut self, task: &Task, peer: ContextRank) -> Outcome<()> {
        self.hear_of_failure(task.team(), peer)?;
        let (mailbox, ours) = (&mut self.executor.mailbox, task.plan.envelope);
        let announced = match mailbox.transport.inspect(peer) {
            PeerState::Alive(call) => call,
            PeerState::Silent | PeerState::Left | PeerState::Dead => None,
        };
        let disagrees = |theirs: &Envelope| {
            theirs.key.shares_call_with(&ours.key)
                && theirs.key.part != Part::FAILURE
                && disagree(theirs, &ours)
        };
        match mailbox.unclaimed(peer).chain(announced).find(disagrees) {
            Some(theirs) => Err(Box::new(Fault::Mismatch { peer, theirs, ours })),
            None => Ok(()),
        }
    }

    fn hear_of_failure(&mut self, team: &TeamState, peer: ContextRank) -> Outcome<()> {
        let report = self.report_from(team, peer).map_err(|error| Fault::Unreadable(peer, error))?;
        report.map_or(Ok(()), |report| Err(Box::new(report)))
    }

    fn report_from(&mut self, team: &TeamState, peer: ContextRank) -> Result<Option<Fault>, Error> {
        let report = self.executor.mailbox.find(peer, &team.failure_key())?;
        // SAFETY: the message stays where it is until the mailbox is used again.
        Ok(report.map(|report| Fault::Reported(Error::from_bytes(unsafe { &*report.payload }))))
    }

    /// Makes the error that a task ends with. The team's first is also sent to the other members.
    #[cold]
    pub(super) fn fail(&mut self, task: &Task, fault: Fault) -> Error {
        let team = task.team();
        // A rank that fails takes its loans back, and its own reason says more than that.
        let fault = match fault {
            Fault::Revoked(peer) => self.report_from(team, peer).ok().flatten().unwrap_or(fault),
            _ => fault,
        };
        let is_hearsay = matches!(fault, Fault::Reported(_));
        let cause = match fault {
            Fault::Reported(cause) => cause,
            Fault::Declined(error) => return error.within(task.place()),
            Fault::Local(error) => error.within(task.place()),
            Fault::Mismatch { peer, theirs, ours } => {
                self.mismatch(team, peer, theirs, ours).within(task.place())
            }
            Fault::Unreadable(peer, error) => {
                let error = error.within(self.directory.describe(team, peer));
                self.unless_lost(team, peer, error).within(task.place())
            }
            Fault::Revoked(peer) => {
                let message = format!(
                    "{} gave up the call before it had finished",
                    self.directory.describe(team, peer)
                );
                self.unless_lost(team, peer, Error::new(ErrorKind::Aborted, message)).within(task.place())
            }
        };
        if team.failure.set(cause.clone()).is_ok() {
            // Calls that wait for their events fail too.
            self.sleeper.iter().for_each(Thread::unpark);
            let (envelope, report) =
                (Envelope { key: team.failure_key(), ..task.plan.envelope }, cause.to_bytes());
            for peer in team.members.iter().filter(|&peer| peer != self.directory.me) {
                self.executor.mailbox.notify(peer, envelope, report.clone());
            }
        }
        if is_hearsay { cause.within(format_args!("{}: the team has failed", task.place())) } else { cause }
    }

    fn unless_lost(&mut self, team: &TeamState, peer: ContextRank, error: Error) -> Error {
        let (me, transport) = (self.directory.me, &mut self.executor.mailbox.transport);
        match team.members.iter().find(|&member| member != me && transport.inspect(member) == PeerState::Dead)
        {
            Some(dead) => self.lost(team, dead, PeerState::Dead),
            None => blame(team, peer, error),
        }
    }

    fn lost(&self, team: &TeamState, peer: ContextRank, state: PeerState) -> Error {
        let fate = if state == PeerState::Dead { "has died" } else { "has left without making this call" };
        let message = format!("{} {fate}", self.directory.describe(team, peer));
        blame(team, peer, Error::new(ErrorKind::PeerLost, message))
    }

    fn mismatch(&self, team: &TeamState, peer: ContextRank, theirs: Envelope, ours: Envelope) -> Error {
        let mut calls = [theirs, ours].map(|call| call.to_string());
        if calls[0] == calls[1] {
            for (text, call) in calls.iter_mut().zip([theirs, ours]) {
                *text += &format!(" on route {}", selector::name_of(call.signature.route()));
            }
        }
        let hint = if calls[0] == calls[1] { ", with elements of another size" } else { "" };
        let (them, [theirs, ours]) = (self.directory.describe(team, peer), calls);
        let message = format!(
            "{them} called {theirs}, but rank {} called {ours}{hint}",
            team.number_of(self.directory.me).unwrap_or(team.me)
        );
        blame(team, peer, Error::new(ErrorKind::Mismatch, message))
    }

    /// Names the ranks in `self.awaited`, and what each called last.
    fn describe_awaited(&mut self, task: &Task) -> String {
        let describe = |&peer: &ContextRank| {
            let doing = match self.executor.mailbox.transport.inspect(peer) {
                PeerState::Alive(Some(call)) => {
                    let elsewhere = if call.key.channel == task.plan.envelope.key.channel {
                        ""
                    } else {
                        " on another team or tag"
                    };
                    format!("whose last call was #{}{elsewhere}, {call}", u64::from(call.key.sequence) + 1)
                }
                PeerState::Alive(None) => "which has called no collective".to_owned(),
                PeerState::Silent => "which does not answer".to_owned(),
                PeerState::Left | PeerState::Dead => "which is gone".to_owned(),
            };
            format!("{}, {doing}", self.directory.describe(task.team(), peer))
        };
        let mut parts: Vec<_> = self.awaited.iter().take(MOST_NAMED).map(describe).collect();
        match self.awaited.len() {
            0 => parts.push("its peers".to_owned()),
            count if count > MOST_NAMED => parts.push(format!("and {} more", count - MOST_NAMED)),
            _ => {}
        }
        parts.join("; ")
    }
}

/// Whether a peer has made another call under the same number.
pub fn disagree(theirs: &Envelope, ours: &Envelope) -> bool {
    let is_uneven = ours.signature.kind().is_some_and(Kind::is_uneven);
    theirs.signature != ours.signature || theirs.bytes != ours.bytes && !is_uneven
}

#[cold]
pub fn failed_before(team: &TeamState, call: &Call<'_>) -> Error {
    let cause = team.failure.get().expect("the team has failed").clone();
    cause.within(format_args!("{} on {team}: the team has failed", call.kind))
}

pub fn blame(team: &TeamState, peer: ContextRank, error: Error) -> Error {
    team.number_of(peer).into_iter().fold(error, Error::blaming)
}
