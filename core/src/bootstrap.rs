use bytemuck::Pod;

use crate::{ContextRank, Error, Result};

/// How the ranks of a job find each other, before any transport exists.
pub trait Bootstrap {
    /// This rank.
    fn rank(&self) -> ContextRank;

    /// The number of ranks in the job.
    fn size(&self) -> u32;

    /// Waits until every rank has called it, and returns their bytes in rank order. All pass as many.
    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>>;
}

impl dyn Bootstrap + '_ {
    /// [`Bootstrap::allgather`] of a plain record.
    pub fn gather<T: Pod>(&mut self, mine: &T) -> Result<Vec<T>> {
        self.allgather(bytemuck::bytes_of(mine)).map(|all| bytemuck::pod_collect_to_vec(&all))
    }

    /// Waits for every rank's outcome of one step of start-up, and fails on all if it failed on any.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        const RECORD: usize = 512;
        // A launcher's exchange costs by the byte, and start-up mostly succeeds.
        if self.allgather(&[outcome.is_err().into()])?.iter().all(|&has_failed| has_failed == 0) {
            return outcome;
        }
        let mut record = outcome.as_ref().err().map(Error::to_bytes).unwrap_or_default();
        record.resize(RECORD, 0);
        let records = self.allgather(&record)?;
        let failures =
            records.chunks(RECORD).enumerate().filter(|(_, record)| record.iter().any(|&byte| byte != 0));
        // What comes next may depend on the kind, so all ranks take the same. A mistake comes before the rest.
        let Some((rank, record)) = failures.min_by_key(|(_, record)| record[0]) else { return outcome };
        let first = Error::from_bytes(record).within(format_args!("rank {rank} could not start"));
        Err(outcome.err().filter(|own| own.kind() == first.kind()).unwrap_or(first))
    }
}
