//! One-sided operations, as their origin sees them: by its device where there is a circuit, else by frames.

use std::collections::{HashMap, VecDeque};
use std::ptr::slice_from_raw_parts;

use unisono_core::{Action, Atomic, ContextRank, Error, Keys, Purpose, Result, Ticket};

use crate::bounce::Site;
use crate::frame::{Frame, Place, Request};
use crate::hub::Hub;
use crate::peer::cost;
use crate::update::Update;
use crate::windows::RemoteWindow;

/// How many parts of one get may be on their way.
const MOST_PARTS: usize = 4;

/// What an [`Errand`] is to do.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    /// Writes these bytes. It ends when they may be reused, which may be before they have arrived.
    Put(*const [u8]),
    /// Reads to here.
    Get(*mut [u8]),
    /// Has the target's CPU update a word of this length, and stores its old value here. With a null address it
    /// ends as a put does.
    Update(Update, *mut [u8]),
    /// The same by the target's device. The two need not agree.
    DeviceAtomic(Atomic, *mut u64),
    /// Ends when the puts and updates for the peer that had ended before it began have arrived.
    Flush,
}

impl Job {
    /// What a message calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Put(_) => "put",
            Self::Get(_) => "get",
            Self::Update(..) | Self::DeviceAtomic(..) => "atomic",
            Self::Flush => "flush",
        }
    }

    /// Whether it may have yet to take effect when its errand has ended.
    pub fn outlasts_its_errand(&self) -> bool {
        matches!(self, Self::Put(_)) || self.memory().is_null()
    }

    /// The caller's memory.
    fn memory(&self) -> *mut [u8] {
        match *self {
            Self::Put(from) => from.cast_mut(),
            Self::Get(into) | Self::Update(_, into) => into,
            Self::DeviceAtomic(_, old) => std::ptr::slice_from_raw_parts_mut(old.cast(), size_of::<u64>()),
            Self::Flush => &mut [],
        }
    }
}

/// A one-sided operation in progress.
pub struct Errand {
    peer: ContextRank,
    window: RemoteWindow,
    offset: usize,
    job: Job,
    /// Bytes that have been asked for. `None` before it has begun.
    started: Option<usize>,
    parts: VecDeque<Part>,
    /// What a flush waits for: the puts by frame, and by device, up to these numbers.
    horizon: [u64; 2],
}

struct Part {
    /// Where its result goes.
    into: *mut [u8],
    wait: Wait,
}

enum Wait {
    Device(Ticket, Site),
    Reply(u64),
}

/// A put or an addition that has ended for its caller, and that the device is still writing.
struct Write {
    peer: ContextRank,
    ticket: Ticket,
    site: Site,
    number: u64,
}

#[derive(Default)]
pub struct Errands {
    /// By peer and number. The inner `None` is a refusal.
    replies: HashMap<(ContextRank, u64), Option<Option<Vec<u8>>>>,
    writes: Vec<Write>,
    /// Why a write to a peer has failed, for the next flush to tell.
    failures: HashMap<ContextRank, Error>,
    serial: u64,
}

impl Errands {
    pub fn hear(&mut self, from: ContextRank, number: u64, result: Option<&[u8]>) {
        if let Some(reply) = self.replies.get_mut(&(from, number)) {
            *reply = Some(result.map(<[u8]>::to_vec));
        }
    }

    /// Whether a write to the peer, of that number or an earlier one, has yet to land.
    pub fn is_writing(&self, peer: ContextRank, latest: u64) -> bool {
        self.writes.iter().any(|write| write.peer == peer && write.number <= latest)
    }

    fn note_write(&mut self, peer: ContextRank, ticket: Ticket, site: Site) -> u64 {
        let number = self.next_number();
        self.writes.push(Write { peer, ticket, site, number });
        number
    }

    fn next_number(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Errand {
    /// An operation on a peer's window, from `offset` bytes into it. The range must lie within the window.
    pub fn new(peer: ContextRank, window: RemoteWindow, offset: usize, job: Job) -> Self {
        Self { peer, window, offset, job, started: None, parts: VecDeque::new(), horizon: [0; 2] }
    }

    /// Whom it is for.
    pub fn peer(&self) -> ContextRank {
        self.peer
    }

    /// What it is to do.
    pub fn job(&self) -> Job {
        self.job
    }

    /// Whether its peer will see all of it without a further [advance](crate::Network::advance).
    pub fn is_under_way(&self) -> bool {
        matches!(self.job, Job::Get(_)) || self.started == Some(self.job.memory().len())
    }
}

impl Hub {
    /// True once the errand has ended. After an error it must be [cancelled](Hub::cancel).
    ///
    /// # Safety
    /// Its memory is valid until then.
    pub unsafe fn advance(&mut self, errand: &mut Errand) -> Result<bool> {
        let (peer, len) = (errand.peer, errand.job.memory().len());
        if errand.started.is_none() && matches!(errand.job, Job::Flush) {
            self.begin_flush(errand);
        }
        if errand.started.is_some() {
            self.poll_wires();
        }
        // SAFETY: the caller's promise.
        unsafe {
            while self.finish_part(errand)? {}
            while *errand.started.get_or_insert(0) < len && errand.parts.len() < MOST_PARTS {
                self.require(peer)?;
                match self.start_part(errand)? {
                    0 => break,
                    taken => errand.started = errand.started.map(|started| started + taken),
                }
            }
        }
        let is_writing = self.errands.is_writing(peer, errand.horizon[1]);
        if errand.started != Some(len) || !errand.parts.is_empty() || is_writing {
            return self.require(peer).map(|()| false);
        }
        if let Job::Flush = errand.job {
            let stored = &mut self.peer(peer).stored_puts;
            *stored = errand.horizon[0].max(*stored);
            self.errands.failures.get(&peer).cloned().map_or(Ok(()), Err)?;
        }
        Ok(true)
    }

    /// Ends an errand early. Afterwards nothing touches its memory.
    pub fn cancel(&mut self, errand: &mut Errand) {
        while let Some(Part { wait, .. }) = errand.parts.pop_front() {
            if let Wait::Device(ticket, _) = wait {
                self.stop_transfer(errand.peer, ticket);
            }
            self.free_wait(errand.peer, wait);
        }
    }

    /// Has the peer's device add to a word, on a circuit that is up. Returns the number of that write, or
    /// `None` if there is no room now.
    pub fn start_addition(
        &mut self,
        peer: ContextRank,
        word: (u64, Keys),
        addend: u64,
    ) -> Result<Option<u64>> {
        let Some(site) = self.borrow_site(size_of::<u64>())? else { return Ok(None) };
        let circuit = &mut self.peer(peer).circuit;
        circuit.users += 1;
        circuit.warm(cost(size_of::<u64>()));
        // SAFETY: the site has room for the old value, and is kept with the ticket.
        let ticket = unsafe {
            self.transfer(peer, Action::Atomic(Atomic::Add(addend)), &site, word, size_of::<u64>())
        };
        Ok(Some(self.errands.note_write(peer, ticket, site)))
    }

    /// Frees the memory of the puts that have arrived.
    pub fn reap_writes(&mut self) {
        for index in (0..self.errands.writes.len()).rev() {
            let ticket = self.errands.writes[index].ticket;
            let Some(outcome) = self.circuits().outcome(ticket) else { continue };
            let Write { peer, site, .. } = self.errands.writes.swap_remove(index);
            self.errands.failures.extend(outcome.err().map(|error| (peer, error)));
            self.free_wait(peer, Wait::Device(ticket, site));
        }
    }

    fn begin_flush(&mut self, errand: &mut Errand) {
        let peer = self.sorter.peers.of(errand.peer);
        errand.horizon = [peer.puts, self.errands.serial];
        if peer.stored_puts < peer.puts {
            errand
                .parts
                .push_back(Part { into: &mut [], wait: self.request(errand.peer, Request::Flush, &[]) });
        }
    }

    /// Returns the bytes that it has dealt with. They are none if there is no room now.
    ///
    /// # Safety
    /// As for [`Hub::advance`].
    unsafe fn start_part(&mut self, errand: &mut Errand) -> Result<usize> {
        let (peer, done, all) = (errand.peer, errand.started.unwrap_or(0), errand.job.memory());
        let rest = std::ptr::slice_from_raw_parts_mut(all.cast::<u8>().wrapping_add(done), all.len() - done);
        let place = Place { window: errand.window.id, offset: (errand.offset + done) as u64 };
        let by_device = match errand.job {
            Job::DeviceAtomic(..) if !self.insist(peer) => return Ok(0),
            Job::DeviceAtomic(..) => true,
            Job::Update(..) => false,
            _ if errand.window.address == 0 => false,
            _ if !self.may_carry(peer) => return Ok(0),
            _ => self.peer(peer).circuit.is_up(),
        };
        // SAFETY: the caller's promise.
        let (len, wait) = unsafe {
            match by_device {
                true => self.start_by_device(errand, place, rest)?,
                false => self.start_by_frame(peer, errand.job, place, rest),
            }
        };
        self.peer(peer).circuit.warm(if len == 0 { 0 } else { cost(len.min(1 << 30)) });
        let into = std::ptr::slice_from_raw_parts_mut(
            rest.cast(),
            if let Job::Put(_) = errand.job { 0 } else { len },
        );
        errand.parts.extend(wait.map(|wait| Part { into, wait }));
        Ok(len)
    }

    unsafe fn start_by_frame(
        &mut self,
        peer: ContextRank,
        job: Job,
        place: Place,
        rest: *mut [u8],
    ) -> (usize, Option<Wait>) {
        let len = rest.len().min(self.frame_bytes);
        // SAFETY: the caller's promise, and each payload fits in a frame.
        let is_sent = unsafe {
            match job {
                Job::Get(_) => return (len, Some(self.request(peer, Request::Get(place, len as u32), &[]))),
                Job::Update(update, old) if !old.is_null() => {
                    return (len, Some(self.request(peer, Request::Update(place), &update.encode(len))));
                }
                Job::Update(update, _) => self.try_send(peer, Frame::Update(place), &update.encode(len)),
                _ => self.try_send(peer, Frame::Put(place), slice_from_raw_parts(rest.cast(), len)),
            }
        };
        self.peer(peer).puts += u64::from(is_sent);
        (if is_sent { len } else { 0 }, None)
    }

    unsafe fn start_by_device(
        &mut self,
        errand: &Errand,
        place: Place,
        rest: *mut [u8],
    ) -> Result<(usize, Option<Wait>)> {
        let (action, purpose) = match errand.job {
            Job::DeviceAtomic(atomic, _) => (Action::Atomic(atomic), None),
            Job::Get(_) => (Action::Read, Some(Purpose::Destination)),
            _ => (Action::Write, Some(Purpose::Source)),
        };
        let is_long = errand.started == Some(0) && rest.len() >= self.options.shortest_loan;
        let region =
            purpose.filter(|_| is_long).and_then(|purpose| self.circuits().register(rest, purpose).ok());
        let len = if region.is_some() { rest.len() } else { rest.len().min(self.frame_bytes) };
        let site = match region {
            Some(region) => Some(Site::Caller(region)),
            None => self.borrow_site(len)?,
        };
        let Some(site) = site else { return Ok((0, None)) };
        let is_copied = action == Action::Write && matches!(site, Site::Bounce { .. });
        let (peer, remote) = (errand.peer, (errand.window.address + place.offset, errand.window.keys));
        self.peer(peer).circuit.users += 1;
        // SAFETY: the site has `len` bytes, and is kept with the ticket.
        let ticket = unsafe {
            is_copied.then(|| site.base().copy_from_nonoverlapping(rest.cast(), len));
            self.transfer(peer, action, &site, remote, len)
        };
        if !is_copied && !rest.is_null() {
            return Ok((len, Some(Wait::Device(ticket, site))));
        }
        self.errands.note_write(peer, ticket, site);
        Ok((len, None))
    }

    fn request(&mut self, peer: ContextRank, request: Request, operands: &[u8]) -> Wait {
        let number = self.errands.next_number();
        self.errands.replies.insert((peer, number), None);
        self.post(peer, Frame::Request(number, request), operands);
        Wait::Reply(number)
    }

    /// Stores the result of the oldest part, if that has ended.
    ///
    /// # Safety
    /// As for [`Hub::advance`].
    unsafe fn finish_part(&mut self, errand: &mut Errand) -> Result<bool> {
        let Some(Part { into, wait }) = errand.parts.front() else { return Ok(false) };
        let result = match wait {
            Wait::Device(ticket, site) => match self.circuits().outcome(*ticket) {
                Some(outcome) => outcome.map(|()| site.base().cast_const()),
                None => return Ok(false),
            },
            Wait::Reply(number) => match &self.errands.replies[&(errand.peer, *number)] {
                Some(Some(bytes)) if bytes.len() == into.len() => Ok(bytes.as_ptr()),
                Some(_) => Err(Error::invalid("it has no such window")),
                None => return Ok(false),
            },
        };
        if let Some(&from) = result.as_ref().ok().filter(|&&from| from != into.cast_const().cast()) {
            // SAFETY: the result is as long as its place, which is the caller's.
            unsafe { from.copy_to_nonoverlapping(into.cast(), into.len()) };
        }
        errand.parts.pop_front().into_iter().for_each(|part| self.free_wait(errand.peer, part.wait));
        result.map(|_| true)
    }

    fn free_wait(&mut self, peer: ContextRank, wait: Wait) {
        match wait {
            Wait::Device(_, site) => {
                self.peer(peer).circuit.users -= 1;
                self.free_site(site);
            }
            Wait::Reply(number) => drop(self.errands.replies.remove(&(peer, number))),
        }
    }
}
