//! The vocabulary that Unisono's crates share, and the traits that back ends implement. No I/O.

mod accelerator;
mod bootstrap;
mod call;
mod circuits;
mod compute;
mod crew;
mod datagrams;
mod datatype;
mod envelope;
mod error;
mod finding;
mod kind;
mod layout;
mod offload;
mod op;
mod placement;
mod provider;
mod rank;
mod scalar;
pub mod settings;
pub mod text;
mod transport;
mod wire;

pub use accelerator::{
    Accelerator, Admission, Author, Gate, Order, Prelude, Script, Staging, TeamSlot, Terms, Verdict,
};
pub use bootstrap::Bootstrap;
pub use call::{Call, Data, Integers, Shape};
pub use circuits::{
    Action, Atomic, Circuits, DeviceAllocation, DeviceMemory, Keys, Purpose, Region, Ticket, Transfer,
};
pub use compute::{Compute, MemoryKind, Reduction};
pub use crew::{Claim, Crew, Desk, Errand};
pub use datagrams::{Address, Datagrams};
pub use datatype::{Datatype, Opaque};
pub use envelope::{Channel, Envelope, Key, Part, Signature, Word};
pub use error::{Error, ErrorKind, Result};
pub use finding::Finding;
pub use kind::Kind;
pub use layout::{Layout, Repeat, Segment};
pub use offload::{Conduit, Offload, Offloader, Opening, Party, Piece, Snag, Tallies, TallyHandle, Tender};
pub use op::{Op, Operator, UserOp};
pub use placement::{Placement, Spread};
pub use provider::{NativeTask, Offer, Provider, Query};
pub use rank::{ContextRank, MAX_TEAM_SIZE, RankMap, TeamRank};
pub use scalar::{Complex, Element, Located, LongDouble, Scalar, bf16, f16};
pub use settings::Settings;
pub use transport::{Arrival, Capabilities, Form, Link, Loan, Peek, PeerState, Traffic, Transport};
pub use wire::{Alarm, Head, Lease, Loss, Sink, Wire};
