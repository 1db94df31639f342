//! Makes the schedule of a group of ranks a part of their team's.

use crate::plan::{Operand, Plan};
use crate::{Block, Buffer, Input, Schedule, Step};

/// What the names in a group's schedule stand for in the team's.
pub trait Group {
    /// The team's name for a member.
    fn peer(&self, member: u32) -> u32;

    /// The team's blocks that travel together as one block of the group's source or destination.
    fn bundle(&self, plan: &mut Plan, block: Block) -> Vec<Block>;

    /// The indices of the team's blocks in the bundle that is as long as the group's block `index`.
    fn contents(&self, index: u32) -> Vec<u32>;
}

impl Plan {
    /// Appends a group's schedule, in rounds of its own. What it finishes combining holds `contributors` ranks.
    pub fn splice(&mut self, schedule: &Schedule, group: &impl Group, contributors: u32) {
        let spares = |&like| group.contents(like).into_iter().map(|index| self.spare(index)).collect();
        let scratch: Vec<Vec<Block>> = schedule.scratch.iter().map(spares).collect();
        let bundle = |plan: &mut Plan, block: Block| match block.buffer {
            Buffer::Scratch => scratch[block.index as usize].clone(),
            _ => group.bundle(plan, block),
        };
        let bundles = |plan: &mut Plan, blocks: &[Block]| -> Vec<Block> {
            blocks.iter().flat_map(|&block| bundle(plan, block)).collect()
        };
        self.end_round();
        for (done, step) in (1..).zip(&schedule.steps) {
            match step {
                Step::Send { to, blocks, .. } => {
                    let blocks = bundles(self, blocks);
                    self.multicast(to.iter().map(|member| group.peer(member.0)), blocks);
                }
                Step::Receive { message, blocks, .. } => {
                    let blocks = bundles(self, blocks);
                    self.receive(group.peer(message.from.0), blocks);
                }
                Step::Give { blocks } => {
                    let blocks = bundles(self, blocks);
                    self.give(blocks);
                }
                Step::Take { from, blocks } => {
                    let blocks = bundles(self, blocks);
                    self.take(from.map(|member| group.peer(member.0)), blocks);
                }
                Step::Copy { from, into } => {
                    let pairs = bundle(self, *from).into_iter().zip(bundle(self, *into));
                    pairs.for_each(|(from, into)| self.copy(from, into));
                }
                Step::Reduce { inputs, into, divisor } => {
                    let results = bundle(self, *into);
                    let indices: Vec<_> = results.iter().map(|&result| self.index_of(result)).collect();
                    let operands = |(number, input): (u32, &Input)| match *input {
                        Input::Local(block) => bundle(self, block).into_iter().map(Operand::Local).collect(),
                        Input::Message(message) => {
                            self.operands_from(group.peer(message.from.0), number, indices.iter().copied())
                        }
                    };
                    let inputs: Vec<Vec<Operand>> = (0..).zip(inputs).map(operands).collect();
                    for (at, &result) in results.iter().enumerate() {
                        let operands: Vec<_> = inputs.iter().map(|input| input[at]).collect();
                        self.reduce(&operands, result, if *divisor > 1 { contributors } else { 1 });
                    }
                }
            }
            if schedule.round_ends.binary_search(&done).is_ok() {
                self.end_round();
            }
        }
    }
}
