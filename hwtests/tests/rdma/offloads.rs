//! Multicast, software aggregation and NIC atomics over verbs.
//!
//! The virtual machine is slow, so only `TEST_THOROUGHLY=1` gives every test eight ranks, each on a device of
//! its own, and every loss.

use testkit::aggregator::Aggregator;
use testkit::switching::{self, EIGHT_NODES, LOSSES, is_thorough, on_route};
use testkit::{Job, is_in_vm, rank, skip};
use unisono::{Offload, Op, Team};

use crate::fabric::{Port, active_ports, job};
use crate::sabotage;

/// Each loss, with the nodes of the ranks that suffer it.
fn weathers() -> Vec<(u32, &'static [u32])> {
    match is_thorough() {
        true => LOSSES
            .map(|loss| (loss, &EIGHT_NODES[..]))
            .into_iter()
            .chain([(1, &[0, 1, 0, 2, 1, 0, 3, 2][..])])
            .collect(),
        false => vec![(0, &[0, 1, 0, 1]), (10, &[0, 1, 2])],
    }
}

fn conforms(offload: Offload, equip: impl Fn(Job) -> Job) {
    let (repeats, most) = if is_in_vm() { (1 + usize::from(is_thorough()), 60 << 10) } else { (8, 2 << 20) };
    for (loss, nodes) in weathers() {
        let netem = (loss > 0).then(|| sabotage::spoil(loss));
        if netem.as_ref().is_some_and(Option::is_none) {
            continue;
        }
        equip(job(nodes, "shm,rc,ud")).run(|context| {
            switching::conform(context, offload, repeats, most, loss.into());
            match offload {
                _ if loss == 0 => {}
                Offload::Atomics => await_retries(&context.world()),
                _ => switching::await_repairs(context, offload),
            }
        });
    }
}

/// Adds by atomics until a device has had to repeat one.
fn await_retries(world: &Team) {
    let retries = || active_ports().iter().map(Port::retries).sum::<u64>();
    let (before, mut repeated) = (retries(), [0_u64]);
    while repeated == [0] {
        let mine = [retries() - before];
        on_route(world, "atomics", || world.allreduce(&mine, &mut repeated, Op::Sum)).unwrap();
    }
}

/// An aggregator on the last port, which the virtual machine leaves to it.
fn aggregator() -> Aggregator {
    Aggregator::plan().env("UNISONO_DEVICES", &active_ports().pop().unwrap().name).start()
}

#[test]
#[ignore = "needs an RDMA port"]
fn multicast_conforms_with_loss_duplication_and_reordering() {
    conforms(Offload::Multicast, |job| job);
}

#[test]
#[ignore = "needs an RDMA port"]
fn atomics_conform_with_loss_duplication_and_reordering() {
    conforms(Offload::Atomics, |job| job);
}

#[test]
#[ignore = "needs an RDMA port"]
fn aggregation_conforms_with_loss_duplication_and_reordering() {
    let aggregator = aggregator();
    conforms(Offload::Aggregate, |job| aggregator.serve(job));
    aggregator.await_log("by UD,", 1);
    assert!(!aggregator.log().contains("by UDP"));
}

#[test]
#[ignore = "needs an RDMA port"]
fn an_offloaded_block_leaves_its_rank_once() {
    if !is_in_vm() {
        return skip("its ranks would share a port; run it under hwtests/softroce-vm");
    }
    let (ports, aggregator) = (active_ports(), aggregator());
    let job = aggregator.serve(job(&EIGHT_NODES[..(ports.len() - 1).min(8)], "rc,ud"));
    switching::blocks_are_sent_once(job, || ports[rank() as usize].bytes_sent());
}
