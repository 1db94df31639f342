//! The safe, typed interface.

mod agreement;
mod buffer;
mod collective;
mod context;
mod custom;
mod draft;
mod endpoint;
mod lineage;
mod members;
mod persistent;
mod posted;
mod request;
mod splits;
mod statistics;
mod stub;
mod team;
mod window;

pub use buffer::{Destination, Read, SharedBuffer, Source, View, Write};
pub use collective::Collective;
pub use context::{Builder, Context, Multi, Registration, Single, Threading, settings_from_environment};
pub use custom::{Custom, Operation, Packed};
pub use draft::Draft;
pub use endpoint::{Endpoint, Handler, MAX_ACTIVE_MESSAGE};
pub use members::Members;
pub use persistent::Persistent;
pub use request::{Link, Request, Scope};
pub use stub::Stub;
pub use team::Team;
pub use window::Window;
