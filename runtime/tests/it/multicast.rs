//! Multicast by UDP, between nodes that differ only in name. `hwtests` has lossy and shaped networks.

use std::process;

use proptest::prelude::*;
use unisono::{Collective, Context, Offload, Team};

use crate::harness::network::{EVEN_NODES, UNEVEN_NODES};
use crate::harness::{Job, Suite, Traffic, around, duplicate, rank, signals, team_of};

const LONG: usize = 3 << 20;

fn job(nodes: &[u32]) -> Job {
    Job::on_nodes(nodes).env("UNISONO_TRANSPORTS", "shm,tcp").env("UNISONO_OFFLOADS", "multicast")
}

fn forced(team: Team) -> Team {
    team.force_route(Some("multicast")).unwrap();
    team
}

fn message(team: &Team, len: usize) -> [Vec<u8>; 2] {
    let expected: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
    [if team.rank() == 0 { expected.clone() } else { vec![0; len] }, expected]
}

fn broadcast(team: &Team, len: usize) -> unisono::Result<()> {
    let [mut buffer, expected] = message(team, len);
    team.broadcast(&mut buffer, 0).map(|()| assert!(buffer == expected))
}

#[test]
fn multicast_conforms_alone_and_in_hierarchies() {
    for nodes in [&[0, 1, 2][..], &EVEN_NODES, &UNEVEN_NODES] {
        job(nodes).run(|context| {
            let sizes =
                |_| prop_oneof![4 => 1..3000_usize, 2 => around(8900), 1 => around(480 << 10)].boxed();
            Suite::new(context).on_offload(Offload::Multicast, 2, sizes);
            Traffic::of(context).assert_used(&["multicast/sent"]);
        });
    }
}

#[test]
fn a_root_sends_its_message_once() {
    job(&[0, 1, 2, 3]).run(|context| {
        broadcast(&forced(duplicate(&context.world())), LONG).unwrap();
        context.world().run(Collective::barrier().on_any_route()).unwrap();
        let traffic = Traffic::of(context);
        assert!((LONG..LONG + LONG / 100).contains(&(traffic.bytes("multicast/sent") as usize)));
        assert!(traffic.bytes("tcp") < LONG as u64 / 10);
    });
}

#[test]
fn teams_share_a_group_that_all_their_members_are_in() {
    job(&[0, 1, 2]).env("UNISONO_MULTICAST_GROUPS", "1").run(|context| {
        let mut teams = vec![forced(duplicate(&context.world())), forced(team_of(context, &[2, 0, 1]))];
        teams.extend((rank() < 2).then(|| forced(team_of(context, &[0, 1]))));
        (0..2).for_each(|_| teams.iter().for_each(|team| broadcast(team, 100_000).unwrap()));
        assert!(Traffic::of(context).bytes("multicast/sent") >= 600_000);
    });
}

#[test]
fn a_team_has_no_multicast_while_groups_are_used_up() {
    job(&[0, 1, 2]).env("UNISONO_MULTICAST_GROUPS", "1").run(|context| {
        let pair = (rank() < 2).then(|| forced(team_of(context, &[0, 1])));
        pair.iter().for_each(|pair| broadcast(pair, 8).unwrap());
        let team = forced(duplicate(&context.world()));
        let error = broadcast(&team, 8).unwrap_err().to_string();
        assert!(error.contains("raise UNISONO_MULTICAST_GROUPS"), "{error}");
        team.force_route(None).unwrap();
        broadcast(&team, LONG).unwrap();
        drop(pair);
        // The pair's root keeps its group until its last packet has been acknowledged.
        signals::until(|| broadcast(&forced(duplicate(&context.world())), 8).ok());
    });
}

/// The root's last call is a long broadcast, which the others wait for only after it has returned there.
fn root_goes_on_to(next: impl Fn(Context)) {
    job(&[0, 1, 2]).run_bare(|| {
        let context = Context::new().unwrap();
        let team = forced(duplicate(&context.world()));
        broadcast(&team, 8).unwrap();
        if rank() == 0 {
            broadcast(&team, LONG).unwrap();
            signals::raise("given");
            drop(team);
            return next(context);
        }
        signals::wait("given");
        broadcast(&team, LONG).unwrap();
        signals::raise(&format!("taken{}", rank()));
    });
}

#[test]
fn a_broadcast_arrives_although_its_root_exits() {
    root_goes_on_to(|_context| process::exit(0));
}

#[test]
fn a_broadcast_arrives_although_its_root_closes_its_context() {
    root_goes_on_to(drop);
}

#[test]
fn a_broadcast_arrives_while_its_root_computes() {
    root_goes_on_to(|_context| ["taken1", "taken2"].into_iter().for_each(|name| drop(signals::wait(name))));
}

#[test]
fn loopback_has_no_switch_so_the_selector_takes_no_multicast() {
    for ranks in [4, 8] {
        job(&Vec::from_iter(0..ranks)).run(|context| {
            let world = context.world();
            for len in [8, 4 << 10, 1 << 20] {
                broadcast(&world, len).unwrap();
                world.allgather(&vec![0_u8; len], &mut vec![0; len * ranks as usize]).unwrap();
            }
            world.barrier().unwrap();
            Traffic::of(context).assert_unused(&["multicast"]);
        });
    }
}
