//! Proof, from the counters of all ranks, of what carried a job's messages.

use unisono::{Context, Op, Single, Team, Threading};

const TRANSPORTS: [&str; 4] = ["shm", "tcp", "ud", "rc"];
/// What UD may carry, for each pair of ranks, in a job that has it only to set RC up.
const SET_UP_BYTES: u64 = 8 << 10;

/// The counters at one moment. Every method is a collective call.
///
/// A name is that of a transport (`rc`), a mechanism (`read`) or both (`rc/read`).
pub struct Traffic<M: Threading = Single> {
    world: Team<M>,
    rows: Vec<unisono::Traffic>,
}

impl<M: Threading> Traffic<M> {
    pub fn of(context: &Context<M>) -> Self {
        Self::among(context, context.world())
    }

    pub fn among(context: &Context<M>, world: Team<M>) -> Self {
        let rows = context.stats().traffic.into_iter().filter(|row| row.messages + row.bytes > 0).collect();
        Self { world, rows }
    }

    /// The sum over all ranks.
    pub fn messages(&self, name: &str) -> u64 {
        self.sum(name, |row| row.messages)
    }

    /// The sum over all ranks.
    pub fn bytes(&self, name: &str) -> u64 {
        self.sum(name, |row| row.bytes)
    }

    /// Fails unless some rank has used each of these.
    #[track_caller]
    pub fn assert_used(&self, names: &[&str]) -> &Self {
        for name in names {
            assert!(self.is_used(name), "no rank used {name}; this one has {:?}", self.rows);
        }
        self
    }

    #[track_caller]
    pub fn assert_unused(&self, names: &[&str]) -> &Self {
        for name in names {
            assert!(!self.is_used(name), "a rank used {name}; this one has {:?}", self.rows);
        }
        self
    }

    /// Fails unless each of these transports, which have commas between them, carried data, and no other did.
    #[track_caller]
    pub fn assert_only(&self, transports: &str) -> &Self {
        let wanted: Vec<_> = transports.split(',').collect();
        for other in TRANSPORTS.into_iter().filter(|name| !wanted.contains(name)) {
            if other == "ud" && wanted.contains(&"rc") {
                let (bytes, pairs) = (self.bytes("ud/datagrams"), u64::from(self.world.size()).pow(2));
                assert!(bytes <= pairs * SET_UP_BYTES, "UD carried {bytes} bytes; here {:?}", self.rows);
            } else {
                self.assert_unused(&[other]);
            }
        }
        self.assert_used(&wanted)
    }

    fn is_used(&self, name: &str) -> bool {
        self.sum(name, |row| row.messages + row.bytes) > 0
    }

    fn sum(&self, name: &str, count: fn(&unisono::Traffic) -> u64) -> u64 {
        let is_named = |row: &&unisono::Traffic| {
            name.split('/').all(|part| part == row.transport || part == row.mechanism)
        };
        let mut total = [self.rows.iter().filter(is_named).map(count).sum()];
        self.world.allreduce_in_place(&mut total, Op::Sum).unwrap();
        total[0]
    }
}
