//! The choice, on descriptions of real machines.

use unisono_core::{Error, ErrorKind, Settings};

use super::rules::{advice, choose, passed_over, select};
use super::seat::Seat;
use super::*;
use crate::LinkLayer;

use GidKind::{RoceV1, RoceV2};

fn gids(entries: &[(&str, GidKind, &str)]) -> Vec<Gid> {
    let gid = |(&(address, kind, interface), index): (&(&str, _, &str), _)| Gid {
        index,
        address: address.parse().unwrap(),
        kind,
        interface: Some(interface.into()),
    };
    entries.iter().zip(0..).map(gid).collect()
}

fn partitions(keys: &[u16]) -> Vec<Partition> {
    keys.iter().zip(0..).map(|(&key, index)| Partition { index, key }).collect()
}

fn infiniband(device: &str, gigabits: f64) -> PortFacts {
    PortFacts {
        device: device.into(),
        number: 1,
        state: PortState::Active,
        gigabits,
        mtu: 4096,
        lid: 7,
        gids: gids(&[("fe80::b859:9f03:d4:1", GidKind::InfiniBand, "")]),
        partitions: partitions(&[0xffff]),
        ..PortFacts::default()
    }
}

/// A ConnectX lists each address twice, once for each version.
fn roce_with(device: &str, gigabits: f64, addresses: &[(&str, &str)]) -> PortFacts {
    let both = |&(address, interface)| [(address, RoceV1, interface), (address, RoceV2, interface)];
    let gids = gids(&addresses.iter().flat_map(both).collect::<Vec<_>>());
    PortFacts { link_layer: LinkLayer::Ethernet, lid: 0, mtu: 1024, gids, ..infiniband(device, gigabits) }
}

fn roce(device: &str, gigabits: f64) -> PortFacts {
    roce_with(device, gigabits, &[("fe80::1", "eth0"), ("::ffff:10.0.0.1", "eth0")])
}

fn settings(pairs: &[(&str, &str)]) -> Settings {
    Settings::parse(pairs.iter().map(|(name, value)| (format!("UNISONO_{name}"), value.to_string())))
        .unwrap()
        .0
}

fn rails(ports: &[PortFacts], pairs: &[(&str, &str)], local_rank: u32) -> Vec<String> {
    choose(ports, &settings(pairs), local_rank).unwrap().iter().map(|(port, _)| port.name()).collect()
}

fn refusal(ports: &[PortFacts], pairs: &[(&str, &str)]) -> (ErrorKind, String) {
    let error = choose(ports, &settings(pairs), 0).unwrap_err();
    (error.kind(), error.to_string())
}

#[test]
fn a_dual_port_card_gives_its_active_ports() {
    let mut ports = [1, 2].map(|number| PortFacts { number, ..infiniband("mlx4_0", 56.) });
    assert_eq!(rails(&ports, &[], 0), ["mlx4_0:1", "mlx4_0:2"]);
    assert_eq!(rails(&ports, &[("RAILS", "1")], 1), ["mlx4_0:2"]);
    ports[0].state = PortState::Down;
    assert_eq!(rails(&ports, &[], 0), ["mlx4_0:2"]);
}

#[test]
fn the_fastest_link_layer_wins_however_far_it_is_and_infiniband_wins_a_tie() {
    let machine =
        |gigabits| [roce("mlx5_0", gigabits), PortFacts { distance: 21, ..infiniband("mlx5_1", 100.) }];
    assert_eq!(rails(&machine(25.), &[], 0), ["mlx5_1:1"]);
    assert_eq!(rails(&machine(100.), &[], 0), ["mlx5_1:1"]);
    assert_eq!(rails(&machine(200.), &[], 0), ["mlx5_0:1"]);
}

#[test]
fn a_management_port_and_one_without_an_address_are_passed_over() {
    let ports =
        [roce("mlx5_0", 25.), roce_with("mlx5_1", 400., &[("fe80::2", "eth1")]), roce("mlx5_2", 400.)];
    assert_eq!(rails(&ports, &[], 0), ["mlx5_2:1"]);
    let reason = |index| passed_over(&ports[index], &ports, &Settings::default()).unwrap();
    assert!(reason(0).ends_with("twice as fast") && reason(1).ends_with("has an IP address"));
    assert_eq!(rails(&ports[1..2], &[], 0), ["mlx5_1:1"]);
}

#[test]
fn ranks_share_out_the_ports_of_their_socket_however_they_were_placed() {
    let seen_from = |socket: u32| -> Vec<_> {
        let distance = |index: u32| if index / 4 == socket { 0 } else { 21 };
        (0..8)
            .map(|index| PortFacts {
                distance: distance(index),
                ..infiniband(&format!("mlx5_{index}"), 400.)
            })
            .collect()
    };
    for socket_of in [|rank| rank / 4, |rank| rank % 2] as [fn(u32) -> u32; 2] {
        let mut firsts: Vec<_> = (0..8)
            .map(|rank| (socket_of(rank), rails(&seen_from(socket_of(rank)), &[], rank).remove(0)))
            .collect();
        firsts.sort();
        assert_eq!(firsts, Vec::from_iter((0..8).map(|index| (index / 4, format!("mlx5_{index}:1")))));
    }
    assert_eq!(rails(&seen_from(1)[3..5], &[], 1), ["mlx5_4:1", "mlx5_3:1"]);
}

#[test]
fn the_second_rail_is_on_another_card() {
    let ports = [("mlx5_0", "3b:00.0"), ("mlx5_1", "3b:00.1"), ("mlx5_2", "5e:00.0"), ("mlx5_3", "5e:00.1")]
        .map(|(device, slot)| PortFacts {
            pci_address: Some(format!("0000:{slot}")),
            ..infiniband(device, 100.)
        });
    assert_eq!(rails(&ports, &[], 0), ["mlx5_0:1", "mlx5_2:1"]);
    assert_eq!(rails(&ports, &[], 1), ["mlx5_2:1", "mlx5_1:1"]);
}

#[test]
fn distance_follows_the_pci_root_and_then_the_numa_table() {
    // Two sockets of two nodes each. Node numbers need not be consecutive.
    let read = |name: &str| {
        Some(String::from(match name {
            "online" => "0-1,4-5",
            "node1/cpulist" => "8-15,40-47",
            "node1/distance" => "12 10 32 32",
            "node5/cpulist" => "24-31",
            "node5/distance" => "32 32 12 10",
            _ => return None,
        }))
    };
    let devices =
        [(Some("8-15,40-47"), Some(1)), (Some("0-7"), Some(0)), (Some("16-23"), Some(4)), (None, None)];
    let distances =
        |cores| devices.map(|(local, node)| Seat::new(Vec::from(cores), read).distance(local, node));
    assert_eq!(distances([41, 42]), [0, 12, 32, 255]);
    assert_eq!(distances([8, 24]), [0, 12, 12, 255]);
}

#[test]
fn the_gid_is_a_routable_one_of_roce_v2() {
    let index = |addresses: &[_]| {
        let selection = select(&roce_with("mlx5_bond_0", 100., addresses), &Settings::default()).unwrap();
        assert!(selection.global);
        selection.gid.index
    };
    let (local, ipv4, ipv6) = (("fe80::1", "bond0"), ("::ffff:10.0.0.1", "bond0"), ("fd00::1", "bond0"));
    let vlan = ("::ffff:10.9.0.1", "bond0.9");
    assert_eq!(index(&[local]), 1);
    assert_eq!(index(&[local, ipv4]), 3);
    assert_eq!(index(&[local, ipv6, ipv4]), 5);
    assert_eq!(index(&[local, ("::ffff:169.254.0.1", "bond0"), ipv6]), 5);
    assert_eq!(index(&[local, vlan]), 3);
    assert_eq!(index(&[local, vlan, ipv4]), 5);
}

#[test]
fn a_port_that_only_has_roce_v1_works_with_advice() {
    let port = PortFacts { gids: gids(&[("fe80::1", RoceV1, "eth2")]), ..roce("mlx4_0", 40.) };
    let advice = advice(&port, &select(&port, &Settings::default()).unwrap()).concat();
    assert!(["give eth2 an IP address", "RoCE v1", "only 1 KiB"].iter().all(|words| advice.contains(words)));
}

#[test]
fn infiniband_uses_lids_unless_the_port_or_a_setting_wants_gids() {
    let is_global = |port: &PortFacts, pairs| select(port, &settings(pairs)).unwrap().global;
    let port = infiniband("mlx5_0", 100.);
    assert!(!is_global(&port, &[]) && is_global(&port, &[("GID_INDEX", "0")]));
    assert!(is_global(&PortFacts { needs_route_header: true, lid: 0, ..port }, &[]));
}

#[test]
fn the_partition_is_the_first_of_full_membership_or_the_one_named() {
    let port =
        PortFacts { partitions: partitions(&[0x7fff, 0x8003, 0x0009, 0x8009]), ..infiniband("mlx5_0", 100.) };
    let index = |key| select(&port, &settings(&[("PKEY", key)])).unwrap().partition.index;
    assert_eq!(["auto", "0x8009", "9"].map(index), [1, 3, 3]);
}

#[test]
fn named_ports_are_taken_in_order_whatever_their_speed_and_place() {
    let mut ports = [infiniband("mlx5_0", 400.), roce("mlx5_1", 100.), roce("rocep59S0", 25.)];
    let named = [("DEVICES", "rocep59S0,mlx5_0,mlx5_1:1")];
    assert_eq!(rails(&ports, &named, 1), ["rocep59S0:1", "mlx5_1:1"]);
    ports[2].state = PortState::Down;
    assert_eq!(rails(&ports, &named, 1), ["mlx5_0:1"]);
    assert_eq!(select(&ports[0], &settings(&[("MTU", "1k")])).unwrap().mtu, 1024);
}

#[test]
fn a_bad_setting_names_itself_and_the_choices_and_does_not_fall_back_on_a_slower_port() {
    let ports =
        [roce("mlx5_0", 100.), PortFacts { partitions: partitions(&[0x8001]), ..infiniband("mlx5_1", 10.) }];
    for (name, value, choices) in [
        ("DEVICES", "mlx5_0,mlx5_0:2", "mlx5_0:1, mlx5_1:1"),
        ("GID_INDEX", "4", "2 (10.0.0.1, RoCE v1), 3 (10.0.0.1, RoCE v2)"),
        ("MTU", "4k", "256 B, 512 B, 1 KiB"),
        ("PKEY", "0x8001", "0xffff"),
    ] {
        let (kind, message) = refusal(&ports, &[(name, value)]);
        assert_eq!(kind, ErrorKind::InvalidArgument);
        assert!(message.starts_with(&format!("UNISONO_{name}: ")) && message.ends_with(choices), "{message}");
    }
}

#[test]
fn without_a_usable_port_each_one_says_what_to_do() {
    let sound = || infiniband("hca", 100.);
    for (port, remedy) in [
        (PortFacts { state: PortState::Down, ..sound() }, "check the cable"),
        (PortFacts { state: PortState::Down, ..roce("hca", 100.) }, "ip link set"),
        (PortFacts { state: PortState::Initializing, ..sound() }, "opensm"),
        (PortFacts { lid: 0, ..sound() }, "opensm"),
        (PortFacts { partitions: partitions(&[0x7fff]), ..sound() }, "full member"),
        (roce_with("hca", 100., &[]), "no GID"),
        (PortFacts { family: Family::IWarp, ..roce("irdma0", 100.) }, "iWARP"),
        (PortFacts { family: Family::Other, ..roce("efa_0", 400.) }, "TCP"),
        (PortFacts { failure: Some(Error::system("open hca", "denied")), ..sound() }, "denied"),
    ] {
        let mut ports = vec![port, PortFacts { state: PortState::Down, ..infiniband("spare", 10.) }];
        let (kind, message) = refusal(&ports, &[]);
        assert!(kind == ErrorKind::Unsupported && message.contains(remedy), "{message}");
        assert!(message.contains("spare:1 is not usable"));
        ports[1].state = PortState::Active;
        assert_eq!(rails(&ports, &[], 0), ["spare:1"]);
    }
}
