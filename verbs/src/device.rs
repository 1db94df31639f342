//! An open device, and the ownership of what is made on it.

use std::ffi::{CStr, c_char, c_int};
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{fmt, io, process, slice};

use unisono_core::{Error, Result};

use crate::library::{Library, checked, library};
use crate::{Partition, locked, sys};

/// An object of the library's, which is destroyed on drop.
pub(crate) struct Owned<T> {
    raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    process: u32,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a call has just returned, or its `errno`.
    ///
    /// # Safety
    /// The pointer is null or ours to pass to `destroy`, and the object's parents outlive the result.
    pub unsafe fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if raw.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { raw, destroy, process: process::id() })
    }

    #[inline]
    pub fn raw(&self) -> *mut T {
        self.raw
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // A forked child shares the kernel's objects with its parent, which still uses them.
        if self.process == process::id() {
            // SAFETY: the promise of `new`.
            unsafe { (self.destroy)(self.raw) };
        }
    }
}

/// What is known of a device without opening it.
pub(crate) struct Listing {
    pub name: String,
    pub transport: c_int,
    pub sysfs: PathBuf,
}

fn text(characters: &[c_char]) -> String {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(characters)).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

/// Lends the library's list of devices.
fn with_list<T>(visit: impl FnOnce(&'static Library, &[&sys::Device]) -> Result<T>) -> Result<T> {
    let (library, mut count) = (library()?, 0);
    // SAFETY: the call only writes the count.
    let list = unsafe { (library.get_device_list)(&mut count) };
    // It is null if the kernel has no RDMA support loaded.
    if list.is_null() {
        return visit(library, &[]);
    }
    // SAFETY: the list holds that many pointers to devices, which live until it is freed.
    let result = visit(library, unsafe { slice::from_raw_parts(list.cast(), count as usize) });
    // SAFETY: nothing borrows the list now, and an open device keeps its own entry alive.
    unsafe { (library.free_device_list)(list) };
    result
}

pub(crate) fn listings() -> Result<Vec<Listing>> {
    let listing = |device: &&sys::Device| Listing {
        name: text(&device.name),
        transport: device.transport_type,
        sysfs: text(&device.ibdev_path).into(),
    };
    with_list(|_, devices| Ok(devices.iter().map(listing).collect()))
}

/// Whether this machine has an RDMA device, usable or not. It needs no library.
pub fn has_device() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

/// A device with one protection domain. All of a process share it, so that they can share registrations.
pub struct Device {
    name: String,
    attributes: sys::DeviceAttr,
    pub(crate) library: &'static Library,
    pub(crate) domain: Owned<sys::Pd>,
    pub(crate) context: Owned<sys::Context>,
}

impl Device {
    /// Opens the device of that name, unless this process has it open.
    pub fn open(name: &str) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<(u32, Weak<Device>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(process, device)| *process == process::id() && device.strong_count() > 0);
        let known = open.iter().filter_map(|(_, device)| device.upgrade()).find(|device| device.name == name);
        if let Some(device) = known {
            return Ok(device);
        }
        let device = Arc::new(with_list(|library, devices| {
            let listed = devices.iter().find(|device| text(&device.name) == name);
            let opened = listed.ok_or(io::ErrorKind::NotFound.into()).and_then(|it| Self::new(library, it));
            opened.map_err(|cause| {
                let remedy = "check that this user may read and write /dev/infiniband/uverbs*";
                Error::system(format_args!("open {name}"), format_args!("{cause}; {remedy}"))
            })
        })?);
        open.push((process::id(), Arc::downgrade(&device)));
        Ok(device)
    }

    fn new(library: &'static Library, listed: &sys::Device) -> io::Result<Self> {
        let mut attributes = sys::DeviceAttr::default();
        // SAFETY: the entry is the library's, and the domain is dropped before its context.
        unsafe {
            let context = (library.open_device)(std::ptr::from_ref(listed).cast_mut());
            let context = Owned::new(context, library.close_device)?;
            checked((library.query_device)(context.raw(), &mut attributes))?;
            let domain = Owned::new((library.alloc_pd)(context.raw()), library.dealloc_pd)?;
            Ok(Self { name: text(&listed.name), attributes, library, domain, context })
        }
    }

    /// Its name, such as `mlx5_0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its limits and features.
    pub fn attributes(&self) -> &sys::DeviceAttr {
        &self.attributes
    }

    /// The most reads and atomics that an RC pair can have in flight, in either direction.
    pub fn rd_atomic(&self) -> u8 {
        self.attributes.max_qp_rd_atom.min(self.attributes.max_qp_init_rd_atom).clamp(0, 16) as u8
    }

    /// The provider's table. Only entries for objects that exist may be read: the others can be null.
    pub(crate) fn operations(&self) -> *const sys::ContextOps {
        // SAFETY: the context is open.
        unsafe { &raw const (*self.context.raw()).ops }
    }

    /// The error for an object that the device would not make.
    pub(crate) fn refusal(&self, object: &str, cause: io::Error) -> Error {
        locked::refusal(format_args!("create {object} on {}", self.name), cause)
    }

    pub(crate) fn port(&self, number: u8) -> Result<sys::PortAttr> {
        let mut attributes = sys::PortAttr::default();
        // SAFETY: the context is open, and the call writes no more than we declare.
        checked(unsafe { (self.library.query_port)(self.context.raw(), number, &mut attributes) })
            .map_err(|cause| Error::system(format_args!("query {}:{number}", self.name), cause))?;
        Ok(attributes)
    }

    /// An entry of a port's GID table, unless it is empty.
    pub(crate) fn gid(&self, port: u8, index: u8) -> Option<Ipv6Addr> {
        let mut gid = 0;
        // SAFETY: the context is open, and a GID is 16 bytes.
        checked(unsafe { (self.library.query_gid)(self.context.raw(), port, index.into(), &mut gid) })
            .ok()?;
        let gid = Ipv6Addr::from(gid.to_ne_bytes());
        // On InfiniBand an empty entry still has the subnet's prefix.
        let is_bare_prefix = gid.to_bits() as u64 == 0 && gid.is_unicast_link_local();
        (!gid.is_unspecified() && !is_bare_prefix).then_some(gid)
    }

    /// An entry of a port's partition table, unless it is empty.
    pub(crate) fn pkey(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        // SAFETY: the context is open.
        checked(unsafe { (self.library.query_pkey)(self.context.raw(), port, index.into(), &mut key) })
            .ok()?;
        Some(u16::from_be(key)).filter(|key| key & !Partition::FULL_MEMBER != 0)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
