//! Collectives for the ranks of a parallel job.
//!
//! Start a program with `unisono run -n 4 -- PROGRAM`, mpirun, srun or torchrun. Without a launcher it is a
//! job of one rank.
//!
//! ```
//! use unisono::{Context, Op};
//!
//! let world = Context::new()?.world();
//! let mine = [f64::from(world.rank()), 1.0];
//! let mut sums = [0.0; 2];
//! world.allreduce(&mine, &mut sums, Op::Sum)?;
//! assert_eq!(sums[1], f64::from(world.size()));
//! # Ok::<(), unisono::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | call a collective and wait | the methods of [`Team`] |
//! | overlap collectives with work, or order them by [`Event`]s | [`Context::scope`] |
//! | start the same collective again and again | [`Team::persistent`] |
//! | have it start by itself, at a [`Counter`]'s threshold or after another | [`Persistent::trigger`], [`Persistent::arm`] |
//! | make teams | [`Team::subteam`], [`Team::split`], [`Team::split_2d`], [`Team::split_3d`] |
//! | make teams that cost less, or nothing | [`Usage`], [`Stub`] |
//! | use uneven blocks, gaps, or your own types | [`View`], [`Layout`], [`Packed`] |
//! | reduce with your own operation | [`Custom`] |
//! | see why a call takes its route, or choose another | [`Team::explain`], [`Team::force_route`], [`profile`] |
//! | use threads, or your own bootstrap | [`Builder`] |
//! | send to one rank, or have it run a handler | [`Team::endpoint`], [`Team::on_message`] |
//! | put, get and update another rank's memory | [`Team::window`] |
//! | allocate such memory together, on the host, on GPUs or in files | [`Team::heap`] |
//! | pass GPU memory, or post on a stream | [`cuda`] |
//! | combine for other jobs, on a DPU or a spare host | [`Aggregator`] |
//! | see what the job did, and whom it waited for | [`Context::job_stats`], [`Context::finish`] |
//! | save a copy on large buffers | [`Context::allocate`] |

mod aggregator;
mod api;
mod arguments;
mod backends;
mod counter;
pub mod cuda;
mod directory;
mod engine;
mod event;
mod executor;
mod heap;
mod log;
mod onesided;
pub mod profile;
pub mod raw;
mod residence;
mod selector;
mod shared;
#[cfg(test)]
mod simulation;
mod stats;
mod waiting;

pub use aggregator::{Aggregator, AggregatorOptions};
pub use api::*;
pub use backends::{Gid, PciPlace, PortReport, Survey, probe, survey};
pub use counter::Counter;
pub use engine::Usage;
pub use event::Event;
pub use heap::{Medium, SymmetricHeap};
pub use log::log;
pub use selector::{
    Basis, Explanation, Network, Question, Tenders, explain, explain_query, explain_reduction,
};
pub use stats::{
    CacheTotals, DeclinedTotals, JobStats, RankTimes, RouteStats, RouteTotals, Stats, TrafficTotals,
};
pub use unisono_core::{
    Bootstrap, Complex, ContextRank, Element, Envelope, Error, ErrorKind, Finding, Kind, Layout, Located,
    LongDouble, NativeTask, Offer, Offload, Op, Provider, Query, RankMap, Repeat, Result, Scalar, Segment,
    Settings, TeamRank, Tender, Traffic, bf16, f16, settings, text,
};
pub use unisono_launch as launch;
pub use unisono_memory::CacheStats;
