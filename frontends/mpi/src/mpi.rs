//! The MPI library's own functions, as far as this one calls them. Each is unsafe by MPI's rules.
#![expect(non_snake_case, clippy::too_many_arguments, reason = "they are declared as in C")]

use std::ffi::{CStr, c_int, c_void};

use unisono::{Error, Result};

use crate::abi::{Code, Handle, SUCCESS};

/// Where MPI writes a handle. A shorter one fills its low half, so it must hold zero before.
type Out = *mut Handle;
type Int = *mut c_int;
type Any = *mut c_void;

pub type CopyAttribute = unsafe extern "C" fn(Handle, c_int, Any, Any, *mut Any, Int) -> Code;
pub type DeleteAttribute = unsafe extern "C" fn(Handle, c_int, Any, Any) -> Code;

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        pub unsafe fn $name($($argument: $type),*) -> Code {
            // SAFETY: the caller's promise.
            unsafe { forward!([stringify!($name)] $($argument: $type),*) }
        }
    )*};
}

functions! {
    Abi_get_version(major: Int, minor: Int);
    Get_library_version(text: *mut u8, len: Int);
    Query_thread(provided: Int);

    Add_error_code(class: Code, code: Int);
    Add_error_string(code: Code, text: *const u8);
    Error_class(code: Code, class: Int);
    Comm_call_errhandler(comm: Handle, code: Code);

    Comm_rank(comm: Handle, rank: Int);
    Comm_size(comm: Handle, size: Int);
    Comm_remote_size(comm: Handle, size: Int);
    Comm_test_inter(comm: Handle, is_inter: Int);
    Comm_dup(comm: Handle, copy: Out);
    Comm_free(comm: Out);
    Comm_group(comm: Handle, group: Out);
    Comm_create_keyval(copy: CopyAttribute, delete: DeleteAttribute, key: Int, state: Any);
    Comm_set_attr(comm: Handle, key: c_int, value: Any);
    Comm_get_attr(comm: Handle, key: c_int, value: *mut Any, is_set: Int);
    Group_translate_ranks(from: Handle, count: c_int, ranks: *const c_int, into: Handle, translated: Int);
    Group_free(group: Out);
    Info_get_nkeys(info: Handle, count: Int);

    Bcast(buffer: Any, count: c_int, datatype: Handle, root: c_int, comm: Handle);
    Iallgather(mine: *const u8, sent: c_int, from: Handle, all: *mut u8, received: c_int, into: Handle, comm: Handle,
        request: Out);
    Allgather_init(mine: *const u8, sent: c_int, from: Handle, all: *const u8, received: c_int, into: Handle,
        comm: Handle, info: Handle, request: Out);
    Irecv(buffer: Any, count: c_int, datatype: Handle, source: c_int, tag: c_int, comm: Handle, request: Out);
    Recv_init(buffer: Any, count: c_int, datatype: Handle, source: c_int, tag: c_int, comm: Handle, request: Out);

    Start(request: Any);
    Cancel(request: Out);
    Request_free(request: Out);
    Wait(request: Out, status: Any);
    Waitall(count: c_int, requests: Any, statuses: Any);
    Test(request: Out, is_done: Int, status: Any);
    Testall(count: c_int, requests: Any, is_done: Int, statuses: Any);
    Testany(count: c_int, requests: Any, index: Int, is_done: Int, status: Any);
    Testsome(count: c_int, requests: Any, ended: Int, indices: Int, statuses: Any);
    Request_get_status(request: Handle, is_done: Int, status: Any);
    Request_get_status_all(count: c_int, requests: Any, is_done: Int, statuses: Any);
    Request_get_status_any(count: c_int, requests: Any, index: Int, is_done: Int, status: Any);
    Request_get_status_some(count: c_int, requests: Any, ended: Int, indices: Int, statuses: Any);

    Op_commutative(op: Handle, commutes: Int);
    Op_free(op: Out);
    Reduce_local(left: *const u8, right: *mut u8, count: c_int, datatype: Handle, op: Handle);

    Pack(from: *const u8, count: c_int, datatype: Handle, into: *mut u8, room: c_int, position: Int, comm: Handle);
    Type_create_keyval(copy: CopyAttribute, delete: DeleteAttribute, key: Int, state: Any);
    Type_set_attr(datatype: Handle, key: c_int, value: Any);
    Type_free(datatype: Out);
    Type_get_name(datatype: Handle, name: *mut u8, len: Int);
    Type_size_x(datatype: Handle, size: *mut isize);
    Type_get_extent_x(datatype: Handle, lower: *mut isize, extent: *mut isize);
    Type_get_envelope(datatype: Handle, integers: Int, addresses: Int, datatypes: Int, combiner: Int);
    Type_get_envelope_c(datatype: Handle, integers: *mut isize, addresses: *mut isize, counts: *mut isize,
        datatypes: *mut isize, combiner: Int);
    Type_get_contents(datatype: Handle, most_integers: c_int, most_addresses: c_int, most_datatypes: c_int,
        integers: Int, addresses: *mut isize, datatypes: Any);
    Type_get_contents_c(datatype: Handle, most_integers: isize, most_addresses: isize, most_counts: isize,
        most_datatypes: isize, integers: Int, addresses: *mut isize, counts: *mut isize, datatypes: Any);
}

/// `action` is what a call that failed was for.
pub fn check(code: Code, action: &str) -> Result<()> {
    if code == SUCCESS {
        Ok(())
    } else {
        Err(Error::system(action, format_args!("MPI returned error {code}")))
    }
}

/// The result that a function writes through a pointer.
pub fn ask<T: Default>(action: &str, function: impl FnOnce(*mut T) -> Code) -> Result<T> {
    let mut answer = T::default();
    check(function(&mut answer), action).map(|()| answer)
}

/// What MPI has written into a buffer of zeros.
pub fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

/// For an attribute that duplicates do not get.
pub unsafe extern "C" fn copy_nothing(
    _: Handle,
    _: c_int,
    _: Any,
    _: Any,
    _: *mut Any,
    is_copied: Int,
) -> Code {
    // SAFETY: MPI's rules.
    unsafe { is_copied.write(0) };
    SUCCESS
}
