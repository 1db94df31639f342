//! UDP endpoints between nodes, and the switch that the offloads' tests rely on.

use std::net::SocketAddr;

use testkit::rank;
use unisono::{Context, Op};
use unisono_core::{Address, Datagrams};
use unisono_tcp::Udp;

use crate::cluster::Cluster;

/// This rank's endpoint, and that of rank 1.
fn endpoint(context: &Context) -> (Udp, Address) {
    let mine = Udp::bind(SocketAddr::new(Cluster::address(rank()), 0)).unwrap();
    let mut other = mine.address();
    context.world().broadcast(&mut other.0, 1).unwrap();
    (mine, other)
}

/// Rank 0 sends numbered packets as fast as they are taken, and rank 1 returns the numbers that came.
fn numbers_that_come(context: &Context, udp: &mut Udp, to: &Address, count: u16) -> Vec<u16> {
    let packets: Vec<_> = (0..count).map(|number| number.to_le_bytes().repeat(udp.longest() / 2)).collect();
    let packets: Vec<_> = packets.iter().map(Vec::as_slice).collect();
    let (mut sent, mut numbers) = ([0_u32], Vec::new());
    while sent[0] < count.into() {
        if rank() == 0 {
            // No more than the receiver's buffer holds.
            let rest = &packets[sent[0] as usize..];
            sent[0] += udp.send(to, &rest[..rest.len().min(udp.depth() / 2)]) as u32;
        }
        context.world().allreduce_in_place(&mut sent, Op::Max).unwrap();
        while udp.receive(&mut |_, packet| numbers.push(u16::from_le_bytes([packet[0], packet[1]]))) > 0 {}
    }
    numbers
}

#[test]
#[ignore = "needs network namespaces"]
fn the_switch_loses_repeats_and_reorders_single_packets() {
    let cluster = Cluster::new(2);
    cluster.spoil(10);
    cluster.job(&[0, 1]).run(|context| {
        let (mut udp, to) = endpoint(context);
        let mut numbers = numbers_that_come(context, &mut udp, &to, 2000);
        if rank() == 1 {
            let (came, overtaken) = (numbers.len(), numbers.windows(2).filter(|it| it[0] > it[1]).count());
            numbers.sort();
            numbers.dedup();
            let gaps = numbers.windows(2).filter(|it| it[1] - it[0] > 1).count();
            assert!(gaps > 100 && came > numbers.len() + 50 && overtaken > 0, "{gaps}, {came}, {overtaken}");
        }
    });
}

#[test]
#[ignore = "needs network namespaces"]
fn a_shaper_sets_the_rate_and_refuses_packets_rather_than_drop_them() {
    let cluster = Cluster::new(2);
    cluster.shape(1, 80);
    cluster.job(&[0, 1]).run(|context| {
        let (mut udp, to) = endpoint(context);
        // A veth says that it runs at 10 Gbit/s, which is more than a core can seal.
        assert_eq!((udp.link().bytes_per_ns, udp.longest()), ([0.01, 1.0][rank() as usize], 1472));
        let numbers = numbers_that_come(context, &mut udp, &to, 2000);
        assert!(rank() == 0 || numbers.len() == 2000, "{} came", numbers.len());
    });
}
