//! Words that peers' devices add to, and this rank's additions to theirs.
//!
//! An addition to memory that is no longer registered would break the circuit, and with it other teams' calls.
//! So the words outlive their owner until each neighbour has said that its last addition has landed.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Channel, ContextRank, Error, Keys, Purpose, Region, Result, Tallies, TallyHandle};

use crate::agent::Post;
use crate::frame::Frame;
use crate::hub::Hub;

/// A word in a peer's registered memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Target {
    address: u64,
    keys: Keys,
}

pub struct DeviceTallies {
    post: Arc<Post>,
    name: Channel,
    /// Absent only while this is made or dropped.
    region: Option<Region>,
    words: usize,
    /// Each with the number of the latest write that added to its words.
    neighbours: BTreeMap<ContextRank, u64>,
    /// Additions that wait for a circuit, or for room.
    queued: VecDeque<(ContextRank, Target, u64)>,
}

/// Tallies that their owner, or one of its neighbours, has done with.
#[derive(Default)]
pub struct Retired {
    sets: HashMap<Channel, Remains>,
    /// Neighbours that are to be told so, once the write of that number has landed.
    untold: Vec<(ContextRank, u64, Channel)>,
}

#[derive(Default)]
struct Remains {
    /// The memory, if it got any, and the number of its neighbours, once its owner has done.
    memory: Option<(Option<Region>, usize)>,
    have_done: HashSet<ContextRank>,
}

impl Retired {
    pub fn hear(&mut self, from: ContextRank, name: Channel) {
        self.update(name, |remains| _ = remains.have_done.insert(from));
    }

    fn update(&mut self, name: Channel, change: impl FnOnce(&mut Remains)) {
        let remains = self.sets.entry(name).or_default();
        change(remains);
        if remains.memory.as_ref().is_some_and(|(_, neighbours)| remains.have_done.len() >= *neighbours) {
            self.sets.remove(&name);
        }
    }
}

impl DeviceTallies {
    pub fn new(post: Arc<Post>, name: Channel, words: usize, neighbours: &[ContextRank]) -> Result<Self> {
        // Made first, so that a failure drops it: the neighbours keep their words until they are told.
        let neighbours = neighbours.iter().map(|&peer| (peer, 0)).collect();
        let mut tallies = Self { post, name, region: None, words, neighbours, queued: VecDeque::new() };
        let region = tallies.post.visit(|hub| match &mut hub.wires.circuits {
            Some(circuits) if circuits.has_atomics() => {
                circuits.allocate(words * size_of::<u64>(), Purpose::Window)
            }
            Some(_) => Err(Error::unsupported("the NIC has no atomics; name another in UNISONO_DEVICES")),
            None => Err(Error::unsupported("atomics need RC; see `unisono probe`")),
        })?;
        tallies.region = Some(region);
        Ok(tallies)
    }

    fn region(&self) -> &Region {
        self.region.as_ref().expect("this has not been dropped")
    }
}

impl Tallies for DeviceTallies {
    fn handle(&self) -> TallyHandle {
        let Region { base, remote, .. } = *self.region();
        let (mut handle, first) =
            (TallyHandle::default(), Target { address: base.expose_provenance() as u64, keys: remote });
        bytemuck::bytes_of_mut(&mut handle)[..size_of::<Target>()]
            .copy_from_slice(bytemuck::bytes_of(&first));
        handle
    }

    fn read(&self, word: usize) -> u64 {
        assert!(word < self.words);
        // SAFETY: the word lies in the region, which is aligned, and which only the device writes.
        unsafe { AtomicU64::from_ptr(self.region().base.cast::<u64>().add(word)) }.load(Ordering::Acquire)
    }

    fn add(&mut self, peer: ContextRank, theirs: &TallyHandle, word: usize, addend: u64) {
        let first: Target = *bytemuck::from_bytes(&bytemuck::bytes_of(theirs)[..size_of::<Target>()]);
        let address = first.address.wrapping_add((word * size_of::<u64>()) as u64);
        self.queued.push_back((peer, Target { address, ..first }, addend));
    }

    /// What is owed to a peer that is gone counts as landed. Whoever waits for that peer finds it out.
    fn poll(&mut self) -> Result<bool> {
        let Self { post, neighbours, queued, .. } = self;
        post.visit(|hub| {
            for _ in 0..queued.len() {
                let (peer, Target { address, keys }, addend) = queued[0];
                let is_up = hub.insist(peer);
                match is_up.then(|| hub.start_addition(peer, (address, keys), addend)).transpose()?.flatten()
                {
                    Some(number) => {
                        neighbours.insert(peer, number);
                        queued.pop_front();
                    }
                    None if hub.is_gone(peer) => drop(queued.pop_front()),
                    None => queued.rotate_left(1),
                }
            }
            let is_owed = |hub: &Hub, peer, latest| {
                let is_queued = queued.iter().any(|&(to, ..)| to == peer);
                (is_queued || hub.parts.is_writing(peer, latest)) && !hub.is_gone(peer)
            };
            if neighbours.iter().any(|(&peer, &latest)| is_owed(hub, peer, latest)) {
                hub.poll_wires();
            }
            let mut has_landed = true;
            for (&peer, &latest) in &*neighbours {
                if is_owed(hub, peer, latest) {
                    has_landed = false;
                    // Its kernel tells of its death sooner than our device gives up.
                    hub.inquire(peer);
                }
            }
            Ok(has_landed)
        })
    }
}

impl Drop for DeviceTallies {
    fn drop(&mut self) {
        let memory = Some((self.region.take(), self.neighbours.len()));
        self.post.visit(|hub| {
            hub.retired.update(self.name, |remains| remains.memory = memory);
            hub.retired
                .untold
                .extend(self.neighbours.iter().map(|(&peer, &latest)| (peer, latest, self.name)));
            hub.announce_retirements();
        });
    }
}

impl Hub {
    pub fn announce_retirements(&mut self) {
        for index in (0..self.retired.untold.len()).rev() {
            let (peer, latest, name) = self.retired.untold[index];
            if !self.parts.is_writing(peer, latest) {
                self.retired.untold.swap_remove(index);
                self.post(peer, Frame::Retire(name), &[]);
            }
        }
    }
}
