//! Builds the stand-in for `libxpmem.so.0`, and hands out the memory that it exports.

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::process::{self, Command};
use std::sync::OnceLock;
use std::{env, fs, mem, slice};

/// Where the library is, or why it cannot be built.
pub fn directory() -> Result<String, String> {
    static BUILT: OnceLock<Result<String, String>> = OnceLock::new();
    BUILT.get_or_init(build).clone()
}

fn build() -> Result<String, String> {
    let directory = format!("{}/xpmem-{}", env!("CARGO_TARGET_TMPDIR"), env::consts::ARCH);
    // A rank's test has built it already.
    if testkit::is_rank() {
        return Ok(directory);
    }
    fs::create_dir_all(&directory).unwrap();
    let cross = env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER");
    let compiler = cross.ok().filter(|_| cfg!(target_arch = "aarch64")).unwrap_or("cc".to_owned());
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/harness/xpmem.c");
    // Another test process may be loading the library, so it is replaced in one step.
    let draft = format!("{directory}/draft-{}", process::id());
    let flags = ["-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC", "-o", &draft];
    let status = Command::new(&compiler).args(flags).arg(source).status();
    assert!(status.map_err(|cause| format!("cannot run {compiler}: {cause}"))?.success());
    fs::rename(draft, format!("{directory}/libxpmem.so.0")).unwrap();
    Ok(directory)
}

/// # Safety
/// `F` is the type of a pointer to that function.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the names are C strings, the library is never unloaded, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(libc::dlopen(c"libxpmem.so.0".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert!(!address.is_null(), "the stand-in is not loaded");
        mem::transmute_copy::<*mut c_void, F>(&address)
    }
}

/// Memory that peers can attach.
pub struct Buffer(*mut u8, usize);

impl Buffer {
    pub fn new(len: usize) -> Self {
        // SAFETY: this is its signature in xpmem.c.
        let base = unsafe { function::<extern "C" fn(usize) -> *mut u8>(c"standin_allocate") }(len);
        assert!(!base.is_null(), "the arena is full");
        Self(base, len)
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are mapped and initialised, and are ours until the drop.
        unsafe { slice::from_raw_parts_mut(self.0, self.1) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is its signature in xpmem.c.
        unsafe { function::<extern "C" fn()>(c"standin_free")() };
    }
}

/// Makes peers' reads of this process's buffers raise SIGBUS, as they do when real pages are unmapped.
///
/// # Safety
/// This process does not touch its buffers again.
pub unsafe fn unmap_all() {
    // SAFETY: this is its signature in xpmem.c.
    unsafe { function::<extern "C" fn()>(c"standin_unmap_all")() };
}
