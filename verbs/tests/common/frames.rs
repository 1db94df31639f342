//! Frames that say what they should hold, and a sink that checks them.

use std::collections::{BTreeMap, BTreeSet};

use unisono_core::{ContextRank, Head, Lease, Loss, Sink, Traffic};

pub fn frame(number: u64, len: usize) -> (Head, Vec<u8>) {
    let payload = (0..len as u64).map(|place| (place + (place >> 8) + 7 * number) as u8);
    ([number, len as u64, !number, 3, 4], payload.collect())
}

pub fn count(traffic: &[Traffic], mechanism: &str) -> u64 {
    traffic.iter().find(|row| row.mechanism == mechanism).unwrap().messages
}

#[derive(Default)]
pub struct Inbox {
    pub frames: BTreeSet<(u32, u64)>,
    pub losses: Vec<(ContextRank, Loss)>,
    open: BTreeMap<u32, (Head, Vec<u8>)>,
}

impl Sink for Inbox {
    fn deliver(&mut self, from: ContextRank, head: &Head, payload: &[u8], _: Option<Lease>) -> bool {
        assert!(frame(head[0], head[1] as usize) == (*head, payload.to_vec()), "{head:?} is damaged");
        assert!(self.frames.insert((from.0, head[0])), "{head:?} came twice");
        false
    }

    fn place(&mut self, from: ContextRank, head: &Head, len: usize) -> *mut u8 {
        let (open, bytes) = self.open.entry(from.0).or_insert_with(|| (*head, vec![0; len]));
        assert_eq!((*open, bytes.len()), (*head, len), "two frames are open");
        bytes.as_mut_ptr()
    }

    fn complete(&mut self, from: ContextRank) {
        let (head, payload) = self.open.remove(&from.0).unwrap();
        self.deliver(from, &head, &payload, None);
    }

    fn lose(&mut self, peer: ContextRank, loss: Loss) {
        self.losses.push((peer, loss));
    }
}
