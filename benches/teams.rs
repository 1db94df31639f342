//! What it costs to make, use and drop each kind of team, between two cores.

mod threads;
mod timing;

use std::hint::black_box;

use timing::{median, time};
use unisono::launch::{self, LocalBootstrap};
use unisono::{Context, Members, Op, Result, Usage};

const TURNS: usize = 21;
const TEAMS: u32 = 10_000;

fn rank(mut bootstrap: LocalBootstrap) -> Result<Vec<(&'static str, f64)>> {
    let world = Context::builder().bootstrap(&mut bootstrap).build()?.world();
    let reversed = || world.stub(black_box(Members::Strided { start: 1, stride: -1, size: 2 }));
    let stub = reversed()?;
    let cases: [(_, &dyn Fn() -> Result<()>); 6] = [
        ("stub", &|| reversed().map(drop)),
        ("3D split of a stub", &|| stub.split_3d(black_box([2, 1, 1])).map(drop)),
        ("translation", &|| Ok(_ = black_box(world.as_ref().translate(black_box(1), &stub)))),
        ("unused team", &|| reversed()?.team(Usage::PointToPoint).map(drop)),
        ("team, barrier", &|| reversed()?.team(Usage::Barriers)?.barrier()),
        ("team, 8-byte allreduce, close", &|| {
            let team = reversed()?.team(Usage::Full)?;
            team.allreduce_in_place(&mut [1_u64], Op::Sum).and_then(|()| team.close())
        }),
    ];
    let typical = |case: &dyn Fn() -> Result<()>| {
        median((0..TURNS).map(|_| time(TEAMS, || case().expect("the peer is alive"))))
    };
    Ok(cases.map(|(name, case)| (name, typical(case))).into())
}

fn main() -> Result<()> {
    let links = launch::in_process(2).expect("two sockets are to be had");
    for (name, nanoseconds) in threads::on_two_cores(links, |_, link| rank(link))? {
        println!("{name:30} {nanoseconds:7.1} ns");
    }
    Ok(())
}
