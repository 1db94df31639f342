//! libibverbs, loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::sync::OnceLock;

use unisono_core::{Error, Result};

use crate::sys::*;

type RegDmabufMr = unsafe extern "C" fn(*mut Pd, u64, usize, u64, c_int, c_int) -> *mut Mr;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(crate) struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Libraries from before 2021 lack it.
            is_fork_initialized: Option<unsafe extern "C" fn() -> c_int>,
            /// They lack this too.
            pub reg_dmabuf_mr: Option<RegDmabufMr>,
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: these are the signatures in verbs.h, and the library stays loaded beside them. Many
            // names also have a version 1.0 with other layouts, but dlsym picks the default one, as a linker does.
            unsafe {
                let loaded = libloading::Library::new("libibverbs.so.1")?;
                Ok(Library {
                    $($name: *loaded.get(concat!("ibv_", stringify!($name)))?,)*
                    is_fork_initialized: loaded.get("ibv_is_fork_initialized").ok().map(|symbol| *symbol),
                    reg_dmabuf_mr: loaded.get("ibv_reg_dmabuf_mr").ok().map(|symbol| *symbol),
                    _loaded: loaded,
                })
            }
        }
    };
}

functions! {
    get_device_list(*mut c_int) -> *mut *mut Device;
    free_device_list(*mut *mut Device);
    open_device(*mut Device) -> *mut Context;
    close_device(*mut Context) -> c_int;
    query_device(*mut Context, *mut DeviceAttr) -> c_int;
    query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    query_gid(*mut Context, u8, c_int, *mut u128) -> c_int;
    query_pkey(*mut Context, u8, c_int, *mut u16) -> c_int;
    alloc_pd(*mut Context) -> *mut Pd;
    dealloc_pd(*mut Pd) -> c_int;
    reg_mr(*mut Pd, *mut c_void, usize, c_uint) -> *mut Mr;
    dereg_mr(*mut Mr) -> c_int;
    create_comp_channel(*mut Context) -> *mut CompChannel;
    destroy_comp_channel(*mut CompChannel) -> c_int;
    create_cq(*mut Context, c_int, *mut c_void, *mut CompChannel, c_int) -> *mut Cq;
    destroy_cq(*mut Cq) -> c_int;
    get_cq_event(*mut CompChannel, *mut *mut Cq, *mut *mut c_void) -> c_int;
    ack_cq_events(*mut Cq, c_uint);
    create_srq(*mut Pd, *mut SrqInitAttr) -> *mut Srq;
    destroy_srq(*mut Srq) -> c_int;
    create_qp(*mut Pd, *mut QpInitAttr) -> *mut Qp;
    modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    destroy_qp(*mut Qp) -> c_int;
    create_ah(*mut Pd, *mut AhAttr) -> *mut Ah;
    destroy_ah(*mut Ah) -> c_int;
    attach_mcast(*mut Qp, *const u128, u16) -> c_int;
    detach_mcast(*mut Qp, *const u128, u16) -> c_int;
    wc_status_str(u32) -> *const c_char;
}

pub(crate) fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
    LIBRARY
        .get_or_init(|| load().map_err(|error| missing("libibverbs", &error)))
        .as_ref()
        .map_err(Error::clone)
}

/// The error for a library of rdma-core's that cannot be loaded.
pub(crate) fn missing(name: &str, error: &libloading::Error) -> Error {
    let cause = std::error::Error::source(error).map_or(error.to_string(), ToString::to_string);
    Error::system(format_args!("load {name}"), format_args!("{cause}; install rdma-core"))
}

/// Most calls return zero or an error's number, but some return -1 and set `errno`.
#[inline]
pub(crate) fn checked(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        code => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// The library's words for the status of a completion.
pub fn status_text(status: u32) -> String {
    // SAFETY: it returns a static string, whatever the number.
    let text = library().map(|library| unsafe { CStr::from_ptr((library.wc_status_str)(status)) });
    text.map_or(format!("status {status}"), |text| text.to_string_lossy().into_owned())
}

/// Whether registered pages stay with the parent after a fork: the kernel sees to it from Linux 5.12 on,
/// and the library does if `RDMAV_FORK_SAFE` is set.
pub fn fork_is_safe() -> bool {
    let status = library().ok().and_then(|library| library.is_fork_initialized);
    // SAFETY: it only reads the library's state.
    status.is_some_and(|status| unsafe { status() } != FORK_DISABLED)
}
