//! What we use of `pmix.h`. A test compares it with the installed header.

use std::ffi::{CStr, c_char, c_int, c_void};

pub const SUCCESS: c_int = 0;
pub const OPERATION_SUCCEEDED: c_int = -157;
pub const MAX_NSLEN: usize = 255;
pub const MAX_KEYLEN: usize = 511;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const GLOBAL: u8 = 3;
pub const BOOL: u16 = 1;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const COLLECT_DATA: &CStr = c"pmix.collect";

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Proc {
    pub nspace: [u8; MAX_NSLEN + 1],
    pub rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByteObject {
    pub bytes: *mut u8,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub bo: ByteObject,
    /// Stands for the largest member.
    pub envar: [usize; 3],
}

#[repr(C)]
pub struct Value {
    pub r#type: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    pub key: [u8; MAX_KEYLEN + 1],
    pub flags: u32,
    pub value: Value,
}

pub type Init = unsafe extern "C" fn(*mut Proc, *mut Info, usize) -> c_int;
pub type Finalize = unsafe extern "C" fn(*const Info, usize) -> c_int;
pub type Put = unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int;
pub type Commit = unsafe extern "C" fn() -> c_int;
pub type Callback = unsafe extern "C" fn(c_int, *mut c_void);
pub type FenceNb =
    unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> c_int;
pub type Get = unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> c_int;
pub type ErrorString = unsafe extern "C" fn(c_int) -> *const c_char;
