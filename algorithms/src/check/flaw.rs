//! What the checker reports.

use std::fmt;

use unisono_core::TeamRank;

/// A class of mistakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The algorithm is not one for the collective.
    Unserved,
    /// Rounds, peers, lanes, numbers, pieces or scratch break the rules of a schedule.
    Malformed,
    /// A send has several receivers, and not all are on the sender's node.
    FarMulticast,
    /// A step names a block that the rank lacks, or writes one that it must not.
    ForbiddenBlock,
    /// A step writes what another step of its round reads or writes.
    Race,
    /// `constant` or `untouched` is claimed without cause.
    FalsePromise,
    /// A step reads a block that holds nothing yet.
    UndefinedRead,
    /// A rank waits for ever.
    Deadlock,
    /// A message is never received.
    Unreceived,
    /// A step joins blocks that may differ in number or length.
    LengthMismatch,
    /// A result lacks a contribution, or holds one twice or one that is not its own.
    WrongResult,
    /// A result is not combined in the promised [`Order`](crate::Order).
    WrongOrder,
    /// The ranks of an allreduce combine differently, so their bits may differ.
    UnequalResults,
    /// An average would come out wrong.
    WrongDivisor,
    /// A rank may leave before one that it must wait for has entered.
    EarlyExit,
}

/// Why schedules do not carry out their collective.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// Its class.
    pub fault: Fault,
    /// Where it showed.
    pub rank: TeamRank,
    /// What happened there.
    pub detail: String,
}

impl Flaw {
    #[cold]
    pub(super) fn new(fault: Fault, rank: u32, detail: impl fmt::Display) -> Self {
        Self { fault, rank: TeamRank(rank), detail: detail.to_string() }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on rank {}: {}", self.fault, self.rank, self.detail)
    }
}

impl std::error::Error for Flaw {}

/// Returns a [`Flaw`] unless the condition holds.
macro_rules! require {
    ($holds:expr, $fault:ident, $rank:expr, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Flaw::new($crate::Fault::$fault, $rank, format_args!($($detail)+)));
        }
    };
}
pub(super) use require;
