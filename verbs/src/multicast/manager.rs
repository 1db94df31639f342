//! Joins through librdmacm, which is loaded at run time. On InfiniBand it asks the subnet manager.

use std::ffi::{c_int, c_void};
use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;
use std::{io, ptr};

use rustix::net::SocketAddrAny;
use rustix::net::addr::SocketAddrStorage;
use unisono_core::{Error, Result};

use crate::PortAddress;
use crate::device::Owned;
use crate::library::{checked, missing};
use crate::sys::{self, RdmaCmEvent, RdmaCmId, RdmaEventChannel};

struct Library {
    create_event_channel: unsafe extern "C" fn() -> *mut RdmaEventChannel,
    destroy_event_channel: unsafe extern "C" fn(*mut RdmaEventChannel),
    create_id: unsafe extern "C" fn(*mut RdmaEventChannel, *mut *mut RdmaCmId, *mut c_void, c_int) -> c_int,
    destroy_id: unsafe extern "C" fn(*mut RdmaCmId) -> c_int,
    bind_addr: unsafe extern "C" fn(*mut RdmaCmId, *const SocketAddrStorage) -> c_int,
    join_multicast: unsafe extern "C" fn(*mut RdmaCmId, *const SocketAddrStorage, *mut c_void) -> c_int,
    get_cm_event: unsafe extern "C" fn(*mut RdmaEventChannel, *mut *mut RdmaCmEvent) -> c_int,
    ack_cm_event: unsafe extern "C" fn(*mut RdmaCmEvent) -> c_int,
    _loaded: libloading::Library,
}

fn library() -> Result<&'static Library> {
    static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
    // SAFETY: these are the signatures in rdma_cma.h, and the library stays loaded beside them.
    let load = || unsafe {
        let loaded = libloading::Library::new("librdmacm.so.1")?;
        Ok(Library {
            create_event_channel: *loaded.get("rdma_create_event_channel")?,
            destroy_event_channel: *loaded.get("rdma_destroy_event_channel")?,
            create_id: *loaded.get("rdma_create_id")?,
            destroy_id: *loaded.get("rdma_destroy_id")?,
            bind_addr: *loaded.get("rdma_bind_addr")?,
            join_multicast: *loaded.get("rdma_join_multicast")?,
            get_cm_event: *loaded.get("rdma_get_cm_event")?,
            ack_cm_event: *loaded.get("rdma_ack_cm_event")?,
            _loaded: loaded,
        })
    };
    LIBRARY
        .get_or_init(|| load().map_err(|error| missing("librdmacm", &error)))
        .as_ref()
        .map_err(Error::clone)
}

/// In the form that [`Owned`] takes.
unsafe extern "C" fn destroy_channel(channel: *mut RdmaEventChannel) -> c_int {
    // SAFETY: the caller owns the channel.
    library().map(|library| unsafe { (library.destroy_event_channel)(channel) }).ok();
    0
}

/// A port's membership of a multicast group, which ends on drop.
pub struct Subscription {
    vector: sys::AhAttr,
    _id: Owned<RdmaCmId>,
    _channel: Owned<RdmaEventChannel>,
}

impl Subscription {
    /// Joins on the port behind an IP address of this machine. It waits until the subnet manager has
    /// answered, or the kernel has given up on it.
    pub fn new(local: IpAddr, group: IpAddr) -> Result<Self> {
        Self::join(library()?, local, group).map_err(|cause| {
            let remedy =
                "check that the module rdma_ucm is loaded, and that the subnet manager allows more groups";
            let action = format_args!("join the multicast group {group} from {local}");
            Error::system(action, format_args!("{cause}; {remedy}"))
        })
    }

    fn join(library: &Library, local: IpAddr, group: IpAddr) -> io::Result<Self> {
        let [local, group] = [local, group].map(|ip| SocketAddrAny::from(SocketAddr::new(ip, 0)));
        let (mut id, mut event) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the id is dropped before its channel, and the event is copied before it is given back.
        unsafe {
            let channel = Owned::new((library.create_event_channel)(), destroy_channel)?;
            checked((library.create_id)(channel.raw(), &mut id, ptr::null_mut(), sys::RDMA_PS_UDP))?;
            let id = Owned::new(id, library.destroy_id)?;
            checked((library.bind_addr)(id.raw(), local.as_ptr()))?;
            checked((library.join_multicast)(id.raw(), group.as_ptr(), ptr::null_mut()))?;
            while let Err(cause) = checked((library.get_cm_event)(channel.raw(), &mut event)) {
                if cause.kind() != io::ErrorKind::Interrupted {
                    return Err(cause);
                }
            }
            let answer = *event;
            (library.ack_cm_event)(event);
            match answer.event {
                sys::RDMA_CM_EVENT_MULTICAST_JOIN => {
                    Ok(Self { vector: answer.param.ah_attr, _id: id, _channel: channel })
                }
                _ => Err(io::Error::from_raw_os_error(answer.status.abs())),
            }
        }
    }

    /// The group's GID and LID.
    pub fn group(&self) -> PortAddress {
        PortAddress { gid: self.vector.grh.dgid, lid: self.vector.dlid }
    }

    /// That of the group's packets.
    pub fn service_level(&self) -> u8 {
        self.vector.sl
    }
}
