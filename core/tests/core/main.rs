//! The vocabulary, against plain models of it.

mod envelopes;
mod layouts;
mod placements;
mod ranks;
mod settings;
mod text;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(1000) }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: unisono_core::Result<T>, words: &str) {
    let error = outcome.expect_err("it should have been refused");
    assert_eq!(error.kind(), unisono_core::ErrorKind::InvalidArgument, "{error}");
    assert!(error.to_string().contains(words), "{words:?} is missing from: {error}");
}
