//! What a back end gives the engine so that the network copies and combines for a team.
//!
//! An offload carries one phase of a schedule: the crossing between nodes. The executor hands it fragments
//! just as they travel, so hierarchies, layouts, conversions and GPU buffers need nothing of it.

use std::pin::Pin;

use bytemuck::{Pod, Zeroable};
use strum::VariantArray;

use crate::{Channel, ContextRank, Crew, Envelope, Error, Key, Link, Op, Result, Scalar, Traffic};

/// A way in which the network does a collective's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Offload {
    /// The switch copies what one member sends to all the others.
    Multicast,
    /// `unisono aggregate` combines what all members send.
    Aggregate,
    /// The members' NICs add it up, in a tree.
    Atomics,
    /// NVIDIA's switches combine or copy it.
    Sharp,
}

impl Offload {
    /// Every offload.
    pub const ALL: &[Offload] = Self::VARIANTS;

    /// Whether it carries calls only in their team's order, and so none with a tag or from a graph.
    pub const fn takes_turns(self) -> bool {
        matches!(self, Self::Atomics | Self::Sharp)
    }
}

/// What an offload can do, and how fast. All members see the same values.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Tender {
    /// Nanoseconds for a short message to be copied, or to go up one level of combiners and come down again.
    pub latency_ns: f64,
    /// Nanoseconds of CPU time to give, or to take, one short message.
    pub overhead_ns: f64,
    /// Bytes that one node gives, or takes, in a nanosecond.
    pub bytes_per_ns: f64,
    /// Bytes that one combiner takes in a nanosecond, from all its children together.
    pub combiner_bytes_per_ns: f64,
    /// The most children of one combiner.
    pub fan_in: u64,
    /// The longest block.
    pub most_bytes: u64,
    /// By [`Scalar`], a bit for each [`Op`] that it combines with.
    pub arithmetic: [u16; 32],
}

impl Tender {
    /// That of a switch which is reached over that link, is never the limit, and combines nothing.
    pub fn over(link: Link) -> Self {
        Self {
            latency_ns: link.latency_ns,
            overhead_ns: link.overhead_ns,
            bytes_per_ns: link.bytes_per_ns,
            combiner_bytes_per_ns: f64::INFINITY,
            fan_in: u32::MAX.into(),
            most_bytes: u64::MAX,
            arithmetic: [0; 32],
        }
    }

    /// Says which types and operations it combines.
    #[must_use]
    pub fn combining(mut self, can: impl Fn(Scalar, Op) -> bool) -> Self {
        for &scalar in Scalar::ALL {
            let ops = Op::ALL.iter().filter(|&&op| op.applies_to(scalar) && can(scalar, op));
            self.arithmetic[scalar as usize] = ops.map(|&op| 1 << op as u16).sum();
        }
        self
    }

    /// Whether it combines that type with that operation.
    pub fn combines(&self, scalar: Scalar, op: Op) -> bool {
        self.arithmetic[scalar as usize] & 1 << op as u16 != 0
    }

    /// The levels of combiners above so many members.
    pub fn levels(&self, members: u32) -> u32 {
        u64::from(members.max(2) - 1).ilog(self.fan_in.max(2)) + 1
    }
}

const _: () = assert!(Scalar::ALL.len() <= 32 && Op::ALL.len() <= 16);

/// The ranks that cross by one conduit: all of a team, or one of each node.
pub struct Party {
    /// At least two. What they give is combined in its order.
    pub crew: Crew,
    /// The same on all of them, and never used again in this job.
    pub id: Channel,
    /// What an average divides by: the size of the team.
    pub contributors: u32,
    /// How many parties the team opens side by side, this one among them.
    pub rails: u32,
}

/// Sets a conduit up and tests it. It is polled without a waker, and dropping it ends it.
///
/// Every member makes the same collectives of its crew, whatever fails. The engine then has the team agree,
/// so an error need be given by only one of them. It names the cause and the remedy.
pub type Opening = Pin<Box<dyn Future<Output = Result<Box<dyn Conduit>, String>>>>;

/// The provider of one [`Offload`]. It costs nothing until a conduit is opened.
pub trait Offloader {
    /// What it hopes to do, before any conduit has been tried. It rests on facts that all ranks share.
    fn tender(&self) -> Tender;

    /// Opens this rank's end of a party's conduit.
    fn open(&self, party: Party) -> Opening;

    /// What this rank has sent so far. The transport is the offload's name.
    fn traffic(&self) -> Vec<Traffic>;
}

/// One fragment of the one message that a member gives, or takes from one origin, in a call.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// The call. Its key has the default part. Giver and taker of a message have equal envelopes.
    pub envelope: Envelope,
    /// The member that gives a broadcast, or that alone takes the result of a reduce. Otherwise the first.
    pub root: ContextRank,
    /// Fragments come in order, from 0.
    pub fragment: u64,
    /// Whole elements: at most 480 KiB of each block in the message. It may be zero in the first fragment.
    pub len: usize,
    /// No fragment follows.
    pub is_last: bool,
}

/// Why a conduit cannot carry a call. The team then fails.
#[derive(Clone, Debug, PartialEq)]
pub enum Snag {
    /// That member has made that call under the same number.
    Mismatch(ContextRank, Envelope),
    /// Anything else.
    Failed(Error),
}

impl From<Error> for Snag {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// One member's way into an offload. No method waits for a peer, and none keeps a caller's memory.
///
/// Several calls may run at once. Unless it [takes turns](Offload::takes_turns), members may begin them in any
/// order. Either way a call that some member holds back should not hold up later ones.
///
/// When it is dropped, what its finished calls gave still arrives.
pub trait Conduit {
    /// What it can do, now that it has been tried. It is the same on all members.
    fn tender(&self) -> Tender;

    /// Names each call before its first piece. If it takes turns, all members name them in one order.
    fn expect(&mut self, _call: &Envelope) {}

    /// All members have agreed to carry out an expected call by other means.
    fn excuse(&mut self, _call: &Key) {}

    /// Receives, sends and runs its timers. True if anything has come that may let a call go on.
    fn poll(&mut self) -> Result<bool, Snag>;

    /// Has `fill` write the piece, or returns false if there is no room now.
    fn give(&mut self, piece: &Piece, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<bool, Snag>;

    /// Shows `drain` the piece that a member gave, or without one the combination of all members' pieces.
    /// False if it has not come.
    fn take(
        &mut self,
        from: Option<ContextRank>,
        piece: &Piece,
        drain: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool, Snag>;

    /// Whether some of what that member gave in the call has come.
    fn has_come(&mut self, _from: ContextRank, _call: &Key) -> bool {
        false
    }

    /// This member has given and taken all pieces of the call. True once the call may end, and is forgotten.
    fn finish(&mut self, call: &Key) -> Result<bool, Snag>;

    /// Appends the members, beside the origin of a piece, that a stuck call waits for. One that cannot tell
    /// names the member before this one, so that every member is watched by some other.
    fn awaited(&mut self, call: &Key, members: &mut Vec<ContextRank>);
}

/// 64-bit words that peers' NICs add to, without this rank's CPU. They start at zero, and wrap.
pub trait Tallies {
    /// What a peer must know to reach them.
    fn handle(&self) -> TallyHandle;

    /// One of this rank's words.
    fn read(&self, word: usize) -> u64;

    /// Starts to add to one of a peer's words. Additions may land in any order.
    fn add(&mut self, peer: ContextRank, theirs: &TallyHandle, word: usize, addend: u64);

    /// Takes the additions further. True once all have landed.
    fn poll(&mut self) -> Result<bool>;
}

/// Only the network knows what the numbers mean.
pub type TallyHandle = [u64; 6];
