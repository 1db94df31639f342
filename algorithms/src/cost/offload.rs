//! What a collective costs whose crossing is an offload's.

use unisono_core::{Kind, Link, Offload, Query, Tender};

use super::Crossing;
use super::model::{Model, RELAY_NS, Work};
use crate::builders::offloaded::FAN_IN;

/// A host that relays is charged twice for each byte, as it receives and as it sends, though its port does
/// both at once. A multicast is charged nearly as much, or it would be taken even at half the ports' rate.
const RELAYING: f64 = 1.75;

/// The crossing of `host.ranks` members, so many of which share a NIC. `host` has the prices of the hosts'
/// own messages, and `rails` parties cross side by side.
pub fn crossing(
    (offload, tender): (Offload, &Tender),
    query: &Query,
    host: &Model,
    [sharers, rails]: [u32; 2],
) -> Crossing {
    let (members, block, kind) = (host.ranks, host.block, query.kind);
    let combines = offload != Offload::Multicast && kind != Kind::Broadcast;
    let children = tender.fan_in.min(members.into()) as f64 * f64::from(rails);
    // A node's members hear the same copy, but each sends its own, and each rail has other bytes.
    let bytes_per_ns = match combines {
        true => (tender.bytes_per_ns / f64::from(sharers)).min(tender.combiner_bytes_per_ns / children),
        false => tender.bytes_per_ns / f64::from(rails),
    };
    let link = Link {
        latency_ns: tender.latency_ns * f64::from(tender.levels(members)),
        overhead_ns: tender.overhead_ns,
        bytes_per_ns,
        multicast: false,
        crowding: query.link.crowding,
    };
    let mut model = Model::new(&Query { ranks: members, link, ..*query });
    model.block = block;
    let (one, all) = (model.messages(1, block), f64::from(members));
    let copy = Work { hops: 1.0, path: 2.0 * one, busiest: RELAYING * one, total: all * one };
    match kind {
        _ if combines => Crossing::of(&model, model.lockstep(1, 2.0 * one)),
        Kind::Broadcast | Kind::Fanout => Crossing::of(&model, copy),
        Kind::Allgather | Kind::Allgatherv => {
            let busy = all * model.messages(1, 0.0) + RELAYING * (all - 1.0) * block / bytes_per_ns;
            Crossing::of(&model, model.lockstep(1, busy))
        }
        _ => {
            let [up, down] =
                [Crossing::of(host, host.tree_reduce(FAN_IN, block)), Crossing::of(&model, copy)];
            Crossing { time: up.time + RELAY_NS + down.time, streaming: up.streaming + down.streaming }
        }
    }
}
