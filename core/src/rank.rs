use std::fmt;
use std::sync::Arc;

use crate::{Channel, Error, Result};

/// The most ranks in one team. A message's lane has 16 bits, and a ring uses two for each rank.
pub const MAX_TEAM_SIZE: u32 = 1 << 15;

macro_rules! rank {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The rank as an index into a table.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

rank! {
    /// A member's number within one team.
    TeamRank
}
rank! {
    /// A rank's number within the whole job: its row in the context's address table.
    ContextRank
}

/// Which ranks of the context make up a team, in team order. Equal teams have equal maps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RankMap(Members);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Members {
    Strided { start: u32, stride: i64, size: u32 },
    Listed(Arc<[ContextRank]>),
}

impl RankMap {
    /// Ranks `0..size`.
    pub fn whole(size: u32) -> Self {
        Self(Members::Strided { start: 0, stride: 1, size })
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        match &self.0 {
            Members::Strided { size, .. } => *size,
            Members::Listed(ranks) => ranks.len() as u32,
        }
    }

    /// The context rank of a member.
    ///
    /// # Panics
    /// If the team has no such rank.
    pub fn get(&self, rank: TeamRank) -> ContextRank {
        assert!(rank.0 < self.size(), "rank {rank} is outside a team of {}", self.size());
        match &self.0 {
            Members::Strided { start, stride, .. } => {
                ContextRank((i64::from(*start) + stride * i64::from(rank.0)) as u32)
            }
            Members::Listed(ranks) => ranks[rank.index()],
        }
    }

    /// The team rank of a context rank, if it is a member.
    pub fn position(&self, rank: ContextRank) -> Option<TeamRank> {
        let position = match &self.0 {
            Members::Strided { start, stride, size } => {
                let distance = i64::from(rank.0) - i64::from(*start);
                u32::try_from(distance / stride).ok().filter(|steps| distance % stride == 0 && steps < size)
            }
            Members::Listed(ranks) => ranks.iter().position(|&member| member == rank).map(|at| at as u32),
        };
        position.map(TeamRank)
    }

    /// The members, in team order.
    pub fn iter(&self) -> impl Iterator<Item = ContextRank> + '_ {
        (0..self.size()).map(|rank| self.get(TeamRank(rank)))
    }

    /// Folds the members into a channel. It takes constant time unless they are listed.
    pub fn digest(&self, channel: Channel) -> Channel {
        let channel = channel.derive(self.size().into());
        match &self.0 {
            Members::Strided { start, stride, .. } => channel.derive((*start).into()).derive(*stride as u64),
            Members::Listed(ranks) => {
                ranks.iter().fold(channel, |channel, rank| channel.derive(rank.0.into()))
            }
        }
    }

    /// The members `start`, `start + stride` and so on, `size` in all. A negative stride runs backwards.
    pub fn strided(&self, start: u32, stride: i64, size: u32) -> Result<Self> {
        let last = i128::from(start) + i128::from(stride) * (i128::from(size) - 1);
        let inside = |rank: i128| (0..i128::from(self.size())).contains(&rank);
        if size == 0 || (stride == 0 && size > 1) || !inside(start.into()) || !inside(last) {
            return Err(Error::invalid(format_args!(
                "start {start}, stride {stride} and size {size} do not pick distinct ranks of a team of {}",
                self.size()
            )));
        }
        let member = |step: u32| (i64::from(start) + stride * i64::from(step)) as u32;
        match self.0 {
            Members::Strided { stride: outer, .. } => Ok(Self(Members::Strided {
                start: self.get(TeamRank(start)).0,
                stride: if size == 1 { 1 } else { outer * stride },
                size,
            })),
            Members::Listed(_) => self.listed(&(0..size).map(member).collect::<Vec<_>>()),
        }
    }

    /// The listed members, in the order of the list.
    pub fn listed(&self, ranks: &[u32]) -> Result<Self> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        match sorted.last() {
            None => return Err(Error::invalid("the list of ranks is empty")),
            Some(&last) if last >= self.size() => {
                return Err(Error::invalid(format_args!("rank {last} is outside a team of {}", self.size())));
            }
            Some(_) => {}
        }
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid(format_args!("rank {} is listed twice", pair[0])));
        }
        let members: Arc<[ContextRank]> = ranks.iter().map(|&rank| self.get(TeamRank(rank))).collect();
        let mut steps = members.windows(2).map(|pair| i64::from(pair[1].0) - i64::from(pair[0].0));
        let stride = steps.next().unwrap_or(1);
        Ok(Self(match steps.all(|step| step == stride) {
            true => Members::Strided { start: members[0].0, stride, size: members.len() as u32 },
            false => Members::Listed(members),
        }))
    }
}

/// Such as `0,2,4,...,30`.
impl fmt::Display for RankMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last = self.size() - 1;
        self.iter().take(last.min(3) as usize).try_for_each(|rank| write!(f, "{rank},"))?;
        write!(f, "{}{}", if last > 3 { "...," } else { "" }, self.get(TeamRank(last)))
    }
}
