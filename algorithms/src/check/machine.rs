//! Runs the schedules of all ranks on symbolic data.
//!
//! It assumes the worst of the executor both ways: a step may be held up by every step before it, yet
//! a send vouches only for what was received in earlier rounds.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unisono_core::Kind;

use super::flaw::require;
use super::offload::Offload;
use super::spec::{Length, PerBlock, Spec};
use super::values::{Value, Values};
use super::{Fault, Flaw};
use crate::{Block, Incoming, Input, Order, Schedule, Step};

/// A bit for each rank that is known to have entered. Empty where the collective moves data.
type Entered = Vec<u64>;

pub struct Message {
    blocks: Vec<(Value, Length)>,
    entered: Entered,
}

struct Rank {
    memory: PerBlock<Option<Value>>,
    /// By sender and lane.
    inbox: FxHashMap<(u32, u16), Rc<Message>>,
    next_step: usize,
    round: usize,
    /// How many inputs of the next step are known to have come.
    arrived: usize,
    waits_for: Option<(u32, u16)>,
    entered: Entered,
    entered_before_round: Entered,
}

pub struct Machine<'a> {
    spec: &'a Spec,
    schedules: &'a [Schedule],
    ranks: Vec<Rank>,
    runnable: Vec<u32>,
    values: Values,
    offload: Offload,
}

impl<'a> Machine<'a> {
    /// The schedules must have passed the [rules](super::rules).
    pub fn new(spec: &'a Spec, schedules: &'a [Schedule]) -> Self {
        let words = if spec.kind.moves_data() { 0 } else { spec.size().div_ceil(64) };
        let start = |(rank, schedule): (u32, _)| {
            let entered: Entered =
                (0..words).map(|word| u64::from(word == rank / 64) << (rank % 64)).collect();
            Rank {
                memory: PerBlock::new(spec, rank, schedule, |block| {
                    spec.given(rank, block).map(Value::Given)
                }),
                inbox: FxHashMap::default(),
                next_step: 0,
                round: 0,
                arrived: 0,
                waits_for: None,
                entered_before_round: entered.clone(),
                entered,
            }
        };
        let ranks = (0..).zip(schedules).map(start).collect();
        let (runnable, offload) = ((0..spec.size()).collect(), Offload::new(schedules));
        Self { spec, schedules, ranks, runnable, values: Values::default(), offload }
    }

    /// Runs every rank to its end.
    pub fn run(&mut self) -> Result<(), Flaw> {
        while let Some(rank) = self.runnable.pop() {
            self.advance(rank)?;
        }
        self.offload.check_end()?;
        let mut ranks = (0..).zip(&self.ranks);
        if let Some((rank, (from, lane))) = ranks.clone().find_map(|(rank, it)| Some((rank, it.waits_for?))) {
            return Err(Flaw::new(Fault::Deadlock, rank, format_args!("it waits for lane {lane} of {from}")));
        }
        ranks.try_for_each(|(rank, Rank { inbox, .. })| {
            require!(inbox.is_empty(), Unreceived, rank, "senders and lanes {:?} are left", inbox.keys());
            Ok(())
        })
    }

    pub fn check_results(&self, order: Order) -> Result<(), Flaw> {
        let must_agree = self.spec.kind == Kind::Allreduce;
        let mut proven = FxHashMap::default();
        for (rank, Rank { memory, .. }) in (0..).zip(&self.ranks) {
            for (block, &held) in memory.iter() {
                let Some(demand) = self.spec.demand(rank, block) else { continue };
                let unwritten =
                    || Flaw::new(Fault::WrongResult, rank, format_args!("{block:?} is undefined"));
                let result = held.ok_or_else(unwritten)?;
                let earlier = if must_agree { proven.insert(demand.clone(), result) } else { None };
                if earlier == Some(result) {
                    continue;
                }
                self.values.check(rank, result, &demand, order)?;
                require!(earlier.is_none(), UnequalResults, rank, "{block:?} differs from a lower rank's");
            }
        }
        Ok(())
    }

    pub fn check_waiting(&self) -> Result<(), Flaw> {
        for (rank, Rank { entered, .. }) in (0..).zip(&self.ranks) {
            for peer in self.spec.awaited_by(rank) {
                let heard = entered[peer as usize / 64] & (1 << (peer % 64)) != 0;
                require!(heard, EarlyExit, rank, "it may leave before rank {peer} has entered");
            }
        }
        Ok(())
    }

    /// Runs a rank until it must wait.
    fn advance(&mut self, rank: u32) -> Result<(), Flaw> {
        let schedule = &self.schedules[rank as usize];
        while let Some(step) = schedule.steps.get(self.ranks[rank as usize].next_step) {
            if !self.ranks[rank as usize].is_ready_for(step) || !self.perform(rank, step)? {
                break;
            }
            self.ranks[rank as usize].finish_step(schedule);
        }
        Ok(())
    }

    /// False if it waits for the offload.
    fn perform(&mut self, rank: u32, step: &Step) -> Result<bool, Flaw> {
        match step {
            Step::Send { to, lane, blocks, .. } => {
                let message = Rc::new(self.compose(rank, blocks)?);
                for peer in to {
                    let receiver = &mut self.ranks[peer.index()];
                    receiver.inbox.insert((rank, *lane), Rc::clone(&message));
                    if receiver.waits_for.take_if(|awaited| *awaited == (rank, *lane)).is_some() {
                        self.runnable.push(peer.0);
                    }
                }
            }
            Step::Receive { message, blocks, .. } => {
                for (&into, &data) in blocks.iter().zip(&self.take(rank, message, blocks.len())?.blocks) {
                    *self.memory(rank, into) = Some(self.fit(rank, data, into)?);
                }
            }
            Step::Reduce { inputs, into, divisor } => {
                let mut operands = Vec::with_capacity(inputs.len());
                for input in inputs {
                    let data = match input {
                        Input::Local(block) => self.read(rank, *block)?,
                        Input::Message(message) => self.take(rank, message, 1)?.blocks[0],
                    };
                    operands.push(self.fit(rank, data, *into)?);
                }
                *self.memory(rank, *into) = Some(self.values.combine(rank, operands, *divisor)?);
            }
            Step::Copy { from, into } => {
                let data = self.read(rank, *from)?;
                *self.memory(rank, *into) = Some(self.fit(rank, data, *into)?);
            }
            Step::Give { blocks } => {
                let message = self.compose(rank, blocks)?;
                self.runnable.extend(self.offload.give(rank, message)?);
            }
            Step::Take { from, blocks } => {
                let Some(messages) = self.offload.take(rank, *from)? else { return Ok(false) };
                messages.iter().try_for_each(|message| self.hear(rank, message, blocks.len()))?;
                let divisor = if from.is_some() { 1 } else { self.spec.size() };
                for (at, &into) in blocks.iter().enumerate() {
                    let operands = messages.iter().map(|message| self.fit(rank, message.blocks[at], into));
                    let operands = operands.collect::<Result<_, _>>()?;
                    *self.memory(rank, into) = Some(self.values.combine(rank, operands, divisor)?);
                }
            }
        }
        Ok(true)
    }

    fn compose(&mut self, rank: u32, blocks: &[Block]) -> Result<Message, Flaw> {
        let blocks = blocks.iter().map(|&block| self.read(rank, block)).collect::<Result<_, _>>()?;
        Ok(Message { blocks, entered: self.ranks[rank as usize].entered_before_round.clone() })
    }

    /// Takes a message that has come, and that must have `blocks` blocks.
    fn take(&mut self, rank: u32, incoming: &Incoming, blocks: usize) -> Result<Rc<Message>, Flaw> {
        let message = self.ranks[rank as usize].inbox.remove(&key(incoming)).expect("the step was ready");
        self.hear(rank, &message, blocks).map(|()| message)
    }

    fn hear(&mut self, rank: u32, message: &Message, blocks: usize) -> Result<(), Flaw> {
        let (me, sent) = (&mut self.ranks[rank as usize], message.blocks.len());
        require!(sent == blocks, LengthMismatch, rank, "a message has {sent} blocks, not {blocks}");
        me.entered.iter_mut().zip(&message.entered).for_each(|(ours, theirs)| *ours |= theirs);
        Ok(())
    }

    fn read(&mut self, rank: u32, block: Block) -> Result<(Value, Length), Flaw> {
        let undefined = || Flaw::new(Fault::UndefinedRead, rank, format_args!("it reads {block:?}"));
        Ok((self.memory(rank, block).ok_or_else(undefined)?, self.length(rank, block)))
    }

    /// The value, if it is as long as the block that it goes into.
    fn fit(&self, rank: u32, (value, length): (Value, Length), into: Block) -> Result<Value, Flaw> {
        require!(length == self.length(rank, into), LengthMismatch, rank, "{length:?} goes into {into:?}");
        Ok(value)
    }

    fn length(&self, rank: u32, block: Block) -> Length {
        self.spec.length(rank, &self.schedules[rank as usize], block)
    }

    fn memory(&mut self, rank: u32, block: Block) -> &mut Option<Value> {
        self.ranks[rank as usize].memory.at(block)
    }
}

impl Rank {
    /// Whether all messages for the step have come. If not, notes the first that has not.
    fn is_ready_for(&mut self, step: &Step) -> bool {
        let inputs = match step {
            Step::Receive { message, .. } => &[Input::Message(*message)][..],
            Step::Reduce { inputs, .. } => inputs,
            Step::Send { .. } | Step::Copy { .. } | Step::Give { .. } | Step::Take { .. } => &[],
        };
        for input in &inputs[self.arrived..] {
            if let Input::Message(message) = input
                && !self.inbox.contains_key(&key(message))
            {
                self.waits_for = Some(key(message));
                return false;
            }
            self.arrived += 1;
        }
        true
    }

    fn finish_step(&mut self, schedule: &Schedule) {
        self.arrived = 0;
        self.next_step += 1;
        if self.next_step == schedule.round_ends[self.round] as usize {
            self.round += 1;
            self.entered_before_round.clone_from(&self.entered);
        }
    }
}

fn key(message: &Incoming) -> (u32, u16) {
    (message.from.0, message.lane)
}
