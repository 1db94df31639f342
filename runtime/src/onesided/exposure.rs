//! One piece of memory on each member of a team, which all of them reach.

use std::collections::HashSet;
use std::ptr;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use unisono_core::{ContextRank, MemoryKind, RankMap, Result, Transport};
use unisono_net::{Copier, Reach, RemoteWindow};

use crate::{Collective, SharedBuffer, Team, Threading};

/// A member's memory, and its mappings of that of its node's other members.
pub(crate) struct Parts {
    pub own: *mut [u8],
    pub reach: Reach,
    /// Each is as long as its owner's `own`.
    pub near: Vec<(ContextRank, *mut u8)>,
    /// What keeps them all valid.
    pub keep: Box<dyn Send + Sync>,
}

impl Parts {
    /// So many zeroed bytes in the node's shared memory. All members call it, each with any length.
    pub fn host<M: Threading>(team: &Team<M>, bytes: usize, alignment: usize) -> Result<Self> {
        let heap = &team.owner().heap;
        let own = team.agree(SharedBuffer::<u8>::new(heap, bytes, alignment))?;
        let mappings =
            team.map_neighbours([own.place(), bytes as u64], |_, [place, len]| heap.map(place, len))?;
        let near = mappings.iter().map(|(member, mapping)| (*member, mapping.base())).collect();
        Ok(Self { own: own.bytes(), reach: Reach::Nic, near, keep: Box::new((own, mappings)) })
    }
}

/// What a member tells the others of its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    /// In its own address space.
    base: u64,
    len: u64,
    remote: RemoteWindow,
    may_use_device: u64,
}

/// The memory of all members. Its keys are exchanged once, when it is opened.
pub struct Exposure {
    own: *mut [u8],
    /// The shortest part's length: every member has the offsets below it.
    common_len: usize,
    /// The parts of this node, if the CPU reaches them.
    near: Bases,
    /// The same, if only a copier does.
    on_gpus: Bases,
    memory: MemoryKind,
    /// A NIC's atomics and a CPU's need not agree, so one kind serves all members for words of 8 bytes.
    has_device_atomics: bool,
    members: RankMap,
    cards: Vec<Card>,
    _keep: Box<dyn Send + Sync>,
    reach: Reach,
}

/// Where parts lie, by rank in the job.
#[derive(Default)]
struct Bases {
    /// From rank `first` on. Null for a rank without one.
    table: Box<[*mut u8]>,
    first: usize,
}

impl Bases {
    /// There is at least one.
    fn new(mut bases: Vec<(ContextRank, *mut u8)>) -> Self {
        bases.sort_unstable();
        let first = bases[0].0.index();
        let mut table = vec![ptr::null_mut(); bases[bases.len() - 1].0.index() + 1 - first];
        bases.into_iter().for_each(|(member, base)| table[member.index() - first] = base);
        Self { table: table.into(), first }
    }

    #[inline(always)]
    fn address(&self, member: ContextRank, offset: usize) -> Option<*mut u8> {
        let base = self.table.get(member.index().wrapping_sub(self.first)).filter(|base| !base.is_null())?;
        Some(base.wrapping_add(offset))
    }
}

// SAFETY: its pointers lead to memory that it keeps, and that belongs to no thread.
unsafe impl Send for Exposure {}
// SAFETY: as above, and nothing in it changes.
unsafe impl Sync for Exposure {}

/// Bytes of one member's part. It is valid while its [`Exposure`] is open.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// Null unless this rank's CPU reaches them.
    pub(super) near: *mut u8,
    pub(super) exposure: &'a Exposure,
    pub(super) peer: ContextRank,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Target<'_> {
    /// Where this rank may load and store the bytes, if it can.
    #[inline(always)]
    pub fn address(&self) -> Option<*mut u8> {
        Some(self.near).filter(|near| !near.is_null())
    }

    /// The same member's `len` bytes from so far into these.
    ///
    /// # Panics
    /// If they do not lie within these.
    #[inline(always)]
    #[must_use]
    pub fn slice(&self, start: usize, len: usize) -> Self {
        assert!(start <= self.len && len <= self.len - start);
        let near = self.address().map_or(ptr::null_mut(), |near| near.wrapping_add(start));
        Self { near, offset: self.offset + start, len, ..*self }
    }

    /// The kind of memory that they lie in.
    #[inline(always)]
    pub fn memory(&self) -> MemoryKind {
        self.exposure.memory
    }

    /// Where this rank's GPU reaches them, if they lie on a GPU of this node.
    pub(super) fn on_gpu(&self) -> Option<*mut u8> {
        self.exposure.on_gpus.address(self.peer, self.offset)
    }

    /// Whether a NIC applies the atomics on it.
    #[inline(always)]
    pub(super) fn is_updated_by_device(&self) -> bool {
        self.exposure.has_device_atomics && self.len == size_of::<u64>()
    }

    pub(super) fn window(&self) -> RemoteWindow {
        self.exposure.card(self.peer).expect("a target is a member's").remote
    }
}

impl Exposure {
    /// Lets the team's members reach each other's parts. All call it.
    pub(crate) fn open<M: Threading>(team: &Team<M>, parts: Parts) -> Result<Arc<Self>> {
        let Parts { own, reach, mut near, keep } = parts;
        let members = team.state().members.clone();
        let card = {
            let engine = team.shared().hold();
            let transports = engine.transport();
            let nodes: HashSet<_> = members.iter().map(|member| transports.node_of(member)).collect();
            let network = transports.network.as_ref().filter(|_| nodes.len() > 1);
            // SAFETY: the memory is freed only after the window is closed.
            let remote =
                network.map(|network| unsafe { network.open_window(own, reach.clone()) }).unwrap_or_default();
            let may_use_device = nodes.len() == team.size() as usize
                && remote.has_device_atomics()
                && network.is_some_and(|network| network.has_circuits_for(team.size()));
            Card {
                base: own.addr() as u64,
                len: own.len() as u64,
                remote,
                may_use_device: may_use_device.into(),
            }
        };
        let cards = match team.gather_cards(card) {
            Ok(cards) => cards,
            Err(error) => {
                // Some member may have the key.
                std::mem::forget((keep, reach));
                return Err(error);
            }
        };
        near.push((members.get(team.state().me), own.cast()));
        let (near, on_gpus, memory) = match reach.copier() {
            None => (Bases::new(near), Bases::default(), MemoryKind::Host),
            Some(_) => (Bases::default(), Bases::new(near), MemoryKind::Cuda),
        };
        Ok(Arc::new(Self {
            own,
            common_len: cards.iter().fold(own.len(), |len, card| len.min(card.len as usize)),
            near,
            on_gpus,
            memory,
            has_device_atomics: cards.iter().all(|card| card.may_use_device != 0),
            members,
            cards,
            _keep: keep,
            reach,
        }))
    }

    /// Waits for all members, whose operations on it must have taken effect, and shuts the network out. The memory
    /// goes with the last reference. If this fails or is left out, that must be never, since others may be using it.
    pub(crate) fn close<M: Threading>(&self, team: &Team<M>) -> Result<()> {
        team.run(Collective::barrier().on_any_route())?;
        if let Some(network) = &team.shared().hold().transport().network {
            network.close_window(&self.cards[team.rank() as usize].remote);
        }
        Ok(())
    }

    /// This member's part.
    pub fn own(&self) -> *mut [u8] {
        self.own
    }

    /// The kind of memory that it lies in.
    #[inline(always)]
    pub fn memory(&self) -> MemoryKind {
        self.memory
    }

    /// What reaches it, if it lies on GPUs.
    pub(super) fn copier(&self) -> Option<&dyn Copier> {
        self.reach.copier()
    }

    /// The greatest power of two that every member's address is a multiple of.
    pub(crate) fn alignment(&self) -> usize {
        1 << self.cards.iter().fold(1 << 63, |bits, card| bits | card.base).trailing_zeros()
    }

    /// The bytes in a member's part.
    pub(crate) fn len_of(&self, member: ContextRank) -> Option<usize> {
        self.card(member).map(|card| card.len as usize)
    }

    /// A member's bytes. `None` if the rank is no member.
    ///
    /// # Safety
    /// They lie within its part.
    #[inline(always)]
    pub(crate) unsafe fn target(&self, peer: ContextRank, offset: usize, len: usize) -> Option<Target<'_>> {
        let near = self.near.address(peer, offset).or_else(|| self.card(peer).map(|_| ptr::null_mut()))?;
        Some(Target { near, exposure: self, peer, offset, len })
    }

    /// How far into this member's part an address lies, if all members have `len` bytes there.
    #[inline(always)]
    pub(super) fn offset_of(&self, address: *const u8, len: usize) -> Option<usize> {
        within(address.addr().wrapping_sub(self.own.addr()), len, self.common_len)
    }

    /// A member's bytes, by their address in its own process.
    pub(super) fn theirs(&self, peer: ContextRank, address: u64, len: usize) -> Option<Target<'_>> {
        let card = self.card(peer)?;
        let offset = within(address.wrapping_sub(card.base) as usize, len, card.len as usize)?;
        // SAFETY: that was just checked.
        unsafe { self.target(peer, offset, len) }
    }

    pub(super) fn has_all(&self, ranks: &RankMap) -> bool {
        self.members == *ranks || ranks.iter().all(|rank| self.members.position(rank).is_some())
    }

    #[inline(never)]
    fn card(&self, member: ContextRank) -> Option<&Card> {
        self.members.position(member).map(|rank| &self.cards[rank.index()])
    }
}

#[inline(always)]
fn within(offset: usize, len: usize, whole: usize) -> Option<usize> {
    (offset <= whole && len <= whole - offset).then_some(offset)
}
