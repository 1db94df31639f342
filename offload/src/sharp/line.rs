//! How the thread that sets SHARP up asks the opening script for collectives. All data is copied, so
//! either side may go at any time.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::{ptr, slice};

use unisono_core::{Error, ErrorKind, Result};

/// A collective of the crew. The answer is the root's bytes, or those of all members.
pub enum Favour {
    Broadcast { root: usize, bytes: Vec<u8> },
    Allgather(Vec<u8>),
}

/// The thread's end.
pub struct Line {
    rank: usize,
    favours: Sender<Favour>,
    answers: Mutex<Receiver<Vec<u8>>>,
}

/// The script's end. Once it is dropped, every favour fails at once.
pub struct Exchange {
    pub favours: Receiver<Favour>,
    pub answers: Sender<Vec<u8>>,
}

pub fn connect(rank: usize) -> (Line, Exchange) {
    let ((ask, favours), (answers, hear)) = (mpsc::channel(), mpsc::channel());
    (Line { rank, favours: ask, answers: Mutex::new(hear) }, Exchange { favours, answers })
}

impl Line {
    /// Blocks until all members have asked for it.
    pub fn ask(&self, favour: Favour) -> Result<Vec<u8>> {
        let answers = self.answers.lock().map_err(given_up)?;
        self.favours.send(favour).map_err(given_up)?;
        answers.recv().map_err(given_up)
    }

    /// Fails once the script has gone.
    pub fn check(&self) -> Result<()> {
        match self.answers.lock().map_err(given_up)?.try_recv() {
            Err(cause @ TryRecvError::Disconnected) => Err(given_up(cause)),
            _ => Ok(()),
        }
    }
}

fn given_up<E>(_: E) -> Error {
    Error::new(ErrorKind::Aborted, "the members have given up on SHARP")
}

/// # Safety
/// `line` is a [`Line`].
pub unsafe extern "C" fn barrier(line: *const c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { gather(line, -1, ptr::null(), ptr::null_mut(), 0) }
}

/// # Safety
/// `line` is a [`Line`], and the buffer has `len` bytes.
pub unsafe extern "C" fn broadcast(line: *const c_void, buffer: *mut u8, len: c_int, root: c_int) -> c_int {
    // SAFETY: the caller's promise. Only the root's buffer need be initialised, or may be constant.
    unsafe {
        let (line, root) = (&*line.cast::<Line>(), root as usize);
        let is_root = line.rank == root;
        let bytes = if is_root { copy(buffer, len) } else { vec![0; len.max(0) as usize] };
        deliver(line.ask(Favour::Broadcast { root, bytes }), (!is_root).then_some(buffer))
    }
}

/// # Safety
/// `line` is a [`Line`], `mine` has `len` bytes, and the root's `all` has as many for each member.
pub unsafe extern "C" fn gather(
    line: *const c_void,
    root: c_int,
    mine: *const u8,
    all: *mut u8,
    len: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let line = &*line.cast::<Line>();
        deliver(line.ask(Favour::Allgather(copy(mine, len))), (line.rank == root as usize).then_some(all))
    }
}

/// # Safety
/// There are `len` bytes at `start`.
unsafe fn copy(start: *const u8, len: c_int) -> Vec<u8> {
    // SAFETY: the caller's promise.
    if len > 0 { unsafe { slice::from_raw_parts(start, len as usize) }.to_vec() } else { Vec::new() }
}

/// # Safety
/// The place has room for the answer.
unsafe fn deliver(answer: Result<Vec<u8>>, place: Option<*mut u8>) -> c_int {
    let Ok(bytes) = answer else { return -1 };
    if let Some(place) = place {
        // SAFETY: the caller's promise.
        unsafe { place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    0
}
