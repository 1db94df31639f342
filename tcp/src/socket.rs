//! Sockets that never block, and what the kernel knows of them.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// A node that leaves this many retransmissions or probes in a row unanswered is gone. That takes about
/// half a minute. A process that is only stopped has a kernel that answers.
const UNANSWERED: u8 = 7;
const KEEPALIVE: Duration = Duration::from_secs(5);

fn open(address: &SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    // BBR paces each burst at the rate of the lulls between calls, which makes long ones several times slower.
    // Any user may ask for Reno, and it opens its window for a burst sooner than CUBIC does.
    if sockopt::tcp_congestion(&socket).is_ok_and(|name| name.starts_with("bbr")) {
        sockopt::set_tcp_congestion(&socket, "reno").ok();
    }
    Ok(socket)
}

/// The sockets that it accepts have its options.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = open(&address)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket.into())
}

/// Tries each port until one is not in use.
pub fn on_a_free_port<T>(
    ports: &RangeInclusive<u16>,
    bind: impl FnMut(u16) -> io::Result<T>,
) -> io::Result<T> {
    let is_taken =
        |attempt: &io::Result<T>| matches!(attempt, Err(error) if error.kind() == io::ErrorKind::AddrInUse);
    let all_taken = || Err(io::Error::other("every port is in use; widen UNISONO_TCP_PORTS"));
    ports.clone().map(bind).find(|attempt| !is_taken(attempt)).unwrap_or_else(all_taken)
}

pub fn accept(listener: &TcpListener) -> Result<OwnedFd, Errno> {
    net::accept_with(listener, FLAGS)
}

/// Starts to connect. The socket becomes writable when that has ended.
pub fn dial(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = open(&address)?;
    match net::connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(cause) => Err(cause),
    }
}

/// Has the kernel probe the connection when it is idle, and says whether the other node has stopped answering.
pub fn is_unanswered(socket: &OwnedFd) -> bool {
    sockopt::set_tcp_keepidle(socket, KEEPALIVE)
        .and(sockopt::set_tcp_keepintvl(socket, KEEPALIVE))
        .and(sockopt::set_socket_keepalive(socket, true))
        .ok();
    // The first fields: two states, retransmissions and probes.
    let [_, _, retransmissions, probes] = info(socket);
    retransmissions.max(probes) >= UNANSWERED
}

/// The segments that the kernel has sent again, and their bytes. Before Linux 4.19 the bytes are zero.
pub fn resent(socket: &OwnedFd) -> [u64; 2] {
    /// Where `tcpi_total_retrans` and `tcpi_bytes_retrans` lie.
    const SEGMENTS: usize = 100;
    const BYTES: usize = 208;
    let info: [u8; BYTES + 8] = info(socket);
    let segments: u32 = bytemuck::pod_read_unaligned(&info[SEGMENTS..SEGMENTS + 4]);
    [segments.into(), bytemuck::pod_read_unaligned(&info[BYTES..])]
}

/// The start of `tcp_info`. What the kernel does not have is zero.
fn info<const LEN: usize>(socket: &OwnedFd) -> [u8; LEN] {
    let (mut info, mut len) = ([0_u8; LEN], LEN as libc::socklen_t);
    // SAFETY: the kernel writes no more than `len` bytes.
    unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            info.as_mut_ptr().cast(),
            &mut len,
        )
    };
    info
}

/// Whether the other node has acknowledged all that was written.
pub fn is_drained(socket: &OwnedFd) -> bool {
    let mut queued: libc::c_int = 0;
    // SAFETY: the request writes one integer.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut queued) };
    queued == 0
}
