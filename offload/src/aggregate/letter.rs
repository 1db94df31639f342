//! The requests by which a member sets its session up and asks after it, and their answers.
//!
//! There is one form, so an answer is no longer than its request. A request climbs the tree, and its answer
//! comes back by the addresses in it. Only the member sends again, so an aggregator keeps nothing for a letter.

use std::fmt::Display;

use bytemuck::{Pod, Zeroable, bytes_of};
use unisono_core::{Address, Datagrams};

use super::message::{Name, Terms};
use super::{Key, MOST_LEVELS};
use crate::seal::{Header, Lane, OVERHEAD, Seal, Secret};
use crate::stream::FIRST_FREE_KIND;

/// Of the letters and the messages. It stands where a stream's packet has its lane.
const VERSION: Lane = Lane { from: 1, to: 0 };
/// Where a packet has its kind.
const KIND_AT: usize = 1;
const TEXT_BYTES: usize = 320;
/// In [`Hop::rank`] and [`Letter::missing`].
pub const NO_RANK: u32 = u32::MAX;

/// The kind of a letter's packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::FromRepr)]
#[repr(u8)]
pub enum Cover {
    Request = FIRST_FREE_KIND,
    Answer,
    /// These two are a request, sent back as it came by one who cannot read it.
    #[strum(to_string = "its key is not one of this aggregator's")]
    UnknownKey,
    #[strum(to_string = "it speaks another version of the protocol")]
    UnknownVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Errand {
    /// Finds the aggregators up to the top.
    Greet = 1,
    /// Takes a seat at each.
    Join,
    /// Asks whether each still has the session.
    Ask,
    /// Asks the last that it reaches for the name of its parent.
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Outcome {
    Done = 1,
    /// A cookie is too old, and the answer has a new one.
    Stale,
    Refused,
}

/// What carries the streams between a child and its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Carrier {
    /// Every aggregator has it.
    Udp,
    /// Verbs' unreliable datagrams.
    Ud,
}

/// One aggregator on the way up, and the way into it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Hop {
    /// It is drawn when the aggregator starts.
    pub aggregator: u64,
    /// Whence the request came, when by the aggregator's clock, and its proof of both.
    pub caller: Address,
    pub stamp: u64,
    pub cookie: [u8; 16],
    /// Bytes that it takes in a nanosecond.
    pub rate: f64,
    /// The longest packet that both it and the caller take.
    pub longest: u32,
    pub is_ud: u32,
    /// These three are the member's to fill in.
    pub children: u16,
    pub position: u16,
    pub rank: u32,
}

impl Hop {
    pub fn carrier(&self) -> Carrier {
        if self.is_ud == 0 { Carrier::Udp } else { Carrier::Ud }
    }
}

/// One end of a pair of streams, as it tells the other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Berth {
    /// Its endpoint, if that is UD. UDP streams go where the letters do.
    pub address: Address,
    /// The child draws it, so that a seat is never given twice, nor an old answer believed.
    pub instance: u64,
    /// The parent draws these two.
    pub conduit: u64,
    pub secret: Secret,
    /// How many packets may be on their way to it.
    pub depth: u32,
    /// In a greeting: the longest packet by each [`Carrier`], or zero.
    pub longest: [u16; 2],
}

impl Berth {
    pub fn at(wire: &dyn Datagrams, instance: u64) -> Self {
        let depth = wire.depth().try_into().unwrap_or(u32::MAX);
        Self { address: wire.address(), instance, depth, ..Self::zeroed() }
    }
}

/// A request, or its answer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Letter {
    pub(super) errand: u8,
    pub(super) outcome: u8,
    /// The place in `hops` of the aggregator that is asked, or answers.
    pub(super) level: u8,
    /// How many aggregators it is for. The top sets it in a greeting.
    pub(super) levels: u8,
    /// Counts the member's requests.
    pub(super) ticket: u32,
    /// Only the members know it.
    pub(super) session: [u8; 16],
    /// Whose quota the session counts against.
    pub(super) job: u64,
    pub(super) terms: Terms,
    /// A piece that the member waits for, and some ranks that have not given it.
    pub(super) piece: Name,
    pub(super) missing: [u32; 8],
    pub(super) berth: Berth,
    pub(super) hops: [Hop; MOST_LEVELS],
    /// What is wrong with the aggregator, as the rest of a sentence about it.
    text: [u8; TEXT_BYTES],
}

/// What follows the tag, in the clear. Each letter has a secret of its own, so no nonce need be counted.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Trailer {
    key: [u8; 8],
    salt: Secret,
}

impl Trailer {
    fn seal(&self, key: &Key, mailbox: u64) -> Seal {
        Seal::new(mailbox, &Secret(key.derive(&[b"letter", &self.salt.0])))
    }
}

/// A letter that has been opened.
pub struct Mail {
    pub cover: Cover,
    /// The member's, which tells its answers from all others.
    pub mailbox: u64,
    /// Which of the keys opened it.
    pub key: usize,
    /// A request that was sent back reads as a refusal.
    pub letter: Letter,
}

/// Why a packet is no [`Mail`].
pub enum Unread {
    /// It is a request, and has been made ready to be sent back.
    Returned(Cover),
    Nonsense,
}

impl Letter {
    /// Of its packet.
    pub(super) const BYTES: usize = OVERHEAD + size_of::<Self>() + size_of::<Trailer>();

    pub(super) fn new(errand: Errand) -> Self {
        Self { errand: errand as u8, levels: MOST_LEVELS as u8, missing: [NO_RANK; 8], ..Self::zeroed() }
    }

    pub(super) fn errand(&self) -> Option<Errand> {
        Errand::from_repr(self.errand)
    }

    pub(super) fn outcome(&self) -> Outcome {
        Outcome::from_repr(self.outcome).unwrap_or(Outcome::Refused)
    }

    pub(super) fn hop(&mut self) -> &mut Hop {
        &mut self.hops[usize::from(self.level)]
    }

    pub(super) fn is_at_last_level(&self) -> bool {
        self.level + 1 == self.levels
    }

    /// It holds nothing that would steer a terminal.
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.text).replace(char::is_control, "")
    }

    pub(super) fn refuse(&mut self, complaint: impl Display) {
        let text = complaint.to_string();
        self.text = std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0));
        self.outcome = Outcome::Refused as u8;
    }

    /// A letter that cannot be sent is as one that is lost.
    pub(super) fn send(&self, cover: Cover, key: &Key, mailbox: u64, wire: &mut dyn Datagrams, to: &Address) {
        let Ok(salt) = Secret::draw() else { return };
        let (trailer, mut packet) = (Trailer { key: key.id(), salt }, Vec::with_capacity(Self::BYTES));
        trailer.seal(key, mailbox).wrap(VERSION, cover as u8, 0, &[bytes_of(self)], &mut packet);
        packet.extend_from_slice(bytes_of(&trailer));
        wire.send(to, &[&packet]);
    }
}

impl Mail {
    pub fn open(packet: &mut [u8], keys: &[Key]) -> Result<Self, Unread> {
        let header = Header::peek(packet).ok_or(Unread::Nonsense)?;
        let cover = Cover::from_repr(header.kind).ok_or(Unread::Nonsense)?;
        let unread = |packet: &mut [u8], back: Cover| {
            packet[KIND_AT] = back as u8;
            Err(if cover == Cover::Request { Unread::Returned(back) } else { Unread::Nonsense })
        };
        if header.lane != VERSION {
            return unread(packet, Cover::UnknownVersion);
        } else if packet.len() != Letter::BYTES {
            return Err(Unread::Nonsense);
        }
        let (sealed, trailer) = packet.split_at_mut(Letter::BYTES - size_of::<Trailer>());
        let trailer: Trailer = bytemuck::pod_read_unaligned(trailer);
        let Some(key) = keys.iter().position(|key| key.id() == trailer.key) else {
            return unread(packet, Cover::UnknownKey);
        };
        let complaint = match cover {
            Cover::UnknownKey => {
                Some("does not have this job's key; check UNISONO_AGGREGATOR_KEY and its --key")
            }
            Cover::UnknownVersion => {
                Some("speaks another version of the protocol; run one release everywhere")
            }
            Cover::Request | Cover::Answer => None,
        };
        if complaint.is_some() {
            sealed[KIND_AT] = Cover::Request as u8;
        }
        let (_, body) = trailer.seal(&keys[key], header.conduit).open(sealed).ok_or(Unread::Nonsense)?;
        let mut letter: Letter = bytemuck::pod_read_unaligned(body);
        complaint.inspect(|complaint| letter.refuse(complaint));
        // Whoever sees a request can send it back, and must not end a session by that.
        let is_sound = (complaint.is_none() || letter.errand() == Some(Errand::Greet))
            && letter.level < letter.levels
            && usize::from(letter.levels) <= MOST_LEVELS;
        is_sound.then_some(Self { cover, mailbox: header.conduit, key, letter }).ok_or(Unread::Nonsense)
    }
}

const _: () = assert!(Letter::BYTES == 904, "the format has a version");
