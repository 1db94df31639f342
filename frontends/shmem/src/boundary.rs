//! Where C meets Rust: pointers are checked, and an error or a panic ends the job.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;

use unisono::settings::LogLevel;
use unisono::{Error, ErrorKind, Result};

use crate::{ending, state};

/// The name of a routine, in one register.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Name(*const c_char);

impl Name {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name.as_ptr())
    }
}

/// What a function may return for the C result `C`.
pub trait Answer<C> {
    fn for_c(self) -> C;
}

impl<C> Answer<C> for C {
    #[inline(always)]
    fn for_c(self) -> C {
        self
    }
}

impl Answer<c_int> for () {
    fn for_c(self) -> c_int {
        0
    }
}

impl Answer<c_int> for bool {
    fn for_c(self) -> c_int {
        self.into()
    }
}

/// Runs the body of an exported function.
#[inline(always)]
pub fn serve<C, A: Answer<C>>(routine: Name, body: impl FnOnce() -> Result<A>) -> C {
    let guard = EndOnPanic(routine);
    let outcome = body();
    std::mem::forget(guard);
    match outcome {
        Ok(answer) => answer.for_c(),
        Err(error) => end_job(routine, error),
    }
}

/// Keeps a panic from crossing into C.
struct EndOnPanic(Name);

impl Drop for EndOnPanic {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        end_job(self.0, Error::new(ErrorKind::System, "an internal error; please report it"))
    }
}

/// Most routines cannot return an error, and programs do not look at the results of the others.
#[cold]
#[inline(never)]
fn end_job(routine: Name, error: Error) -> ! {
    ending::follow_notice();
    // SAFETY: a name is made from a static C string.
    let routine = unsafe { CStr::from_ptr(routine.0) }.to_string_lossy();
    let me = state::pe().map_or(String::new(), |pe| format!("PE {}: ", pe.world.rank()));
    unisono::log(LogLevel::Error, LogLevel::Error, format_args!("{me}{routine}: {error}; ending the job"));
    // SAFETY: both are always valid. Exit handlers are skipped, since they may call collectives.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(1)
    }
}

/// An error about the argument that the specification calls `name`.
#[cold]
#[inline(never)]
pub fn bad_argument(name: &str, complaint: impl Display) -> Error {
    Error::invalid(format_args!("the argument {name}: {complaint}"))
}

/// Says which argument an error is about.
pub trait About {
    fn about(self, name: &str) -> Self;
}

impl<T> About for Result<T> {
    #[inline(always)]
    fn about(self, name: &str) -> Self {
        self.map_err(|error| blame(name, error))
    }
}

#[cold]
#[inline(never)]
fn blame(name: &str, error: Error) -> Error {
    error.within(format_args!("the argument {name}"))
}

#[inline(always)]
pub fn require<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() { Err(is_null(name)) } else { Ok(()) }
}

#[cold]
#[inline(never)]
fn is_null(name: &str) -> Error {
    bad_argument(name, "it is NULL")
}

/// Gives C a value through an output argument.
///
/// # Safety
/// `out` is null or writable.
pub unsafe fn give<T>(out: *mut T, name: &str, value: T) -> Result<()> {
    require(out, name)?;
    // SAFETY: the caller's promise.
    unsafe { out.write(value) };
    Ok(())
}

/// The bytes in `count` elements, where `name` is the argument that counts them.
#[inline(always)]
pub fn bytes_of<T>(count: usize, name: &str) -> Result<usize> {
    if count <= isize::MAX as usize / size_of::<T>() {
        Ok(count * size_of::<T>())
    } else {
        Err(too_many(count, size_of::<T>(), name))
    }
}

#[cold]
#[inline(never)]
fn too_many(count: usize, size: usize, name: &str) -> Error {
    bad_argument(name, format_args!("{count} elements of size {size} overflow an address"))
}
