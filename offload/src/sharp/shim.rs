//! The interface of `shim.c`, and how it and SHARP's library are found.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use unisono_core::{Error, Op, Result, Scalar};

/// The shim knows types and operations by their places in these lists.
pub const SCALARS: [Scalar; 10] = {
    use Scalar::*;
    [I8, I16, I32, I64, U8, U16, U32, U64, F32, F64]
};
pub const OPS: [Op; 6] = [Op::Sum, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor];

/// One of SHARP's objects.
pub type Handle = *mut c_void;

/// Who joins, and how SHARP reaches the others while it sets up.
#[repr(C)]
pub struct Member {
    pub job: u64,
    pub rank: c_int,
    pub size: c_int,
    pub rank_in_node: c_int,
    /// Null leaves the choice to SHARP.
    pub port: *const c_char,
    /// The first argument of each callback.
    pub line: *const c_void,
    pub barrier: unsafe extern "C" fn(*const c_void) -> c_int,
    pub broadcast: unsafe extern "C" fn(*const c_void, *mut u8, c_int, c_int) -> c_int,
    pub gather: unsafe extern "C" fn(*const c_void, c_int, *const u8, *mut u8, c_int) -> c_int,
}

/// What SHARP says that it can do.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Abilities {
    /// A bit for each of [`SCALARS`].
    pub scalars: u32,
    /// A bit for each of [`OPS`].
    pub ops: u32,
    /// 1 if the switches add in a fixed order.
    pub is_reproducible: u32,
    /// 1 if long messages stream through them.
    pub is_streaming: u32,
    /// Otherwise, what one group may have under way.
    pub window_bytes: u32,
}

/// Registered memory.
#[repr(C)]
pub struct Span {
    pub start: *mut u8,
    pub len: usize,
    pub region: Handle,
}

/// A negative status is an error. Collectives work in place, and do not block.
#[repr(C)]
pub struct Shim {
    /// The status of a collective that SHARP does not offer.
    pub unsupported: c_int,
    /// Null, or why the library cannot be used.
    load: unsafe extern "C" fn() -> *const c_char,
    describe: unsafe extern "C" fn(status: c_int) -> *const c_char,
    pub init: unsafe extern "C" fn(&Member, context: &mut Handle) -> c_int,
    pub query: unsafe extern "C" fn(context: Handle, &mut Abilities) -> c_int,
    pub join: unsafe extern "C" fn(context: Handle, &Member, comm: &mut Handle) -> c_int,
    pub pin: unsafe extern "C" fn(context: Handle, *mut u8, len: usize, region: &mut Handle) -> c_int,
    pub allreduce: unsafe extern "C" fn(
        comm: Handle,
        &Span,
        count: usize,
        scalar: usize,
        op: usize,
        request: &mut Handle,
    ) -> c_int,
    pub broadcast: unsafe extern "C" fn(comm: Handle, &Span, root: c_int, request: &mut Handle) -> c_int,
    pub progress: unsafe extern "C" fn(context: Handle) -> c_int,
    /// Frees the request if it is complete.
    pub retire: unsafe extern "C" fn(request: Handle) -> bool,
    pub unpin: unsafe extern "C" fn(context: Handle, region: Handle),
    pub leave: unsafe extern "C" fn(comm: Handle),
    pub finalize: unsafe extern "C" fn(context: Handle),
}

impl Shim {
    /// The shim, with SHARP's library loaded behind it. Both stay until the process ends.
    pub fn get() -> Result<&'static Self, String> {
        static LOADED: LazyLock<Result<&Shim, String>> = LazyLock::new(|| {
            let shim = find()?;
            // SAFETY: it is called once, before all else, and gives null or a string.
            let Some(cause) = (unsafe { text((shim.load)()) }) else { return Ok(shim) };
            Err(format!("cannot load SHARP's library: {cause}; put its folder in LD_LIBRARY_PATH"))
        });
        LOADED.clone()
    }

    /// Puts an error into SHARP's own words.
    pub fn check(&self, action: &str, status: c_int) -> Result<()> {
        if status >= 0 {
            return Ok(());
        }
        // SAFETY: it takes any status, and gives null or a string.
        let words = unsafe { text((self.describe)(status)) }.unwrap_or_default();
        Err(Error::system(action, format_args!("{words} ({status})")))
    }
}

#[cfg(feature = "sharp")]
fn find() -> Result<&'static Shim, String> {
    // SAFETY: `shim.c` defines it as a constant of this layout.
    unsafe extern "C" {
        safe static unisono_sharp_shim_1: Shim;
    }
    Ok(&unisono_sharp_shim_1)
}

/// A site may add the shim to a finished build, as a library.
#[cfg(not(feature = "sharp"))]
fn find() -> Result<&'static Shim, String> {
    // SAFETY: a library of that name is `shim.c`, which runs nothing as it is loaded, and defines a constant
    // of this layout. It is never unloaded.
    let shim = unsafe {
        libloading::Library::new("libunisono_sharp.so").and_then(|library| {
            Box::leak(Box::new(library)).get::<&Shim>("unisono_sharp_shim_1").map(|symbol| *symbol)
        })
    };
    shim.map_err(|_| "this build has no SHARP; set SHARP_HOME, and build with `--features sharp`".into())
}

/// # Safety
/// It is null, or ends with a zero.
unsafe fn text(string: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned())
}
