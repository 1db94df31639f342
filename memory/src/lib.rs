//! Mappings, address ranges, and the one registration cache.

mod background;
mod budget;
mod cache;
mod entries;
mod extents;
mod leavers;
pub mod letterbox;
mod mapping;
mod process;
pub mod ranges;
mod registration;
mod space;
mod vouch;
mod watch;

pub use background::{Bell, spawn_quietly};
pub use budget::{CacheStats, locked_limit};
pub use cache::{PeerSpace, RegistrationCache};
pub use extents::Extents;
pub use leavers::Leavers;
pub use mapping::{Access, Mapping, page_size};
pub use registration::{Pinned, Registration};
pub use space::Space;
pub use vouch::{Vouched, vouch};
pub use watch::probe;
