//! One UDP socket, which sends and receives many packets in a system call.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, Type};

/// The kernel doubles it, after it has lowered it to `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 4 << 20;
/// The kernel joins packets up to this length.
const RUN_BYTES: usize = 1 << 16;
/// A run is sent as one datagram, which the kernel or the NIC cuts up.
const LONGEST_DATAGRAM: usize = 65_507;
const RUNS_IN_A_RECEIVE: usize = 16;
pub const INBOX_BYTES: usize = RUNS_IN_A_RECEIVE * RUN_BYTES;

pub struct Socket {
    pub inner: socket2::Socket,
    state: UdpSocketState,
}

impl Socket {
    /// `prepare` sets the options that must come before the address.
    pub fn bind(
        address: SocketAddr,
        prepare: impl FnOnce(&socket2::Socket) -> io::Result<()>,
    ) -> io::Result<Self> {
        let inner = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        inner.set_recv_buffer_size(RECEIVE_BUFFER)?;
        // Otherwise it receives every group that anybody on this machine has joined, on any interface.
        inner.set_multicast_all_v4(false)?;
        if address.is_ipv6() {
            inner.set_only_v6(false)?;
            // Linux knows it since 4.20.
            inner.set_multicast_all_v6(false).ok();
        }
        prepare(&inner)?;
        inner.bind(&address.into())?;
        Ok(Self { state: UdpSocketState::new((&inner).into())?, inner })
    }

    /// Makes a send fail when the interface's queue drops it. Reports of unreachable peers then come too.
    pub fn report_drops(&self) -> io::Result<()> {
        self.state.enable_transport_errors((&self.inner).into())
    }

    pub fn discard_reports(&self) {
        while let Ok(Some(_)) = self.state.recv_transport_error((&self.inner).into()) {}
        self.inner.take_error().ok();
    }

    /// How many packets of that length its buffer holds.
    pub fn depth(&self, len: usize) -> io::Result<usize> {
        // A packet is charged its allocation and its bookkeeping. A quarter of the buffer may be charged to
        // packets that have been read.
        let charge = (len + 512).next_power_of_two() + 256;
        Ok((self.inner.recv_buffer_size()? * 3 / 4 / charge).max(1))
    }

    /// How many of the first packets can be sent as one run: those of one length, and one shorter.
    pub fn run_length(&self, packets: &[&[u8]]) -> usize {
        let len = packets[0].len();
        let most = LONGEST_DATAGRAM.checked_div(len).unwrap_or(1).clamp(1, self.state.max_gso_segments());
        let equal = packets.iter().take(most).take_while(|packet| packet.len() == len).count();
        let has_tail = equal < most && packets.get(equal).is_some_and(|tail| (1..len).contains(&tail.len()));
        equal + usize::from(has_tail)
    }

    pub fn send(&self, from: Option<IpAddr>, to: SocketAddr, run: &[u8], stride: usize) -> io::Result<()> {
        let transmit =
            Transmit { destination: to, ecn: None, contents: run, segment_size: Some(stride), src_ip: from };
        self.state.try_send((&self.inner).into(), &transmit)
    }

    /// Shows `each` the runs that have come.
    pub fn receive(&self, inbox: &mut [u8], mut each: impl FnMut(&RecvMeta, &mut [u8])) {
        let mut places = inbox.chunks_mut(RUN_BYTES).map(IoSliceMut::new);
        let mut places: [_; RUNS_IN_A_RECEIVE] =
            std::array::from_fn(|_| places.next().expect("an inbox has room for all runs"));
        let mut runs = [RecvMeta::default(); RUNS_IN_A_RECEIVE];
        let count = self.state.recv((&self.inner).into(), &mut places, &mut runs).unwrap_or(0);
        runs.iter().zip(&mut places).take(count).for_each(|(run, place)| each(run, &mut place[..run.len]));
    }
}
