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
    /// Waits for every rank's outcome of one step of start-up, and fails on all if it failed on any.
    pub fn agree<T>(&mut self, outcome: Result<T>) -> Result<T> {
        const RECORD: usize = 256;
        let mut record = outcome.as_ref().err().map(Error::to_bytes).unwrap_or_default();
        record.resize(RECORD, 0);
        let records = self.allgather(&record)?;
        let value = outcome?;
        match records.chunks(RECORD).enumerate().find(|(_, record)| record.iter().any(|&byte| byte != 0)) {
            Some((rank, record)) => {
                Err(Error::from_bytes(record).within(format_args!("rank {rank} could not start")))
            }
            None => Ok(value),
        }
    }
}
