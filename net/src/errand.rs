//! One-sided operations, as their origin sees them: by its device where there is a circuit, else by frames.

use std::collections::VecDeque;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use unisono_core::{Action, Atomic, ContextRank, Keys, Purpose, Result};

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
            Self::DeviceAtomic(_, old) => slice_from_raw_parts_mut(old.cast(), size_of::<u64>()),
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
    /// The numbers of its parts, oldest first.
    parts: VecDeque<u64>,
    /// What a flush waits for: the puts by frame, and by device, up to these numbers.
    horizon: [u64; 2],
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

    /// Whether it goes on without a further [advance](crate::Network::advance). Of a long get, only the start does.
    pub fn is_under_way(&self) -> bool {
        matches!((self.job, self.started), (Job::Get(_), Some(1..)))
            || self.started == Some(self.job.memory().len())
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
        while let Some(&oldest) = errand.parts.front()
            && self.parts.has_ended(peer, oldest)?
        {
            // Only a flush has a horizon, and its one part is the answer to its request.
            self.peer(peer).writes.confirm(errand.horizon[0]);
            self.drop_part(peer, oldest);
            errand.parts.pop_front();
        }
        while *errand.started.get_or_insert(0) < len && errand.parts.len() < MOST_PARTS {
            self.require(peer)?;
            // SAFETY: the caller's promise.
            match unsafe { self.start_part(errand) }? {
                0 => break,
                taken => errand.started = errand.started.map(|started| started + taken),
            }
        }
        if errand.started != Some(len) || !errand.parts.is_empty() {
            return self.require(peer).map(|()| false);
        }
        if let Job::Flush = errand.job {
            let [by_frame, by_device] = errand.horizon;
            if !self.peer(peer).writes.are_confirmed(by_frame) || self.parts.is_writing(peer, by_device) {
                return self.require(peer).map(|()| false);
            }
            self.parts.check_writes(peer)?;
        }
        Ok(true)
    }

    /// Ends an errand early. Afterwards nothing touches its memory.
    pub fn cancel(&mut self, errand: &mut Errand) {
        errand.parts.drain(..).for_each(|number| self.drop_part(errand.peer, number));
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
        self.peer(peer).circuit.warm(cost(size_of::<u64>()));
        // SAFETY: the site has room for the old value, and is kept with the ticket.
        unsafe {
            let ticket =
                self.transfer(peer, Action::Atomic(Atomic::Add(addend)), &site, word, size_of::<u64>());
            Ok(Some(self.track(peer, ticket, site, None)))
        }
    }

    fn begin_flush(&mut self, errand: &mut Errand) {
        let (sent, must_ask) = self.peer(errand.peer).writes.flush();
        errand.horizon = [sent, self.parts.latest()];
        if must_ask {
            // SAFETY: its reply has no bytes.
            errand.parts.push_back(unsafe { self.request(errand.peer, Request::Flush, &[], &mut []) });
        }
    }

    /// Returns the bytes that it has dealt with. They are none if there is no room now.
    ///
    /// # Safety
    /// As for [`Hub::advance`].
    unsafe fn start_part(&mut self, errand: &mut Errand) -> Result<usize> {
        let (peer, done, all) = (errand.peer, errand.started.unwrap_or(0), errand.job.memory());
        let rest = slice_from_raw_parts_mut(all.cast::<u8>().wrapping_add(done), all.len() - done);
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
        let (len, part) = unsafe {
            match by_device {
                true => self.start_by_device(errand, place, rest)?,
                false => self.start_by_frame(peer, errand.job, place, rest),
            }
        };
        self.peer(peer).circuit.warm(if len == 0 { 0 } else { cost(len.min(1 << 30)) });
        errand.parts.extend(part);
        Ok(len)
    }

    unsafe fn start_by_frame(
        &mut self,
        peer: ContextRank,
        job: Job,
        place: Place,
        rest: *mut [u8],
    ) -> (usize, Option<u64>) {
        let len = rest.len().min(self.frame_bytes);
        let (into, receipt) =
            (slice_from_raw_parts_mut(rest.cast(), len), self.peer(peer).writes.next_receipt());
        // SAFETY: the caller's promise, and each payload fits in a frame.
        let is_sent = unsafe {
            match job {
                // The peer keeps a copy of each reply that finds no room.
                Job::Get(_) if self.peer(peer).asked_bytes + len > self.window as usize => false,
                Job::Get(_) => {
                    return (len, Some(self.request(peer, Request::Get(place, len as u32), &[], into)));
                }
                Job::Update(update, old) if !old.is_null() => {
                    return (
                        len,
                        Some(self.request(peer, Request::Update(place), &update.encode(len), into)),
                    );
                }
                Job::Update(update, _) => {
                    self.try_send(peer, Frame::Update(place, receipt), &update.encode(len))
                }
                _ => self.try_send(peer, Frame::Put(place, receipt), slice_from_raw_parts(rest.cast(), len)),
            }
        };
        is_sent.then(|| self.peer(peer).writes.count());
        (if is_sent { len } else { 0 }, None)
    }

    unsafe fn start_by_device(
        &mut self,
        errand: &Errand,
        place: Place,
        rest: *mut [u8],
    ) -> Result<(usize, Option<u64>)> {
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
        let into = (!is_copied && !rest.is_null()).then_some(slice_from_raw_parts_mut(rest.cast(), len));
        // SAFETY: the caller's promise, and the site has `len` bytes and is kept with the ticket.
        let number = unsafe {
            is_copied.then(|| site.base().copy_from_nonoverlapping(rest.cast(), len));
            let ticket = self.transfer(peer, action, &site, remote, len);
            self.track(peer, ticket, site, into)
        };
        Ok((len, into.map(|_| number)))
    }
}
