//! Runs the real schedules and the real selector on a LogGP model of a described [`Cluster`].
//!
//! A [`Survey`] times every route of a collective, a [`Simulation`] times one, and [`calibrate`] fits a
//! cluster's link to measurements. All times are modelled, in nanoseconds.

mod calibration;
mod cluster;
mod events;
mod fabric;
mod graph;
mod lengths;
mod simulation;
mod survey;

pub use calibration::{Measurement, calibrate, predict};
pub use cluster::{Cluster, Key, PRESETS};
pub use simulation::{Call, Effort, Method, Simulation, Timing};
pub use survey::{Entry, Point, Survey};
