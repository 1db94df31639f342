//! The safe, typed interface.

mod buffer;
mod collective;
mod context;
mod custom;
mod persistent;
mod posted;
mod request;
mod team;

pub use buffer::{Destination, Read, SharedBuffer, Source, View, Write};
pub use collective::Collective;
pub use context::{Builder, Context, Multi, Single, Threading, settings_from_environment};
pub use custom::{Custom, Operation, Packed};
pub use persistent::Persistent;
pub use request::{Link, Request, Scope};
pub use team::{Members, Team};
