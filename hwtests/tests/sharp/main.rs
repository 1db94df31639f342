//! The adapter for SHARP, on a stand-in for its library.

mod calls;
mod opening;
mod standin;

use unisono::{Context, Team};

/// A new team of all ranks, which may take no other route.
fn forced(context: &Context) -> Team {
    let team = testkit::duplicate(&context.world());
    team.force_route(Some("sharp")).unwrap();
    team
}
