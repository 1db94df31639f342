//! Turns an algorithm's sends, receives and reductions into a [`Schedule`].

use rustc_hash::FxHashMap;
use unisono_core::{Placement, TeamRank};

use crate::{Block, Buffer, Incoming, Input, Position, Schedule, Step};

/// What a reduction combines.
#[derive(Clone, Copy)]
pub enum Operand {
    Local(Block),
    /// The next message from that rank.
    From(u32),
}

/// Tells apart scratch blocks of the same length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Holds what this rank passes on.
    Transit,
    /// Holds the given one of the messages that wait to be combined.
    Landing(u32),
    /// Holds a block of an alltoall on its way from the given rank.
    Relayed(u32),
}

/// The last rounds that used a block, counted from 1.
#[derive(Clone, Copy, Default)]
struct LastUse {
    touched: u32,
    written: u32,
}

/// A schedule under construction.
///
/// A step that would race with an earlier one starts a new round, so the same algorithm serves calls in
/// place. Messages between two ranks are matched in the order in which each side names them.
pub struct Plan {
    me: Position,
    placement: Placement,
    schedule: Schedule,
    sent: FxHashMap<u32, u16>,
    received: FxHashMap<u32, u16>,
    scratch: FxHashMap<(Purpose, u32), Block>,
    uses: [Vec<LastUse>; 3],
}

impl Plan {
    pub fn new(me: Position, placement: &Placement) -> Self {
        Self {
            me,
            placement: placement.clone(),
            schedule: Schedule { pieces: 1, ..Schedule::default() },
            sent: FxHashMap::default(),
            received: FxHashMap::default(),
            scratch: FxHashMap::default(),
            uses: Default::default(),
        }
    }

    pub fn cut_into(&mut self, pieces: u32) {
        self.schedule.pieces = pieces;
    }

    pub fn ride_on(&mut self, rail: u32) {
        self.schedule.rail = rail;
    }

    /// The scratch block for that purpose that is as long as block `index`.
    pub fn scratch(&mut self, purpose: Purpose, index: u32) -> Block {
        self.scratch.get(&(purpose, index)).copied().unwrap_or_else(|| {
            let block = self.spare(index);
            self.scratch.insert((purpose, index), block);
            block
        })
    }

    /// A scratch block that nothing else uses, as long as block `index`.
    pub fn spare(&mut self, index: u32) -> Block {
        self.schedule.scratch.push(index);
        Block { buffer: Buffer::Scratch, index: self.schedule.scratch.len() as u32 - 1 }
    }

    /// The piece, or the rank's block, that a block is as long as.
    pub fn index_of(&self, block: Block) -> u32 {
        match block.buffer {
            Buffer::Scratch => self.schedule.scratch[block.index as usize],
            _ => self.me.index_of(block),
        }
    }

    /// Where this rank may build up a block: in its output if it has one, and otherwise in scratch.
    pub fn home(&mut self, index: u32) -> Block {
        if self.me.keeps(index) { self.me.output(index) } else { self.scratch(Purpose::Transit, index) }
    }

    pub fn homes(&mut self, indices: impl IntoIterator<Item = u32>) -> Vec<Block> {
        indices.into_iter().map(|index| self.home(index)).collect()
    }

    pub fn send(&mut self, to: u32, blocks: impl IntoIterator<Item = Block>) {
        let lane = next_lane(&mut self.sent, to);
        self.push_send(Box::new([TeamRank(to)]), lane, blocks.into_iter().collect());
    }

    /// Sends the same blocks to any number of ranks. A network takes one receiver at a time, so those on
    /// other nodes get a step each, and first. The others share one step for each lane that they are on.
    pub fn multicast(&mut self, to: impl IntoIterator<Item = u32>, blocks: impl IntoIterator<Item = Block>) {
        let blocks: Box<[Block]> = blocks.into_iter().collect();
        let node_of = |rank| self.placement.node_of(TeamRank(rank));
        let (near, far): (Vec<_>, Vec<_>) =
            to.into_iter().partition(|&to| node_of(to) == node_of(self.me.rank()));
        far.into_iter().for_each(|to| self.send(to, blocks.iter().copied()));
        let mut lanes: Vec<_> = near.into_iter().map(|to| (next_lane(&mut self.sent, to), to)).collect();
        lanes.sort_by_key(|&(lane, _)| lane);
        for alike in lanes.chunk_by(|a, b| a.0 == b.0) {
            self.push_send(alike.iter().map(|&(_, to)| TeamRank(to)).collect(), alike[0].0, blocks.clone());
        }
    }

    pub fn receive(&mut self, from: u32, blocks: impl IntoIterator<Item = Block>) {
        let blocks: Box<[Block]> = blocks.into_iter().collect();
        let untouched = self.lone_callers_block(&blocks).is_some_and(|last| last.touched == 0);
        self.access(&[], &blocks);
        let message = self.incoming(from);
        self.schedule.steps.push(Step::Receive { message, blocks, untouched });
    }

    pub fn give(&mut self, blocks: impl IntoIterator<Item = Block>) {
        let blocks: Box<[Block]> = blocks.into_iter().collect();
        self.access(&blocks, &[]);
        self.schedule.steps.push(Step::Give { blocks });
    }

    pub fn take(&mut self, from: Option<u32>, blocks: impl IntoIterator<Item = Block>) {
        let blocks: Box<[Block]> = blocks.into_iter().collect();
        self.access(&[], &blocks);
        self.schedule.steps.push(Step::Take { from: from.map(TeamRank), blocks });
    }

    /// The operands in a peer's next message, which has those blocks. `number` tells apart the messages
    /// that wait for one reduction.
    pub fn operands_from(
        &mut self,
        from: u32,
        number: u32,
        indices: impl ExactSizeIterator<Item = u32>,
    ) -> Vec<Operand> {
        if indices.len() == 1 {
            return vec![Operand::From(from)];
        }
        // A message of several blocks cannot be combined where it arrives.
        let landings: Vec<_> = indices.map(|index| self.scratch(Purpose::Landing(number), index)).collect();
        self.receive(from, landings.iter().copied());
        landings.into_iter().map(Operand::Local).collect()
    }

    /// Combines the operands from the left. A lone operand is merely moved, and none make no step.
    pub fn reduce(&mut self, operands: &[Operand], into: Block, divisor: u32) {
        match *operands {
            [] => {}
            [Operand::Local(from)] => self.copy(from, into),
            [Operand::From(from)] => self.receive(from, [into]),
            _ => {
                let mut reads = Vec::new();
                let input = |operand: &Operand| match *operand {
                    Operand::From(from) => Input::Message(self.incoming(from)),
                    Operand::Local(block) => {
                        reads.push(block);
                        Input::Local(block)
                    }
                };
                let inputs = operands.iter().map(input).collect();
                self.access(&reads, &[into]);
                self.schedule.steps.push(Step::Reduce { inputs, into, divisor });
            }
        }
    }

    /// Copies a block, unless it is already there.
    pub fn copy(&mut self, from: Block, into: Block) {
        if from != into {
            self.access(&[from], &[into]);
            self.schedule.steps.push(Step::Copy { from, into });
        }
    }

    /// Copies what this rank contributes to its own result.
    pub fn copy_own_block(&mut self) {
        self.copy(self.me.input(self.me.rank()), self.me.output(self.me.rank()));
    }

    /// Makes later steps wait for all earlier ones.
    pub fn end_round(&mut self) {
        let end = self.schedule.steps.len() as u32;
        if end > self.schedule.round_ends.last().copied().unwrap_or(0) {
            self.schedule.round_ends.push(end);
        }
    }

    pub fn finish(mut self) -> Schedule {
        self.end_round();
        let mut steps = std::mem::take(&mut self.schedule.steps);
        for step in &mut steps {
            if let Step::Send { blocks, constant, .. } = step {
                *constant = self.lone_callers_block(blocks).is_some_and(|last| last.written == 0);
            }
        }
        Schedule { steps, ..self.schedule }
    }

    fn push_send(&mut self, to: Box<[TeamRank]>, lane: u16, blocks: Box<[Block]>) {
        self.access(&blocks, &[]);
        self.schedule.steps.push(Step::Send { to, lane, blocks, constant: false });
    }

    fn incoming(&mut self, from: u32) -> Incoming {
        let number = self.schedule.incoming;
        self.schedule.incoming += 1;
        Incoming { from: TeamRank(from), lane: next_lane(&mut self.received, from), number }
    }

    /// Notes what the next step reads and writes, after ending the round if that would be a race.
    fn access(&mut self, reads: &[Block], writes: &[Block]) {
        let round = self.round();
        if reads.iter().any(|&block| self.last_use(block).written == round)
            || writes.iter().any(|&block| self.last_use(block).touched == round)
        {
            self.end_round();
        }
        let round = self.round();
        for &block in reads {
            self.last_use(block).touched = round;
        }
        for &block in writes {
            *self.last_use(block) = LastUse { touched: round, written: round };
        }
    }

    fn round(&self) -> u32 {
        self.schedule.round_ends.len() as u32 + 1
    }

    fn last_use(&mut self, block: Block) -> &mut LastUse {
        let (uses, index) = (&mut self.uses[block.buffer as usize], block.index as usize);
        if uses.len() <= index {
            uses.resize(index + 1, LastUse::default());
        }
        &mut uses[index]
    }

    fn lone_callers_block(&mut self, blocks: &[Block]) -> Option<LastUse> {
        match *blocks {
            [block] if block.buffer != Buffer::Scratch => Some(*self.last_use(block)),
            _ => None,
        }
    }
}

fn next_lane(counts: &mut FxHashMap<u32, u16>, peer: u32) -> u16 {
    let count = counts.entry(peer).or_default();
    *count += 1;
    *count - 1
}
