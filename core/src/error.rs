use std::fmt;

use crate::TeamRank;

/// The result of anything in Unisono that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or setting is wrong on this rank. No byte has moved, and the team is unharmed.
    InvalidArgument,
    /// Nothing can serve the call. It rests on facts that all members share, so all decline alike.
    Unsupported,
    /// Members made different calls, or have different settings.
    Mismatch,
    /// A member died, or left while it was still needed.
    PeerLost,
    /// A deadline that the caller set has passed.
    TimedOut,
    /// A member gave up a request before it had finished.
    Aborted,
    /// A user's operation or datatype reported a failure.
    Callback,
    /// The system refused a resource, or a peer sent something malformed.
    System,
}

/// A failure, with a message that says who, what, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    rank: Option<TeamRank>,
    message: String,
}

impl Error {
    /// An error of the given kind.
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { kind, rank: None, message: message.to_string() }))
    }

    /// An [`ErrorKind::InvalidArgument`]. The message names the argument.
    #[cold]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// An [`ErrorKind::Unsupported`]. The message gives the reason.
    #[cold]
    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An [`ErrorKind::System`]: what was being done, and what the system answered.
    #[cold]
    pub fn system(action: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, format_args!("cannot {action}: {cause}"))
    }

    /// Names the member that caused the error.
    #[must_use]
    pub fn blaming(mut self, rank: TeamRank) -> Self {
        self.0.rank = Some(rank);
        self
    }

    /// Puts the place where the error arose before its message.
    #[cold]
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The member that died, disagreed, gave up or was waited for, if one did.
    pub fn rank(&self) -> Option<TeamRank> {
        self.0.rank
    }

    /// The error in a form that another rank can read, even if its end is cut off or padded with zeros.
    pub fn to_bytes(&self) -> Vec<u8> {
        let rank = self.0.rank.map_or(u32::MAX, |rank| rank.0);
        [&[self.0.kind as u8][..], &rank.to_le_bytes(), self.0.message.as_bytes()].concat()
    }

    /// The reverse of [`Error::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let [kind, a, b, c, d, message @ ..] = bytes else {
            return Self::system("read a peer's error", "it is too short");
        };
        let kind = ErrorKind::from_repr(*kind).unwrap_or(ErrorKind::System);
        let rank = Some(u32::from_le_bytes([*a, *b, *c, *d])).filter(|&rank| rank != u32::MAX).map(TeamRank);
        let message = String::from_utf8_lossy(message).trim_end_matches('\0').to_owned();
        Self(Box::new(Details { kind, rank, message }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
