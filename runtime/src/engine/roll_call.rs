//! Finds out whether every member's buffers are on a device, at no cost to a member whose are not.
//!
//! A rank with host buffers just runs the call's schedule. The others first run a dissemination barrier, which
//! ends only if all of them do. Otherwise the schedule itself tells them. It joins all ranks, so some host rank
//! either sends to one of them, or waits for one, hears that it is waiting too, and refuses. That one then runs
//! the schedule, and so tells the next. An offload does not say who is missing, so there each member of a party
//! answers for the one before it.

use unisono_algorithms::Step;
use unisono_core::{Compute, ContextRank, Envelope, Key, Part, TeamRank, Transport, Word};

use super::TeamState;
use super::watchdog::disagree;
use crate::executor::{Executor, Fault, Mailbox, Outcome, Seat, Work, messages};

pub struct RollCall {
    /// Of the barrier. No two rounds join the same pair.
    round: u32,
    unsent: Vec<(ContextRank, Word)>,
    /// Those to whom a word has gone.
    hearers: Vec<ContextRank>,
    /// Those to whom the schedule sends, once they are being told that this rank waits.
    told: Option<Vec<ContextRank>>,
    seat: Option<Seat>,
}

impl RollCall {
    pub fn new(team: &TeamState, seat: Option<Seat>) -> Self {
        let mut roll = Self { round: 0, unsent: Vec::new(), hearers: Vec::new(), told: None, seat };
        roll.begin_round(team);
        roll
    }

    /// Whether all are on devices, once that is known.
    pub fn advance<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        team: &TeamState,
        work: &Work<'_>,
    ) -> Outcome<Option<bool>> {
        loop {
            // SAFETY: there is no payload.
            let mut send =
                |to, word| unsafe { executor.push(&[to], &saying(work.envelope, word), &[], &mut 0) };
            self.hearers
                .extend(self.unsent.extract_if(.., |&mut (to, word)| send(to, word)).map(|(to, _)| to));
            let Some([_, sender]) = neighbours(team, self.round) else {
                return Ok(self.unsent.iter().all(|&(_, word)| word == Word::Waiting).then_some(true));
            };
            if !has_said(executor, sender, Word::Present, work.envelope)? {
                break;
            }
            self.round += 1;
            self.begin_round(team);
        }
        for message in work.program.schedule.steps.iter().flat_map(messages) {
            let first = Key { part: Part::data(message.lane, 0), ..work.envelope.key };
            let found = executor.mailbox.find(message.from, &first);
            if found.map_err(|error| Fault::Unreadable(message.from, error))?.is_some() {
                return Ok(Some(false));
            }
        }
        if let Some(seat) = &self.seat
            && seat.has_any_come(work)?
        {
            return Ok(Some(false));
        }
        for &receiver in self.told.iter().flatten() {
            if has_said(executor, receiver, Word::Refusal, work.envelope)? {
                return Ok(Some(false));
            }
        }
        Ok(None)
    }

    /// For a roll call that is stuck: tells those who may be waiting for us, and reports whom we wait for.
    pub fn await_peers<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        team: &TeamState,
        work: &Work<'_>,
        awaited: &mut Vec<ContextRank>,
    ) {
        let steps = &work.program.schedule.steps;
        let told = self.told.get_or_insert_with(|| {
            let sends = steps
                .iter()
                .filter_map(|step| if let Step::Send { to, .. } = step { Some(to) } else { None });
            let mut receivers: Vec<_> =
                sends.flatten().copied().chain(self.seat.as_ref().map(|seat| seat.neighbours[1])).collect();
            receivers.sort_unstable();
            receivers.dedup();
            executor.mailbox.rolls.set_waiting(work.envelope.key.channel, true);
            self.unsent.extend(receivers.iter().map(|&to| (to, Word::Waiting)));
            receivers
        });
        let senders = steps.iter().flat_map(messages).map(|message| message.from);
        let behind = neighbours(team, self.round).map(|[_, sender]| sender);
        for peer in told.iter().copied().chain(senders).chain(behind) {
            executor.mailbox.evict(peer);
            if !executor.mailbox.rolls.has(peer, Word::Waiting, &work.envelope.key) {
                awaited.push(peer);
            }
        }
    }

    /// If all were present, they take in our words during the call. Otherwise they may do so at any later time.
    pub fn end(mut self, mailbox: &mut Mailbox<impl Transport>, call: &Envelope, were_all_present: bool) {
        if !self.unsent.is_empty() {
            mailbox.transport.abandon(&call.key);
        }
        if self.told.is_some() {
            mailbox.rolls.set_waiting(call.key.channel, false);
        }
        if !were_all_present {
            self.hearers.sort_unstable();
            self.hearers.dedup();
            self.hearers
                .into_iter()
                .for_each(|peer| mailbox.notify(peer, saying(call, Word::Retraction), Vec::new()));
        }
    }

    fn begin_round(&mut self, team: &TeamState) {
        self.unsent.extend(neighbours(team, self.round).map(|[receiver, _]| (receiver, Word::Present)));
    }
}

/// For a call that runs its schedule and is stuck on these peers: refuses those that wait in its roll call.
pub fn refuse<T: Transport, C: Compute>(
    executor: &mut Executor<T, C>,
    call: &Envelope,
    awaited: &[ContextRank],
) {
    for &peer in awaited {
        if executor.mailbox.rolls.take(peer, Word::Waiting, &call.key).is_some() {
            executor.mailbox.notify(peer, saying(call, Word::Refusal), Vec::new());
        }
    }
}

/// The same for the member before this one in an offload, which the call need not be waiting for.
pub fn refuse_neighbour<T: Transport, C: Compute>(
    executor: &mut Executor<T, C>,
    call: &Envelope,
    neighbour: ContextRank,
) -> Outcome<()> {
    let found = executor.mailbox.find(neighbour, &saying(call, Word::Waiting).key);
    found.map_err(|error| Fault::Unreadable(neighbour, error))?;
    executor.mailbox.evict(neighbour);
    refuse(executor, call, &[neighbour]);
    Ok(())
}

/// Takes in all that the peer has sent. Fails if it has said the word in another call of the same number.
fn has_said<T: Transport, C: Compute>(
    executor: &mut Executor<T, C>,
    peer: ContextRank,
    word: Word,
    ours: &Envelope,
) -> Outcome<bool> {
    let mailbox = &mut executor.mailbox;
    if !mailbox.rolls.has(peer, word, &ours.key) {
        mailbox.find(peer, &saying(ours, word).key).map_err(|error| Fault::Unreadable(peer, error))?;
    }
    match mailbox.rolls.take(peer, word, &ours.key) {
        Some(theirs) if disagree(&theirs, ours) => {
            Err(Box::new(Fault::Mismatch { peer, theirs, ours: *ours }))
        }
        heard => Ok(heard.is_some()),
    }
}

fn saying(call: &Envelope, word: Word) -> Envelope {
    Envelope { key: Key { part: Part::roll(word), ..call.key }, ..*call }
}

/// The members that a round sends to and hears from. There are none after the last round.
fn neighbours(team: &TeamState, round: u32) -> Option<[ContextRank; 2]> {
    let distance = Some(1 << round).filter(|&distance| distance < team.size)?;
    Some(
        [distance, team.size - distance]
            .map(|ahead| team.members.get(TeamRank((team.me.0 + ahead) % team.size))),
    )
}
