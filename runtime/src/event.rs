use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::Poll;
use std::thread::Thread;

use unisono_core::Result;

/// Something that happens once: a request ends, a [`Counter`](crate::Counter) reaches a threshold, or the
/// program says that data is ready.
///
/// A collective can be [posted to start after](crate::Scope::post_after) events, or be
/// [triggered](crate::Persistent::trigger) by them. Clones are the same event, and any thread may signal it.
#[derive(Clone, Default)]
pub struct Event(Arc<State>);

#[derive(Default)]
struct State {
    outcome: OnceLock<Result<()>>,
    followers: Mutex<Followers>,
    /// Finds the outcome of what happens without a word, such as a NIC's write.
    probe: Option<Box<dyn Fn() -> Option<Result<()>> + Send + Sync>>,
}

#[derive(Default)]
struct Followers {
    sleepers: Vec<Thread>,
    sequels: Vec<Box<dyn FnOnce(Result<()>) + Send>>,
}

impl Event {
    /// An event that has not happened.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes it happen. Later calls do nothing.
    pub fn signal(&self) {
        self.settle(Ok(()));
    }

    /// `None` until it happens. The event of a request that failed holds the error. This drives no progress.
    pub fn outcome(&self) -> Option<Result<()>> {
        if self.0.outcome.get().is_none() {
            self.settle(self.0.probe.as_ref()?()?);
        }
        self.0.outcome.get().cloned()
    }

    /// One that happens only when somebody looks.
    pub(crate) fn probing(probe: impl Fn() -> Option<Result<()>> + Send + Sync + 'static) -> Self {
        Self(Arc::new(State { probe: Some(Box::new(probe)), ..State::default() }))
    }

    pub(crate) fn is_probing(&self) -> bool {
        self.0.probe.is_some()
    }

    pub(crate) fn settle(&self, outcome: Result<()>) {
        if self.0.outcome.set(outcome.clone()).is_ok() {
            let Followers { sleepers, sequels } = std::mem::take(&mut *self.followers());
            sequels.into_iter().for_each(|sequel| sequel(outcome.clone()));
            sleepers.iter().for_each(Thread::unpark);
        }
    }

    /// Calls `sequel` with the outcome, now or on the thread that settles it, which may hold an engine.
    pub(crate) fn then(&self, sequel: impl FnOnce(Result<()>) + Send + 'static) {
        let mut followers = self.followers();
        let Some(outcome) = self.0.outcome.get() else { return followers.sequels.push(Box::new(sequel)) };
        drop(followers);
        sequel(outcome.clone());
    }

    /// Has it unpark the thread when it happens. False if the thread must look for itself.
    pub(crate) fn will_wake(&self, thread: &Thread) -> bool {
        let sleepers = &mut self.followers().sleepers;
        if sleepers.iter().all(|sleeper| sleeper.id() != thread.id()) {
            sleepers.push(thread.clone());
        }
        self.0.outcome.get().is_none() && !self.is_probing()
    }

    /// Ready when one has failed or all have happened. Those that have are removed.
    pub(crate) fn all(events: &mut Vec<Self>) -> Poll<Result<()>> {
        for event in events.extract_if(.., |event| event.outcome().is_some()) {
            event.outcome().transpose()?;
        }
        if events.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn followers(&self) -> MutexGuard<'_, Followers> {
        self.0.followers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.outcome()).finish()
    }
}
