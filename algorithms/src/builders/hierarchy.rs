//! Collectives in three phases: on each node towards its gates, between the gates of each rail, and on
//! each node away from its gates. With one rail, the gates are the nodes' leaders.
//!
//! Between nodes runs any flat algorithm, which takes each node for one rank. On a node, all is direct.

use unisono_core::{Kind, Placement};

use crate::partial::Partial;
use crate::patterns::Rails;
use crate::plan::{Plan, Purpose};
use crate::splice::Group;
use crate::{Algorithm, Block, Buffer, Position, Schedule};

/// The collective that the gates of a rail carry out. Nodes may be uneven where ranks' blocks are not.
pub fn between_nodes(kind: Kind) -> Option<Kind> {
    use Kind::*;
    match kind {
        Allgather => Some(Allgatherv),
        ReduceScatter => Some(ReduceScatterv),
        // Nobody could relay a block of private length, and a scan needs more than each node's total.
        Gatherv | Scatterv | Alltoallv | Scan | Exscan => None,
        _ => Some(kind),
    }
}

pub fn any(plan: &mut Plan, me: Position, rails: &Rails, across: Algorithm) {
    let node = rails.position(between_nodes(me.kind).expect("the catalog serves no other"));
    let schedule = across.schedule(node, &Placement::filled(node.size, 1));
    let team = Hierarchy { me, rails, node, schedule };
    plan.ride_on(rails.own);
    if team.has_pieces() {
        plan.cut_into(rails.count * team.schedule.pieces);
    }
    match me.kind {
        Kind::Allreduce | Kind::Barrier => team.allreduce(plan),
        Kind::Reduce | Kind::Fanin => team.reduce(plan),
        Kind::Broadcast | Kind::Fanout => team.broadcast(plan),
        Kind::Gather => team.gather(plan),
        Kind::Allgather | Kind::Allgatherv => team.allgather(plan),
        Kind::Scatter => team.scatter(plan),
        Kind::ReduceScatter | Kind::ReduceScatterv => team.reduce_scatter(plan),
        _ => team.alltoall(plan),
    }
}

struct Hierarchy<'a> {
    me: Position,
    rails: &'a Rails<'a>,
    /// This rank's node among the nodes, and what each of its gates does there.
    node: Position,
    schedule: Schedule,
}

impl Hierarchy<'_> {
    fn allreduce(&self, plan: &mut Plan) {
        self.combine_at_gates(plan);
        self.cross(plan);
        self.spread_pieces(plan, None);
    }

    fn reduce(&self, plan: &mut Plan) {
        let Self { me, rails, .. } = *self;
        self.combine_at_gates(plan);
        self.cross(plan);
        if me.is_root() {
            self.receive_pieces(plan);
        } else if rails.is_gate() && rails.is_on_roots_node() {
            for block in plan.homes(self.cargo(rails.own)) {
                plan.send(me.root.0, [block]);
            }
        }
    }

    fn broadcast(&self, plan: &mut Plan) {
        let Self { me, rails, .. } = *self;
        if me.is_root() {
            self.send_to_gates(plan);
        } else if rails.is_gate() && rails.is_on_roots_node() {
            self.cargo(rails.own).into_iter().for_each(|piece| plan.receive(me.root.0, me.payload(piece)));
        }
        self.cross(plan);
        self.spread_pieces(plan, Some(me.root.0));
    }

    fn gather(&self, plan: &mut Plan) {
        let Self { me, rails, .. } = *self;
        if !rails.is_gate() {
            return plan.send(rails.gate(rails.own), [me.input(me.rank())]);
        }
        for rider in rails.riders() {
            let block = plan.home(rider);
            plan.receive(rider, [block]);
        }
        self.cross(plan);
    }

    /// A rider gets its own block back among the rest, so that all get the same message.
    fn allgather(&self, plan: &mut Plan) {
        let Self { me, rails, .. } = *self;
        let blocks = |rail| rails.passengers(rail).map(|rank| me.output(rank));
        self.gather(plan);
        if rails.is_gate() {
            plan.multicast(rails.neighbours(), blocks(rails.own));
        }
        rails.others().for_each(|rail| plan.receive(rails.gate(rail), blocks(rail)));
    }

    fn scatter(&self, plan: &mut Plan) {
        let Self { me, rails, .. } = *self;
        if !rails.is_gate() {
            return plan.receive(rails.gate(rails.own), [me.output(me.rank())]);
        }
        self.cross(plan);
        for rider in rails.riders() {
            let block = plan.home(rider);
            plan.send(rider, [block]);
        }
    }

    fn reduce_scatter(&self, plan: &mut Plan) {
        self.combine_at_gates(plan);
        self.scatter(plan);
    }

    /// A block changes to its receiver's rail on its sender's node, and then crosses with all others
    /// between those two parties.
    fn alltoall(&self, plan: &mut Plan) {
        let Self { me, rails, .. } = *self;
        for rail in rails.others() {
            plan.send(rails.gate(rail), rails.passengers(rail).map(|to| me.input(to)));
        }
        if !rails.is_gate() {
            return plan.receive(rails.gate(rails.own), (0..me.size).map(|from| me.output(from)));
        }
        // In place, a block that arrives early would overwrite one that has yet to leave.
        for to in rails.passengers(rails.own) {
            let block = plan.scratch(Purpose::Relayed(me.rank()), to);
            plan.copy(me.input(to), block);
        }
        for from in rails.neighbours() {
            let blocks = relayed(plan, [from], rails.passengers(rails.own));
            plan.receive(from, blocks);
        }
        self.cross(plan);
        for rider in rails.riders() {
            let blocks = relayed(plan, 0..me.size, [rider]);
            plan.send(rider, blocks);
        }
    }

    /// Each gate combines its node's contributions to its rail's cargo.
    fn combine_at_gates(&self, plan: &mut Plan) {
        let Self { me, rails, .. } = *self;
        self.send_to_gates(plan);
        if rails.is_gate() {
            for index in self.cargo(rails.own) {
                Partial::new(me, index).absorb(plan, rails.members(rails.node), false);
            }
        }
    }

    /// Each block is a message of its own, so that it can be read where it lies.
    fn send_to_gates(&self, plan: &mut Plan) {
        for rail in self.rails.others() {
            for index in self.cargo(rail) {
                plan.send(self.rails.gate(rail), Partial::new(self.me, index).payload());
            }
        }
    }

    fn cross(&self, plan: &mut Plan) {
        if self.rails.is_gate() {
            plan.splice(&self.schedule, self, self.me.size);
        }
    }

    /// Each gate gives its finished pieces to all on its node but the rank that they came from.
    fn spread_pieces(&self, plan: &mut Plan, origin: Option<u32>) {
        let Self { me, rails, .. } = *self;
        if rails.is_gate() {
            for piece in self.cargo(rails.own) {
                plan.multicast(rails.neighbours().filter(|&rank| Some(rank) != origin), me.payload(piece));
            }
        }
        if origin != Some(me.rank()) {
            self.receive_pieces(plan);
        }
    }

    fn receive_pieces(&self, plan: &mut Plan) {
        for rail in self.rails.others() {
            for piece in self.cargo(rail) {
                plan.receive(self.rails.gate(rail), self.me.payload(piece));
            }
        }
    }

    /// The pieces, or the ranks' blocks, that cross on a rail.
    fn cargo(&self, rail: u32) -> Vec<u32> {
        match self.has_pieces() {
            true => (0..self.schedule.pieces).map(|piece| self.piece_on(rail, piece)).collect(),
            false => self.rails.passengers(rail).collect(),
        }
    }

    /// Rails take turns, because a short buffer fills only the first pieces.
    fn piece_on(&self, rail: u32, piece: u32) -> u32 {
        piece * self.rails.count + rail
    }

    fn has_pieces(&self) -> bool {
        !self.me.kind.has_wide_source() && !self.me.kind.has_wide_destination()
    }

    /// Where a gate holds a block when it is ready to cross.
    fn boarding(&self, plan: &mut Plan, index: u32) -> Block {
        let is_as_given = match self.me.kind {
            kind if kind.reduces() => self.rails.neighbours().next().is_none(),
            Kind::Scatter => true,
            _ => index == self.me.rank(),
        };
        if is_as_given { self.me.input(index) } else { plan.home(index) }
    }

    /// The blocks of an alltoall that this gate sends to a node, or gets from it.
    fn exchanged(&self, plan: &mut Plan, Block { buffer, index: node }: Block) -> Vec<Block> {
        let Self { me, rails, .. } = *self;
        if buffer == Buffer::Source {
            return relayed(plan, rails.members(rails.node), rails.party(node, rails.own));
        }
        let mut blocks = Vec::new();
        for from in rails.members(node) {
            blocks.push(me.output(from));
            blocks.extend(rails.riders().map(|to| plan.scratch(Purpose::Relayed(from), to)));
        }
        blocks
    }
}

/// The gates of this rank's rail.
impl Group for Hierarchy<'_> {
    fn peer(&self, node: u32) -> u32 {
        self.rails.counterpart(node)
    }

    fn bundle(&self, plan: &mut Plan, block: Block) -> Vec<Block> {
        if self.me.kind == Kind::Alltoall {
            return self.exchanged(plan, block);
        }
        let contents = self.contents(self.node.index_of(block));
        match block.buffer {
            Buffer::Source => contents.into_iter().map(|index| self.boarding(plan, index)).collect(),
            _ => plan.homes(contents),
        }
    }

    fn contents(&self, index: u32) -> Vec<u32> {
        match self.has_pieces() {
            true => vec![self.piece_on(self.rails.own, index)],
            false => self.rails.party(index, self.rails.own).collect(),
        }
    }
}

/// Where a gate holds the blocks from each of some ranks to each of some others.
fn relayed(
    plan: &mut Plan,
    senders: impl IntoIterator<Item = u32>,
    receivers: impl IntoIterator<Item = u32>,
) -> Vec<Block> {
    let receivers: Vec<_> = receivers.into_iter().collect();
    let pairs = senders.into_iter().flat_map(|from| receivers.iter().map(move |&to| (from, to)));
    pairs.map(|(from, to)| plan.scratch(Purpose::Relayed(from), to)).collect()
}
