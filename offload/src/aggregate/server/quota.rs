//! Whether there is room for one more session. A session reserves all that it can ever use, so none that has
//! been admitted waits for another's memory.

use unisono_core::text::show_bytes;

/// The most that an aggregator gives out.
#[derive(Clone, Copy, Debug)]
pub struct Quotas {
    /// Bytes for all sessions.
    pub memory: u64,
    /// Bytes for those under one key.
    pub memory_per_key: u64,
    /// Bytes for those of one job.
    pub memory_per_job: u64,
    /// Sessions.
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
    pub(super) fn admit(&self, new: Claim, held: impl ExactSizeIterator<Item = Claim>) -> Result<(), String> {
        if held.len() >= self.sessions {
            return Err(format!(
                "has no room: it serves the {} sessions that --sessions allows",
                self.sessions
            ));
        }
        let mut limits = [
            (0, self.memory, "all jobs have", "--memory"),
            (0, self.memory_per_key, "the jobs with this key have", "--memory-per-key"),
            (0, self.memory_per_job, "this job has", "--memory-per-job"),
        ];
        for claim in held {
            let shared = if claim.key != new.key { 1 } else { 2 + usize::from(claim.job == new.job) };
            limits[..shared].iter_mut().for_each(|(used, ..)| *used += claim.bytes);
        }
        match limits.into_iter().find(|(used, most, ..)| new.bytes > most - used) {
            Some((used, most, who, option)) => Err(format!(
                "has no room: the team needs {}, and {who} {} of the {} that {option} allows",
                rounded(new.bytes),
                rounded(used),
                show_bytes(most)
            )),
            None => Ok(()),
        }
    }
}

/// Up to a whole MiB.
pub fn rounded(bytes: u64) -> String {
    show_bytes(bytes.checked_next_multiple_of(1 << 20).unwrap_or(bytes))
}
