//! Calls a collective on a rank's buffers in any [`Mode`], by the interface that the C front ends use.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::task::Poll;

use unisono::raw::{Call, Task};
use unisono::{Result, Team};

use super::buffers::Buffers;
use super::manner::Mode;
use super::overlap::Work;

pub struct Requests<'a> {
    team: &'a Team,
    mode: Mode,
    /// One for each root, since a persistent request keeps its own.
    slots: Vec<UnsafeCell<Slot<'a>>>,
    /// Absent on a GPU.
    source: Option<NonNull<[u8]>>,
}

/// The task comes first, so that its callback finds the rest.
#[repr(C)]
struct Slot<'a> {
    task: MaybeUninit<Task>,
    is_prepared: bool,
    outcome: Option<Result<()>>,
    call: Call<'a>,
}

impl<'a> Requests<'a> {
    pub fn new(team: &'a Team, buffers: &'a mut Buffers, mode: Mode) -> Self {
        let (call, source) = buffers.call();
        let slot = |root: u32| Slot {
            task: MaybeUninit::uninit(),
            is_prepared: false,
            outcome: None,
            call: Call { root: root.into(), ..call },
        };
        let roots = if call.kind.is_rooted() { team.size() } else { 1 };
        Self { team, mode, slots: (0..roots).map(slot).map(UnsafeCell::new).collect(), source }
    }

    /// Runs the collective to its end. Unless it blocks, `meanwhile` is done between its start and the wait.
    #[inline]
    pub fn run(&self, root: u32, meanwhile: Work) -> Result<()> {
        let slot = self.slots[(root as usize).min(self.slots.len() - 1)].get();
        // SAFETY: the buffers are borrowed exclusively, and no other call is running, since each ends before this
        // returns. While the task is pending, only the fields beside it are touched.
        unsafe {
            if self.mode == Mode::Blocking {
                return self.team.run_call(&(*slot).call);
            }
            if self.mode == Mode::NonBlocking {
                (*slot).release();
            }
            if !(*slot).is_prepared {
                self.team.prepare(&(*slot).call, &mut (*slot).task)?;
                (*slot).is_prepared = true;
            }
            let state = self.team.start(NonNull::new_unchecked(slot).cast(), false, Slot::finish);
            meanwhile.run();
            if let Poll::Ready(outcome) = state {
                return outcome;
            }
            self.team.wait_until(|| (*slot).outcome.is_some());
            (*slot).outcome.take().expect("the wait ended for it")
        }
    }

    /// Writes the source, so that it is in this core's cache and no other's.
    pub fn rewrite(&self) {
        if let Some(source) = self.source {
            // SAFETY: it lies within the buffers, which are borrowed exclusively, and no call is running.
            unsafe { source.cast::<u8>().write_bytes(0, source.len()) };
        }
    }
}

impl Slot<'_> {
    /// # Safety
    /// The task is a slot's.
    unsafe fn finish(task: NonNull<Task>, outcome: Result<()>) {
        // SAFETY: the caller's promise. Callbacks run on the thread that waits for this.
        unsafe { (*task.cast::<Self>().as_ptr()).outcome = Some(outcome) };
    }

    fn release(&mut self) {
        if std::mem::take(&mut self.is_prepared) {
            // SAFETY: it was written, and a task that is running is never borrowed.
            unsafe { self.task.assume_init_drop() };
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
