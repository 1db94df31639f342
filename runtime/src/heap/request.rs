//! The meeting in each call on a heap, which finds out whether all members ask for the same.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use unisono_core::{Error, ErrorKind, Result, TeamRank};

use crate::{Collective, Op, Team, Threading};

/// A block is given by its offset.
#[derive(Hash)]
pub enum Request<'a> {
    Make { bytes: usize, medium: &'a str },
    Allocate { bytes: usize, alignment: usize, is_zeroed: bool },
    Free(u64),
    Resize(u64, usize),
    Name(u64, &'a str),
    Flush,
    Close,
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Make { bytes, medium } => write!(f, "make a heap of {bytes} bytes in {medium}"),
            Self::Allocate { bytes, alignment, is_zeroed } => {
                write!(
                    f,
                    "allocate {bytes} {}bytes, aligned to {alignment}",
                    if is_zeroed { "zeroed " } else { "" }
                )
            }
            Self::Free(offset) => write!(f, "free the block at offset {offset}"),
            Self::Resize(offset, bytes) => write!(f, "resize the block at offset {offset} to {bytes} bytes"),
            Self::Name(offset, name) => write!(f, "name the block at offset {offset} {name:?}"),
            Self::Flush => write!(f, "flush the heap"),
            Self::Close => write!(f, "close the heap"),
        }
    }
}

/// Waits for all members. It fails on all if one brings an error, or another request or heap than the rest.
pub fn concur<M: Threading>(team: &Team<M>, heap: u128, request: Result<Request<'_>>) -> Result<()> {
    const REFUSED: u64 = u64::MAX;
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let digest = request.as_ref().map_or(REFUSED, |request| hasher.hash_one((heap, request)) >> 1);
    let mut extremes = [digest, !digest];
    team.run(Collective::allreduce_in_place(&mut extremes, Op::Max).on_any_route())?;
    match extremes {
        [REFUSED, _] => team.agree(request).map(drop),
        [greatest, least] if greatest == !least => Ok(()),
        _ => Err(mismatch(team, digest, &request?)?),
    }
}

/// Names rank 0's request, and the first that differs from it.
#[cold]
fn mismatch<M: Threading>(team: &Team<M>, digest: u64, request: &Request<'_>) -> Result<Error> {
    let digests = team.gather_cards(digest)?;
    let odd = digests.iter().position(|&other| other != digests[0]).unwrap_or_default() as u32;
    let words_of = |rank| {
        team.words_of(rank, request.to_string().into_bytes(), 256)
            .map(|words| String::from_utf8_lossy(&words).trim_end_matches('\0').to_owned())
    };
    let (first, other) = (words_of(0)?, words_of(odd)?);
    let other = if other == first { "do that in another heap" } else { &other };
    let message = format!("rank 0 of {} asked to {first}, but rank {odd} to {other}", team.state());
    Ok(Error::new(ErrorKind::Mismatch, message).blaming(TeamRank(odd)))
}
