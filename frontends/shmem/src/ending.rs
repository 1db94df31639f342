//! `shmem_global_exit`, which ends PEs that may never call the library again.
//!
//! Each PE has a few words that the others can write, and a thread that looks at them. A launcher kills the
//! whole job when one PE fails, so no PE ends before all have flushed their streams.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use unisono::{Error, Multi, Result, Team, Window, launch};

const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// For a PE that is stopped or lost, and so never answers.
const PATIENCE: Duration = Duration::from_secs(3);

/// A PE's words. Each is zero until it has been said.
#[derive(Clone, Copy)]
enum Word {
    /// The job is ending, with the status in the low half.
    Notice,
    Flushed,
    AllFlushed,
}

const SAID: u64 = 1 << 32;

struct Board {
    words: Window<u64, Multi>,
    size: u32,
}

struct Watch {
    board: Arc<Board>,
    watcher: JoinHandle<()>,
    /// Dropping it stops the watcher.
    leash: Sender<()>,
}

static WATCH: Mutex<Option<Watch>> = Mutex::new(None);
static HAS_CALLED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Flushes as `exit` does, and leaves the streams unbuffered. `fflush` would wait for a thread that is reading.
    fn fcloseall() -> c_int;
}

pub fn set_up(world: &Team<Multi>) -> Result<()> {
    let words = world.window(Word::AllFlushed as usize + 1)?;
    let board = Arc::new(Board { words, size: world.size() });
    let ((leash, tug), watched) = (mpsc::channel(), Arc::clone(&board));
    let watcher = unisono_memory::spawn_quietly("unisono-exit", move || {
        while tug.recv_timeout(BETWEEN_LOOKS) == Err(RecvTimeoutError::Timeout) {
            let Some(status) = watched.notice() else { continue };
            // The PE that gave notice runs its exit handlers, unless it is stuck on the way there.
            if watched.flush_and_wait() && has_called() {
                return;
            }
            leave(status);
        }
    });
    let watcher = watcher.map_err(|cause| Error::system("start a thread", cause))?;
    *WATCH.lock().unwrap_or_else(PoisonError::into_inner) = Some(Watch { board, watcher, leash });
    Ok(())
}

pub fn tear_down() -> Result<()> {
    let watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner).take();
    let Some(Watch { board, watcher, leash }) = watch else { return Ok(()) };
    drop(leash);
    watcher.join().ok();
    Arc::into_inner(board).map_or(Ok(()), |board| board.words.close())
}

pub fn global_exit(status: c_int) -> Result<()> {
    HAS_CALLED.store(true, Relaxed);
    if let Some(board) = board() {
        board.give_notice(status);
    }
    // SAFETY: it is always valid.
    unsafe { libc::exit(status) }
}

/// Whether this PE has called `shmem_global_exit`, and so waits for no other.
pub fn has_called() -> bool {
    HAS_CALLED.load(Relaxed)
}

/// Ends the process if the job is ending. Errors are then to be expected, and are not worth a word.
pub fn follow_notice() {
    if let Some(board) = board()
        && let Some(status) = board.notice()
    {
        board.flush_and_wait();
        leave(status);
    }
}

fn board() -> Option<Arc<Board>> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|watch| Arc::clone(&watch.board))
}

/// Exit handlers are skipped, since they would free what the program's threads are still using.
fn leave(status: c_int) -> ! {
    // A second thread must not cut the first one's farewell short.
    static FAREWELL: Once = Once::new();
    FAREWELL.call_once(|| launch::leave(status));
    // SAFETY: it is always valid.
    unsafe { libc::_exit(status) }
}

impl Board {
    /// Another thread may be using the context, so the watcher touches only these.
    fn own(&self, word: Word) -> &AtomicU64 {
        &self.words.own().expect("the words are in host memory")[word as usize]
    }

    fn notice(&self) -> Option<c_int> {
        Some(self.own(Word::Notice).load(Acquire)).filter(|&notice| notice != 0).map(|notice| notice as c_int)
    }

    fn flush(&self) {
        // SAFETY: glibc leaves the streams open.
        unsafe { fcloseall() };
        self.own(Word::Flushed).store(SAID, Release);
    }

    /// False if the PE that gave notice has not been heard from again.
    fn flush_and_wait(&self) -> bool {
        self.flush();
        wait_for(Instant::now() + 2 * PATIENCE, || self.own(Word::AllFlushed).load(Acquire) != 0)
    }

    /// Errors are ignored, because a PE that is lost has ended already.
    fn give_notice(&self, status: c_int) {
        self.tell_all(Word::Notice, SAID | u64::from(status.cast_unsigned()));
        self.flush();
        let (deadline, mut flushed) = (Instant::now() + PATIENCE, [0]);
        for pe in 0..self.size {
            wait_for(deadline, || {
                self.words.get(pe, Word::Flushed as usize, &mut flushed).is_err() || flushed != [0]
            });
        }
        self.tell_all(Word::AllFlushed, SAID);
    }

    fn tell_all(&self, word: Word, value: u64) {
        (0..self.size).for_each(|pe| _ = self.words.put(pe, word as usize, &[value]));
        (0..self.size).for_each(|pe| _ = self.words.flush_to(pe));
    }
}

fn wait_for(deadline: Instant, mut is_so: impl FnMut() -> bool) -> bool {
    while !is_so() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
