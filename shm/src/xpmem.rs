//! XPMEM, which maps another process's memory into this one. Its library is loaded at run time.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use unisono_core::{Error, Result};
use unisono_memory::Registration;

use crate::fault::Watch;

const READ_ONLY: c_int = 1;
const PERMIT_BY_MODE: c_int = 1;
const OWNER_MAY_READ: usize = 0o400;

#[repr(C)]
struct Place {
    permit: i64,
    offset: i64,
}

struct Library {
    make: unsafe extern "C" fn(*mut c_void, usize, c_int, *mut c_void) -> i64,
    remove: unsafe extern "C" fn(i64) -> c_int,
    get: unsafe extern "C" fn(i64, c_int, c_int, *mut c_void) -> i64,
    release: unsafe extern "C" fn(i64) -> c_int,
    attach: unsafe extern "C" fn(Place, usize, *mut c_void) -> *mut c_void,
    detach: unsafe extern "C" fn(*mut c_void) -> c_int,
    _loaded: libloading::Library,
}

fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
    // SAFETY: these are the signatures in xpmem.h, and the library stays loaded beside them.
    let load = || unsafe {
        let loaded = libloading::Library::new("libxpmem.so.0")?;
        Ok(Library {
            make: *loaded.get("xpmem_make")?,
            remove: *loaded.get("xpmem_remove")?,
            get: *loaded.get("xpmem_get")?,
            release: *loaded.get("xpmem_release")?,
            attach: *loaded.get("xpmem_attach")?,
            detach: *loaded.get("xpmem_detach")?,
            _loaded: loaded,
        })
    };
    let explain = |error: libloading::Error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        Error::system("load XPMEM", cause)
    };
    LIBRARY.get_or_init(|| load().map_err(explain)).as_ref().map_err(Error::clone)
}

/// XPMEM's calls all return -1 and set `errno`.
fn checked(result: i64, action: &str) -> Result<i64> {
    if result == -1 { Err(Error::system(action, io::Error::last_os_error())) } else { Ok(result) }
}

/// This process's whole address space, readable by processes of the same user.
pub struct Segment {
    library: &'static Library,
    id: i64,
}

impl Segment {
    pub fn export() -> Result<Self> {
        let library = library()?;
        // SAFETY: a null address with the largest size means everything, and the mode is passed by value.
        let id =
            unsafe { (library.make)(std::ptr::null_mut(), usize::MAX, PERMIT_BY_MODE, OWNER_MAY_READ as _) };
        Ok(Self { library, id: checked(id, "export memory through /dev/xpmem")? })
    }

    pub fn id(&self) -> u64 {
        self.id as u64
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the segment is ours.
        unsafe { (self.library.remove)(self.id) };
    }
}

/// Leave to attach parts of a peer's segment.
pub struct Permit {
    library: &'static Library,
    id: i64,
}

impl Permit {
    pub fn get(segment: u64) -> Result<Arc<Self>> {
        let library = library()?;
        // SAFETY: the kernel checks the id, and this kind of permit takes no value.
        let id = unsafe { (library.get)(segment as i64, READ_ONLY, PERMIT_BY_MODE, std::ptr::null_mut()) };
        Ok(Arc::new(Self { library, id: checked(id, "open a peer's XPMEM segment")? }))
    }

    /// Attaches a range of the peer's addresses that starts on a page boundary.
    pub fn attach(self: &Arc<Self>, range: Range<u64>) -> Result<Attachment> {
        let (place, len) =
            (Place { permit: self.id, offset: range.start as i64 }, (range.end - range.start) as usize);
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let address = unsafe { (self.library.attach)(place, len, std::ptr::null_mut()) };
        let start = checked(address as i64, "attach a peer's memory through XPMEM")? as usize;
        let attached = Attached { permit: Arc::clone(self), start };
        Ok(Attachment { watch: Watch::new(start..start + len)?, attached })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // SAFETY: the permit is ours, and each attachment keeps it alive.
        unsafe { (self.library.release)(self.id) };
    }
}

/// A peer's pages. The kernel keeps them in step with the peer's own mappings.
pub struct Attachment {
    watch: Watch,
    attached: Attached,
}

struct Attached {
    permit: Arc<Permit>,
    start: usize,
}

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: the attachment is ours, and nothing reads it any more.
        unsafe { (self.permit.library.detach)(self.start as _) };
    }
}

impl Registration for Attachment {
    fn address(&self) -> *const u8 {
        self.attached.start as _
    }

    fn is_intact(&self) -> bool {
        !self.watch.has_faulted()
    }
}
