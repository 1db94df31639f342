//! Ranges and registrations, against plain models of them.

mod cache;
mod extents;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}
