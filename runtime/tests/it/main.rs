//! The runtime's tests. Their ranks are real processes.

mod aborts;
mod aggregate;
mod backlog;
mod bad_input;
mod bits;
mod concurrency;
mod conformance;
mod events;
mod exchanges;
mod footprint;
mod harness;
mod isolation;
mod loopback;
mod lost_ranks;
mod mismatches;
mod multicast;
mod profiles;
mod providers;
mod statistics;
mod strangers;
mod teams;
mod traces;
mod triggers;
mod unasked;

use testkit::model;
