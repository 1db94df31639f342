//! Random collective calls, and what they must leave in memory. It knows no transport and no schedule.

mod case;
mod oracle;
mod participant;
mod region;
mod store;

pub use case::{
    Arithmetic, Case, Placement, arithmetics, arithmetics_on_gpu, cases, offloaded_routes, routes, routes_on,
};
pub use participant::Participant;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
pub use store::{Allocate, OnHost, Purpose, Store};

/// Memory from any allocator. Its bytes do not move with it.
pub type Memory = Box<dyn AsMut<[u8]>>;

/// The next value. Nothing shrinks, since ranks that disagreed on a failure would part ways.
pub fn draw<S: Strategy>(runner: &mut TestRunner, strategy: S) -> S::Value {
    strategy.new_tree(runner).unwrap().current()
}

/// A random word that depends only on the facts.
pub fn hash(facts: &[u64]) -> u64 {
    facts.iter().fold(unisono_core::Channel(0), |digest, &fact| digest.derive(fact)).0
}

/// Its magnitudes differ so much that the order of a sum shows.
pub fn unruly_float(rank: u32, index: usize) -> f32 {
    let random = hash(&[rank.into(), index as u64]);
    (random as i32) as f32 * 2_f32.powi((random >> 32) as i32 % 12)
}
