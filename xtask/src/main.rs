//! Tests and installs Unisono.
fn main() {}
