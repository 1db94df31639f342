//! One step of a pipeline, on one fragment.

use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};
use std::slice;

use unisono_algorithms::{Block, Incoming, Input, Step};
use unisono_core::{
    Compute, ContextRank, Envelope, Form, Loan, Operator, Part, Reduction, Result, Transport,
};

use super::buffers::{Buffers, Span};
use super::crossing::origin;
use super::pace::SHORTEST_OFFER;
use super::pipeline::{Books, Cursor, Supply};
use super::{Executor, Fault, Outcome, Work, messages, mismatch, unreadable};

/// A message is never more than this many fragments ahead of its receiver, who thus stashes little
/// however long the message is.
const CREDIT: usize = 64;
/// Credit is given for this many fragments at a time.
const CREDIT_STEP: usize = 16;

type Message = Incoming<ContextRank>;

/// One fragment of a message that has come.
enum Delivery {
    At(*const u8),
    /// It must be read from its sender's memory, this far into the loan.
    Remote(Loan, usize),
}

pub struct Turn<'a, T, C> {
    pub executor: &'a mut Executor<T, C>,
    pub work: &'a Work<'a>,
    pub buffers: &'a Buffers,
    pub books: &'a mut Books,
    pub cursor: &'a mut Cursor,
}

impl<'a, T: Transport, C: Compute> Turn<'a, T, C> {
    /// True if the step is done.
    ///
    /// # Safety
    /// The call's buffers are valid. Every unsafe block in this file rests on that, and on spans and
    /// messages having the lengths that `Buffers` gives them.
    #[inline(always)]
    pub unsafe fn take(&mut self, step: &Step<ContextRank>) -> Outcome<bool> {
        let blocks = blocks_of(step);
        if !self.buffers.has_fragment(blocks, self.cursor.fragment) {
            return Ok(true);
        }
        if !self.cursor.launched {
            self.cursor.launched = match step {
                Step::Send { to, lane, constant, .. } => return self.send(to, *lane, blocks, *constant),
                Step::Give { .. } => return self.give(blocks),
                Step::Take { from, .. } => return self.collect(*from, blocks),
                Step::Receive { message, untouched, .. } => self.receive(message, blocks, *untouched)?,
                Step::Reduce { inputs, into, divisor } => self.reduce(inputs, into, *divisor)?,
                Step::Copy { from, into } => self.copy(from, into).map(|()| true)?,
            };
            if !self.cursor.launched || self.executor.compute.is_busy() {
                return Ok(false);
            }
        }
        messages(step).try_for_each(|message| self.finish_with(message, blocks))?;
        Ok(true)
    }

    /// See [`Pipeline::await_peers`](super::Pipeline::await_peers).
    pub fn await_peers(&mut self, awaited: &mut Vec<ContextRank>) -> Outcome<()> {
        let (fragment, steps) = (self.cursor.fragment, &self.work.program.schedule.steps[self.cursor.step..]);
        if let Some(Step::Send { to, lane, .. }) = steps.first() {
            match to.get(self.cursor.credited).filter(|_| needs_credit(fragment)) {
                Some(&peer) => self.executor.await_message(
                    peer,
                    &self.work.key_of(Part::credit(*lane, fragment)),
                    awaited,
                )?,
                None => self.executor.await_room(to, awaited),
            }
        }
        if let (Some(step @ (Step::Give { .. } | Step::Take { .. })), Some(seat)) =
            (steps.first(), &self.books.seat)
        {
            awaited.extend(origin(step));
            seat.conduit.borrow_mut().awaited(&self.work.envelope.key, awaited);
        }
        if let Some(Step::Receive { message, .. }) = steps.first()
            && let Supply::Borrowed(lender, _, None) = self.books.supplies[message.number as usize]
        {
            awaited.push(lender);
        }
        let live = steps.iter().filter(|step| self.buffers.has_fragment(blocks_of(step), fragment));
        for message in live.flat_map(messages) {
            if let Supply::Fragments = self.books.supplies[message.number as usize] {
                let key = self.work.key_of(Part::data(message.lane, fragment));
                self.executor.await_message(message.from, &key, awaited)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, to: &[ContextRank], lane: u16, blocks: &[Block], constant: bool) -> Outcome<bool> {
        let fragment = self.cursor.fragment;
        let envelope = self.envelope(Part::data(lane, fragment), blocks);
        if self.books.lent[self.cursor.step] || constant && self.lend(to, &envelope, &blocks[0]) {
            self.books.lent[self.cursor.step] = true;
            return Ok(true);
        }
        while let Some(&peer) = to.get(self.cursor.credited).filter(|_| needs_credit(fragment)) {
            let credit = self.work.key_of(Part::credit(lane, fragment));
            if self.executor.mailbox.find(peer, &credit).map_err(|error| unreadable(peer, error))?.is_none() {
                return Ok(false);
            }
            self.executor.mailbox.consume(peer, &credit);
            self.cursor.credited += 1;
        }
        let len = self.fragment_len(blocks);
        let from = match self.lone_address(blocks) {
            Some(address) => address,
            None => {
                let staged = self.executor.staging.reserve(len);
                // SAFETY: see `take`.
                unsafe { self.load(blocks, staged) }?;
                staged
            }
        };
        // SAFETY: see `take`.
        Ok(unsafe {
            self.executor.push(to, &envelope, slice_from_raw_parts(from, len), &mut self.cursor.sent)
        })
    }

    fn lend(&mut self, to: &[ContextRank], envelope: &Envelope, block: &Block) -> bool {
        if self.cursor.fragment > 0 || self.cursor.sent > 0 {
            return false;
        }
        let (transport, piecemeal) = (&mut self.executor.mailbox.transport, self.work.call.kind.reduces());
        if let Some(whole) = self.buffers.whole(block) {
            let is_long = whole.len() >= transport.shortest_loan(Some(to[0]));
            // SAFETY: no step writes a constant block, and the call does not end before its loans do.
            return is_long
                && unsafe { transport.lend(to, envelope, whole, piecemeal, &mut self.books.loans) };
        }
        let (&[peer], Some(whole), false) = (to, self.buffers.whole_on_device(block), piecemeal) else {
            return false;
        };
        // SAFETY: as above, and staging settled when the call started.
        let Some(loan) = (unsafe { transport.lend_on_device(peer, envelope, whole) }) else { return false };
        self.books.loans.push((peer, loan));
        self.executor.packer.accelerator().staging().count_bypass(whole.len());
        true
    }

    /// True if the fragment is stored, or on its way there.
    fn receive(&mut self, message: &Message, blocks: &[Block], untouched: bool) -> Outcome<bool> {
        if matches!(self.books.supplies[message.number as usize], Supply::Exhausted) {
            return Ok(true);
        }
        let (len, lone) = (self.fragment_len(blocks), self.lone_address(blocks));
        if let Some(into) = lone.filter(|_| len >= SHORTEST_OFFER && !self.cursor.has_offered) {
            self.offer(message, blocks, slice_from_raw_parts_mut(into, len));
        }
        let Some(delivery) = self.fetch(message, blocks)? else { return Ok(false) };
        // One system call or transfer for the whole block costs far less than one for each fragment.
        if let Delivery::Remote(loan, 0) = delivery
            && untouched
            && let Some(is_read) = self.read_whole(message.from, &loan, &blocks[0])?
        {
            return Ok(is_read && self.settle(message, true).map(|()| true)?);
        }
        let from = match delivery {
            Delivery::At(address) => address,
            Delivery::Remote(loan, offset) => {
                let into = lone.unwrap_or_else(|| self.executor.staging.reserve(len));
                if !self.read(message.from, &loan, offset, slice_from_raw_parts_mut(into, len))? {
                    return Ok(false);
                }
                into
            }
        };
        match lone {
            Some(into) if into.cast_const() == from => {}
            // SAFETY: see `take`.
            Some(into) => unsafe { self.put(from, into, len) },
            // SAFETY: see `take`.
            None => unsafe { self.store(blocks, from) }?,
        }
        Ok(true)
    }

    /// Copies this fragment of each block out, as it travels.
    ///
    /// # Safety
    /// As for [`Turn::take`], and `into` has room for them.
    pub(super) unsafe fn load(&mut self, blocks: &[Block], mut into: *mut u8) -> Result<()> {
        for span in self.spans(blocks) {
            // SAFETY: the caller's promise.
            unsafe { span.load(self.work, self.buffers, into, &mut self.executor.packer) }?;
            into = into.wrapping_add(span.len);
        }
        Ok(())
    }

    /// The reverse of [`Turn::load`].
    ///
    /// # Safety
    /// As for [`Turn::take`], and `from` holds them.
    pub(super) unsafe fn store(&mut self, blocks: &[Block], mut from: *const u8) -> Result<()> {
        for span in self.spans(blocks) {
            // SAFETY: the caller's promise.
            unsafe { span.store(self.work, from, &mut self.executor.packer) }?;
            from = from.wrapping_add(span.len);
        }
        Ok(())
    }

    fn offer(&mut self, message: &Message, blocks: &[Block], into: *mut [u8]) {
        self.cursor.has_offered = true;
        let envelope = self.envelope(Part::data(message.lane, self.cursor.fragment), blocks);
        let is_sent = matches!(self.books.supplies[message.number as usize], Supply::Fragments);
        // SAFETY: see `take`. The step withdraws the offer and frees the message, or `Pipeline::abandon` does.
        if is_sent && unsafe { self.executor.mailbox.transport.offer(message.from, &envelope, into) } {
            self.books.offers.push((message.from, envelope.key));
        }
    }

    /// Ends the offer for a message that has come, in its place or elsewhere.
    fn withdraw(&mut self, message: &Message) {
        let offer = (message.from, self.work.key_of(Part::data(message.lane, self.cursor.fragment)));
        if let Some(known) = self.books.offers.iter().position(|known| *known == offer) {
            self.books.offers.swap_remove(known);
            self.executor.mailbox.transport.withdraw(offer.0, &offer.1);
        }
    }

    /// True if the reduction is done or running.
    fn reduce(&mut self, inputs: &[Input<ContextRank>], into: &Block, divisor: u32) -> Outcome<bool> {
        let (blocks, result) = (slice::from_ref(into), self.buffers.span(into, self.cursor.fragment));
        // Nothing is packed or read from afar until all messages are here.
        let mut staged = usize::from(result.address.is_none());
        self.executor.inputs.clear();
        for input in inputs {
            let address = match input {
                Input::Local(block) => {
                    self.buffers.span(block, self.cursor.fragment).address.map(<*mut u8>::cast_const)
                }
                Input::Message(message) => match self.fetch(message, blocks)? {
                    Some(Delivery::At(address)) => Some(address),
                    Some(Delivery::Remote(..)) => None,
                    None => return Ok(false),
                },
            };
            staged += usize::from(address.is_none());
            self.executor.inputs.push(address.unwrap_or(std::ptr::null()));
        }
        if result.len == 0 {
            return Ok(true);
        }
        let stride = result.len.next_multiple_of(64);
        let staging = self.executor.staging.reserve(staged * stride);
        let mut places = (0..staged).map(|place| staging.wrapping_add(place * stride));
        let output = result.address.or_else(|| places.next()).expect("a place was counted for it");
        for (index, input) in inputs.iter().enumerate().filter(|_| staged > 0) {
            if self.executor.inputs[index].is_null() {
                let place = places.next().expect("a place was counted for it");
                if !self.stage(input, blocks, slice_from_raw_parts_mut(place, result.len))? {
                    return Ok(false);
                }
                self.executor.inputs[index] = place;
            }
        }

        let (Executor { inputs, compute, folding, packer, .. }, geometry) =
            (&mut *self.executor, self.work.geometry);
        let count = result.len / geometry.element;
        // SAFETY: see `take`.
        unsafe {
            if let Some((scalar, op)) = geometry.reduction {
                compute.reduce(Reduction { scalar, op, inputs, output, count, divisor });
            } else if let Operator::User(op) = self.work.call.operator {
                unisono_reduce::fold_user(op, geometry.element, inputs, output, count, folding)?;
            }
            while staged > 0 && compute.is_busy() {}
            if result.address.is_none() {
                result.store(self.work, output, packer)?;
            }
        }
        Ok(true)
    }

    /// Brings an input that cannot be read where it is to `place`. True once it is there.
    fn stage(&mut self, input: &Input<ContextRank>, blocks: &[Block], place: *mut [u8]) -> Outcome<bool> {
        match input {
            Input::Local(block) => {
                let span = self.buffers.span(block, self.cursor.fragment);
                // SAFETY: see `take`.
                Ok(unsafe { span.load(self.work, self.buffers, place.cast(), &mut self.executor.packer) }
                    .map(|()| true)?)
            }
            Input::Message(message) => match self.fetch(message, blocks)? {
                Some(Delivery::Remote(loan, offset)) => self.read(message.from, &loan, offset, place),
                _ => unreachable!("only a loan that is not mapped is staged"),
            },
        }
    }

    fn copy(&mut self, from: &Block, into: &Block) -> Outcome<()> {
        let [from, into] = [from, into].map(|block| self.buffers.span(block, self.cursor.fragment));
        let Executor { staging, packer, .. } = &mut *self.executor;
        // SAFETY: see `take`.
        unsafe {
            match (from.address, into.address) {
                (Some(source), Some(target)) => self.put(source, target, into.len),
                (Some(source), None) => into.store(self.work, source, packer)?,
                (None, Some(target)) => from.load(self.work, self.buffers, target, packer)?,
                (None, None) => {
                    if let [Some(source), Some(target)] =
                        [&from, &into].map(|span| self.buffers.device_address(span))
                    {
                        return Ok(packer.accelerator().staging().copy(source, target, into.len)?);
                    }
                    let staged = staging.reserve(into.len);
                    from.load(self.work, self.buffers, staged, packer)?;
                    into.store(self.work, staged, packer)?;
                }
            }
        }
        Ok(())
    }

    /// Starts the copy that is this step's result.
    ///
    /// # Safety
    /// As for [`Compute::copy`].
    #[inline(always)]
    unsafe fn put(&mut self, from: *const u8, into: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.buffers.streams && self.work.program.delivers[self.cursor.step] {
                true => self.executor.compute.stream(from, into, len),
                false => self.executor.compute.copy(from, into, len),
            }
        }
    }

    /// This fragment of a message, if it has come.
    #[inline(always)]
    fn fetch(&mut self, message: &Message, blocks: &[Block]) -> Outcome<Option<Delivery>> {
        let (fragment, peer, number) = (self.cursor.fragment, message.from, message.number as usize);
        if let Supply::Fragments = self.books.supplies[number] {
            let ours = self.envelope(Part::data(message.lane, fragment), blocks);
            let Some(arrival) = self.executor.expect(peer, &ours, self.fragment_len(blocks))? else {
                return Ok(None);
            };
            if arrival.form != Form::Loan {
                return Ok(Some(Delivery::At(arrival.payload.cast())));
            }
            // SAFETY: the payload is as long as a loan, which is three integers.
            let read = || unsafe { arrival.payload.cast::<Loan>().read_unaligned() };
            let loan = (arrival.payload.len() == size_of::<Loan>() && fragment == 0).then(read);
            let loan =
                loan.filter(|loan| matches!(blocks, [block] if self.buffers.len(block) as u64 == loan.len));
            let loan = loan.ok_or_else(|| mismatch(peer, arrival.envelope, ours))?;
            self.executor.mailbox.consume(peer, &ours.key);
            let mapped =
                self.executor.mailbox.transport.map(peer, &loan).map_err(|error| unreadable(peer, error))?;
            self.books.supplies[number] = Supply::Borrowed(peer, loan, mapped);
        }
        let offset = fragment * self.buffers.fragment_bytes;
        Ok(match self.books.supplies[number] {
            Supply::Borrowed(_, _, Some(address)) => Some(Delivery::At(address.wrapping_add(offset))),
            Supply::Borrowed(_, loan, None) => Some(Delivery::Remote(loan, offset)),
            Supply::Fragments | Supply::Exhausted => None,
        })
    }

    fn read(&mut self, peer: ContextRank, loan: &Loan, offset: usize, into: *mut [u8]) -> Outcome<bool> {
        // SAFETY: see `take`. The loan is as long as the block.
        let read = unsafe { self.executor.mailbox.transport.read(peer, loan, offset, into) };
        self.trust(peer, loan, read)
    }

    /// Whether the loan is in the block by now. `None` if it must be read in parts.
    fn read_whole(&mut self, peer: ContextRank, loan: &Loan, block: &Block) -> Outcome<Option<bool>> {
        let transport = &mut self.executor.mailbox.transport;
        if let Some(whole) = self.buffers.whole(block) {
            // SAFETY: see `take`. The loan is as long as the block, and is returned before the call ends.
            let read = unsafe { transport.read_whole(peer, loan, whole) };
            return read.map(|read| self.trust(peer, loan, read)).transpose();
        }
        let Some(whole) = self.buffers.whole_on_device(block) else { return Ok(None) };
        // SAFETY: as above.
        let Some(read) = (unsafe { transport.read_onto_device(peer, loan, whole) }) else { return Ok(None) };
        let address = whole.cast_const().cast();
        if !self.books.landings.contains(&address) {
            self.books.landings.push(address);
        }
        let is_read = self.trust(peer, loan, read)?;
        if is_read {
            self.books.landings.retain(|&other| other != address);
            self.executor.packer.take_in(whole)?;
        }
        Ok(Some(is_read))
    }

    /// The outcome of a read, if the loan still holds.
    fn trust(&mut self, peer: ContextRank, loan: &Loan, read: Result<bool>) -> Outcome<bool> {
        if !self.executor.mailbox.transport.confirm(peer, loan) {
            return Err(Box::new(Fault::Revoked(peer)));
        }
        read.map_err(|error| unreadable(peer, error))
    }

    /// Frees this fragment of a message, before any later step passes on what was read.
    #[inline(always)]
    fn finish_with(&mut self, message: &Message, blocks: &[Block]) -> Outcome<()> {
        let fragment = self.cursor.fragment;
        if self.cursor.has_offered {
            self.withdraw(message);
        }
        if !matches!(self.books.supplies[message.number as usize], Supply::Fragments) {
            return self.settle(message, !self.buffers.has_fragment(blocks, fragment + 1));
        }
        self.executor.mailbox.consume(message.from, &self.work.key_of(Part::data(message.lane, fragment)));
        if fragment.is_multiple_of(CREDIT_STEP) && self.buffers.has_fragment(blocks, fragment + CREDIT) {
            let credit = self.work.envelope_of(Part::credit(message.lane, fragment + CREDIT));
            self.executor.mailbox.notify(message.from, credit, Vec::new());
        }
        Ok(())
    }

    /// Makes sure that what was read of a loan is good, and returns the loan if that was the last of it.
    fn settle(&mut self, message: &Message, is_last: bool) -> Outcome<()> {
        let (supply, transport) =
            (&mut self.books.supplies[message.number as usize], &mut self.executor.mailbox.transport);
        if let Supply::Borrowed(peer, loan, _) = *supply {
            if !transport.confirm(peer, &loan) {
                return Err(Box::new(Fault::Revoked(peer)));
            }
            if is_last {
                transport.return_loan(peer, &loan);
                *supply = Supply::Exhausted;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn envelope(&self, part: Part, blocks: &[Block]) -> Envelope {
        let mut envelope = self.work.envelope_of(part);
        if self.work.call.kind.is_uneven() {
            envelope.bytes = blocks.iter().map(|block| self.buffers.len(block) as u64).sum();
        }
        envelope
    }

    #[inline(always)]
    fn spans<'b>(&self, blocks: &'b [Block]) -> impl Iterator<Item = Span> + use<'a, 'b, T, C> {
        let (buffers, fragment) = (self.buffers, self.cursor.fragment);
        blocks.iter().map(move |block| buffers.span(block, fragment))
    }

    #[inline(always)]
    pub(super) fn fragment_len(&self, blocks: &[Block]) -> usize {
        self.spans(blocks).map(|span| span.len).sum()
    }

    /// Where the fragment lies, if it is one block that lies as it travels.
    #[inline(always)]
    fn lone_address(&self, blocks: &[Block]) -> Option<*mut u8> {
        let [block] = blocks else { return None };
        self.buffers.span(block, self.cursor.fragment).address
    }
}

/// The blocks whose length decides how many fragments a step has.
#[inline(always)]
fn blocks_of(step: &Step<ContextRank>) -> &[Block] {
    match step {
        Step::Send { blocks, .. } | Step::Receive { blocks, .. } => blocks,
        Step::Give { blocks } | Step::Take { blocks, .. } => blocks,
        Step::Reduce { into, .. } | Step::Copy { into, .. } => slice::from_ref(into),
    }
}

fn needs_credit(fragment: usize) -> bool {
    fragment >= CREDIT && fragment.is_multiple_of(CREDIT_STEP)
}
