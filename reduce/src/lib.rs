//! Reductions and type conversions on the CPU.
//!
//! There is one kernel. It is generic over a `Format` (how elements lie in memory), an `Operation`
//! (how two values combine) and a `Target` (the instruction set that it is compiled for).
//! [`HostCompute`] holds a table of its instances, and documents their results.

#![expect(
    clippy::needless_range_loop,
    reason = "iterators over lanes slow compilation and unoptimised builds"
)]

mod codegen;
mod convert;
mod format;
mod half;
mod host;
mod isa;
mod kernel;
mod long_double;
mod number;
mod operation;
mod spare;
mod stream;
mod table;
mod target;
mod user;

pub use convert::{Convert, converter, wider};
pub use host::HostCompute;
pub use isa::Isa;
pub use long_double::{long_double_from_f64, long_double_to_f64};
pub use spare::Spare;
pub use user::fold_user;

const CACHE_LINE: usize = 64;
