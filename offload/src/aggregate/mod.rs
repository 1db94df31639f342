//! Software aggregation: each member sends its data once, to `unisono aggregate`, and receives the result once.
//!
//! Letters set a session up and ask after it. They go by UDP under a [`Key`], and climb the tree of
//! aggregators. Data goes by a pair of streams between each child and its parent. `docs/aggregation.md` has
//! the format of both.

mod duplex;
mod key;
mod letter;
mod member;
mod message;
mod server;

use unisono_core::{Link, Scalar, Tender};

pub use key::Key;
pub use letter::{Carrier, Letter};
pub use member::{Aggregate, Caller, Chain, Contact, Locate, Member, Pulse, Tree};
pub use message::Terms;
pub use server::{Host, Options, Parent, Quotas, Server, Stop};

/// Where an aggregator listens unless it is told otherwise.
pub const PORT: u16 = 7477;
/// The most children of one aggregator in one session: the bits of a slot's bitmap.
pub const MOST_CHILDREN: usize = u128::BITS as usize;
/// The most aggregators from a rank to the top.
pub const MOST_LEVELS: usize = 4;

/// What one aggregator that is never the limit would do over that link.
pub fn tender(link: Link) -> Tender {
    // Its packets are a stream's, as those of multicast are, but make two trips.
    let one_way = crate::multicast::tender(link);
    let latency_ns = 2.0 * (one_way.latency_ns + one_way.overhead_ns);
    Tender { latency_ns, fan_in: MOST_CHILDREN as u64, ..one_way }.combining(|scalar, _| can_combine(scalar))
}

/// A long double has another format on a DPU than on its host.
fn can_combine(scalar: Scalar) -> bool {
    !matches!(scalar, Scalar::LongDouble | Scalar::ComplexLongDouble | Scalar::LocatedLongDouble)
}

/// A number that nobody can guess.
fn draw_number() -> unisono_core::Result<u64> {
    crate::seal::Secret::draw().map(|secret| bytemuck::cast::<_, [u64; 2]>(secret)[0])
}
