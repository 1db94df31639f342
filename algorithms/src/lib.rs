//! Pure schedule builders, their checker and the cost model.

mod schedule;

pub use schedule::{Block, Buffer, Incoming, Input, Schedule, Step};
