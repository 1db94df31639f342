//! GPUs and buffers for programs that have no CUDA library of their own.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use unisono_core::{Element, Error, Result};

use crate::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use crate::driver::{self, Context, Memory, Stream, ask, call, status, sys};

/// What a GPU says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// Its model.
    pub name: String,
    /// All of its memory.
    pub bytes: u64,
    /// Its compute capability, such as (9, 0).
    pub capability: (u32, u32),
    /// Such as `0000:3b:00.0`.
    pub pci_address: String,
}

/// A GPU, in the context that CUDA's runtime uses for it.
#[derive(Clone, Copy, Debug)]
pub struct Device(pub(crate) Context);

impl Device {
    /// Initialises CUDA, and says how many GPUs this process sees. To see none is an error.
    pub fn count() -> Result<u32> {
        driver::version()?;
        // SAFETY: neither takes a handle.
        let count = unsafe {
            match status!(cuInit(0)) {
                status if status.is(sys::CUresult::CUDA_ERROR_NO_DEVICE) => 0,
                status => status.of("cuInit").and_then(|()| ask!(cuDeviceGetCount(_)))?,
            }
        };
        let advice = "the driver shows this process no device; check nvidia-smi and CUDA_VISIBLE_DEVICES";
        if count > 0 { Ok(count.cast_unsigned()) } else { Err(Error::system("find a GPU", advice)) }
    }

    /// The GPU of that number.
    pub fn open(number: u32) -> Result<Self> {
        Context::primary(handle(number)?).map(Self)
    }

    /// Describes the GPU of that number. Unlike opening it, this takes none of its memory.
    pub fn describe(number: u32) -> Result<Description> {
        let device = handle(number)?;
        // SAFETY: the driver checks the device, and is told how much room each text has.
        unsafe {
            let attribute = |which| ask!(cuDeviceGetAttribute(_, which, device)).map(i32::cast_unsigned);
            Ok(Description {
                name: text(|into, room| call!(cuDeviceGetName(into, room, device)))?,
                bytes: ask!(cuDeviceTotalMem_v2(_, device))? as u64,
                capability: (
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                ),
                pci_address: text(|into, room| call!(cuDeviceGetPCIBusId(into, room, device)))?
                    .to_lowercase(),
            })
        }
    }

    /// What names it in every process, whatever its number there.
    pub fn uuid(&self) -> Result<[u8; 16]> {
        self.0.uuid()
    }

    /// The bytes of its memory that no process has taken.
    pub fn free_bytes(&self) -> Result<u64> {
        let (_entered, mut total) = (self.0.enter()?, 0);
        // SAFETY: a context is current.
        unsafe { ask!(cuMemGetInfo_v2(_, &mut total)) }.map(|free| free as u64)
    }

    /// A new stream, which waits for no other.
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(self.0, false)
    }

    /// `len` zeros.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len.checked_mul(size_of::<T>());
        let bytes =
            bytes.ok_or_else(|| Error::invalid(format_args!("a length of {len} overflows an address")))?;
        let buffer =
            Buffer { memory: Memory::new(self.0, bytes)?, stream: self.stream()?, len, items: PhantomData };
        // SAFETY: the memory has that many bytes, and is not handed out before they are set.
        unsafe { buffer.stream.zero(buffer.memory.range().start, bytes) }?;
        buffer.stream.synchronize().map(|()| buffer)
    }

    /// A copy of the items.
    pub fn upload<T: Element>(&self, items: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.zeros(items.len())?;
        buffer.write(items).map(|()| buffer)
    }
}

fn handle(number: u32) -> Result<sys::CUdevice> {
    match Device::count()? {
        count if number < count => Ok(number.cast_signed()),
        count => Err(Error::invalid(format_args!("there is no GPU {number}: this process sees {count}"))),
    }
}

/// What `write` leaves at a place of so many bytes.
fn text(write: impl FnOnce(*mut c_char, i32) -> Result<()>) -> Result<String> {
    let mut bytes = [0_u8; 256];
    write(bytes.as_mut_ptr().cast(), bytes.len() as i32 - 1)?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}

/// Elements in a GPU's memory.
#[derive(Debug)]
pub struct Buffer<T> {
    memory: Memory,
    /// Its copies wait for nothing else, where the default stream might wait for a collective.
    stream: Stream,
    len: usize,
    items: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first, which only the GPU can follow.
    pub fn as_ptr(&self) -> *mut T {
        std::ptr::without_provenance_mut(self.memory.range().start as usize)
    }

    /// Replaces its first elements, and waits for that.
    pub fn write(&mut self, items: &[T]) -> Result<()> {
        self.require(items.len())?;
        let from = items.as_ptr().expose_provenance() as u64;
        // SAFETY: both have that many bytes, and stay borrowed.
        unsafe { self.copy(from, self.memory.range().start, size_of_val(items)) }
    }

    /// Copies it to the host. This waits for no stream.
    pub fn read(&self) -> Result<Vec<T>> {
        // SAFETY: any bits are a valid element.
        let mut items = vec![unsafe { std::mem::zeroed() }; self.len];
        self.read_into(&mut items).map(|()| items)
    }

    /// [`Buffer::read`] of its first elements, into memory of the caller's.
    pub fn read_into(&self, items: &mut [T]) -> Result<()> {
        self.require(items.len())?;
        let into = items.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: both have that many bytes, and any bits are a valid element.
        unsafe { self.copy(self.memory.range().start, into, size_of_val(items)) }
    }

    fn require(&self, len: usize) -> Result<()> {
        match len <= self.len {
            true => Ok(()),
            false => Err(Error::invalid(format_args!("{len} elements do not fit in {}", self.len))),
        }
    }

    /// # Safety
    /// Both ranges are valid.
    unsafe fn copy(&self, from: u64, into: u64, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.stream.copy(from, into, len) }.and(self.stream.synchronize())
    }
}
