//! Where C meets Rust: functions are exported and forwarded, and panics are caught.
//!
//! An error handler may throw or jump. So MPI's own version of a call, and a handler, run only after all that is ours
//! has been dropped.

use std::panic::{AssertUnwindSafe, catch_unwind};

use unisono::settings::LogLevel;

use crate::abi::{Class, Code, Handle};
use crate::library;

/// Why a call does not simply return.
pub enum Detour {
    /// It is MPI's.
    Pass,
    /// The communicator's handler gets `code`, and then the caller gets `returns`.
    Raise { comm: Handle, code: Code, returns: Code },
}

pub type Served = Result<Code, Detour>;

/// Calls the MPI library's `PMPI_` function of that name.
macro_rules! forward {
    ([$($name:expr),*] $($argument:ident: $type:ty),*) => {{
        static FUNCTION: $crate::library::Function =
            $crate::library::Function::new(concat!("PMPI_", $($name,)* "\0"));
        type Signature = unsafe extern "C-unwind" fn($($type),*) -> $crate::abi::Code;
        match FUNCTION.address() {
            Some(address) => std::mem::transmute::<*mut std::ffi::c_void, Signature>(address)($($argument),*),
            None => $crate::boundary::is_missing(concat!("MPI_", $($name),*)),
        }
    }};
}

/// Defines `MPI_X` and `PMPI_X`. The body gets a closure that passes the call on.
macro_rules! export {
    ($([$($name:expr),*] ($($argument:ident: $type:ty),*) |$pass:ident| $body:expr;)*) => {$(
        const _: () = {
            unsafe extern "C-unwind" fn serve($($argument: $type),*) -> $crate::abi::Code {
                // SAFETY: MPI's rules.
                unsafe {
                    let $pass = || forward!([$($name),*] $($argument: $type),*);
                    $body
                }
            }
            #[unsafe(export_name = concat!("MPI_", $($name),*))]
            unsafe extern "C-unwind" fn profiled($($argument: $type),*) -> $crate::abi::Code {
                // SAFETY: MPI's rules.
                unsafe { serve($($argument),*) }
            }
            #[unsafe(export_name = concat!("PMPI_", $($name),*))]
            unsafe extern "C-unwind" fn unprofiled($($argument: $type),*) -> $crate::abi::Code {
                // SAFETY: MPI's rules.
                unsafe { serve($($argument),*) }
            }
        };
    )*};
}

/// [`export`]s a function whose body gets the job, and yields a [`Served`]. While there is no job, the call is MPI's.
/// What follows `else` may hand it to another of MPI's functions, and then yields that one's result.
macro_rules! intercept {
    ($([$($name:expr),*] ($($argument:ident: $type:ty),*) |$job:ident| $body:expr $(, else $other:expr)?;)*) => {
        export! {$(
            [$($name),*] ($($argument: $type),*) |pass| {
                use $crate::boundary::Detour;
                $(let pass = || $other.unwrap_or_else(pass);)?
                let Some($job) = $crate::job::Job::get() else { return pass() };
                match $crate::boundary::guard(#[inline(always)] || $body) {
                    Ok(code) => code,
                    Err(Detour::Pass) => pass(),
                    Err(Detour::Raise { comm, code, returns }) => {
                        $crate::mpi::Comm_call_errhandler(comm, code);
                        returns
                    }
                }
            };
        )*}
    };
}

/// A panic ends the process, since peers may be in the middle of a call with it.
#[inline(always)]
pub fn guard<T>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| end_process("an internal error; please report it"))
}

#[cold]
pub fn end_process(cause: impl std::fmt::Display) -> ! {
    unisono::log(LogLevel::Error, LogLevel::Error, format_args!("{cause}; ending the job"));
    // SAFETY: both are always valid. Exit handlers are skipped, since they may call collectives.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(1)
    }
}

/// A program finds a function here that its MPI is too old to have.
#[cold]
pub fn is_missing(name: &str) -> Code {
    if !library::has(c"PMPI_Comm_rank") {
        end_process(format_args!("the program calls {name}, but has loaded no MPI library"));
    }
    unisono::log(
        LogLevel::Error,
        LogLevel::Error,
        format_args!("this call of {name} is MPI's, which lacks it"),
    );
    library::recognise().as_ref().map_or(-1, |abi| abi.class(Class::Unsupported))
}
