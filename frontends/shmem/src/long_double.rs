//! The routines that pass a `long double` by value, for which Rust has no type.
//!
//! Each export is a few instructions that call a body with the value's address in place of a fourth integer.

use std::arch::naked_asm;
use std::ffi::c_int;

use unisono::LongDouble;

use crate::abi::SHMEM_CTX_DEFAULT;
use crate::boundary::{Name, serve};
use crate::handles::Handle;
use crate::rma;

/// The value comes on the stack, and is returned on the x87's.
#[cfg(target_arch = "x86_64")]
macro_rules! instructions {
    (takes) => {
        "lea rcx, [rsp + 8]; jmp {}"
    };
    (returns) => {
        "sub rsp, 24; mov rcx, rsp; call {}; fld tbyte ptr [rsp]; add rsp, 24; ret"
    };
}

/// The value comes, and is returned, in the first vector register.
#[cfg(target_arch = "aarch64")]
macro_rules! instructions {
    ($either:ident) => {
        "sub sp, sp, 32; str x30, [sp, 16]; str q0, [sp]; mov x3, sp; bl {};
         ldr q0, [sp]; ldr x30, [sp, 16]; add sp, sp, 32; ret"
    };
}

macro_rules! export {
    ($($way:ident $body:ident: $($name:ident)*;)*) => {$($(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(instructions!($way), sym $body)
        }
    )*)*};
}

export! {
    takes p: shmem_longdouble_p pshmem_longdouble_p;
    takes ctx_p: shmem_ctx_longdouble_p pshmem_ctx_longdouble_p;
    returns g: shmem_longdouble_g pshmem_longdouble_g;
    returns ctx_g: shmem_ctx_longdouble_g pshmem_ctx_longdouble_g;
}

unsafe extern "C" fn p(dest: *mut LongDouble, pe: c_int, _: usize, value: &LongDouble) {
    // SAFETY: the caller's promise.
    serve(Name::new(c"shmem_longdouble_p"), || unsafe { rma::p(SHMEM_CTX_DEFAULT, dest, *value, pe) })
}

unsafe extern "C" fn ctx_p(ctx: Handle, dest: *mut LongDouble, pe: c_int, value: &LongDouble) {
    // SAFETY: the caller's promise.
    serve(Name::new(c"shmem_ctx_longdouble_p"), || unsafe { rma::p(ctx, dest, *value, pe) })
}

unsafe extern "C" fn g(source: *const LongDouble, pe: c_int, _: usize, value: *mut LongDouble) {
    // SAFETY: the caller's promise, and the export has made room for the value.
    unsafe { value.write(serve(Name::new(c"shmem_longdouble_g"), || rma::g(SHMEM_CTX_DEFAULT, source, pe))) }
}

unsafe extern "C" fn ctx_g(ctx: Handle, source: *const LongDouble, pe: c_int, value: *mut LongDouble) {
    // SAFETY: as in `g`.
    unsafe { value.write(serve(Name::new(c"shmem_ctx_longdouble_g"), || rma::g(ctx, source, pe))) }
}
