//! A reduction in progress.

use crate::plan::{Operand, Plan};
use crate::{Block, Position};

/// What a rank has combined so far of one block.
///
/// A collective that only signals is a reduction of nothing: its messages are empty, and to absorb them
/// is to wait for them.
pub struct Partial {
    me: Position,
    index: u32,
    held: Block,
}

impl Partial {
    /// This rank's own contribution.
    pub fn new(me: Position, index: u32) -> Self {
        Self { me, index, held: me.input(index) }
    }

    /// The blocks of a message that passes it on.
    pub fn payload(&self) -> Option<Block> {
        self.me.kind.moves_data().then_some(self.held)
    }

    /// Combines what `ranks` hold, in that order; the others among them send theirs. `completes` says
    /// that no contribution is missing afterwards.
    pub fn absorb(&mut self, plan: &mut Plan, ranks: impl IntoIterator<Item = u32>, completes: bool) {
        self.absorb_with(plan, ranks, Operand::From, completes);
    }

    /// As [`absorb`](Self::absorb), where `theirs` says how another rank's part is to be had.
    pub fn absorb_with(
        &mut self,
        plan: &mut Plan,
        ranks: impl IntoIterator<Item = u32>,
        theirs: impl Fn(u32) -> Operand,
        completes: bool,
    ) {
        let me = self.me;
        if !me.kind.moves_data() {
            ranks.into_iter().filter(|&rank| rank != me.rank()).for_each(|peer| plan.receive(peer, []));
            return plan.end_round();
        }
        let operand = |rank| if rank == me.rank() { Operand::Local(self.held) } else { theirs(rank) };
        let operands: Vec<_> = ranks.into_iter().map(operand).collect();
        if completes || operands.len() > 1 {
            self.held = plan.home(self.index);
            plan.reduce(&operands, self.held, if completes { me.contributors() } else { 1 });
        }
    }
}
