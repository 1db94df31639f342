//! Every collective on every route and mechanism, against the serial oracle.

use proptest::prelude::*;
use proptest::sample::select;
use unisono::Kind;

use crate::harness::{Job, Mechanism, Suite, Traffic, around, rank};
use crate::model::{Arithmetic, arithmetics, routes};

const SLOT_BYTES: usize = 24;
const POOL_BLOCK_BYTES: usize = 64 << 10;

fn fragment_bytes() -> usize {
    unisono_shm::capabilities(1.0).fragment_bytes
}

/// Block sizes on both sides of each size at which something changes.
fn edges() -> BoxedStrategy<usize> {
    prop_oneof![
        4 => around(SLOT_BYTES),
        4 => 1..3000_usize,
        1 => around(fragment_bytes()),
        1 => around(fragment_bytes() / 2),
        1 => 1..3 * fragment_bytes(),
    ]
    .boxed()
}

fn conforms_on(mechanism: Mechanism, repeats: usize) {
    for ranks in (1..=9).filter(|_| mechanism.is_available()) {
        mechanism.job(ranks).run(|context| {
            let mut suite = mechanism.suite(context);
            suite.on_every_route(repeats, |_| edges());
            if ranks > 1 {
                Traffic::of(context).assert_used(&["slots", mechanism.name()]);
            }
        });
    }
}

#[test]
fn every_route_conforms_through_slots_and_the_ring() {
    conforms_on(Mechanism::Ring, 4);
}

#[test]
fn every_route_conforms_through_cma() {
    conforms_on(Mechanism::Cma, 2);
}

#[test]
fn every_route_conforms_on_mapped_buffers() {
    conforms_on(Mechanism::Mapped, 2);
}

#[test]
fn every_route_conforms_through_xpmem() {
    conforms_on(Mechanism::Xpmem, 2);
}

#[test]
fn every_route_conforms_with_the_default_settings() {
    for ranks in [2, 5] {
        Job::new(ranks).run(|context| {
            Suite::new(context).on_every_route(1, |_| (1..12 * fragment_bytes()).boxed());
        });
    }
}

#[test]
fn ranks_may_each_use_another_mechanism() {
    use Mechanism::*;
    if !(Cma.is_available() && Xpmem.is_available()) {
        return;
    }
    let choices = [(Xpmem, "xpmem"), (Xpmem, "auto"), (Cma, "cma"), (Mapped, "cma"), (Ring, "off")];
    let job = (0..)
        .zip(choices)
        .fold(Xpmem.job(5), |job, (rank, (_, setting))| job.env_of(rank, "UNISONO_SINGLE_COPY", setting));
    job.run(|context| {
        let mut suite = choices[rank() as usize].0.suite(context);
        suite.on_every_route(3, |_| edges());
        Traffic::of(context).assert_used(&Mechanism::OF_ONE_NODE.map(Mechanism::name));
    });
}

#[test]
fn every_route_conforms_on_messages_that_need_credit() {
    for (mechanism, ranks) in Mechanism::available().zip([3, 2, 2, 2]) {
        mechanism.job(ranks).run(|context| {
            let mut suite = mechanism.suite(context);
            suite.on_every_route(1, |kind| {
                // Some routes cut these into a piece for each rank.
                let is_cut = matches!(kind, Kind::Allreduce | Kind::Reduce | Kind::Broadcast);
                let pieces = if is_cut { ranks as usize } else { 1 };
                (64 * fragment_bytes() * pieces..82 * fragment_bytes() * pieces).boxed()
            });
            Traffic::of(context).assert_used(&[mechanism.name()]);
        });
    }
}

#[test]
fn every_collective_conforms_on_buffers_that_outgrow_the_cache() {
    const OUTGROWN: usize = 16 << 20;
    Job::new(2).run(|context| {
        let mut suite = Suite::new(context);
        for &kind in Kind::ALL.iter().filter(|kind| kind.moves_data() && !kind.reduces()) {
            suite.try_one(kind, None, arithmetics(kind), OUTGROWN..OUTGROWN + 5000);
        }
    });
}

#[test]
fn every_operation_conforms_on_every_scalar() {
    Job::new(3).run(|context| {
        let mut suite = Suite::new(context);
        for arithmetic in [Arithmetic::predefined(), Arithmetic::converting()].concat() {
            for &kind in Kind::ALL.iter().filter(|kind| kind.reduces()) {
                suite.try_one(kind, None, Just(arithmetic), edges());
            }
        }
    });
}

#[test]
fn a_users_element_may_be_larger_than_a_fragment() {
    for mechanism in Mechanism::available() {
        mechanism.job(4).run(|context| {
            let mut suite = mechanism.suite(context);
            let huge = Arithmetic::user(&[fragment_bytes() + 1, POOL_BLOCK_BYTES + 8, 2 * POOL_BLOCK_BYTES]);
            for (kind, route) in routes().filter(|(kind, _)| kind.reduces()) {
                suite.try_one(kind, route, select(huge.clone()), 1..6 * POOL_BLOCK_BYTES);
            }
            Traffic::of(context).assert_used(&[mechanism.name()]);
        });
    }
}
