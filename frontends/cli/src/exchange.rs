//! What the ranks of a command tell each other through the launcher, which needs no context.

use anyhow::{Context as _, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use unisono::Bootstrap;

use crate::output;

/// Every rank's value, in rank order. JSON lets ranks of different versions read each other.
pub fn gather<T: Serialize + DeserializeOwned>(job: &mut dyn Bootstrap, mine: &T) -> Result<Vec<T>> {
    let mut text = serde_json::to_vec(mine)?;
    let longest = job.gather(&(text.len() as u32))?.into_iter().fold(1, u32::max) as usize;
    text.resize(longest, b' ');
    let read = |(rank, text)| {
        serde_json::from_slice(text).with_context(|| format!("cannot read what rank {rank} sent"))
    };
    job.allgather(&text)?.chunks(longest).enumerate().map(read).collect()
}

/// Gives nothing if any rank has failed. Only the first of those says why.
pub fn report_once<T>(job: &mut dyn Bootstrap, outcome: Result<T>) -> Result<Option<T>> {
    let failures = job.allgather(&[outcome.is_err().into()])?;
    let Some(first) = failures.iter().position(|&has_failed| has_failed != 0) else {
        return outcome.map(Some);
    };
    if let Some(error) = outcome.err().filter(|_| first == job.rank().index()) {
        output::note(format_args!("{error:#}"));
    }
    // The launcher may kill that rank as soon as another exits.
    job.allgather(&[0])?;
    Ok(None)
}
