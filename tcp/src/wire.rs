//! The connections of one rank, as a [`Wire`].

use std::mem::{self, MaybeUninit};
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::event::epoll;
use unisono_core::{
    Alarm, Bootstrap, Capabilities, ContextRank, Head, Lease, Link, MemoryKind, Result, Settings, Sink,
    Traffic, Wire,
};

use crate::exchange::Exchange;
use crate::scratch::Scratch;
use crate::stream::{FRAME_BYTES, Stream};
use crate::udp::Site;
use crate::{meeting, socket};

/// What a kernel moves for one connection, however fast the link.
const MOST_BYTES_PER_NS: f64 = 3.0;
/// One poll of all reads a connection at most this often, so that none starves the others.
const READS_IN_A_POLL: usize = 16;

/// What TCP offers on interfaces of so many bytes in a nanosecond, if that is known.
pub fn capabilities(rate: Option<f64>) -> Capabilities {
    let bytes_per_ns = rate.map_or(MOST_BYTES_PER_NS, |rate| rate.min(MOST_BYTES_PER_NS));
    Capabilities {
        name: Tcp::NAME,
        memory: &[MemoryKind::Host],
        fragment_bytes: FRAME_BYTES,
        buffered_bytes: 4 << 20,
        link: Link { latency_ns: 8000.0, overhead_ns: 3000.0, bytes_per_ns, multicast: false, crowding: 1.0 },
    }
}

/// One rank's end of the TCP wire.
pub struct Tcp {
    exchange: Exchange,
    /// The peers whose streams may have a tail.
    backed_up: Vec<ContextRank>,
    scratch: Scratch,
    capabilities: Capabilities,
    site: Site,
    /// How many frames and their bytes, and the same of their tails.
    sent: [u64; 2],
    copied: [u64; 2],
}

impl Tcp {
    /// Its name in `UNISONO_TRANSPORTS`.
    pub const NAME: &str = "tcp";

    /// Listens, and connects to nobody. Every rank of the job calls it, and all fail if one does. Ranks
    /// that pass the same `machine` can reach each other by loopback.
    pub fn listen(bootstrap: &mut dyn Bootstrap, settings: &Settings, machine: u64) -> Result<Self> {
        let meeting = meeting::meet(bootstrap, settings, machine)?;
        let site = meeting.site.clone();
        let exchange = Exchange::new(bootstrap.rank(), meeting);
        let exchange = bootstrap.agree(exchange)?;
        Ok(Self {
            exchange,
            backed_up: Vec::new(),
            scratch: Scratch::new(),
            capabilities: capabilities(site.device.rate),
            site,
            sent: [0; 2],
            copied: [0; 2],
        })
    }

    /// Where this rank's UDP endpoints go: on the address that it listens on.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// True if there may be more to read.
    #[inline]
    fn read(&mut self, peer: ContextRank, sink: &mut dyn Sink) -> bool {
        let read = self.exchange.stream(peer).map(|stream| stream.read(peer, &mut self.scratch, sink));
        read.is_some_and(|read| read.map_err(|end| self.exchange.end_stream(peer, end)) == Ok(true))
    }

    #[inline]
    fn report_losses(&mut self, sink: &mut dyn Sink) {
        while let Some((peer, loss)) = self.exchange.losses.pop() {
            sink.lose(peer, loss);
        }
    }
}

impl Wire for Tcp {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    unsafe fn send(&mut self, to: ContextRank, head: &Head, payload: *const [u8]) -> bool {
        self.exchange.connect(to);
        // SAFETY: the caller's promise.
        let payload = if payload.is_empty() { &[] } else { unsafe { &*payload } };
        let Some(tail) = self.exchange.stream(to).and_then(|stream| stream.write(head, payload)) else {
            return false;
        };
        self.sent = [self.sent[0] + 1, self.sent[1] + payload.len() as u64];
        if tail > 0 {
            self.copied = [self.copied[0] + 1, self.copied[1] + tail as u64];
            self.backed_up.extend((!self.backed_up.contains(&to)).then_some(to));
        }
        true
    }

    fn holds_back(&self, to: ContextRank) -> bool {
        self.exchange.has_tail(to)
    }

    fn flush(&mut self, to: ContextRank) {
        self.exchange.stream(to).into_iter().for_each(Stream::flush);
    }

    fn watch(&mut self, peer: ContextRank) {
        self.exchange.watch(peer);
    }

    fn only_watch(&mut self, is_lifeline: bool) {
        self.exchange.only_watch(is_lifeline);
    }

    fn poll(&mut self, sink: &mut dyn Sink) {
        for peer in mem::take(&mut self.backed_up) {
            self.flush(peer);
            match self.holds_back(peer) {
                true => self.backed_up.push(peer),
                false => self.exchange.rewatch(peer),
            }
        }
        let mut room = [MaybeUninit::uninit(); 64];
        let ready =
            epoll::wait(self.exchange.events(), &mut room, Some(&Default::default())).map(|(ready, _)| ready);
        for event in ready.unwrap_or_default() {
            // Those who poll it on its own take each long frame straight to its place.
            if let Some(peer) = self.exchange.attend(event.data)
                && self.exchange.stream(peer).is_some_and(|stream| !mem::take(&mut stream.is_attended))
            {
                (0..READS_IN_A_POLL).all(|_| self.read(peer, sink));
            }
        }
        self.report_losses(sink);
    }

    fn poll_peer(&mut self, from: ContextRank, sink: &mut dyn Sink) {
        let Some(stream) = self.exchange.stream(from) else { return self.poll(sink) };
        stream.is_attended = true;
        stream.flush();
        self.read(from, sink);
        self.report_losses(sink);
    }

    fn give_back(&mut self, lease: Lease) {
        self.scratch.give_back(lease);
    }

    fn is_settled(&mut self, to: ContextRank) -> bool {
        self.exchange.stream(to).is_none_or(|stream| !stream.has_tail() && socket::is_drained(&stream.socket))
    }

    fn forget(&mut self, peer: ContextRank) {
        self.exchange.forget(peer);
    }

    fn arm(&mut self, alarm: &mut Alarm) {
        self.backed_up.iter().for_each(|&peer| self.exchange.rewatch(peer));
        alarm.descriptors.push(self.exchange.events().as_raw_fd());
        if !self.exchange.losses.is_empty() {
            alarm.within(Duration::ZERO);
        }
    }

    fn traffic(&self) -> Vec<Traffic> {
        let rows = [
            ("stream", self.sent),
            ("copied", self.copied),
            ("refused", [self.exchange.refused, 0]),
            ("resent", self.exchange.resent()),
        ];
        rows.map(|(mechanism, [messages, bytes])| Traffic {
            transport: Self::NAME,
            mechanism,
            messages,
            bytes,
        })
        .into()
    }
}
