//! The hot path: a call of one fragment, whose blocks travel as they lie and arrive in order.
//!
//! It handles no surprise. A loan, another call's message or a mismatch makes it hand over to a
//! [`Pipeline`](super::Pipeline), at the step that it has reached.
//!
//! Where `EVEN` is set, the caller knows that all blocks have one length, and the code for others is left out.

use std::ptr::{self, slice_from_raw_parts_mut};

use unisono_algorithms::{Block, Buffer, Incoming, Input, Step};
use unisono_core::{Compute, ContextRank, Envelope, Kind, Part, Peek, Reduction, Shape, Transport};

use super::{Executor, Mailbox, Pace, Program, Progress, Work, messages};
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

/// A reduction, but for its inputs.
struct Fold<'a, T, C> {
    mailbox: &'a mut Mailbox<T>,
    compute: &'a mut C,
    work: &'a Work<'a>,
    output: *mut [u8],
    divisor: u32,
}

impl Whole {
    /// Whether it can run such a call.
    pub fn suits(geometry: &Geometry, program: Option<&Program>, kind: Kind, pace: &Pace) -> bool {
        geometry.plain
            && program.is_some_and(|program| program.is_flat)
            && pace.is_short(kind, geometry)
            && (geometry.reduction.is_some() || !kind.reduces())
    }

    /// A call that has taken no step.
    pub fn at_start(suits: bool) -> Self {
        Self { is_outgrown: !suits, ..Self::default() }
    }

    /// Tries the first step, if that is a send. The call may be outgrown afterwards.
    ///
    /// # Safety
    /// As for [`Whole::advance`], and no step has been taken.
    #[inline(always)]
    pub unsafe fn send_first<const EVEN: bool, T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
    ) {
        if let Some(step @ Step::Send { .. }) = work.program.schedule.steps.first() {
            // SAFETY: the caller's promise.
            self.step = unsafe { self.take::<EVEN, _, _>(step, executor, work, 0) }.is_some().into();
        }
    }

    /// Takes steps until one must wait. Each missing message is polled for up to `spins` more times.
    ///
    /// # Safety
    /// The call's buffers are valid, and it is not outgrown.
    #[inline(always)]
    pub unsafe fn advance<const EVEN: bool, T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        spins: u32,
    ) -> Progress {
        let before = self.step;
        for step in &work.program.schedule.steps[before as usize..] {
            executor.finish_computing();
            // SAFETY: the caller's promise.
            if unsafe { self.take::<EVEN, _, _>(step, executor, work, spins) }.is_none() {
                // Some callers free their counts once a call is posted, and a pipeline has its own copy.
                self.is_outgrown |= !EVEN && work.call.kind.is_uneven();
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
            let len = first::<false>(work, step.writes()).len();
            let is_missing = |message: &&Incoming<_>| {
                self.payload::<false, _>(message, len, &mut executor.mailbox, work, 0).is_none()
            };
            awaited.extend(messages(step).filter(is_missing).map(|message| message.from));
        }
    }

    /// `None` if the step is not done.
    ///
    /// # Safety
    /// As for [`Whole::advance`].
    #[inline(always)]
    unsafe fn take<const EVEN: bool, T: Transport, C: Compute>(
        &mut self,
        step: &Step<ContextRank>,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        spins: u32,
    ) -> Option<()> {
        // SAFETY: the arguments were checked, so each block is valid, and a step's blocks and messages are equally long.
        // The checker has proved that no step's blocks overlap but for a reduction's output.
        unsafe {
            match step {
                Step::Send { to, lane, blocks, .. } => {
                    let from = first::<EVEN>(work, blocks);
                    let taken = executor.mailbox.transport.send(
                        to,
                        &envelope::<EVEN>(work, *lane, from.len()),
                        from,
                    )?;
                    if taken < from.len() {
                        (self.sent, self.is_outgrown) = (taken as u32, true);
                        return None;
                    }
                }
                Step::Receive { message, blocks, .. } => {
                    let into = first::<EVEN>(work, blocks);
                    let from =
                        self.payload::<EVEN, _>(message, into.len(), &mut executor.mailbox, work, spins)?;
                    executor.compute.copy(from, into.cast(), into.len());
                    executor.finish_computing();
                    executor.mailbox.transport.skip(message.from);
                }
                Step::Reduce { inputs, into, divisor } => {
                    let Executor { mailbox, compute, inputs: operands, .. } = executor;
                    let fold = Fold {
                        mailbox,
                        compute,
                        work,
                        output: locate::<EVEN>(work, into),
                        divisor: *divisor,
                    };
                    match &**inputs {
                        // Compiled apart, a reduction of two has no loops.
                        pair @ [_, _] => {
                            self.reduce::<EVEN, _, _>(fold, pair, &mut [ptr::null(); 2], spins)?
                        }
                        inputs => {
                            operands.resize(inputs.len(), ptr::null());
                            self.reduce::<EVEN, _, _>(fold, inputs, operands, spins)?;
                        }
                    }
                }
                Step::Copy { from, into } => {
                    let into = locate::<EVEN>(work, into);
                    executor.compute.copy(locate::<EVEN>(work, from).cast(), into.cast(), into.len())
                }
                Step::Give { .. } | Step::Take { .. } => unreachable!("a flat program enters no offload"),
            }
        }
        Some(())
    }

    /// `None` if a message is missing. There is an operand for each input.
    ///
    /// # Safety
    /// As for [`Whole::advance`].
    #[inline(always)]
    unsafe fn reduce<const EVEN: bool, T: Transport, C: Compute>(
        &mut self,
        Fold { mailbox, compute, work, output, divisor }: Fold<'_, T, C>,
        inputs: &[Input<ContextRank>],
        operands: &mut [*const u8],
        spins: u32,
    ) -> Option<()> {
        let (len, output) = (output.len(), output.cast());
        for (input, operand) in inputs.iter().zip(&mut *operands) {
            *operand = match input {
                Input::Local(block) => locate::<EVEN>(work, block).cast(),
                Input::Message(message) => self.payload::<EVEN, _>(message, len, mailbox, work, spins)?,
            };
        }
        if let Some((scalar, op)) = work.geometry.reduction {
            // Every scalar's size is a power of two.
            let count = len >> work.geometry.element.trailing_zeros();
            // SAFETY: as in `take`.
            unsafe { compute.reduce(Reduction { scalar, op, inputs: operands, output, count, divisor }) };
            while compute.is_busy() {}
        }
        for input in inputs {
            if let Input::Message(message) = input {
                mailbox.transport.skip(message.from);
            }
        }
        Some(())
    }

    /// Where a message lies, if it is the next from its sender. It is still to be skipped.
    #[inline(always)]
    fn payload<const EVEN: bool, T: Transport>(
        &mut self,
        message: &Incoming<ContextRank>,
        len: usize,
        mailbox: &mut Mailbox<T>,
        work: &Work<'_>,
        spins: u32,
    ) -> Option<*const u8> {
        match mailbox.peek(message.from, &envelope::<EVEN>(work, message.lane, len), len, spins) {
            Peek::Expected(payload) => return Some(payload),
            Peek::Other => self.is_outgrown = true,
            Peek::Nothing => {}
        }
        None
    }
}

#[inline(always)]
fn envelope<const EVEN: bool>(work: &Work<'_>, lane: u16, len: usize) -> Envelope {
    let envelope = work.envelope_of(Part::data(lane, 0));
    if EVEN || !work.call.kind.is_uneven() { envelope } else { Envelope { bytes: len as u64, ..envelope } }
}

/// A message's block. A signal has none.
#[inline(always)]
fn first<const EVEN: bool>(work: &Work<'_>, blocks: &[Block]) -> *mut [u8] {
    blocks.first().map_or(slice_from_raw_parts_mut(ptr::null_mut(), 0), |block| locate::<EVEN>(work, block))
}

#[inline(always)]
fn locate<const EVEN: bool>(work: &Work<'_>, block: &Block) -> *mut [u8] {
    let data = if block.buffer == Buffer::Source { &work.call.source } else { &work.call.destination };
    let (index, len) = (block.index as usize, work.geometry.block_bytes);
    if EVEN || !work.call.kind.is_uneven() {
        return slice_from_raw_parts_mut(data.base.wrapping_add(index * len), len);
    }
    let (first, count) = match data.shape {
        Shape::Count(count) => (0, count as isize),
        Shape::Blocks { counts, displacements: Some(displacements) } => {
            (displacements.get(index), counts.get(index))
        }
        Shape::Blocks { counts, .. } => {
            ((0..index).map(|before| counts.get(before)).sum(), counts.get(index))
        }
    };
    let size = data.datatype.size();
    slice_from_raw_parts_mut(
        data.base.wrapping_offset(first.wrapping_mul(size as isize)),
        count as usize * size,
    )
}
