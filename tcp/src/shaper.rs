//! Finds a token bucket (`tc qdisc add dev … root tbf`) on an interface, through rtnetlink.

use std::iter;

use bytemuck::{Pod, Zeroable};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

/// Of `linux/pkt_sched.h`.
const TC_H_ROOT: u32 = u32::MAX;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
/// Where `tc_tbf_qopt` has `rate.rate` and `limit`.
const RATE_AT: usize = 8;
const LIMIT_AT: usize = 24;

/// The most that the kernel puts in one datagram of a dump.
const DUMP_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Shaper {
    /// Bytes in a nanosecond.
    pub rate: f64,
    /// It drops what does not fit.
    pub queue_bytes: u32,
}

/// `nlmsghdr`, and `tcmsg`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_port_and_family: [u32; 3],
    interface: u32,
    handle: u32,
    parent: u32,
    info: u32,
}

impl Shaper {
    /// That which all of an interface's packets pass.
    pub fn on(interface: u32) -> Option<Self> {
        let socket =
            net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None).ok()?;
        let (len, flags) = (size_of::<Header>() as u32, (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16);
        let request = Header { len, kind: libc::RTM_GETQDISC, flags, ..Header::zeroed() };
        net::send(&socket, bytemuck::bytes_of(&request), SendFlags::empty()).ok()?;
        let mut buffer = vec![0; DUMP_BYTES];
        loop {
            // The kernel writes each part of a dump before it returns the one before.
            let (len, _) = net::recv(&socket, &mut buffer, RecvFlags::DONTWAIT).ok()?;
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let header = read::<Header>(rest, 0).filter(|it| it.kind == libc::RTM_NEWQDISC)?;
                let description = rest.get(size_of::<Header>()..header.len as usize)?;
                if (header.interface, header.parent) == (interface, TC_H_ROOT) {
                    return Self::described(description);
                }
                rest = rest.get(header.len.next_multiple_of(4) as usize..)?;
            }
        }
    }

    fn described(qdisc: &[u8]) -> Option<Self> {
        attribute(qdisc, libc::TCA_KIND).filter(|kind| kind == b"tbf\0")?;
        let options = attribute(qdisc, libc::TCA_OPTIONS)?;
        let parameters = attribute(options, TCA_TBF_PARMS)?;
        let bytes_per_second = match attribute(options, TCA_TBF_RATE64) {
            Some(wide) => read::<u64>(wide, 0)?,
            None => read::<u32>(parameters, RATE_AT)?.into(),
        };
        Some(Self { rate: bytes_per_second as f64 / 1e9, queue_bytes: read(parameters, LIMIT_AT)? })
    }
}

fn attribute(mut rest: &[u8], wanted: u16) -> Option<&[u8]> {
    let next = || {
        let [len, kind] = read::<[u16; 2]>(rest, 0)?;
        let value = rest.get(4..len.into())?;
        rest = rest.get(usize::from(len).next_multiple_of(4)..).unwrap_or_default();
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    };
    iter::from_fn(next).find_map(|(kind, value)| (kind == wanted).then_some(value))
}

fn read<T: Pod>(bytes: &[u8], at: usize) -> Option<T> {
    bytes.get(at..at + size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
