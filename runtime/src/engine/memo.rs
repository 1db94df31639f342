//! Remembers what checking and routing made of recent calls.
//!
//! Programs repeat a few calls, on other buffers. For those, only the addresses need checking again.

use std::cell::Cell;

use unisono_core::{Call, Channel, Data, Datatype, MemoryKind, Operator, Shape};

use super::TeamState;
use super::task::Plan;
use crate::arguments;

/// One for each bit of a team's [`Marks`].
const ENTRIES: usize = u64::BITS as usize;

/// All that a plan depends on, but for the team and the buffers' addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Form {
    counts: [usize; 2],
    rest: u64,
}

impl Form {
    /// `None` for a call that is too rich to be summed up so.
    #[inline(always)]
    pub fn of(call: &Call<'_>) -> Option<Self> {
        let side = |data: &Data<'_>| match (data.datatype, data.shape, data.memory) {
            (Datatype::Scalar(scalar), Shape::Count(count), MemoryKind::Host) => Some((scalar as u64, count)),
            (Datatype::Bytes(0), Shape::Count(count), MemoryKind::Host) => Some((0xff, count)),
            _ => None,
        };
        let Operator::Predefined(op) = call.operator else { return None };
        let (source, destination, root) =
            (side(&call.source)?, side(&call.destination)?, u16::try_from(call.root).ok()?);
        let flags = u64::from(call.in_place) | u64::from(call.any_route) << 1;
        let rest = call.kind as u64 | (op as u64) << 8 | source.0 << 16 | destination.0 << 24 | flags << 32;
        Some(Self { counts: [source.1, destination.1], rest: rest | u64::from(root) << 40 })
    }

    #[inline(always)]
    fn slot(&self, team: Channel) -> usize {
        let sum =
            (team.0 ^ self.rest).wrapping_add(self.counts[0] as u64).wrapping_add(self.counts[1] as u64);
        (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - ENTRIES.ilog2())) as usize
    }
}

/// The entries that a team has written. Others may have taken some since.
#[derive(Default)]
pub struct Marks(Cell<u64>);

pub struct Memo(Box<[Option<(Channel, Form, Plan)>; ENTRIES]>);

impl Memo {
    pub fn new() -> Self {
        Self(Box::new([None; ENTRIES]))
    }

    /// The plan of an earlier call of this form, if it holds for these buffers too.
    #[inline(always)]
    pub fn recall(&self, team: Channel, form: &Form, call: &Call<'_>) -> Option<&Plan> {
        let (owner, known, plan) = self.0[form.slot(team)].as_ref()?;
        (*owner == team && known == form && arguments::are_apart(call, &plan.geometry)).then_some(plan)
    }

    /// Keeps the plan, unless it rests on where this call's buffers lie.
    pub fn note(&mut self, team: &TeamState, form: Form, call: &Call<'_>, plan: &Plan) {
        if plan.geometry.plain && arguments::are_apart(call, &plan.geometry) {
            let slot = form.slot(team.channel);
            self.0[slot] = Some((team.channel, form, *plan));
            team.marks.0.update(|marks| marks | 1 << slot);
        }
    }

    pub fn forget(&mut self, team: &TeamState) {
        let mut marks = team.marks.0.take();
        while marks != 0 {
            self.0[marks.trailing_zeros() as usize].take_if(|(owner, ..)| *owner == team.channel);
            marks &= marks - 1;
        }
    }
}
