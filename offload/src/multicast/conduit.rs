//! The executor's side of a member. The program's memory is copied while the station is unlocked.

use unisono_core::{Conduit, ContextRank, Error, Key, Piece, Result, Snag, Tender};

use super::Member;
use crate::station::Lease;

pub struct Way {
    lease: Lease<Member>,
    tender: Tender,
    /// See [`Member::headway`].
    headway: u64,
    giving: Vec<u8>,
    taken: Vec<u8>,
}

impl Way {
    pub fn new(lease: Lease<Member>, tender: Tender) -> Self {
        Self { lease, tender, headway: 0, giving: Vec::new(), taken: Vec::new() }
    }
}

impl Conduit for Way {
    fn tender(&self) -> Tender {
        self.tender
    }

    fn poll(&mut self) -> Result<bool, Snag> {
        // A call that only hears answers to its probes is stuck, and the watchdog must see that.
        let headway =
            if self.lease.poll()? { self.lease.peek(|member| member.headway()) } else { self.headway };
        Ok(std::mem::replace(&mut self.headway, headway) != headway)
    }

    fn give(&mut self, piece: &Piece, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<bool, Snag> {
        if !self.lease.visit(|member, now| member.has_room(&piece.envelope, now))? {
            return Ok(false);
        }
        self.giving.resize(self.giving.len().max(piece.len), 0);
        let bytes = &mut self.giving[..piece.len];
        fill(bytes)?;
        self.lease.visit(|member, _| member.give(&piece.envelope, bytes));
        Ok(true)
    }

    fn take(
        &mut self,
        from: Option<ContextRank>,
        piece: &Piece,
        drain: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool, Snag> {
        let from = from.ok_or_else(|| Error::unsupported("multicast combines nothing"))?;
        let has_come = self.lease.visit(|member, now| member.take(from, piece, &mut self.taken, now))?;
        if has_come {
            drain(&self.taken)?;
        }
        Ok(has_come)
    }

    fn has_come(&mut self, from: ContextRank, call: &Key) -> bool {
        self.lease.peek(|member| member.has_come(from, call))
    }

    fn finish(&mut self, call: &Key) -> Result<bool, Snag> {
        self.lease.peek(|member| member.finish(call));
        Ok(true)
    }

    fn awaited(&mut self, _call: &Key, members: &mut Vec<ContextRank>) {
        self.lease.peek(|member| members.extend(member.awaited()));
    }
}
