//! How the members of a new team arrive at the same channel without talking.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use unisono_core::{Channel, ContextRank, RankMap};

use super::context::Owner;

/// Teams that are rebuilt after a failure will count up from this.
const FIRST_EPOCH: u16 = 0;

/// A real team's record of its children, and of those of its stubs. The stubs keep it when the team has gone.
pub(super) struct Lineage {
    pub owner: Arc<Owner>,
    pub me: ContextRank,
    channel: Channel,
    /// How often each child has been made, by the digest of its id and members. None is ever forgotten: the
    /// channel would come again, while children of its last owner may live.
    generations: Mutex<FxHashMap<Channel, u64>>,
}

/// What tells a child from the others.
#[derive(Clone, Copy)]
pub(super) struct Birth {
    identity: Channel,
    /// How many had the same identity before it.
    pub elders: u64,
}

impl Lineage {
    pub fn new(owner: Arc<Owner>, me: ContextRank, channel: Channel) -> Self {
        Self { owner, me, channel, generations: Mutex::default() }
    }

    /// Records a child that only its members know of.
    pub fn child(&self, members: &RankMap, id: Option<u64>) -> Birth {
        self.count(members.digest(self.channel.derive(id.is_some().into()).derive(id.unwrap_or(0))))
    }

    /// Records a split that all the team's members take part in, so that one count serves whatever it yields.
    pub fn split(&self) -> Birth {
        self.count(self.channel.derive(8))
    }

    fn count(&self, identity: Channel) -> Birth {
        let mut generations = self.generations.lock().unwrap_or_else(PoisonError::into_inner);
        let made = generations.entry(identity).or_default();
        Birth { identity, elders: std::mem::replace(made, *made + 1) }
    }
}

impl Birth {
    pub fn channel(self, members: &RankMap) -> Channel {
        members.digest(self.identity).derive(self.elders).derive(FIRST_EPOCH.into())
    }
}
