//! Shows each member's file to the other members on its node.

use std::os::fd::{AsFd, BorrowedFd};

use rustc_hash::FxHashMap;
use unisono_core::{ContextRank, Error, Result, Transport};
use unisono_memory::letterbox::Letterbox;

use crate::{Team, Threading};

/// What `map` makes of each neighbour's file. All members call it.
///
/// A socket queues few datagrams and a process may have few descriptors, so each member passes on one in a round.
pub fn exchange<M: Threading, T>(
    team: &Team<M>,
    file: BorrowedFd<'_>,
    map: impl Fn(BorrowedFd<'_>) -> Result<T>,
) -> Result<Vec<(ContextRank, T)>> {
    let refusal = |cause| Error::system("pass a file to the node's other ranks", cause);
    let (members, mut nodes) =
        (Vec::from_iter(team.state().members.iter()), FxHashMap::<_, Vec<_>>::default());
    let engine = team.shared().hold();
    for (rank, &member) in members.iter().enumerate() {
        nodes.entry(engine.transport().node_of(member)).or_default().push(rank);
    }
    let ring = &nodes[&engine.transport().node_of(members[team.rank() as usize])];
    drop(engine);
    let me = ring.partition_point(|&rank| rank < team.rank() as usize);

    let letterbox = team.agree(Letterbox::open().map_err(refusal))?;
    let addresses = team.gather_cards(letterbox.address())?;
    let (mut mapped, mut so_far) = (Vec::new(), Ok(()));
    for round in 1..nodes.values().map(Vec::len).max().unwrap_or(0) {
        let has_turn = round < ring.len();
        let send = || addresses[ring[(me + round) % ring.len()]].send(file).map_err(refusal);
        team.agree(so_far.and_then(|()| if has_turn { send() } else { Ok(()) }))?;
        let mut receive = || {
            let sender = members[ring[(me + ring.len() - round) % ring.len()]];
            map(letterbox.receive().map_err(refusal)?.as_fd()).map(|theirs| mapped.push((sender, theirs)))
        };
        so_far = if has_turn { receive() } else { Ok(()) };
    }
    team.agree(so_far).map(|()| mapped)
}
