//! What the kernel knows of a network interface. It is asked through sockets, which belong to this process's
//! network namespace; `/sys` shows the namespace of whoever mounted it.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netdevice};

use crate::shaper::Shaper;

/// Requests of `linux/ethtool.h` that any user may make, and the 32-bit words of the longer answer.
const ETHTOOL_GSET: u32 = 1;
const ETHTOOL_GDRVINFO: u32 = 3;
const ETHTOOL_WORDS: usize = 49;

#[derive(Clone, Copy, Debug)]
pub struct Device {
    pub index: u32,
    pub mtu: u32,
    pub is_bridge: bool,
    pub shaper: Option<Shaper>,
    /// Bytes in a nanosecond: its speed, or its shaper's if that is less.
    pub rate: Option<f64>,
}

impl Device {
    pub fn named(name: &str) -> io::Result<Self> {
        let socket = net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        let index = netdevice::name_to_index(&socket, name)?;
        // SAFETY: the request holds no pointer, and its answer is that field.
        let mtu = unsafe { ask(&socket, name, libc::SIOCGIFMTU, std::mem::zeroed())?.ifru_mtu } as u32;
        let is_bridge = ethtool(&socket, name, ETHTOOL_GDRVINFO)
            .is_some_and(|answer| bytemuck::cast_slice(&answer[1..]).starts_with(b"bridge\0"));
        let shaper = Shaper::on(index);
        let rate = speed(&socket, name).into_iter().chain(shaper.map(|it| it.rate)).reduce(f64::min);
        Ok(Self { index, mtu, is_bridge, shaper, rate })
    }

    /// The one that has that address. For the wildcard, all that may lead to other machines, or else loopback.
    pub fn behind(ip: IpAddr) -> io::Result<Vec<Self>> {
        let all = if_addrs::get_if_addrs()?;
        let matching = |is_wanted: &dyn Fn(&if_addrs::Interface) -> bool| {
            let devices = all.iter().filter(|it| is_wanted(it)).filter_map(|it| Self::named(&it.name).ok());
            Some(devices.collect::<Vec<_>>()).filter(|devices| !devices.is_empty())
        };
        matching(&|it| it.ip() == ip || ip.is_unspecified() && it.is_oper_up() && !it.is_loopback())
            .or_else(|| matching(&|it| it.is_loopback() && (ip.is_loopback() || ip.is_unspecified())))
            .ok_or_else(|| io::Error::other("no interface of this machine has that address"))
    }
}

fn speed(socket: &OwnedFd, name: &str) -> Option<f64> {
    let answer = ethtool(socket, name, ETHTOOL_GSET)?;
    // `speed` and `speed_hi` of `ethtool_cmd`.
    let halves: &[u16] = bytemuck::cast_slice(&answer);
    let megabits = u32::from(halves[14]) << 16 | u32::from(halves[6]);
    (![0, 0xffff, u32::MAX].contains(&megabits)).then(|| f64::from(megabits) / 8000.0)
}

fn ethtool(socket: &OwnedFd, name: &str, request: u32) -> Option<[u32; ETHTOOL_WORDS]> {
    let mut words = [0; ETHTOOL_WORDS];
    words[0] = request;
    let argument = Argument { ifru_data: words.as_mut_ptr().cast() };
    // SAFETY: the words have room for the answer to either request.
    unsafe { ask(socket, name, libc::SIOCETHTOOL, argument) }.ok().map(|_| words)
}

type Argument = libc::__c_anonymous_ifr_ifru;

/// # Safety
/// The argument is what that request takes.
unsafe fn ask(socket: &OwnedFd, name: &str, request: u64, argument: Argument) -> io::Result<Argument> {
    let mut question = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: argument };
    question.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()).for_each(|(to, it)| *to = it as _);
    // SAFETY: the caller's promise.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &mut question) } {
        0 => Ok(question.ifr_ifru),
        _ => Err(io::Error::last_os_error()),
    }
}
