//! Runs a schedule once for each fragment, with different stages at different fragments.

use unisono_algorithms::{Block, Buffer, Step};
use unisono_core::{Compute, ContextRank, Key, Loan, Result, Transport};

use super::buffers::Buffers;
use super::steps::Turn;
use super::{Executor, Outcome, Pace, Packer, Progress, Seat, Whole, Work};

/// A call's fair share of work before others have their turn.
const MOST_SWEEPS: usize = 32;
/// A turn in which nothing moves takes about as long as this many polls for a message.
const SPINS_FOR_A_TURN: u32 = 4;

/// Where one stage has got to.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub fragment: usize,
    pub step: usize,
    /// Bytes of the step's message that have gone.
    pub sent: usize,
    /// How many of the step's receivers have given credit for this fragment.
    pub credited: usize,
    /// The step's copy or reduction has been started, and only its messages remain to be freed.
    pub launched: bool,
    /// The transport has been told where the step's message belongs.
    pub has_offered: bool,
}

/// How one incoming message travels.
#[derive(Clone, Copy, Default)]
pub enum Supply {
    /// A fragment at a time.
    #[default]
    Fragments,
    /// Its sender has lent the whole block, which may be mapped here.
    Borrowed(ContextRank, Loan, Option<*const u8>),
    /// It was lent, and has all been read.
    Exhausted,
}

/// What outlasts a step.
#[derive(Default)]
pub struct Books {
    /// By [`Incoming::number`](unisono_algorithms::Incoming::number).
    pub supplies: Vec<Supply>,
    /// By step: its block was lent, so it sends no fragments.
    pub lent: Vec<bool>,
    /// Our loans that have not come back.
    pub loans: Vec<(ContextRank, Loan)>,
    /// The messages whose places the transport has been offered.
    pub offers: Vec<(ContextRank, Key)>,
    /// The blocks in a device's memory that a NIC may be writing.
    pub landings: Vec<*const u8>,
    /// Absent unless this rank enters an offload.
    pub seat: Option<Seat>,
}

/// The state of one call. Its memory is kept for the next.
#[derive(Default)]
pub struct Pipeline {
    buffers: Buffers,
    cursors: Vec<Cursor>,
    /// The [filler](super::Program::filler) of a long call goes at its own pace, outside the stages.
    filler: Option<Cursor>,
    books: Books,
    window: usize,
    /// For a call on a device's memory, the mark that [`Packer::settle`] gave at its start.
    staged_since: Option<u64>,
}

impl Pipeline {
    /// Takes a call over from where `so_far` has got to.
    ///
    /// # Safety
    /// The call's buffers are valid.
    pub unsafe fn start(
        &mut self,
        packer: &mut Packer,
        work: &Work<'_>,
        pace: &Pace,
        so_far: Whole,
    ) -> Result<()> {
        // What was read before the call may be stale in it.
        self.staged_since = work.geometry.on_device.then(|| packer.settle());
        let schedule = &work.program.schedule;
        self.window = schedule.window();
        self.buffers.lay_out(work, pace, self.window);
        let filler = work.program.filler.filter(|_| self.buffers.fragments > 1);
        self.filler = filler.map(|step| Cursor { step, ..Cursor::default() });
        self.cursors.clear();
        self.cursors.extend(stages(work).map(|steps| match so_far.step as usize {
            step if steps.contains(&step) => Cursor { step, sent: so_far.sent as usize, ..Cursor::default() },
            step => {
                Cursor { fragment: usize::from(steps.end <= step), step: steps.start, ..Cursor::default() }
            }
        }));
        self.books.supplies.clear();
        self.books.supplies.resize(schedule.incoming as usize, Supply::Fragments);
        self.books.lent.clear();
        self.books.lent.resize(schedule.steps.len(), false);
        if work.geometry.shifted && !work.call.kind.works_in_source() {
            let (own, data) = (self.own_block(work), &work.call.destination);
            // SAFETY: the caller passed the start of the destination as a source of this length.
            unsafe { packer.shift(data, data.base, own.cast(), own.len()) }?;
            // A NIC may be about to read it.
            self.settle(packer)?;
        }
        Ok(())
    }

    /// For the next call that it starts.
    pub fn set_seat(&mut self, seat: Option<Seat>) {
        self.books.seat = seat;
    }

    pub fn seat(&self) -> Option<&Seat> {
        self.books.seat.as_ref()
    }

    /// Takes steps until all must wait, or a fair share of work is done. With `spins`, it is the only call, and
    /// takes several such turns, so that it sees a message as soon as that comes.
    ///
    /// # Safety
    /// The call's buffers are valid, and it is the call that was started.
    #[inline(never)]
    pub unsafe fn advance<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        spins: u32,
    ) -> Outcome<Progress> {
        let mut progress = Progress::Stuck;
        for _ in 0..=spins / SPINS_FOR_A_TURN {
            // SAFETY: the caller's promise.
            match unsafe { self.take_turn(executor, work) }? {
                Progress::Finished => return Ok(Progress::Finished),
                Progress::Moved => progress = Progress::Moved,
                Progress::Stuck => std::hint::spin_loop(),
            }
        }
        Ok(progress)
    }

    /// # Safety
    /// As for [`Pipeline::advance`].
    unsafe fn take_turn<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
    ) -> Outcome<Progress> {
        let mut progress = Progress::Stuck;
        if let Some(seat) = self.seat()
            && seat.enter(work.envelope, |conduit| conduit.poll())?
        {
            progress = Progress::Moved;
        }
        for _ in 0..MOST_SWEEPS {
            // SAFETY: the caller's promise.
            if !unsafe { self.sweep(executor, work)? || self.fill(executor, work)? } {
                break;
            }
            progress = Progress::Moved;
            if self.is_through() {
                break;
            }
        }
        let transport = &mut executor.mailbox.transport;
        while let Some((peer, loan)) =
            self.books.loans.pop_if(|(peer, loan)| transport.is_returned(*peer, loan))
        {
            transport.end_loan(peer, &loan);
            progress = Progress::Moved;
        }
        if !self.is_through() || !self.books.loans.is_empty() {
            return Ok(progress);
        }
        if let Some(seat) = self.seat()
            && !seat.enter(work.envelope, |conduit| conduit.finish(&work.envelope.key))?
        {
            return Ok(progress);
        }
        if work.geometry.shifted && work.call.kind.works_in_source() {
            let (own, data) = (self.own_block(work), &work.call.source);
            // SAFETY: the caller passed the start of the source as a destination of this length.
            unsafe { executor.packer.shift(data, own.cast(), data.base, own.len()) }?;
        }
        self.settle(&mut executor.packer)?;
        Ok(Progress::Finished)
    }

    /// Clears the way for what the oldest fragment needs, and reports each peer that it waits for.
    ///
    /// The oldest fragment of all ranks can always go on once its receivers do this, so no call deadlocks
    /// on a full ring.
    pub fn await_peers<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
        awaited: &mut Vec<ContextRank>,
    ) -> Outcome<()> {
        let oldest = self.oldest_fragment();
        let cursor = self.cursors.iter_mut().find(|cursor| cursor.fragment == oldest);
        match cursor.filter(|_| oldest < self.buffers.fragments) {
            Some(cursor) => Turn { executor, work, buffers: &self.buffers, books: &mut self.books, cursor }
                .await_peers(awaited)?,
            None => {
                let seat = self.books.seat.as_ref().filter(|_| self.books.loans.is_empty());
                seat.inspect(|seat| seat.conduit.borrow_mut().awaited(&work.envelope.key, awaited));
            }
        }
        // They come last, since a borrower may itself be waiting for what this rank waits for.
        let transport = &mut executor.mailbox.transport;
        let outstanding = self.books.loans.iter().filter(|(peer, loan)| !transport.is_returned(*peer, loan));
        awaited.extend(outstanding.map(|(peer, _)| *peer));
        Ok(())
    }

    /// Ends the call early. Afterwards nothing reads or writes its buffers on our behalf.
    pub fn abandon<T: Transport, C: Compute>(&mut self, executor: &mut Executor<T, C>) {
        executor.finish_computing();
        self.settle(&mut executor.packer).ok();
        self.books.offers.drain(..).for_each(|(peer, key)| executor.mailbox.withdraw(peer, &key));
        let transport = &mut executor.mailbox.transport;
        for (peer, loan) in self.books.loans.drain(..) {
            transport.end_loan(peer, &loan);
        }
        for supply in self.books.supplies.drain(..) {
            if let Supply::Borrowed(peer, loan, _) = supply {
                transport.return_loan(peer, &loan);
            }
        }
        // The NIC has stopped, but its last writes could still overtake the program's.
        for address in self.books.landings.drain(..) {
            executor.packer.accelerator().staging().flush(address).ok();
        }
    }

    /// Gives each stage a turn at one fragment. True if any step was done.
    ///
    /// # Safety
    /// As for [`Pipeline::advance`].
    unsafe fn sweep<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
    ) -> Outcome<bool> {
        let steps: &[Step<_>] = &work.program.schedule.steps;
        let mut limit = self.buffers.fragments.min(self.oldest_fragment() + self.window);
        let mut moved = false;
        for (cursor, stage) in self.cursors.iter_mut().zip(stages(work)) {
            // While a copy or reduction runs, the messages that it reads must stay where they are.
            while cursor.fragment < limit && !executor.compute.is_busy() {
                let (step, sent) = (&steps[cursor.step], cursor.sent);
                let mut turn =
                    Turn { executor, work, buffers: &self.buffers, books: &mut self.books, cursor };
                let is_filler = self.filler.is_some_and(|filler| filler.step == turn.cursor.step);
                // SAFETY: the caller's promise.
                if !is_filler && !unsafe { turn.take(step) }? {
                    moved |= cursor.sent != sent || cursor.launched;
                    break;
                }
                moved = true;
                *cursor = Cursor { fragment: cursor.fragment, step: cursor.step + 1, ..Cursor::default() };
                if cursor.step == stage.end {
                    (cursor.fragment, cursor.step) = (cursor.fragment + 1, stage.start);
                    break;
                }
            }
            limit = cursor.fragment;
        }
        Ok(moved)
    }

    /// Gives the filler a turn. True if it had anything to do.
    ///
    /// # Safety
    /// As for [`Pipeline::advance`].
    unsafe fn fill<T: Transport, C: Compute>(
        &mut self,
        executor: &mut Executor<T, C>,
        work: &Work<'_>,
    ) -> Outcome<bool> {
        let Some(cursor) = &mut self.filler else { return Ok(false) };
        if cursor.fragment == self.buffers.fragments || executor.compute.is_busy() {
            return Ok(false);
        }
        let step = &work.program.schedule.steps[cursor.step];
        let mut turn = Turn { executor, work, buffers: &self.buffers, books: &mut self.books, cursor };
        // SAFETY: the caller's promise.
        if unsafe { turn.take(step) }? {
            (cursor.fragment, cursor.launched) = (cursor.fragment + 1, false);
        }
        Ok(true)
    }

    /// Whether every step has been taken on every fragment.
    fn is_through(&self) -> bool {
        let mut last_cursors = self.cursors.last().into_iter().chain(&self.filler);
        last_cursors.all(|cursor| cursor.fragment == self.buffers.fragments)
    }

    fn oldest_fragment(&self) -> usize {
        self.cursors.last().map_or(self.buffers.fragments, |cursor| cursor.fragment)
    }

    fn own_block(&self, work: &Work<'_>) -> *mut [u8] {
        let buffer = if work.call.kind.works_in_source() { Buffer::Source } else { Buffer::Destination };
        let block = Block { buffer, index: work.me.0 };
        let whole = self.buffers.whole(&block).or_else(|| self.buffers.whole_on_device(&block));
        whole.expect("only contiguous buffers are shifted")
    }

    /// Waits for what the call has staged.
    #[inline]
    fn settle(&self, packer: &mut Packer) -> Result<()> {
        let Some(mark) = self.staged_since else { return Ok(()) };
        packer.settle();
        packer.check_since(mark)
    }
}

fn stages(work: &Work<'_>) -> impl Iterator<Item = std::ops::Range<usize>> {
    work.program.stage_ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end)..end))
}
