//! Mappings, address ranges, and the one registration cache.

mod cache;
mod extents;
mod mapping;

pub use cache::{Pinned, Registration, RegistrationCache, Space};
pub use extents::Extents;
pub use mapping::{Access, Mapping, page_size};
