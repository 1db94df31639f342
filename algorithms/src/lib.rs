//! Pure schedule builders, their checker and the cost model.
//!
//! An [`Algorithm`] says whether it [serves](Algorithm::serves) a call and at what
//! [cost](Algorithm::cost), and builds the [`Schedule`] of one [`Position`]. [`check`] proves that the
//! schedules of all ranks together carry out the collective.

mod algorithm;
mod builders;
mod catalog;
mod check;
mod cost;
mod pacing;
mod partial;
mod patterns;
mod plan;
mod position;
mod schedule;
mod splice;

pub use algorithm::Algorithm;
pub use catalog::Order;
pub use check::{Fault, Flaw, check, check_schedules};
pub use pacing::piece_bytes;
pub use position::Position;
pub use schedule::{Block, Buffer, Incoming, Input, Schedule, Step};
