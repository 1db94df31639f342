//! Where C meets Rust: pointers are checked, panics are caught, and errors become statuses.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use unisono::settings::LogLevel;
use unisono::{Error, ErrorKind, Result};

use crate::abi::{self, Status};

/// The library that calls us. Each has its habits.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Host {
    OpenMpi,
    OpenShmem,
    Mpich,
    /// It is trusted to handle the errors that it is given.
    #[default]
    Other,
}

/// Who is calling, and how much they want to be told.
#[derive(Clone, Copy)]
pub struct Caller {
    pub host: Host,
    pub log: LogLevel,
}

impl Caller {
    pub const UNKNOWN: Self = Self { host: Host::Other, log: LogLevel::Warn };

    /// Runs the body of an exported function.
    #[inline(always)]
    pub fn serve(self, body: impl FnOnce() -> Result<Status>) -> Status {
        match catch_unwind(AssertUnwindSafe(body)) {
            Ok(Ok(status)) => status,
            Ok(Err(error)) => self.report(&error),
            Err(_) => self.report(&Error::new(ErrorKind::System, "an internal error; please report it")),
        }
    }

    /// The status for an error, whose words go to standard error.
    ///
    /// MPI libraries drop the errors of non-blocking calls, and answer others by running the collective
    /// again on this rank alone. Either gives wrong data or a hang, so under them the process ends here.
    /// What is merely unsupported is so on every rank, and they all fall back together.
    #[cold]
    pub fn report(self, error: &Error) -> Status {
        if error.kind() == ErrorKind::Unsupported {
            let level = if self.host == Host::Other { LogLevel::Error } else { LogLevel::Info };
            unisono::log(self.log, level, error);
        } else if self.host == Host::Other {
            unisono::log(self.log, LogLevel::Error, error);
        } else {
            unisono::log(LogLevel::Error, LogLevel::Error, format_args!("{error}; ending the job"));
            // SAFETY: both are always valid. Exit handlers are skipped, since they may call collectives.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(1);
            }
        }
        match error.kind() {
            ErrorKind::Unsupported => abi::ERR_NOT_SUPPORTED,
            ErrorKind::InvalidArgument | ErrorKind::Mismatch => abi::ERR_INVALID_PARAM,
            ErrorKind::TimedOut => abi::ERR_TIMED_OUT,
            ErrorKind::PeerLost => abi::ERR_IO_ERROR,
            ErrorKind::System => abi::ERR_NO_RESOURCE,
            _ => abi::ERR_NO_MESSAGE,
        }
    }
}

/// Something that C holds by a pointer.
pub trait Handle: Sized {
    /// What `ucc.h` calls the argument.
    const NAME: &'static str;

    fn caller(&self) -> Caller;

    /// Runs the body of an exported function that takes this handle.
    ///
    /// # Safety
    /// The pointer is null or a live handle.
    #[inline(always)]
    unsafe fn serve(handle: *const Self, body: impl FnOnce(&Self) -> Result<Status>) -> Status {
        // SAFETY: the caller's promise.
        match unsafe { borrow(handle, Self::NAME) } {
            Ok(handle) => handle.caller().serve(|| body(handle)),
            Err(error) => Caller::UNKNOWN.report(&error),
        }
    }

    /// Frees a handle that came from [`hand_out`].
    ///
    /// # Safety
    /// As for [`Handle::serve`], and it is not used again.
    unsafe fn destroy(handle: *mut Self) -> Status {
        // SAFETY: the caller's promise.
        let caller = unsafe { handle.as_ref() }.map_or(Caller::UNKNOWN, Self::caller);
        caller.serve(|| {
            require(handle, Self::NAME)?;
            // SAFETY: as above.
            drop(unsafe { Box::from_raw(handle) });
            Ok(abi::OK)
        })
    }
}

#[inline(always)]
pub fn require<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() { Err(is_null(name)) } else { Ok(()) }
}

#[cold]
pub fn is_null(name: &str) -> Error {
    Error::invalid(format_args!("the argument {name} is NULL"))
}

/// # Safety
/// The pointer is null, or valid for `'a`.
#[inline(always)]
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| is_null(name))
}

/// # Safety
/// The pointer is null, or valid and unaliased for `'a`.
pub unsafe fn borrow_mut<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_mut() }.ok_or_else(|| is_null(name))
}

/// # Safety
/// The pointer is null, or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// Makes a value, and gives it to C through an output argument.
///
/// # Safety
/// `out` is null or writable.
pub unsafe fn hand_out<T>(out: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> Result<Status> {
    require(out, name)?;
    // SAFETY: the caller's promise.
    unsafe { out.write(Box::into_raw(Box::new(make()?))) };
    Ok(abi::OK)
}

/// Sets each field of an attribute structure that its mask asks for.
macro_rules! fill_attributes {
    ($attributes:ident { $($bit:ident => $field:ident = $value:expr,)* }) => {
        $(if $attributes.mask & $crate::abi::$bit != 0 {
            $attributes.$field = $value;
        })*
    };
}
pub(crate) use fill_attributes;

#[unsafe(no_mangle)]
extern "C" fn ucc_status_string(status: Status) -> *const c_char {
    let words = match status {
        abi::OK => c"Success",
        abi::INPROGRESS => c"In progress",
        abi::OPERATION_INITIALIZED => c"Initialized, and not yet posted",
        abi::ERR_NOT_SUPPORTED => c"Not supported",
        abi::ERR_NOT_IMPLEMENTED => c"Not implemented",
        abi::ERR_INVALID_PARAM => c"Invalid parameter, or ranks that disagree",
        abi::ERR_NO_MEMORY => c"Out of memory",
        abi::ERR_NO_RESOURCE => c"The system refused a resource",
        abi::ERR_NO_MESSAGE => c"Failed; see standard error",
        abi::ERR_NOT_FOUND => c"Not found",
        abi::ERR_TIMED_OUT => c"Timed out",
        abi::ERR_IO_ERROR => c"A peer was lost",
        _ => c"Unknown status",
    };
    words.as_ptr()
}
