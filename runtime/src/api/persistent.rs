//! Collectives that own their buffers.

use std::ptr::NonNull;

use unisono_core::{Element, Error, Result};
use unisono_cuda::Stream;

use super::draft::{self, Draft};
use super::posted::{Posted, Trigger};
use super::{Collective, Team, Threading};
use crate::event::Event;

type Describe<B> = Box<dyn for<'a> Fn(&'a mut B) -> Result<Collective<'a>> + Send>;

/// A collective that owns its buffers, and can be started again and again without a scope.
///
/// Dropping it while it runs aborts it, and fails the team.
///
/// ```
/// # use unisono::{Collective, Context, Op};
/// # let world = Context::new()?.world();
/// let mut total = world.persistent(vec![0_u32; 4], |buffer| Ok(Collective::allreduce_in_place(buffer, Op::Sum)));
/// for step in 1..=3 {
///     total.wait()?.fill(step);
///     total.start()?;
///     assert_eq!(total.wait()?[0], step * world.size());
/// }
/// # Ok::<(), unisono::Error>(())
/// ```
pub struct Persistent<B: 'static, M: Threading> {
    running: Option<Posted<M>>,
    /// Its places in graphs. Each ends only by failing.
    captured: Vec<Posted<M>>,
    team: Team<M>,
    /// On the heap, where a running call still finds them if this is moved or forgotten.
    buffers: NonNull<B>,
    describe: Describe<B>,
}

// SAFETY: it owns the buffers as a box would.
unsafe impl<B: Send, M: Threading + Send> Send for Persistent<B, M> {}

impl<M: Threading> Team<M> {
    /// Takes over `buffers`. At each start, `describe` says which collective runs on them; its route and
    /// schedule are worked out only the first time.
    pub fn persistent<B: 'static>(
        &self,
        buffers: B,
        describe: impl for<'a> Fn(&'a mut B) -> Result<Collective<'a>> + Send + 'static,
    ) -> Persistent<B, M> {
        let buffers = NonNull::from(Box::leak(Box::new(buffers)));
        Persistent {
            running: None,
            captured: Vec::new(),
            team: self.clone(),
            buffers,
            describe: Box::new(describe),
        }
    }
}

impl<B, M: Threading> Persistent<B, M> {
    /// Starts it, without waiting for any peer. Returns the event of its ending.
    pub fn start(&mut self) -> Result<Event> {
        self.start_after(&[])
    }

    /// Has it start when all the events have happened. It takes its place in the team's order now.
    pub fn start_after(&mut self, events: &[Event]) -> Result<Event> {
        self.start_by(Trigger::Events(events))
    }

    /// [`Persistent::start_after`], but the context's progress thread starts it and drives it to its end, so it
    /// needs no further call. The thread is made now if there is none.
    pub fn trigger(&mut self, events: &[Event]) -> Result<Event> {
        self.team.owner().start_progress_thread()?;
        self.start_after(events)
    }

    /// [`Persistent::trigger`] for data that is yet to be made. It lends the buffer of a broadcast or of a
    /// collective in place, which must be a plain array of `T` in host memory. The collective fires when that has
    /// been given back and the events have happened.
    ///
    /// ```
    /// # use unisono::{Collective, Context, Op};
    /// # let world = Context::new()?.world();
    /// let mut sums = world.persistent(vec![0_u32; 1024], |sums| Ok(Collective::allreduce_in_place(sums, Op::Sum)));
    /// let (draft, ended) = sums.arm::<u32>(&[])?;
    /// std::thread::scope(|threads| {
    ///     for mut part in draft.into_chunks(256) {
    ///         threads.spawn(move || part.fill(1));
    ///     }
    ///     while ended.outcome().is_none() {
    ///         // Compute here.
    ///     }
    /// });
    /// assert_eq!(sums.wait()?[0], world.size());
    /// # Ok::<(), unisono::Error>(())
    /// ```
    pub fn arm<T: Element>(&mut self, events: &[Event]) -> Result<(Draft<'_, T>, Event)> {
        self.team.owner().start_progress_thread()?;
        let (team, released) = (self.team.clone(), Event::new());
        let collective = self.collective()?;
        if collective.is_linked() {
            return Err(Error::invalid("a buffer that collectives share cannot be lent"));
        }
        let items = draft::buffer_of(collective.call_on(team.shared())?)?;
        let events = [events, std::slice::from_ref(&released)].concat();
        // SAFETY: as in `post`.
        let posted = unsafe { Posted::start(&team, &collective, Trigger::Events(&events)) }?;
        let ended = self.running.insert(posted).completion().clone();
        // SAFETY: the call has the only borrow of the items, and leaves them alone until its events have happened.
        // They are neither freed nor lent otherwise while the draft borrows `self`.
        Ok((unsafe { Draft::new(items, released) }, ended))
    }

    /// Starts it in a stream's order, as [`Scope::post_on`](super::Scope::post_on) does.
    pub fn start_on(&mut self, stream: &Stream) -> Result<Event> {
        self.start_by(Trigger::Stream(stream))
    }

    /// Adds it to the graph that the stream is being captured in, so that it runs at each launch of that.
    /// All members capture it at the same place in the team's order, and launch their graphs equally often.
    ///
    /// If a launch fails, [`Persistent::wait`] says so from then on. After that, and once this has been
    /// dropped, launches leave the collective out.
    ///
    /// # Safety
    /// The buffers stay where they are from now on, and nothing else uses them while a launch runs.
    pub unsafe fn capture(&mut self, stream: &Stream) -> Result<()> {
        let posted = self.post(Trigger::Graph(stream))?;
        self.captured.push(posted);
        Ok(())
    }

    fn start_by(&mut self, trigger: Trigger<'_>) -> Result<Event> {
        let posted = self.post(trigger)?;
        Ok(self.running.insert(posted).completion().clone())
    }

    fn post(&mut self, trigger: Trigger<'_>) -> Result<Posted<M>> {
        let team = self.team.clone();
        // SAFETY: the buffers are handed out only while nothing runs, and are freed after `running` is dropped.
        unsafe { Posted::start(&team, &self.collective()?, trigger) }
    }

    fn collective(&mut self) -> Result<Collective<'_>> {
        if self.running.is_some() {
            return Err(Error::invalid("a persistent collective was started again before it was waited for"));
        }
        // SAFETY: nothing runs, and this borrows all of `self`.
        (self.describe)(unsafe { self.buffers.as_mut() })
    }

    /// Advances the context's requests, and says whether [`Persistent::wait`] would return at once.
    pub fn test(&self) -> bool {
        self.team.shared().progress(0);
        self.running.as_ref().is_none_or(|posted| posted.completion().outcome().is_some())
    }

    /// Waits for it to end, if it is running, and lends the buffers. After an error, the next call lends them.
    pub fn wait(&mut self) -> Result<&mut B> {
        self.running.take().map_or(Ok(()), |posted| posted.wait())?;
        self.captured.iter().filter_map(|posted| posted.completion().outcome()).collect::<Result<()>>()?;
        // SAFETY: nothing runs, and this borrows all of `self`.
        Ok(unsafe { self.buffers.as_mut() })
    }
}

impl<B, M: Threading> Drop for Persistent<B, M> {
    fn drop(&mut self) {
        self.running = None;
        self.captured.clear();
        // SAFETY: the pointer came from a box, and nothing runs.
        drop(unsafe { Box::from_raw(self.buffers.as_ptr()) });
    }
}
