//! What the ranks of a job tell each other.

use bytemuck::{Pod, Zeroable};

use crate::PortAddress;
use crate::port::mtu_bytes;

/// Where a rank receives datagrams. The default stands for a rank that does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct UdAddress {
    pub(super) port: PortAddress,
    pub(super) mtu_code: u8,
    /// The packets that one peer may have in flight to it.
    pub(super) window: u8,
    pub(super) qpn: u32,
}

impl UdAddress {
    /// The port.
    pub fn port(&self) -> &PortAddress {
        &self.port
    }

    /// The port's MTU.
    pub fn mtu(&self) -> usize {
        mtu_bytes(self.mtu_code.into()).into()
    }

    /// The queue pair's number.
    pub fn qpn(&self) -> u32 {
        self.qpn
    }

    pub(super) fn exists(&self) -> bool {
        // That number belongs to the subnet manager.
        self.qpn != 0
    }
}

/// The key without which the device drops a datagram.
pub fn qkey(token: u64) -> u32 {
    // Keys with the high bit set are for privileged users.
    ((token >> 32) ^ token) as u32 & (u32::MAX >> 1)
}
