//! Memory that ranks reach without its owner's help, under windows, symmetric heaps and OpenSHMEM.

mod atlas;
mod cards;
mod collectives;
mod courier;
mod exposure;
mod far;
mod gpu;
mod shares;

pub use atlas::Atlas;
pub use courier::{Completion, Courier};
pub(crate) use exposure::Parts;
pub use exposure::{Exposure, Target};
