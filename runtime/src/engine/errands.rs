//! The collectives that a script waits for. Each is a task that only its company advances.

use std::cell::Cell;
use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use unisono_core::{Call, Channel, Compute, Desk, Errand, Transport};

use super::task::Task;
use super::{Engine, TeamState};
use crate::executor::{Outcome, Progress};

/// A script, and the collectives that it waits for.
pub struct Company<R> {
    /// Before the script, which holds their buffers.
    #[expect(clippy::vec_box, reason = "each stays in place")]
    children: Vec<Box<Child>>,
    script: Pin<Box<dyn Future<Output = R>>>,
    desk: Rc<Desk>,
}

impl<R> Company<R> {
    /// The script's crews are those of that desk.
    pub fn new(script: Pin<Box<dyn Future<Output = R>>>, desk: Rc<Desk>) -> Self {
        Self { children: Vec::new(), script, desk }
    }
}

/// Its task points to its call.
struct Child {
    call: Call<'static>,
    task: Option<Task>,
    is_done: Rc<Cell<bool>>,
}

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Takes a script as far as it goes.
    ///
    /// # Safety
    /// What its errands point to is valid.
    pub(super) unsafe fn follow<R>(
        &mut self,
        team: &TeamState,
        Company { children, script, desk }: &mut Company<R>,
        progress: &mut Progress,
    ) -> Outcome<Option<R>> {
        loop {
            if let Poll::Ready(outcome) = script.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return Ok(Some(outcome));
            }
            desk.failure.take().map_or(Ok(()), Err)?;
            for errand in desk.errands.take() {
                // SAFETY: the script keeps the errand's buffers.
                children.push(unsafe { self.adopt(team, errand) }?);
                *progress = Progress::Moved;
            }
            for child in children.iter_mut() {
                // SAFETY: as above.
                match unsafe { self.advance(child.task.as_mut().expect("it was prepared"), 0) }? {
                    Progress::Stuck => continue,
                    Progress::Moved => {}
                    Progress::Finished => child.is_done.set(true),
                }
                *progress = Progress::Moved;
            }
            let before = children.len();
            children
                .extract_if(.., |child| child.is_done.get())
                .for_each(|child| self.dismiss(*child, false));
            if children.len() == before {
                return Ok(None);
            }
        }
    }

    /// Reports each peer that a script waits for.
    pub(super) fn await_company<R>(&mut self, team: &TeamState, company: &mut Company<R>) -> Outcome<()> {
        if company.desk.needs_all.get() {
            self.awaited.extend(team.members.iter().filter(|&peer| peer != self.directory.me));
        }
        let mut tasks = company.children.iter_mut().filter_map(|child| child.task.as_mut());
        tasks.try_for_each(|task| self.gather_awaited(task))
    }

    /// Ends a script, and waits for its claims. If it has failed, the channel of its crew is given.
    pub(super) fn disband<R>(
        &mut self,
        Company { children, script, desk }: Company<R>,
        failed: Option<Channel>,
    ) {
        if let Some(channel) = failed {
            let tasks = children.iter().filter_map(|child| child.task.as_ref());
            let channels: HashSet<_> =
                tasks.map(|task| task.plan.envelope.key.channel).chain([channel]).collect();
            children.into_iter().for_each(|child| self.dismiss(*child, true));
            self.executor.mailbox.discard(|| channels, true);
        }
        drop(script);
        for claim in desk.claims.take() {
            while !(claim.is_released)() && !self.executor.mailbox.transport.inspect(claim.holder).is_gone() {
                std::thread::yield_now();
            }
        }
    }

    /// # Safety
    /// The errand's call is valid.
    unsafe fn adopt(
        &mut self,
        team: &TeamState,
        Errand { members, key, call, is_done }: Errand,
    ) -> Outcome<Box<Child>> {
        let crew = match members == team.members {
            true => std::ptr::from_ref(team),
            false => {
                let (channel, mut crews) = (members.digest(team.channel.derive(5)), team.crews.borrow_mut());
                let crew = match crews.entry(channel) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(place) => {
                        place.insert(Box::new(self.make_team(team.name.clone(), members, channel)?))
                    }
                };
                &raw const **crew
            }
        };
        let (mut child, mut place) = (Box::new(Child { call, task: None, is_done }), MaybeUninit::uninit());
        // SAFETY: the team keeps its crews, the box keeps the call in place, and the task is written on success.
        let mut task =
            unsafe { self.prepare(&*crew, &child.call, &mut place).map(drop).map(|()| place.assume_init()) }?;
        task.resume((key, self.first_step(&task.plan)));
        self.extra(&mut task).is_errand = true;
        child.task = Some(task);
        Ok(child)
    }

    fn dismiss(&mut self, child: Child, has_failed: bool) {
        let Some(mut task) = child.task else { return };
        self.clean_up(&mut task, has_failed);
        self.recycle(&mut task);
    }
}
