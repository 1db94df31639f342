//! Unisono's back end for InfiniBand and RoCE.

mod choice;
mod completion;
mod device;
mod library;
pub mod locked;
mod memory;
mod multicast;
mod port;
mod queue_pair;
mod rc;
mod receive;
mod register;
mod survey;
pub mod sys;
mod ud;

pub use choice::{Family, Gid, GidKind, Partition, PciPlace, PortFacts, PortState, Selection, ports};
pub use completion::CompletionQueue;
pub use device::{Device, has_device};
pub use library::{fork_is_safe, status_text};
pub use memory::{Buffers, MemoryRegion};
pub use multicast::Subscription;
pub use port::{AddressHandle, LinkLayer, Port, PortAddress};
pub use queue_pair::{QueuePair, Queues, RemoteHalf};
pub use rc::Rc;
pub use receive::{ReceiveQueue, SharedReceiveQueue};
pub use survey::{Limits, PortReport, survey};
pub use ud::{Ud, UdAddress, UdEndpoint, qkey};
