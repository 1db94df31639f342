//! The rules that one rank's schedule must keep, whatever the others do.

use unisono_core::TeamRank;

use super::Flaw;
use super::flaw::require;
use super::spec::{PerBlock, Spec};
use crate::{Block, Buffer, Incoming, Input, Schedule, Step};

pub fn check(spec: &Spec, rank: u32, schedule: &Schedule) -> Result<(), Flaw> {
    check_outline(spec, rank, schedule)?;
    check_messages(spec, rank, schedule)?;
    check_accesses(spec, rank, schedule)
}

fn check_outline(spec: &Spec, rank: u32, schedule: &Schedule) -> Result<(), Flaw> {
    let Schedule { steps, round_ends, pieces, scratch, .. } = schedule;
    let ascending = [0].iter().chain(round_ends).is_sorted_by(|a, b| a < b);
    let covered = round_ends.last().copied().unwrap_or(0) as usize == steps.len();
    require!(ascending && covered, Malformed, rank, "its rounds do not divide up its steps");
    let may_cut = *pieces == 1 || (spec.has_pieces() && *pieces > 1);
    require!(may_cut && *pieces == spec.pieces, Malformed, rank, "it cannot have {pieces} pieces");
    let lengths = match spec.kind {
        kind if kind.has_private_counts() || !kind.moves_data() => 0,
        _ if spec.has_pieces() => *pieces,
        _ => spec.size(),
    };
    require!(scratch.iter().all(|&of| of < lengths), Malformed, rank, "it has scratch of unknown length");
    Ok(())
}

fn check_messages(spec: &Spec, rank: u32, schedule: &Schedule) -> Result<(), Flaw> {
    let next_lane = |lanes: &mut [u32], peer: TeamRank, lane: u16| {
        require!(peer.0 != rank && peer.0 < spec.size(), Malformed, rank, "{peer} is not a peer");
        let due = &mut lanes[peer.index()];
        require!(
            u32::from(lane) == *due,
            Malformed,
            rank,
            "lane {lane} with rank {peer}, where {due} is due"
        );
        *due += 1;
        Ok(())
    };
    let mut sent = vec![0; spec.ranks.len()];
    let mut awaited: Vec<Incoming> = Vec::new();
    for step in &schedule.steps {
        match step {
            Step::Send { to, lane, blocks, .. } => {
                require!(!to.is_empty(), Malformed, rank, "a send has no receiver");
                let divisible = blocks.len() <= 1 || !spec.kind.has_private_counts();
                require!(divisible, Malformed, rank, "a message joins blocks of private lengths");
                to.iter().try_for_each(|&peer| next_lane(&mut sent, peer, *lane))?;
                let is_near = |&peer| spec.placement.node_of(peer) == spec.placement.node_of(TeamRank(rank));
                let is_one_send = to.len() == 1 || to.iter().all(is_near);
                require!(is_one_send, FarMulticast, rank, "it sends to all of {to:?} in one step");
            }
            Step::Receive { message, .. } => awaited.push(*message),
            Step::Reduce { inputs, .. } => {
                require!(spec.kind.reduces() && !inputs.is_empty(), Malformed, rank, "nothing to reduce");
                awaited.extend(inputs.iter().filter_map(|input| match *input {
                    Input::Message(message) => Some(message),
                    Input::Local(_) => None,
                }));
            }
            Step::Copy { .. } | Step::Give { .. } | Step::Take { .. } => {}
        }
    }
    let mut received = vec![0; spec.ranks.len()];
    awaited.iter().try_for_each(|message| next_lane(&mut received, message.from, message.lane))?;
    awaited.sort_unstable_by_key(|message| message.number);
    let numbered = awaited.iter().map(|message| message.number).eq(0..schedule.incoming);
    require!(numbered, Malformed, rank, "its messages are not numbered up to {}", schedule.incoming);
    Ok(())
}

/// For a block, the index after the last step that touched it and after the last that wrote it.
#[derive(Clone, Copy, Default)]
struct History {
    touched: u32,
    written: u32,
}

fn check_accesses(spec: &Spec, rank: u32, schedule: &Schedule) -> Result<(), Flaw> {
    let mut history = PerBlock::new(spec, rank, schedule, |_| History::default());
    let mut start = 0;
    for &end in &schedule.round_ends {
        for at in start..end {
            let step = &schedule.steps[at as usize];
            let writes = step.writes();
            for &block in step.reads().chain(writes) {
                require!(history.has(block), ForbiddenBlock, rank, "step {at} names {block:?}");
                require!(history.at(block).written <= start, Race, rank, "step {at} uses {block:?}");
            }
            if let Step::Receive { untouched: true, blocks, .. } = step {
                let holds = lone_callers_block(blocks).is_some_and(|block| history.at(block).touched == 0);
                require!(holds, FalsePromise, rank, "the blocks of step {at} are not untouched");
            }
            for &block in writes {
                require!(spec.may_write(rank, block), ForbiddenBlock, rank, "step {at} writes {block:?}");
                require!(history.at(block).touched <= start, Race, rank, "step {at} writes {block:?}");
                *history.at(block) = History { touched: at + 1, written: at + 1 };
            }
            step.reads().for_each(|&block| history.at(block).touched = at + 1);
        }
        start = end;
    }
    for (at, step) in schedule.steps.iter().enumerate() {
        if let Step::Send { constant: true, blocks, .. } = step {
            let holds = lone_callers_block(blocks).is_some_and(|block| history.at(block).written == 0);
            require!(holds, FalsePromise, rank, "the blocks of step {at} are not constant");
        }
    }
    Ok(())
}

fn lone_callers_block(blocks: &[Block]) -> Option<Block> {
    blocks.first().copied().filter(|block| blocks.len() == 1 && block.buffer != Buffer::Scratch)
}
