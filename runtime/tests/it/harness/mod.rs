//! The test kit, and what only the tests of one node need.

pub mod allocator;
mod memory;
pub mod xpmem;

pub use memory::Mechanism;
pub use testkit::*;
use unisono::{Error, Settings};

/// Why this machine lacks a mechanism, if it does.
pub fn lack_of(mechanism: &str) -> Option<Error> {
    let findings = unisono::probe(&Settings::default()).unwrap().into_iter().flat_map(|(_, found)| found);
    findings.into_iter().find(|finding| finding.mechanism == mechanism).expect("no such name").outcome.err()
}
