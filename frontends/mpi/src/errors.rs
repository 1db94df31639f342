//! Turns errors into MPI's codes.

use std::fmt::Display;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use unisono::settings::LogLevel;
use unisono::{Error, ErrorKind};

use crate::abi::{Class, Code, Handle, LONGEST_ERROR};
use crate::boundary::Detour;
use crate::job::Job;
use crate::mpi::{self, ask, check};

/// MPI never frees a code, so after this many a bare class must do.
const MOST_CODES: u32 = 128;

/// Why a collective is not carried out.
pub enum Refusal {
    /// It is MPI's, for a reason that holds on every rank.
    Declined(&'static str),
    Failed(Class, Error),
    /// It must be read again, in full.
    Unusual,
}

impl Refusal {
    #[cold]
    pub fn invalid(class: Class, message: impl Display) -> Self {
        Self::Failed(class, Error::invalid(message))
    }
}

impl From<Error> for Refusal {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(class_of(&error), error)
    }
}

pub fn class_of(error: &Error) -> Class {
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::Mismatch => Class::Arg,
        _ => Class::Other,
    }
}

impl Job {
    /// For the handler of that communicator.
    #[cold]
    pub fn raise(&self, comm: Handle, class: Class, error: &Error) -> Detour {
        let code = self.code_for(class, error);
        Detour::Raise { comm, code, returns: code }
    }

    /// A code of that class, for which `MPI_Error_string` gives the error's words. Where it may not give them all,
    /// or the job is likely to end before the program asks, they also go to standard error.
    pub fn code_for(&self, class: Class, error: &Error) -> Code {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (class, words) = (self.abi.class(class), format!("unisono: {error}"));
        let has_room =
            MADE.fetch_update(Relaxed, Relaxed, |made| (made < MOST_CODES).then_some(made + 1)).is_ok();
        let code = has_room.then(|| describe(class, &words)).flatten();
        if code.is_none() || words.len() > LONGEST_ERROR || error.kind() != ErrorKind::InvalidArgument {
            unisono::log(self.log, LogLevel::Error, error);
        }
        code.unwrap_or(class)
    }
}

/// `None` if MPI cannot add a code to a class of its own.
fn describe(class: Code, words: &str) -> Option<Code> {
    let text: Vec<u8> = words.bytes().take(LONGEST_ERROR).chain([0]).collect();
    // SAFETY: MPI is initialised while there is a job, and the text ends in a zero.
    unsafe {
        let code = ask("", |code| mpi::Add_error_code(class, code)).ok()?;
        check(mpi::Add_error_string(code, text.as_ptr()), "").ok()?;
        (ask("", |found| mpi::Error_class(code, found)).ok()? == class).then_some(code)
    }
}
