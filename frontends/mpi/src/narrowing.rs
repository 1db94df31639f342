//! Hands a call with large counts to an MPI that has only the older function.
//!
//! Programs such as mpi4py look for the newer functions at run time, and find this library's.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::ptr::null;
use std::slice;
use std::sync::Mutex;

use unisono::Kind;

use crate::abi::Handle;
use crate::arguments::{Arguments, Buffer, Contents, List};
use crate::job::lock;
use crate::library;
use crate::mpi::{self, ask};

/// MPI may read a request's lists until that ends, which this library does not see. So each is kept, once.
static KEPT: Mutex<BTreeSet<Box<[c_int]>>> = Mutex::new(BTreeSet::new());

/// The lists that matter on this rank, each with its copy. The others may point anywhere.
pub struct Copies(Vec<(*const isize, Box<[c_int]>)>);

impl Copies {
    /// `None` if a number does not fit, or the communicator or the library is unknown.
    ///
    /// # Safety
    /// MPI's rules.
    pub unsafe fn new(
        comm: Handle,
        &Arguments { kind, send, receive, root, .. }: &Arguments,
    ) -> Option<Self> {
        let abi = library::recognise().as_ref().ok()?;
        let comm = Some(abi.handle(comm)).filter(|&comm| comm != abi.comm_null)?;
        // SAFETY: the caller's promise.
        let about = |query: unsafe fn(Handle, *mut c_int) -> _| ask("", |it| unsafe { query(comm, it) }).ok();
        let is_inter = about(mpi::Comm_test_inter)? != 0;
        let is_root = root == if is_inter { abi.root } else { about(mpi::Comm_rank)? };
        let is_remote = is_inter && kind != Kind::ReduceScatterv;
        let len = about(if is_remote { mpi::Comm_remote_size } else { mpi::Comm_size })? as usize;
        let used = [(send, kind.has_source(is_root)), (receive, kind.has_destination(is_root))];
        let used =
            used.into_iter().filter(|&(Buffer(base, _), is_used)| is_used && base.addr() != abi.in_place);
        let copy = |list: *const isize| {
            // SAFETY: as above.
            let numbers = unsafe { slice::from_raw_parts(list, len) }.iter();
            Some((list, numbers.map(|&number| number.try_into().ok()).collect::<Option<_>>()?))
        };
        used.flat_map(|(Buffer(_, contents), _)| large_lists(contents))
            .map(copy)
            .collect::<Option<_>>()
            .map(Self)
    }

    fn of(&self, list: *const isize, outlasts: bool) -> *const c_int {
        let Some((_, copy)) = self.0.iter().find(|(original, _)| *original == list) else { return null() };
        if !outlasts {
            return copy.as_ptr();
        }
        let mut kept = lock(&KEPT);
        kept.insert(copy.clone());
        kept.get(copy).map_or(null(), |kept| kept.as_ptr())
    }
}

fn large_lists(contents: Contents) -> impl Iterator<Item = *const isize> {
    let lists = match contents {
        Contents::Even { .. } => [None, None],
        Contents::Own { counts, .. } => [Some(counts), None],
        Contents::Uneven { counts, displacements, .. } => [Some(counts), displacements],
        Contents::Mixed { counts, displacements, .. } => [Some(counts), Some(displacements)],
    };
    lists.into_iter().filter_map(|list| match list {
        Some(List::Large(numbers)) if !numbers.is_null() => Some(numbers),
        _ => None,
    })
}

/// An argument, and what the older function takes in its place.
pub trait Narrow {
    type Older;

    /// `outlasts` says that the call makes a request.
    fn narrow(self, copies: &Copies, outlasts: bool) -> Self::Older;
}

impl Narrow for isize {
    type Older = c_int;

    /// MPI refuses a negative count, unless that does not matter on this rank.
    fn narrow(self, _: &Copies, _: bool) -> c_int {
        self.try_into().unwrap_or(-1)
    }
}

impl Narrow for *const isize {
    type Older = *const c_int;

    fn narrow(self, copies: &Copies, outlasts: bool) -> *const c_int {
        copies.of(self, outlasts)
    }
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Narrow for $type {
            type Older = Self;

            fn narrow(self, _: &Copies, _: bool) -> Self {
                self
            }
        }
    )*};
}

unchanged!(c_int, Handle, *const c_int, *mut u8, *const c_void, *mut c_void);
