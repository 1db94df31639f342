use std::sync::{Arc, OnceLock};
use std::task::Poll;

use unisono_core::Result;

/// Something that happens once: a request ends, or the program says that data is ready.
///
/// A collective can be [posted to start after](crate::Scope::post_after) events. Clones are the same
/// event, and any thread may signal it.
#[derive(Clone, Debug, Default)]
pub struct Event(Arc<OnceLock<Result<()>>>);

impl Event {
    /// An event that has not happened.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes it happen. Later calls do nothing.
    pub fn signal(&self) {
        self.settle(Ok(()));
    }

    /// `None` until it happens. The event of a request that failed holds the error.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.0.get().cloned()
    }

    pub(crate) fn settle(&self, outcome: Result<()>) {
        self.0.set(outcome).ok();
    }

    /// Ready when one has failed or all have happened. Those that have are removed.
    pub(crate) fn all(events: &mut Vec<Self>) -> Poll<Result<()>> {
        for event in events.extract_if(.., |event| event.0.get().is_some()) {
            event.outcome().transpose()?;
        }
        if events.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}
