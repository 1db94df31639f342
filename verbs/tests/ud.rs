//! The UD wire, between the first and the last port of this machine.

#[path = "common/frames.rs"]
mod frames;

use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use frames::{Inbox, count, frame};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use unisono_core::{Alarm, ContextRank, Loss, Settings, Wire};
use unisono_verbs::*;

const TOKEN: u64 = 0x5eed_0123_ffff_ffe0;
const LENGTHS: [usize; 9] = [0, 8, 440, 441, 4024, 4025, 100, 20_000, 32 << 10];

/// Tests take turns, because one of them lowers a limit of the whole process.
fn turn() -> impl Drop {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn two_ports() -> [Port; 2] {
    let ports = ports(&Settings::default(), 0).unwrap();
    [ports[0].clone(), ports[ports.len() - 1].clone()]
}

struct Pair {
    ranks: [(Ud, Inbox); 2],
    frames: u64,
    deadline: Instant,
}

impl Pair {
    /// The job has a third rank, without an endpoint.
    fn on(ports: &[Port; 2]) -> Self {
        let mut ranks = [0, 1].map(|rank| {
            (Ud::open(&ports[rank as usize], ContextRank(rank), TOKEN).unwrap(), Inbox::default())
        });
        let addresses = vec![ranks[0].0.address(), ranks[1].0.address(), UdAddress::default()];
        ranks.iter_mut().for_each(|(ud, _)| ud.meet(addresses.clone()));
        Self { ranks, frames: 0, deadline: Instant::now() + Duration::from_secs(60) }
    }

    fn poll_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        while !is_done(self) {
            let state = || self.ranks.each_ref().map(|(ud, inbox)| (&inbox.losses, ud.traffic()));
            assert!(Instant::now() < self.deadline, "it hangs: {:?}", state());
            self.ranks.iter_mut().for_each(|(ud, inbox)| ud.poll(inbox));
            // Soft-RoCE does its work in threads of the kernel.
            std::thread::yield_now();
        }
    }

    fn send(&mut self, from: usize, to: u32, len: usize) {
        let (head, payload) = frame(self.frames, len);
        // SAFETY: the payload is a vector.
        self.poll_until(|pair| unsafe { pair.ranks[from].0.send(ContextRank(to), &head, &payload[..]) });
        self.frames += 1;
    }

    fn deliver(&mut self) {
        self.poll_until(|pair| {
            (pair.ranks[0].1.frames.len() + pair.ranks[1].1.frames.len()) as u64 == pair.frames
        });
    }

    /// Sends every length both ways, and waits until all is acknowledged.
    fn transfer(&mut self, rounds: usize, mut meanwhile: impl FnMut()) {
        for len in LENGTHS.repeat(rounds) {
            self.send(0, 1, len);
            meanwhile();
            self.send(1, 0, len);
        }
        self.deliver();
        self.poll_until(|pair| {
            pair.ranks[0].0.is_settled(ContextRank(1)) & pair.ranks[1].0.is_settled(ContextRank(0))
        });
        assert!(self.ranks.iter().all(|(_, inbox)| inbox.losses.is_empty()));
    }

    fn total(&self, mechanism: &str) -> u64 {
        self.ranks.iter().map(|(ud, _)| count(&ud.traffic(), mechanism)).sum()
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn frames_of_every_length_arrive_between_ports_of_unequal_mtu() {
    let _turn = turn();
    for (mtu, rounds) in [(4096, 10), (256, 1)] {
        let mut ports = two_ports();
        ports[1].mtu = ports[1].mtu.min(mtu);
        let mut pair = Pair::on(&ports);
        pair.transfer(rounds, || ());
        assert_eq!(pair.total("refused"), 0);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn ping_pong_costs_one_packet_each_way() {
    let _turn = turn();
    let mut pair = Pair::on(&two_ports());
    for turn in 0..100 {
        pair.send(turn % 2, 1 - turn as u32 % 2, 8);
        pair.deliver();
    }
    assert_eq!(pair.total("datagrams"), 100);
    // A loss, or a pause of the machine, brings a few.
    assert!(pair.total("acks") <= 20 + 2 * pair.total("resent"), "{:?}", pair.ranks[0].0.traffic());
}

#[test]
#[ignore = "needs an RDMA device"]
fn malformed_and_foreign_packets_do_not_harm_a_transfer() {
    let _turn = turn();
    let ports = two_ports();
    let mut pair = Pair::on(&ports);
    let (port, target) = (&ports[1], pair.ranks[1].0.address());
    let handle = AddressHandle::new(port, target.port()).unwrap();
    let buffer = Buffers::new(&port.device, 1, port.mtu.into(), 0).unwrap();
    let queue = &CompletionQueue::new(&port.device, 4).unwrap();
    let queues = Queues { sent: queue, received: queue, send_depth: 1, send_entries: 1, receive_depth: 1 };
    // Each device numbers its own pairs, so one of these may have rank 0's number.
    let strangers = [(); 2].map(|()| QueuePair::datagram(port, queues, 0).unwrap());
    let stranger = strangers.iter().find(|it| it.number() != pair.ranks[0].0.address().qpn()).unwrap();
    let mut sent = 0;
    pair.transfer(4, || {
        // But for its token, its rank or its source, the one of 72 bytes is rank 0's next empty frame.
        let (token, rank) = [(TOKEN, 0), (!TOKEN, 0), (TOKEN, 3), (TOKEN, u32::MAX)][sent % 4];
        let len = [72, 1, 32, 73, port.mtu.into()][sent % 5];
        let first = (TOKEN as u32).to_ne_bytes();
        let start = [&token.to_ne_bytes()[..], &rank.to_ne_bytes(), &first, &first].concat();
        let mut request = sys::SendWr {
            sg_list: &mut buffer.entry(0, len),
            num_sge: 1,
            opcode: sys::WR_SEND,
            send_flags: sys::SEND_SIGNALED,
            ..<_>::default()
        };
        request.wr.ud = sys::Ud { ah: handle.raw(), remote_qpn: target.qpn(), remote_qkey: qkey(TOKEN) };
        // SAFETY: the buffer is long enough, and each send completes before the next.
        unsafe {
            buffer.slot(0).copy_from(start.as_ptr(), start.len());
            stranger.post(&mut request).unwrap();
        }
        while queue.poll(&mut [MaybeUninit::uninit()]).is_empty() {}
        sent += 1;
    });
    pair.poll_until(|pair| pair.total("refused") == sent as u64);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_sleeper_wakes_for_a_frame_and_for_its_timer() {
    let _turn = turn();
    let mut pair = Pair::on(&two_ports());
    let mut alarms = [Alarm::default(), Alarm::default()];
    pair.ranks[1].0.arm(&mut alarms[1]);
    // SAFETY: the wire outlives the borrow.
    let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(alarms[1].descriptors[0]) };
    let rings = || poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&<_>::default())).unwrap() == 1;
    assert!(!rings() && alarms[1].timeout.is_none());
    pair.send(0, 1, 8);
    pair.ranks[0].0.arm(&mut alarms[0]);
    assert!(alarms[0].timeout.is_some_and(|time| time <= Duration::from_millis(20)));
    pair.poll_until(|_| rings());
    pair.ranks[1].0.disarm();
    assert!(!rings());
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_rank_without_an_endpoint_is_reported_once() {
    let _turn = turn();
    let mut pair = Pair::on(&two_ports());
    for _ in 0..2 {
        pair.send(0, 2, 8);
        pair.poll_until(|pair| pair.ranks[0].0.is_settled(ContextRank(2)));
    }
    assert!(matches!(pair.ranks[0].1.losses[..], [(ContextRank(2), Loss::Unreachable(_))]));
}

/// Runs it as if by a user with that locked-memory limit. A device serves only the credentials that opened it.
fn with_limit<T>(bytes: u64, run: impl FnOnce() -> T) -> T {
    let (sets, limit) = (capabilities(None).unwrap(), getrlimit(Resource::Memlock));
    let mut lesser = sets;
    lesser.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, lesser).unwrap();
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), ..limit }).unwrap();
    let result = run();
    setrlimit(Resource::Memlock, limit).unwrap();
    set_capabilities(None, sets).unwrap();
    result
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_low_locked_memory_limit_slows_it_or_is_named() {
    let _turn = turn();
    with_limit(256 << 10, || Pair::on(&two_ports()).transfer(2, || ()));
    let error =
        with_limit(16 << 10, || Ud::open(&two_ports()[0], ContextRank(0), TOKEN).err()).unwrap().to_string();
    assert!(error.ends_with("limit is 16 KiB; raise it with `ulimit -l unlimited`"), "{error}");
}
