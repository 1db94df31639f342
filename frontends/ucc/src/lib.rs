//! UCC.
