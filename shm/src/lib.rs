//! The shared-memory transport.
//!
//! The ranks of a node share one anonymous file. Each pair has a ring of cache-line slots in each
//! direction. A payload too long for its slot lies in the sender's pool, once for all its receivers.
//! A large buffer may be lent instead, and is then read in place or by CMA. No rank ever writes
//! another's buffers.

mod borrower;
mod bulletin;
mod cma;
mod copy;
mod fault;
mod freshness;
mod heap;
mod inbox;
mod layout;
mod ledger;
mod lender;
mod node;
mod outbox;
mod pool;
mod prefetch;
mod probe;
mod rendezvous;
mod ring;
mod sync;
mod transport;
mod xpmem;

pub use copy::to_peer;
pub use heap::{Heap, SharedMemory};
pub use probe::probe;
pub use transport::{NAME, Shm, capabilities};
