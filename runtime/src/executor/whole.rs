//! The hot path: a call of one fragment, whose blocks travel as they lie.

use std::ptr::slice_from_raw_parts;

use unisono_algorithms::{Block, Buffer, Input, Step};
use unisono_core::{Compute, ContextRank, Form, Part, Reduction, Transport};

use super::{Executor, Outcome, Progress, Work, messages};

/// Where such a call has got to.
#[derive(Clone, Copy, Default)]
pub struct Whole {
    pub(super) step: usize,
    /// Bytes of the current step's message that have gone.
    pub(super) sent: usize,
    /// It has met something that only a [`Pipeline`](super::Pipeline) handles.
    pub is_outgrown: bool,
}

impl Whole {
    #[inline(always)]
    pub fn suits<T: Transport, C: Compute>(
        executor: &Executor<T, C>,
        work: &Work<'_>,
        fragment_bytes: usize,
    ) -> bool {
        let geometry = work.geometry;
        geometry.plain
            && work.program.is_flat
            && geometry.block_bytes <= fragment_bytes
            && geometry.block_bytes < executor.mailbox.transport.shortest_loan()
            && (geometry.reduction.is_some() || !work.call.kind.reduces())
    }

    /// Takes steps until one must wait. Each missing message is polled for up to `spins` more times.
    ///
    /// # Safety
    /// The call's buffers are valid, and it [suits](Whole::suits).
    #[inline(always)]
    pub unsafe fn advance<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        spins: u32,
    ) -> Outcome<Progress> {
        let (before, steps) = (self.step, &work.program.schedule.steps);
        while let Some(step) = steps.get(self.step) {
            executor.finish_computing();
            // SAFETY: the caller's promise.
            if !unsafe { self.take(step, executor, work, spins) }? {
                return Ok(if self.step == before { Progress::Stuck } else { Progress::Moved });
            }
            self.step += 1;
        }
        executor.finish_computing();
        Ok(Progress::Finished)
    }

    /// See [`Pipeline::await_peers`](super::Pipeline::await_peers).
    pub fn await_peers<T: Transport, C: Compute>(
        &self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        awaited: &mut Vec<ContextRank>,
    ) -> Outcome<()> {
        let steps = &work.program.schedule.steps[self.step..];
        if let Some(Step::Send { to, .. }) = steps.first() {
            executor.await_room(to, awaited);
        }
        steps.iter().flat_map(messages).try_for_each(|message| {
            executor.await_message(message.from, &work.key_of(Part::data(message.lane, 0)), awaited)
        })
    }

    /// True if the step is done.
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
    ) -> Outcome<bool> {
        let (len, bases) = (work.geometry.block_bytes, work.geometry.bases);
        let address = |block: &Block| {
            bases[usize::from(block.buffer != Buffer::Source)].wrapping_add(block.index as usize * len)
        };
        let span = |blocks: &[Block]| blocks.first().map_or((bases[0], 0), |block| (address(block), len));
        macro_rules! payload_of {
            ($message:expr, $len:expr) => {
                match executor.expect(
                    $message.from,
                    &work.envelope_of(Part::data($message.lane, 0)),
                    $len,
                    spins,
                )? {
                    Some(arrival) if arrival.form != Form::Loan => arrival.payload.cast::<u8>(),
                    other => {
                        self.is_outgrown = other.is_some();
                        return Ok(false);
                    }
                }
            };
        }
        // SAFETY: the arguments were checked, so each block is `len` valid bytes, and so is each message.
        // The checker has proved that no step's blocks overlap but for a reduction's output.
        unsafe {
            match step {
                Step::Send { to, lane, blocks, .. } => {
                    let (from, len) = span(blocks);
                    let envelope = work.envelope_of(Part::data(*lane, 0));
                    return Ok(executor.push(to, &envelope, slice_from_raw_parts(from, len), &mut self.sent));
                }
                Step::Receive { message, blocks, .. } => {
                    let (into, len) = span(blocks);
                    let from = payload_of!(message, len);
                    executor.compute.copy(from, into, len);
                    executor.finish_computing();
                    executor.mailbox.consume(message.from, &work.key_of(Part::data(message.lane, 0)));
                }
                Step::Reduce { inputs, into, divisor } => {
                    executor.inputs.clear();
                    for input in inputs {
                        let operand = match input {
                            Input::Local(block) => address(block).cast_const(),
                            Input::Message(message) => payload_of!(message, len),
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
                            executor.mailbox.consume(message.from, &work.key_of(Part::data(message.lane, 0)));
                        }
                    }
                }
                Step::Copy { from, into } => executor.compute.copy(address(from), address(into), len),
            }
        }
        Ok(true)
    }
}
