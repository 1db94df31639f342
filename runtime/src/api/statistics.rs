//! The statistics and the trace of a whole job.

use unisono_core::{ContextRank, Result};

use super::{Collective, Context, Destination, Threading};
use crate::stats::{self, JobStats, Report, Tally, decode, encode};

impl<M: Threading> Context<M> {
    /// What all ranks have done so far. It is a collective call on the world, and all get the same. The few
    /// calls that it makes are part of later statistics.
    ///
    /// ```
    /// let context = unisono::Context::new()?;
    /// context.world().barrier()?;
    /// let stats = context.job_stats()?;
    /// assert_eq!(stats.routes[0].calls, u64::from(context.world().size()));
    /// if let Some(late) = stats.stragglers().first() {
    ///     println!("the others waited {:?} for rank {} on {}", late.was_awaited, late.rank, late.host);
    /// }
    /// # Ok::<(), unisono::Error>(())
    /// ```
    pub fn job_stats(&self) -> Result<JobStats> {
        let world = self.world();
        let engine = world.shared().hold();
        let reading = engine.observer.as_ref().map(|observer| observer.read(engine.now()));
        let own = encode(&Report::new(&engine.stats(), reading.unwrap_or_default()));
        let mut tally = Tally::new(engine.directory());
        drop(engine);

        let mut lengths = world.gather_cards(own.len())?;
        if world.rank() != 0 {
            lengths.fill(0);
        }
        let mut reports = vec![0_u8; lengths.iter().sum()];
        let blocks = Destination::plain(&mut reports).with_blocks(&lengths, None)?;
        world.run(Collective::gatherv(&own, blocks, 0).on_any_route())?;
        let total = (world.rank() == 0).then(|| {
            let mut rest = reports.as_slice();
            for (rank, &len) in (0..).map(ContextRank).zip(&lengths) {
                tally.add(rank, decode(rest.split_off(..len).unwrap_or_default())?);
            }
            Ok(encode(&tally.total()))
        });
        let total = world.agree(total.transpose())?.unwrap_or_default();
        let len = world.gather_cards(total.len())?[0];
        decode(&world.words_of(0, total, len)?)
    }

    /// Has rank 0 print the summary that `UNISONO_STATS` asks for, and write the trace that `UNISONO_TRACE`
    /// does. If no rank has either set, it does nothing. Otherwise every rank calls it once its requests have
    /// ended, and later calls are not observed.
    ///
    /// Dropping the context, or exiting, does the same, but waits only two seconds for the other ranks. This
    /// waits as long as `UNISONO_STALL_WARNING`. A rank that is lost or late is left out, and is no error. It
    /// fails only if this rank cannot write a trace, and has then warned of that too.
    pub fn finish(&self) -> Result<()> {
        stats::finish(&self.world())
    }
}
