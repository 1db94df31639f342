//! Waiting for, and testing, this PE's own symmetric words.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{self, Ordering::Acquire};

use unisono::raw::Courier;
use unisono::{Multi, Result};

use crate::abi::{SHMEM_CMP_EQ, SHMEM_CMP_GE, SHMEM_CMP_GT, SHMEM_CMP_LE, SHMEM_CMP_LT, SHMEM_CMP_NE};
use crate::atomics::require_aligned;
use crate::boundary::{bad_argument, bytes_of, require};
use crate::contexts::locate;
use crate::state;

/// An integer that others may write while we read it.
pub trait Watched: Copy + Ord {
    /// # Safety
    /// The word is valid and aligned.
    unsafe fn load(word: *const Self) -> Self;
}

macro_rules! watched {
    ($($integer:ty: $atomic:ident),*) => {$(
        impl Watched for $integer {
            #[inline(always)]
            unsafe fn load(word: *const Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe { atomic::$atomic::from_ptr(word.cast_mut()) }.load(Acquire)
            }
        }
    )*};
}

watched!(i16: AtomicI16, u16: AtomicU16, i32: AtomicI32, u32: AtomicU32, i64: AtomicI64, u64: AtomicU64);

/// What the words are compared with.
#[derive(Clone, Copy)]
pub enum Operand<T> {
    Same(T),
    Each(*const T),
}

/// Whether a routine returns before its condition holds.
#[derive(Clone, Copy)]
pub enum Patience {
    Wait,
    Test,
}

/// Words, and the condition on each. Its pointers are valid for `len` elements.
struct Set<T> {
    courier: &'static Courier<Multi>,
    words: *const T,
    len: usize,
    /// Null, or non-zero for each word that is left out.
    status: *const c_int,
    /// Whether a word satisfies the condition when it is less than its operand, equal, and greater.
    accepts: [bool; 3],
    operand: Operand<T>,
}

/// Checks that the argument `name` is this PE's own symmetric words, and that the processor can poll them.
pub fn own_words<T>(name: &str, words: *const T, len: usize) -> Result<&'static Courier<Multi>> {
    let pe = state::pe()?;
    if len > 0 {
        let target =
            locate(&pe.courier, name, words, bytes_of::<T>(len, "nelems")?, pe.world.rank().cast_signed())?;
        target
            .address()
            .ok_or_else(|| bad_argument(name, "it lies on a GPU, and only host memory can be polled"))?;
        require_aligned(words, name)?;
    }
    Ok(&pe.courier)
}

impl<T: Watched> Set<T> {
    /// # Safety
    /// `status` and the operands are null, or valid for `len` elements while the set is used.
    unsafe fn new(
        name: &str,
        words: *const T,
        len: usize,
        status: *const c_int,
        cmp: c_int,
        operand: Operand<T>,
    ) -> Result<Self> {
        let courier = own_words(name, words, len)?;
        let accepts = match cmp {
            SHMEM_CMP_EQ => [false, true, false],
            SHMEM_CMP_NE => [true, false, true],
            SHMEM_CMP_GT => [false, false, true],
            SHMEM_CMP_GE => [false, true, true],
            SHMEM_CMP_LT => [true, false, false],
            SHMEM_CMP_LE => [true, true, false],
            _ => return Err(bad_argument("cmp", format_args!("{cmp} is not a SHMEM_CMP_ comparison"))),
        };
        if let (Operand::Each(values), 1..) = (operand, len) {
            require(values, "cmp_values")?;
        }
        Ok(Self { courier, words, len, status, accepts, operand })
    }

    fn single(name: &str, word: *const T, cmp: c_int, operand: T) -> Result<Self> {
        // SAFETY: there is no array but the word, which is checked.
        unsafe { Self::new(name, word, 1, std::ptr::null(), cmp, Operand::Same(operand)) }
    }

    /// The indices of the words that are not left out, from `first` on and round to it.
    fn members(&self, first: usize) -> impl Iterator<Item = usize> {
        // SAFETY: the index is below `len`.
        let is_member =
            |&index: &usize| self.status.is_null() || unsafe { self.status.add(index).read() } == 0;
        (first..self.len).chain(0..first).filter(is_member)
    }

    /// A member's value, if that satisfies the condition.
    #[inline(always)]
    fn satisfying(&self, member: usize) -> Option<T> {
        // SAFETY: a member's index is below `len`.
        let (value, operand) = unsafe {
            let operand = match self.operand {
                Operand::Same(operand) => operand,
                Operand::Each(operands) => operands.add(member).read(),
            };
            (T::load(self.words.add(member)), operand)
        };
        self.accepts[(value.cmp(&operand) as isize + 1) as usize].then_some(value)
    }

    /// What `look` finds, at once or in the end. In an empty set there is nothing to wait for.
    fn poll<R>(&self, patience: Patience, mut look: impl FnMut() -> Option<R>) -> Result<Option<R>> {
        let mut found = look();
        if found.is_none() && self.members(0).next().is_some() {
            match patience {
                Patience::Test => self.courier.give_way()?,
                Patience::Wait => self.courier.wait_until(|| {
                    found = look();
                    found.is_some()
                })?,
            }
        }
        Ok(found)
    }

    fn poll_first(&self, patience: Patience) -> Result<Option<T>> {
        self.poll(patience, || self.satisfying(0))
    }
}

pub fn wait_until<T: Watched>(ivar: *const T, cmp: c_int, cmp_value: T) -> Result<()> {
    Set::single("ivar", ivar, cmp, cmp_value)?.poll_first(Patience::Wait).map(drop)
}

pub fn test<T: Watched>(ivar: *const T, cmp: c_int, cmp_value: T) -> Result<bool> {
    Ok(Set::single("ivar", ivar, cmp, cmp_value)?.poll_first(Patience::Test)?.is_some())
}

pub fn signal_wait_until(sig_addr: *const u64, cmp: c_int, cmp_value: u64) -> Result<u64> {
    let value = Set::single("sig_addr", sig_addr, cmp, cmp_value)?.poll_first(Patience::Wait)?;
    Ok(value.expect("a wait for one word ends with its value"))
}

/// Programs call it in a loop, so it serves the network as a test does.
pub fn signal_fetch(sig_addr: *const u64) -> Result<u64> {
    own_words("sig_addr", sig_addr, 1)?.give_way()?;
    // SAFETY: the word was checked.
    Ok(unsafe { u64::load(sig_addr) })
}

pub unsafe fn all<T: Watched>(
    patience: Patience,
    ivars: *const T,
    nelems: usize,
    status: *const c_int,
    cmp: c_int,
    operand: Operand<T>,
) -> Result<bool> {
    // SAFETY: the caller's promise.
    let set = unsafe { Set::new("ivars", ivars, nelems, status, cmp, operand) }?;
    for member in set.members(0) {
        if set.poll(patience, || set.satisfying(member))?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

pub unsafe fn any<T: Watched>(
    patience: Patience,
    ivars: *const T,
    nelems: usize,
    status: *const c_int,
    cmp: c_int,
    operand: Operand<T>,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    let (set, first) =
        (unsafe { Set::new("ivars", ivars, nelems, status, cmp, operand) }?, fair_start(nelems));
    let found = set.poll(patience, || set.members(first).find(|&member| set.satisfying(member).is_some()))?;
    Ok(found.unwrap_or(usize::MAX))
}

/// A series of calls must return every index that satisfies. A rotation could fall into step with a program that
/// alternates between sets, and a scrambled one cannot.
fn fair_start(len: usize) -> usize {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(0) });
    // Knuth's linear congruential generator, whose high bits are the good ones.
    STATE.set(STATE.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    ((u128::from(STATE.get()) * len as u128) >> u64::BITS) as usize
}

pub unsafe fn some<T: Watched>(
    patience: Patience,
    ivars: *const T,
    nelems: usize,
    indices: *mut usize,
    status: *const c_int,
    cmp: c_int,
    operand: Operand<T>,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    let set = unsafe { Set::new("ivars", ivars, nelems, status, cmp, operand) }?;
    if nelems > 0 {
        require(indices, "indices")?;
    }
    let list = || {
        let found = set.members(0).filter(|&member| set.satisfying(member).is_some()).enumerate();
        // SAFETY: the caller has room for `nelems` indices.
        let count = found.inspect(|&(place, member)| unsafe { indices.add(place).write(member) }).count();
        (count > 0).then_some(count)
    };
    Ok(set.poll(patience, list)?.unwrap_or(0))
}
