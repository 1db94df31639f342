//! Finds the MPI library that the program has loaded, and tells which it is.

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libloading::os::unix::{Library, RTLD_LAZY};

use crate::abi::{self, Abi, LONGEST_TEXT, SUCCESS};
use crate::mpi;

/// A function of the MPI library, which is looked up when it is first called.
pub struct Function {
    /// It ends in a zero.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Function {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    #[inline(always)]
    pub fn address(&self) -> Option<*mut c_void> {
        Some(self.address.load(Relaxed)).filter(|known| !known.is_null()).or_else(|| self.look_up())
    }

    #[cold]
    fn look_up(&self) -> Option<*mut c_void> {
        symbol(CStr::from_bytes_with_nul(self.name.as_bytes()).ok()?)
            .inspect(|&address| self.address.store(address, Relaxed))
    }
}

/// The address of something in the MPI library, or in one that it needs.
pub fn symbol(name: &CStr) -> Option<*mut c_void> {
    static MPI: OnceLock<Library> = OnceLock::new();
    // A failure is not kept, since the program may yet load one.
    let library = MPI.get().or_else(|| find().map(|found| MPI.get_or_init(|| found)))?;
    symbol_in(library, name)
}

fn symbol_in(library: &Library, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: only its address is taken.
    unsafe { library.get::<*mut c_void>(name) }.ok().map(|symbol| symbol.into_raw())
}

/// `RTLD_NEXT` would miss a library that an interpreter has opened for one module alone.
fn find() -> Option<Library> {
    let open = |name: CString| {
        // SAFETY: it is loaded already, so no initialiser runs.
        unsafe { Library::open(Some(OsStr::from_bytes(name.as_bytes())), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
    };
    // This library lacks that function, and a tool has only its `MPI_` name.
    let mut libraries = loaded_libraries().into_iter().filter(|name| !name.is_empty()).filter_map(open);
    let function = libraries.find_map(|library| symbol_in(&library, c"PMPI_Comm_rank"))?;
    // What was opened may only need MPI, and need this library first.
    // SAFETY: zeros are a valid `Dl_info`, and the name that `dladdr` gives is a C string.
    unsafe {
        let mut place: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(function, &mut place) != 0)
            .then(|| CStr::from_ptr(place.dli_fname).into())
            .and_then(open)
    }
}

fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library, and passes on the pointer given below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).into()) };
        0
    }
    let mut names = Vec::new();
    // SAFETY: the list outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}

/// The library's binary interface, or else its description of itself.
pub fn recognise() -> &'static Result<Abi, String> {
    static ABI: OnceLock<Result<Abi, String>> = OnceLock::new();
    ABI.get_or_init(|| {
        let ([mut major, mut minor, mut len], mut version) = ([0; 3], [0; LONGEST_TEXT]);
        // SAFETY: both may be called at any time, and write only these.
        unsafe {
            if has(c"PMPI_Abi_get_version")
                && mpi::Abi_get_version(&mut major, &mut minor) == SUCCESS
                && major == 1
            {
                return Ok(abi::STANDARD);
            }
            if has(c"PMPI_Get_library_version") {
                mpi::Get_library_version(version.as_mut_ptr(), &mut len);
            }
        }
        // The linker may have moved a variable into the program.
        let variable = |name: &CStr| symbol_in(&Library::this(), name).or_else(|| symbol(name));
        let version = mpi::text(&version);
        let is_mpich = ["MPICH", "MVAPICH", "Intel(R) MPI"].iter().any(|name| version.contains(name));
        let open_mpi = Abi::open_mpi(|name| variable(name).map(|address| address.expose_provenance()));
        open_mpi.or(is_mpich.then_some(abi::MPICH)).ok_or(version)
    })
}

pub fn has(name: &CStr) -> bool {
    symbol(name).is_some()
}
