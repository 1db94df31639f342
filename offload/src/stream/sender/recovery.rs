//! What a sender does about loss and about silence.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use unisono_core::Datagrams;

use super::Sender;
use crate::seal;
use crate::stream::peer::{Mark, Repair};
use crate::stream::{Counts, Kind};

/// So many repairs may be on their way although a receiver that is not running keeps the window full.
const LEAST_REPAIRS: u64 = 8;

impl Sender {
    /// Sends what receivers miss, as the window allows, and a probe behind it. False if the endpoint had no
    /// room.
    pub(super) fn repair(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> bool {
        let missed = self.survey();
        let most = self.flight().saturating_sub(self.sent - self.arrived).max(LEAST_REPAIRS);
        let mark = Mark { sent: self.sent, probes: self.probes };
        let (mut repaired, mut had_room) = (Vec::new(), true);
        'packets: for (&number, receivers) in &missed {
            let kept = &mut self.kept[(number - self.base) as usize];
            // A run of losses is most likely a full queue before the switch, which the others will report too.
            let is_in_run = [number + 1, number + 2].iter().all(|later| missed.contains_key(later));
            let is_common = receivers.len() > 1 + self.peers.len() / 4 || (is_in_run && self.peers.len() > 1);
            let group = self.group.filter(|_| is_common && kept.regrouped.is_none());
            for together in receivers.chunks(if group.is_some() { receivers.len() } else { 1 }) {
                if self.repairs_flying >= most {
                    break 'packets;
                }
                had_room = wire.send(&group.unwrap_or(self.peers[together[0]].address), &[&kept.packet]) == 1;
                if !had_room {
                    break 'packets;
                }
                counts.repairs.add(kept.packet.len());
                kept.regrouped = kept.regrouped.or(group.map(|_| mark));
                self.repairs_flying += 1;
                together
                    .iter()
                    .for_each(|&one| _ = self.peers[one].repairs.insert(number, Repair::Went(mark)));
                repaired.extend_from_slice(together);
            }
        }
        repaired.sort_unstable();
        repaired.dedup();
        self.probe(&repaired, wire, now, counts);
        had_room
    }

    /// Counts the repairs on their way, and lists the packets that need one, with those who miss each.
    fn survey(&mut self) -> BTreeMap<u64, Vec<usize>> {
        let (mut missed, mut regrouped) = (BTreeMap::<u64, Vec<usize>>::new(), BTreeSet::new());
        self.repairs_flying = 0;
        for (receiver, peer) in self.peers.iter().enumerate() {
            for (&number, &repair) in &peer.repairs {
                match repair {
                    Repair::Due => missed.entry(number).or_default().push(receiver),
                    Repair::Went(mark) => {
                        let is_shared = self.kept[(number - self.base) as usize].regrouped == Some(mark);
                        self.repairs_flying += u64::from(!is_shared || regrouped.insert(number));
                    }
                }
            }
        }
        self.has_losses = self.repairs_flying > 0 || !missed.is_empty();
        missed
    }

    /// Probes the receivers that have been quiet for too long, and finds when the next will have been.
    pub(super) fn review(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) {
        if self.kept.is_empty() && self.notes == 0 {
            self.review_at = None;
            return;
        }
        let overdue: Vec<_> =
            self.awaited().filter(|&receiver| self.probe_time(receiver, now) <= now).collect();
        self.probe(&overdue, wire, now, counts);
        self.review_at = self.awaited().map(|receiver| self.probe_time(receiver, now)).min();
    }

    fn probe_time(&self, receiver: usize, now: Instant) -> Instant {
        let peer = &self.peers[receiver];
        let oldest = self.kept.get((peer.report.next - self.base) as usize).and_then(|kept| kept.went);
        let since = peer.quiet_since.max(oldest.map(|(time, _)| time));
        since.map_or(now, |since| since + self.round_trip.patience(peer.fruitless))
    }

    fn probe(&mut self, receivers: &[usize], wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) {
        if receivers.is_empty() {
            return;
        }
        let mut packet = [0; seal::OVERHEAD + size_of::<u64>()];
        seal::body(&mut packet).copy_from_slice(&self.sent.to_le_bytes());
        self.probes += 1;
        self.seal.close(self.lane, Kind::Probe as u8, self.probes, &mut packet);
        for &receiver in receivers {
            let peer = &mut self.peers[receiver];
            peer.quiet_since = Some(now);
            if wire.send(&peer.address, &[&packet]) == 1 {
                counts.probes.add(packet.len());
                peer.probe = self.probes;
                peer.unanswered = peer.unanswered.saturating_add(1);
                peer.fruitless = peer.fruitless.saturating_add(1);
            }
        }
    }
}
