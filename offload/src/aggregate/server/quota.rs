//! Whether there is room for one more session. A session reserves all that it can ever use, so none that has
//! been admitted waits for another's memory.

use unisono_core::text::show_bytes;
use unisono_core::{Error, Result};

/// A session of two children takes a little more, with packets of any length.
const LEAST_BYTES: u64 = 4 << 20;

/// The most that an aggregator gives out.
#[derive(Clone, Copy, Debug)]
pub struct Quotas {
    /// Bytes for all sessions.
    pub memory: u64,
    /// Bytes for those under one key.
    pub memory_per_key: u64,
    /// Bytes for those of one job.
    pub memory_per_job: u64,
    /// Sessions. A key or a job may have the same share of them as of the memory.
    pub sessions: usize,
}

/// What one session takes, and for whom.
#[derive(Clone, Copy)]
pub struct Claim {
    pub key: usize,
    pub job: u64,
    pub bytes: u64,
}

impl Quotas {
    /// From the widest to the narrowest: the bytes, whose they are, and the option that sets them.
    fn limits(&self) -> [(u64, &'static str, &'static str); 3] {
        [
            (self.memory, "all jobs have", "--memory"),
            (self.memory_per_key, "the jobs with this key have", "--memory-per-key"),
            (self.memory_per_job, "this job has", "--memory-per-job"),
        ]
    }

    /// Fails if they would refuse every job.
    pub(super) fn check(&self) -> Result<()> {
        match self.limits().into_iter().find(|&(most, ..)| most < LEAST_BYTES) {
            Some((most, _, option)) => Err(Error::invalid(format_args!(
                "{option} leaves room for no session: it is {}, and one takes more than {}",
                show_bytes(most),
                show_bytes(LEAST_BYTES)
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn admit(&self, new: Claim, held: impl Iterator<Item = Claim>) -> Result<(), String> {
        let mut uses = [(0, 0); 3];
        for claim in held {
            let shared = if claim.key != new.key { 1 } else { 2 + usize::from(claim.job == new.job) };
            for (sessions, bytes) in &mut uses[..shared] {
                (*sessions, *bytes) = (*sessions + 1, *bytes + claim.bytes);
            }
        }
        for ((most, who, option), (sessions, used)) in self.limits().into_iter().zip(uses) {
            if new.bytes > most - used {
                let (needed, used, most) = (rounded(new.bytes), rounded(used), show_bytes(most));
                return Err(format!(
                    "has no room: the team needs {needed}, and {who} {used} of the {most} that {option} allows"
                ));
            }
            // Sessions are shared as the memory is, or one job could take them all.
            if sessions >= (self.sessions as u128 * u128::from(most)).div_ceil(self.memory.into()) {
                return Err(format!("has no room: {who} {sessions} sessions, and --sessions allows no more"));
            }
        }
        Ok(())
    }
}

/// Up to a whole MiB.
pub fn rounded(bytes: u64) -> String {
    show_bytes(bytes.checked_next_multiple_of(1 << 20).unwrap_or(bytes))
}
