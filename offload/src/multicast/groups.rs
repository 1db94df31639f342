//! Which group a party uses. Adapters and switches have few, so parties share them.
//!
//! Any group that all members are in will do, since others in it cannot open the party's packets.

use std::sync::Arc;

use unisono_core::{Address, Channel, Crew, Op};

use super::Multicast;
use crate::station::Group;

/// How many of its groups the first member offers for sharing: the bits of a word.
const OFFERS: usize = u64::BITS as usize;

/// The party's own group if all members can join it, or else the smallest that all are in.
pub async fn choose(multicast: &Multicast, crew: &Crew, addresses: &[Address]) -> Result<Arc<Group>, String> {
    let refusal = match crew.agree(join(multicast, addresses)).await {
        Ok(own) => return Ok(own),
        Err(refusal) => refusal,
    };
    let mut mine = multicast.station.groups();
    mine.sort_by_key(|group| group.members);
    let offers: [u64; OFFERS] =
        std::array::from_fn(|at| mine.get(at).map_or(u64::MAX, |it| it.number.into()));
    let offers = crew.broadcast(offers, 0).await;
    let held = offers.map(|offer| mine.iter().find(|group| u64::from(group.number) == offer));
    let bits = held.iter().enumerate().map(|(at, group)| u64::from(group.is_some()) << at).sum();
    let common = crew.combine(bits, Op::BitAnd).await;
    let shared = held.get(common.trailing_zeros() as usize).copied().flatten();
    shared.cloned().ok_or_else(|| format!("the members have no multicast group in common, and {refusal}"))
}

fn join(multicast: &Multicast, addresses: &[Address]) -> Result<Arc<Group>, String> {
    let (number, joined) = (number_of(addresses), multicast.station.groups());
    if joined.len() >= multicast.most_groups && joined.iter().all(|group| group.number != number) {
        let most = multicast.most_groups;
        return Err(format!(
            "the limit of {most} is reached; raise UNISONO_MULTICAST_GROUPS, or destroy teams"
        ));
    }
    multicast.station.join(number, addresses.len()).map_err(|error| error.to_string())
}

/// The same for the same endpoints in any order, and most likely another for another job's.
fn number_of(addresses: &[Address]) -> u32 {
    let digest = |address: &Address| {
        bytemuck::cast::<_, [u64; 4]>(*address).into_iter().fold(Channel::default(), Channel::derive).0 as u32
    };
    addresses.iter().map(digest).fold(0, u32::wrapping_add)
}
