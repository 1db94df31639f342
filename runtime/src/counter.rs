use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use unisono_core::{Error, Result};

use crate::event::Event;

/// A number that starts at zero and only grows. Clones are the same counter, and any thread may add to it.
///
/// What a thread wrote before it added is seen by the collectives that this lets start.
///
/// ```
/// # use unisono::{Collective, Context, Counter};
/// # let world = Context::new()?.world();
/// let (workers, mut barrier) = (Counter::new(), world.persistent((), |()| Ok(Collective::barrier())));
/// barrier.trigger(&[workers.reaches(4)])?;
/// for workers in vec![workers; 4] {
///     std::thread::spawn(move || workers.add(1));
/// }
/// barrier.wait()?;
/// # Ok::<(), unisono::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<Mutex<Count>>);

#[derive(Debug, Default)]
struct Count {
    value: u64,
    /// That of the first event which was to add, and has failed.
    failure: Option<Error>,
    thresholds: Vec<(u64, Event)>,
}

impl Counter {
    /// A counter at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Its value now.
    pub fn value(&self) -> u64 {
        self.count().value
    }

    /// Adds to it, up to [`u64::MAX`].
    pub fn add(&self, amount: u64) {
        self.update(|count| count.value = count.value.saturating_add(amount));
    }

    /// Adds to it when the event happens, such as the completion of a request. If that fails, so do the events
    /// of all thresholds that have not been reached.
    ///
    /// It refuses the event of a [window](crate::Window::reaches), which nobody would look at.
    pub fn add_after(&self, event: &Event, amount: u64) -> Result<()> {
        if event.is_probing() {
            return Err(Error::invalid(
                "a window's event cannot add to a counter; let the collective wait for both",
            ));
        }
        let counter = self.clone();
        event.then(move |outcome| match outcome {
            Ok(()) => counter.add(amount),
            Err(error) => counter.update(|count| _ = count.failure.get_or_insert(error)),
        });
        Ok(())
    }

    /// The event of its being at least the threshold.
    pub fn reaches(&self, threshold: u64) -> Event {
        let event = Event::new();
        self.update(|count| count.thresholds.push((threshold, event.clone())));
        event
    }

    fn update(&self, change: impl FnOnce(&mut Count)) {
        let mut count = self.count();
        change(&mut count);
        let (value, failure) = (count.value, count.failure.clone());
        let is_due = |&mut (threshold, _): &mut _| threshold <= value || failure.is_some();
        let due = Vec::from_iter(count.thresholds.extract_if(.., is_due));
        // One of them may add to this counter in turn.
        drop(count);
        for (threshold, event) in due {
            event.settle(failure.clone().filter(|_| threshold > value).map_or(Ok(()), Err));
        }
    }

    fn count(&self) -> MutexGuard<'_, Count> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
