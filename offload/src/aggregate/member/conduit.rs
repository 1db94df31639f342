//! The engine's way to a member and its caller, which live at the rank's stations.

use std::time::{Duration, Instant};

use unisono_core::{Conduit, ContextRank, Key, Piece, Result, Snag, Tender};

use super::{Caller, Member};
use crate::station::Lease;

/// How often the caller is told how the member fares.
const WATCH_INTERVAL: Duration = Duration::from_millis(25);

pub struct Seat {
    pub member: Lease<Member>,
    pub caller: Lease<Caller>,
    pub tender: Tender,
    /// The member before this one.
    pub neighbour: ContextRank,
    pub watched_at: Instant,
}

impl Conduit for Seat {
    fn tender(&self) -> Tender {
        self.tender
    }

    fn poll(&mut self) -> Result<bool, Snag> {
        let has_news = self.member.poll()?;
        if self.watched_at.elapsed() < WATCH_INTERVAL {
            return Ok(has_news);
        }
        self.watched_at = Instant::now();
        let pulse = self.member.peek(|member| member.pulse())?;
        // Its station's thread receives for it, unless that is the member's station too.
        self.caller.visit(|caller, now| caller.watch(pulse, now))?;
        Ok(has_news)
    }

    fn give(&mut self, piece: &Piece, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<bool, Snag> {
        self.member.visit(|member, _| member.give(piece, fill))
    }

    fn take(
        &mut self,
        _: Option<ContextRank>,
        piece: &Piece,
        drain: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool, Snag> {
        self.member.peek(|member| member.take(piece, drain))
    }

    fn finish(&mut self, call: &Key) -> Result<bool, Snag> {
        self.member.peek(|member| member.finish(call))
    }

    fn awaited(&mut self, call: &Key, members: &mut Vec<ContextRank>) {
        let pulse = self.member.peek(|member| member.wonder_about(call));
        self.caller.peek(|caller| members.extend(caller.missing(pulse)));
        if !members.contains(&self.neighbour) {
            members.push(self.neighbour);
        }
    }
}
