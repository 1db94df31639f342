//! How a party sets its conduit up, and finds out whether the network passes its multicast.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Address, Conduit, Crew, Datagrams, Error, Offload, Op, Party, Result, TeamRank};

use super::conduit::Way;
use super::{Charter, Member, Multicast, groups};
use crate::seal::Secret;
use crate::station::Lease;
use crate::stream::SHORTEST_PACKET;

/// Each round of the test waits twice as long as the one before, so that all take about a second: a switch
/// needs time to learn of a new group.
const ROUNDS: u32 = 12;
const FIRST_WAIT: Duration = Duration::from_micros(250);
/// Members greet one after another, or a large party would overflow its own endpoints.
const STAGGER: Duration = Duration::from_micros(5);
/// What a giver may queue before the network has taken it.
const BACKLOG_BYTES: usize = 1 << 20;
/// What a member keeps of all others' messages before it asks them to wait, and the least for each.
const UNREAD_BYTES: usize = 32 << 20;
const LEAST_UNREAD_BYTES: usize = 16 << 10;

/// What a member tells the others of its endpoint.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    address: Address,
    longest: u32,
    depth: u32,
}

impl Card {
    fn of(wire: &mut dyn Datagrams) -> Result<Self> {
        let (longest, depth) = (wire.longest(), wire.depth().clamp(1, u32::MAX as usize));
        if longest < SHORTEST_PACKET {
            return Err(Error::unsupported(format_args!(
                "packets of {longest} bytes are too short; raise the MTU"
            )));
        }
        Ok(Self { address: wire.address(), longest: longest as u32, depth: depth as u32 })
    }
}

pub async fn open(multicast: Multicast, Party { crew, id, .. }: Party) -> Result<Box<dyn Conduit>, String> {
    let mine = multicast.station.endpoint(Card::of).flatten().and_then(|card| Ok((card, Secret::draw()?)));
    let (card, secret) = crew.agree(mine).await?;
    let (cards, secret) = (crew.allgather(&[card]).await, crew.broadcast(secret, 0).await);
    let addresses: Vec<_> = cards.iter().map(|card| card.address).collect();
    let group = groups::choose(&multicast, &crew, &addresses).await?;
    let least =
        |field: fn(&Card) -> u32| cards.iter().map(field).min().expect("a party has members") as usize;
    let charter = Charter {
        conduit: id.derive(Offload::Multicast as u64).0,
        secret,
        members: crew.members().clone(),
        addresses,
        longest: least(|card| card.longest),
        depth: least(|card| card.depth),
        backlog_bytes: BACKLOG_BYTES,
        unread_bytes: (UNREAD_BYTES / crew.size().max(8)).max(LEAST_UNREAD_BYTES),
    };
    let (conduit, member) = (charter.conduit, Member::new(charter, crew.rank(), group));
    let lease = crew.agree(multicast.station.admit(Offload::Multicast, conduit, member)).await?;
    test(&crew, &lease).await?;
    Ok(Box::new(Way::new(lease, multicast.tender)))
}

/// Every member greets the group until all have heard all. The rounds are collectives of the crew, so a
/// member that is not running uses none of them up.
async fn test(crew: &Crew, lease: &Lease<Member>) -> Result<(), String> {
    let mut unheard = u64::MAX;
    for round in 0..ROUNDS {
        serve(lease, STAGGER * crew.rank() as u32, |_| false).await;
        lease.visit(|member, _| member.greet());
        let wait = FIRST_WAIT * (1 << round) + STAGGER * crew.size() as u32;
        serve(lease, wait, |member| member.unheard().is_none()).await;
        let mine = lease.peek(|member| member.unheard()).map(|other| (crew.rank() << 16 | other) as u64);
        unheard = crew.combine(mine.unwrap_or(u64::MAX), Op::Min).await;
        if unheard == u64::MAX {
            return Ok(());
        }
    }
    let [listener, speaker] =
        [unheard >> 16, unheard & 0xffff].map(|at| crew.members().get(TeamRank(at as u32)));
    Err(format!(
        "rank {listener} of the job heard none of rank {speaker}'s multicast in {ROUNDS} tries; let the switches \
         and firewalls between them pass it (IGMP or MLD snooping needs a querier), or leave `multicast` out of \
         UNISONO_OFFLOADS"
    ))
}

/// Polls the station for so long, or until the member is content.
async fn serve(lease: &Lease<Member>, time: Duration, is_content: impl Fn(&mut Member) -> bool) {
    let end = Instant::now() + time;
    poll_fn(|_| {
        let is_over = Instant::now() >= end;
        // An endpoint that has broken hears nobody, and so fails the test.
        lease.poll().ok();
        if is_over || lease.peek(&is_content) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}
