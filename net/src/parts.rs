//! The parts of errands that are on their way. Any poll ends them, so that an errand which nobody advances holds
//! nothing that a later one waits for.

use std::collections::HashMap;

use unisono_core::{ContextRank, Error, Result, Ticket};

use crate::bounce::Site;
use crate::frame::{Frame, Request};
use crate::hub::Hub;

/// What an errand waits for.
enum Part {
    /// A reply, whose bytes go here.
    Asked(*mut [u8]),
    /// A transfer that uses this.
    Moving(*mut [u8]),
    Ended(Result<()>),
}

/// A transfer that the device has yet to finish.
struct Flight {
    peer: ContextRank,
    number: u64,
    ticket: Ticket,
    site: Site,
    /// If not, it is a put or an addition that has ended for its caller.
    is_part: bool,
}

#[derive(Default)]
pub struct Parts {
    /// By peer and number.
    awaited: HashMap<(ContextRank, u64), Part>,
    flights: Vec<Flight>,
    /// Why a write to a peer has failed, for the next flush to tell.
    failures: HashMap<ContextRank, Error>,
    serial: u64,
}

impl Parts {
    /// The number of the last request or transfer.
    pub fn latest(&self) -> u64 {
        self.serial
    }

    /// Whether a write to the peer that is no part, of that number or an earlier one, has yet to land.
    pub fn is_writing(&self, peer: ContextRank, latest: u64) -> bool {
        self.flights.iter().any(|flight| flight.peer == peer && flight.number <= latest && !flight.is_part)
    }

    /// An error if such a write has failed.
    pub fn check_writes(&self, peer: ContextRank) -> Result<()> {
        self.failures.get(&peer).cloned().map_or(Ok(()), Err)
    }

    /// Whether a part has ended. One that has failed says so until it is dropped.
    pub fn has_ended(&self, peer: ContextRank, number: u64) -> Result<bool> {
        match &self.awaited[&(peer, number)] {
            Part::Ended(outcome) => outcome.clone().map(|()| true),
            Part::Asked(_) | Part::Moving(_) => Ok(false),
        }
    }

    fn next_number(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Hub {
    /// Sends a request, and returns the number of that part.
    ///
    /// # Safety
    /// `into` is valid until the part is [dropped](Hub::drop_part).
    pub unsafe fn request(
        &mut self,
        peer: ContextRank,
        request: Request,
        operands: &[u8],
        into: *mut [u8],
    ) -> u64 {
        let number = self.parts.next_number();
        self.parts.awaited.insert((peer, number), Part::Asked(into));
        self.peer(peer).asked_bytes += into.len();
        self.post(peer, Frame::Request(number, request), operands);
        number
    }

    /// `None` is a refusal.
    pub fn hear_reply(&mut self, from: ContextRank, number: u64, result: Option<&[u8]>) {
        let Some(part @ &mut Part::Asked(into)) = self.parts.awaited.get_mut(&(from, number)) else { return };
        let bytes = result.filter(|bytes| bytes.len() == into.len());
        // SAFETY: the promise for the request, and the bytes are as long as their place.
        let stored =
            bytes.map(|bytes| unsafe { bytes.as_ptr().copy_to_nonoverlapping(into.cast(), into.len()) });
        *part = Part::Ended(stored.ok_or_else(no_such_window));
        self.peer(from).asked_bytes -= into.len();
    }

    pub fn hear_receipt(&mut self, from: ContextRank, number: u64, is_stored: bool) {
        self.peer(from).writes.confirm(number);
        self.parts.failures.extend((!is_stored).then(|| (from, no_such_window())));
    }

    /// Keeps a transfer's site and circuit until it has ended, and returns its number. It is a part if it has memory of
    /// its caller's, to which the result is copied from a bounce buffer.
    ///
    /// # Safety
    /// That memory is no longer than the site, and is valid until the part is [dropped](Hub::drop_part).
    pub unsafe fn track(
        &mut self,
        peer: ContextRank,
        ticket: Ticket,
        site: Site,
        into: Option<*mut [u8]>,
    ) -> u64 {
        let number = self.parts.next_number();
        self.peer(peer).circuit.users += 1;
        self.parts.flights.push(Flight { peer, number, ticket, site, is_part: into.is_some() });
        self.parts.awaited.extend(into.map(|into| ((peer, number), Part::Moving(into))));
        number
    }

    /// Stores the results of the transfers that have ended, and frees their sites.
    pub fn reap_transfers(&mut self) {
        for index in (0..self.parts.flights.len()).rev() {
            let ticket = self.parts.flights[index].ticket;
            let Some(outcome) = self.circuits().outcome(ticket) else { continue };
            let Flight { peer, number, ref site, .. } = self.parts.flights[index];
            match self.parts.awaited.get_mut(&(peer, number)) {
                Some(part @ &mut Part::Moving(into)) => {
                    if outcome.is_ok() && matches!(site, Site::Bounce { .. }) {
                        // SAFETY: the promise for the transfer.
                        unsafe { site.base().copy_to_nonoverlapping(into.cast(), into.len()) };
                    }
                    *part = Part::Ended(outcome);
                }
                _ => self.parts.failures.extend(outcome.err().map(|error| (peer, error))),
            }
            self.free_flight(index);
        }
    }

    /// Forgets a part, ended or not. Afterwards nothing touches its memory.
    pub fn drop_part(&mut self, peer: ContextRank, number: u64) {
        match self.parts.awaited.remove(&(peer, number)) {
            Some(Part::Asked(into)) => self.peer(peer).asked_bytes -= into.len(),
            Some(Part::Moving(_)) => {
                let index = self.parts.flights.iter().position(|flight| flight.number == number);
                let index = index.expect("a part that is moving has a flight");
                self.stop_transfer(peer, self.parts.flights[index].ticket);
                self.free_flight(index);
            }
            Some(Part::Ended(_)) | None => {}
        }
    }

    fn free_flight(&mut self, index: usize) {
        let Flight { peer, site, .. } = self.parts.flights.swap_remove(index);
        self.peer(peer).circuit.users -= 1;
        self.free_site(site);
    }
}

fn no_such_window() -> Error {
    Error::invalid("it has no such window")
}
