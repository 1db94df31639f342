//! The hot path: a call of one fragment, whose blocks travel as they lie and arrive in order.
//!
//! It handles no surprise. A loan, another call's message or a mismatch makes it hand over to a
//! [`Pipeline`](super::Pipeline), at the step that it has reached.

use std::ptr::slice_from_raw_parts;

use unisono_algorithms::{Block, Buffer, Incoming, Input, Step};
use unisono_core::{Compute, ContextRank, Kind, Part, Peek, Reduction, Transport};

use super::{Executor, Pace, Program, Progress, Work, messages};
use crate::arguments::Geometry;

/// Where such a call has got to.
#[derive(Clone, Copy, Default)]
pub struct Whole {
    pub(super) step: u32,
    /// Bytes of the current step's message that have gone.
    pub(super) sent: u32,
    /// Only a pipeline can take it further.
    pub is_outgrown: bool,
}

impl Whole {
    /// The start of a call, which is outgrown already if it does not suit.
    pub fn new(geometry: &Geometry, program: Option<&Program>, kind: Kind, pace: &Pace) -> Self {
        let suits = geometry.plain
            && program.is_some_and(|program| program.is_flat)
            && geometry.block_bytes <= pace.fragment_bytes(kind, geometry)
            && (geometry.reduction.is_some() || !kind.reduces());
        Self { is_outgrown: !suits, ..Self::default() }
    }

    /// Takes steps until one must wait. Each missing message is polled for up to `spins` more times.
    ///
    /// # Safety
    /// The call's buffers are valid, and it is not outgrown.
    #[inline(always)]
    pub unsafe fn advance<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        spins: u32,
    ) -> Progress {
        let before = self.step;
        for step in &work.program.schedule.steps[before as usize..] {
            executor.finish_computing();
            // SAFETY: the caller's promise.
            if unsafe { self.take(step, executor, work, spins) }.is_none() {
                return if self.step == before && !self.is_outgrown {
                    Progress::Stuck
                } else {
                    Progress::Moved
                };
            }
            self.step += 1;
        }
        executor.finish_computing();
        Progress::Finished
    }

    /// Reports each peer that it waits for. If anything may be in the way, it is outgrown.
    pub fn await_peers<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        awaited: &mut Vec<ContextRank>,
    ) {
        let steps = &work.program.schedule.steps[self.step as usize..];
        if let Some(Step::Send { to, .. }) = steps.first() {
            executor.await_room(to, awaited);
            self.is_outgrown = true;
        }
        for step in steps {
            let is_signal = matches!(step, Step::Receive { blocks, .. } if blocks.is_empty());
            let len = if is_signal { 0 } else { work.geometry.block_bytes };
            let is_missing = |message: &&Incoming<_>| self.payload(message, len, executor, work, 0).is_none();
            awaited.extend(messages(step).filter(is_missing).map(|message| message.from));
        }
    }

    /// `None` if the step is not done.
    ///
    /// # Safety
    /// As for [`Whole::advance`].
    #[inline(always)]
    unsafe fn take<T: Transport, C: Compute>(
        &mut self,
        step: &Step<ContextRank>,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        spins: u32,
    ) -> Option<()> {
        let len = work.geometry.block_bytes;
        let address = |block: &Block| {
            let data =
                if block.buffer == Buffer::Source { &work.call.source } else { &work.call.destination };
            data.base.wrapping_add(block.index as usize * len)
        };
        let span = |blocks: &[Block]| {
            blocks.first().map_or((std::ptr::null_mut(), 0), |block| (address(block), len))
        };
        // SAFETY: the arguments were checked, so each block is `len` valid bytes, and so is each message.
        // The checker has proved that no step's blocks overlap but for a reduction's output.
        unsafe {
            match step {
                Step::Send { to, lane, blocks, .. } => {
                    let (from, len) = span(blocks);
                    let envelope = work.envelope_of(Part::data(*lane, 0));
                    let taken =
                        executor.mailbox.transport.send(to, &envelope, slice_from_raw_parts(from, len))?;
                    if taken < len {
                        (self.sent, self.is_outgrown) = (taken as u32, true);
                        return None;
                    }
                }
                Step::Receive { message, blocks, .. } => {
                    let (into, len) = span(blocks);
                    let from = self.payload(message, len, executor, work, spins)?;
                    executor.compute.copy(from, into, len);
                    executor.finish_computing();
                    executor.mailbox.transport.skip(message.from);
                }
                Step::Reduce { inputs, into, divisor } => {
                    executor.inputs.clear();
                    for input in inputs {
                        let operand = match input {
                            Input::Local(block) => address(block).cast_const(),
                            Input::Message(message) => self.payload(message, len, executor, work, spins)?,
                        };
                        executor.inputs.push(operand);
                    }
                    if let Some((scalar, op)) = work.geometry.reduction {
                        // Every scalar's size is a power of two.
                        let count = len >> work.geometry.element.trailing_zeros();
                        let (inputs, output, divisor) = (&executor.inputs[..], address(into), *divisor);
                        executor.compute.reduce(Reduction { scalar, op, inputs, output, count, divisor });
                        executor.finish_computing();
                    }
                    for input in inputs {
                        if let Input::Message(message) = input {
                            executor.mailbox.transport.skip(message.from);
                        }
                    }
                }
                Step::Copy { from, into } => executor.compute.copy(address(from), address(into), len),
            }
        }
        Some(())
    }

    /// Where a message lies, if it is the next from its sender. It is still to be skipped.
    #[inline(always)]
    fn payload<T: Transport, C: Compute>(
        &mut self,
        message: &Incoming<ContextRank>,
        len: usize,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        spins: u32,
    ) -> Option<*const u8> {
        let envelope = work.envelope_of(Part::data(message.lane, 0));
        match executor.mailbox.peek(message.from, &envelope, len, spins) {
            Peek::Expected(payload) => return Some(payload),
            Peek::Other => self.is_outgrown = true,
            Peek::Nothing => {}
        }
        None
    }
}
