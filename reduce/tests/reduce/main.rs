//! The public interface, against an oracle that shares no arithmetic with it.

mod arrays;
mod conversions;
mod copies;
mod long_double;
mod oracle;
mod reductions;
mod user_ops;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
