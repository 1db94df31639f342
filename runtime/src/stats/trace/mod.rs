//! One rank's part of a trace: the slices that it keeps, and the events that they become.

mod events;
mod file;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use unisono_core::Result;

use super::RouteStats;
pub use file::TraceFile;

/// A few hundred megabytes of events, which a browser still opens. Only a job of over 8,192 ranks has more.
const SLICES_IN_A_JOB: usize = 1 << 21;
const SLICES_OF_A_RANK: Range<usize> = 1 << 8..1 << 17;

/// Its times are nanoseconds on the job's clock.
pub struct Slice {
    pub start: u64,
    pub end: u64,
    pub lane: u32,
    pub activity: Activity,
}

pub enum Activity {
    Call {
        row: u32,
        bytes: u64,
        sequence: u32,
        tag: Option<u32>,
        team: Arc<str>,
        ending: Ending,
    },
    /// For this rank of the job, if that is known.
    Wait(Option<u32>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Done,
    Failed,
    /// It was running when the trace was written.
    Unfinished,
}

/// Who a rank is.
pub struct Author {
    pub rank: u32,
    pub ranks: u32,
    pub host: String,
    pub clock_error: u64,
}

/// It keeps the first slices, which show how the job began, and the last, which show how it ended.
pub struct Trace {
    author: Author,
    /// That of the whole job's.
    pub path: PathBuf,
    /// Rank 0 holds it open from the start.
    pub file: Option<TraceFile>,
    most: usize,
    first: Vec<Slice>,
    last: VecDeque<Slice>,
    dropped: u64,
    /// From the end of the first that was dropped to that of the last.
    gap: Range<u64>,
}

impl Trace {
    pub fn new(author: Author, path: PathBuf, file: Option<TraceFile>) -> Self {
        let share = SLICES_IN_A_JOB / author.ranks as usize;
        let most = share.clamp(SLICES_OF_A_RANK.start, SLICES_OF_A_RANK.end);
        let trace = Self {
            author,
            path,
            file,
            most,
            first: Vec::new(),
            last: VecDeque::new(),
            dropped: 0,
            gap: 0..0,
        };
        // An earlier job's would be taken for this one's, but may be all that shows why that job hung.
        file::set_aside(&trace.part(trace.author.rank));
        trace
    }

    pub fn add(&mut self, slice: Slice) {
        if self.first.len() < self.most / 4 {
            return self.first.push(slice);
        }
        if self.first.len() + self.last.len() == self.most
            && let Some(oldest) = self.last.pop_front()
        {
            self.gap = if self.dropped == 0 { oldest.end } else { self.gap.start }..oldest.end;
            self.dropped += 1;
        }
        self.last.push_back(slice);
    }

    /// Where a rank leaves its part if that cannot go to rank 0, or may never.
    pub fn part(&self, rank: u32) -> PathBuf {
        file::beside(&self.path, &format!("rank{rank}"))
    }

    pub fn remove_part(&self, rank: u32) {
        std::fs::remove_file(self.part(rank)).ok();
    }

    /// Writes this rank's part, which is a trace in itself.
    pub fn save_part(&self, routes: &[RouteStats], unfinished: &[Slice]) -> Result<()> {
        let mut file = TraceFile::create(self.part(self.author.rank))?;
        self.events(routes, unfinished).for_each(|event| file.add(&event));
        file.commit()
    }
}
