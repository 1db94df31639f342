//! Who the ranks of the job are, and whether their settings agree.

use bytemuck::{Pod, Zeroable};
use unisono_core::{Bootstrap, ContextRank, Error, ErrorKind, Result, Settings};

use crate::engine::TeamState;
use crate::stats::Wishes;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    process: u32,
    host: [u8; 30],
    wishes: Wishes,
}

/// One card for each rank of the context, for the sake of messages.
pub struct Directory {
    pub me: ContextRank,
    cards: Vec<Card>,
}

impl Directory {
    /// Introduces the ranks to each other. It fails on all of them if a setting that steers routes differs.
    /// Every rank's `rider` comes back too, which spares it an exchange of its own.
    pub fn exchange<T: Pod>(
        bootstrap: &mut dyn Bootstrap,
        settings: &Settings,
        rider: T,
    ) -> Result<(Self, Vec<T>)> {
        let card = Card {
            process: std::process::id(),
            host: padded(rustix::system::uname().nodename().to_bytes()),
            wishes: Wishes::of(settings),
        };
        let policy = policy(settings);
        let record =
            [bytemuck::bytes_of(&card), bytemuck::bytes_of(&rider), &padded::<512>(policy.as_bytes())]
                .concat();
        let records = bootstrap.allgather(&record)?;
        let records =
            || records.chunks(record.len()).map(|record| record.split_at(size_of::<Card>() + size_of::<T>()));
        if let Some((rank, (_, theirs))) =
            records().enumerate().find(|(_, (_, theirs))| !record.ends_with(theirs))
        {
            let (theirs, me) = (unpadded(theirs), bootstrap.rank());
            let message = format!(
                "rank {rank} runs with {theirs}, but rank {me} with {policy}; give all ranks the same"
            );
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let read = |(head, _): (&[u8], _)| {
            let (card, rider) = head.split_at(size_of::<Card>());
            (bytemuck::pod_read_unaligned::<Card>(card), bytemuck::pod_read_unaligned::<T>(rider))
        };
        let (cards, riders) = records().map(read).unzip();
        Ok((Self { me: bootstrap.rank(), cards }, riders))
    }

    pub fn size(&self) -> u32 {
        self.cards.len() as u32
    }

    pub fn host(&self, rank: ContextRank) -> String {
        unpadded(&self.cards[rank.index()].host)
    }

    /// Those of each rank.
    pub fn wishes(&self) -> impl Iterator<Item = Wishes> {
        self.cards.iter().map(|card| card.wishes)
    }

    /// Such as `rank 5 (node17, pid 3121)`.
    pub fn describe(&self, team: &TeamState, rank: ContextRank) -> String {
        self.describe_as(team.number_of(rank).map_or(rank.0, |member| member.0), rank)
    }

    /// The same in the job's numbering.
    pub fn describe_in_job(&self, rank: ContextRank) -> String {
        self.describe_as(rank.0, rank)
    }

    fn describe_as(&self, member: u32, rank: ContextRank) -> String {
        let Card { process, host, .. } = &self.cards[rank.index()];
        let in_job = if member == rank.0 { String::new() } else { format!("rank {rank} of the job, ") };
        format!("rank {member} ({in_job}{}, pid {process})", unpadded(host))
    }
}

/// The settings on which routes depend, in one spelling.
fn policy(settings: &Settings) -> String {
    let forced = |kind| settings.route_for(kind);
    let kinds = unisono_core::Kind::ALL;
    let routes = match kinds.iter().all(|&kind| forced(kind) == forced(kinds[0])) {
        true => forced(kinds[0]).unwrap_or("auto").to_owned(),
        false => kinds
            .iter()
            .filter_map(|&kind| Some(format!("{kind}={}", forced(kind)?)))
            .collect::<Vec<_>>()
            .join(","),
    };
    let (version, reproducible) = (env!("CARGO_PKG_VERSION"), u8::from(settings.reproducible));
    let (transports, rc_peers) = (crate::backends::allowed(settings).join(","), settings.rc_peers);
    let scratch = settings.gpu_scratch;
    format!(
        "Unisono {version}, UNISONO_TRANSPORTS={transports}, UNISONO_RC_PEERS={rc_peers}, UNISONO_GPU_SCRATCH={scratch}, UNISONO_REPRODUCIBLE={reproducible} and UNISONO_ROUTE={routes}"
    )
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

fn unpadded(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}
