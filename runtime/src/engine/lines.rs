//! The order in which calls have their turns: on a device's routes, or at settling on an offload.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use unisono_core::{Channel, Key};

/// The calls of each channel that have started and not had their turn. So all members are in the same one.
#[derive(Default)]
pub struct Lines(FxHashMap<Channel, VecDeque<u32>>);

impl Lines {
    pub fn join(&mut self, call: &Key) {
        self.0.entry(call.channel).or_default().push_back(call.sequence);
    }

    pub fn is_first(&self, call: &Key) -> bool {
        self.0.get(&call.channel).and_then(VecDeque::front) == Some(&call.sequence)
    }

    pub fn leave(&mut self, call: &Key) {
        let Some(line) = self.0.get_mut(&call.channel) else { return };
        line.iter().position(|&sequence| sequence == call.sequence).map(|place| line.remove(place));
        if line.is_empty() {
            self.0.remove(&call.channel);
        }
    }
}
