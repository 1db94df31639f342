//! The network through its public interface, on [wires](fabric) that are as unkind as they may be.
//!
//! A seed fixes what the wires and the test choose. The agents' threads add an order of their own.

mod cluster;
mod fabric;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unisono_core::{Atomic, ContextRank, ErrorKind, Loan, PeerState, Purpose, Result, Transport};
use unisono_net::{Errand, Job, Reach, RemoteWindow};

use cluster::{Cluster, Flow, SHORTEST_LOAN, Wiring, envelope, loan_of, pattern, payload_of};
use fabric::{CAPABILITIES, FRAME};

const RANKS: [ContextRank; 4] = [ContextRank(0), ContextRank(1), ContextRank(2), ContextRank(3)];
const A: ContextRank = RANKS[0];
const B: ContextRank = RANKS[1];
const C: ContextRank = RANKS[2];
const D: ContextRank = RANKS[3];
/// A new network replaces no circuit sooner.
const BETWEEN_REPLACEMENTS: Duration = Duration::from_millis(100);

fn cases(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(3);
    Config { cases, rng_seed, max_shrink_iters: 0, failure_persistence: None, ..Config::default() }
}

fn wirings() -> impl Strategy<Value = Wiring> {
    prop_oneof![Just(Wiring::BaseOnly), (1..4_u32).prop_map(Wiring::AtMost), Just(Wiring::CircuitsOnly)]
}

/// Lends from A to B.
fn lend(cluster: &mut Cluster, buffer: *const [u8]) -> Loan {
    let mut loans = Vec::new();
    // SAFETY: the tests keep a buffer as long as the cluster.
    cluster.until(|cluster| unsafe { cluster[A].lend(&[B], &envelope(0), buffer, false, &mut loans) });
    let loan = loan_of(&cluster.receive(A, B));
    cluster[B].release(A);
    loan
}

/// Does a job of A's on a window of B's, which only its agent serves.
fn perform(cluster: &mut Cluster, window: RemoteWindow, offset: usize, job: Job) -> Result<()> {
    let mut errand = Errand::new(B, window, offset, job);
    // SAFETY: the caller keeps the job's memory.
    let mut advance = |cluster: &mut Cluster| unsafe { cluster[A].advance(&mut errand) };
    let outcome =
        cluster.wait(|cluster| advance(cluster).map(|has_ended| has_ended.then_some(())).transpose());
    cluster[A].cancel(&mut errand);
    outcome
}

fn registered(cluster: &Cluster, rank: ContextRank, purpose: Purpose) -> usize {
    cluster.node(rank, |node| node.regions.values().filter(|(_, its)| *its == purpose).count())
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn messages_arrive_whole_and_in_order_on_a_bounded_number_of_circuits(seed: u64, wiring in wirings()) {
        let mut cluster = Cluster::new(seed, 4, wiring);
        // It borrows in parts, and does not lend.
        cluster.node(D, |node| node.refuses_to_register = true);
        let pairs = RANKS.into_iter().flat_map(|from| RANKS.map(|to| (from, to))).filter(|(from, to)| from != to);
        cluster.run(&mut Vec::from_iter(pairs.map(|(from, to)| Flow::new(from, to, 40))));
        let most = if let Wiring::AtMost(most) = wiring { most as usize } else { 3 };
        for rank in RANKS {
            prop_assert!(cluster.node(rank, |node| node.most_circuits <= most && node.leases.is_empty()));
            prop_assert!(registered(&cluster, rank, Purpose::Loan) <= 1, "only the ledger stays registered");
        }
    }

    #[test]
    fn credit_bounds_what_a_receiver_holds_and_comes_back(seed: u64, wiring in wirings(), len in 0..=FRAME) {
        let (mut cluster, payload) = (Cluster::new(seed, 2, wiring), pattern(seed, len));
        let (mut sent, mut received, mut released, mut turns) = (0, 0, 0, 0);
        cluster.until(|cluster| {
            // SAFETY: the payload is borrowed.
            sent += u32::from(unsafe { cluster[A].send(&[B], &envelope(sent), &*payload) }.is_some());
            received += u32::from(cluster[B].receive(A).unwrap().is_some());
            assert!(sent.saturating_sub(released) as usize * len.max(64) <= CAPABILITIES.buffered_bytes);
            turns += 1;
            // The receiver holds on to all for a while, and later to a piece or two.
            while turns > 500 && released + turns % 3 < received {
                cluster[B].release(A);
                released += 1;
            }
            released >= 100
        });
    }

    #[test]
    fn a_loan_that_is_revoked_and_overwritten_is_never_confirmed(seed: u64, in_parts: bool, polls in 0..40) {
        let original = pattern(seed, 3 * SHORTEST_LOAN);
        let (mut lent, mut copy) = (original.clone(), vec![0; original.len()]);
        let (lent, into) = (&raw mut *lent, &raw mut *copy);
        let mut cluster = Cluster::new(seed, 2, Wiring::CircuitsOnly);
        cluster.connect(A, B);
        let (loan, mut done, mut turns) = (lend(&mut cluster, lent), 0, 0);
        // Without the lender's word of it, only the ledger tells.
        cluster.node(A, |node| node.room = seed.is_multiple_of(2).then_some(0));
        cluster.until(|cluster| {
            if turns == polls {
                cluster[A].end_loan(B, &loan);
                // SAFETY: the buffer is ours again.
                unsafe { lent.cast::<u8>().write_bytes(0, lent.len()) };
            }
            turns += 1;
            let len = if in_parts { FRAME } else { into.len() };
            let part = std::ptr::slice_from_raw_parts_mut(into.cast::<u8>().wrapping_add(done), len);
            // SAFETY: the copy outlives the cluster.
            let read = unsafe {
                if in_parts { Some(cluster[B].read(A, &loan, done, part)) } else { cluster[B].read_whole(A, &loan, part) }
            };
            done += if read.is_none_or(|is_read| is_read.unwrap()) { len } else { 0 };
            done == into.len()
        });
        prop_assert!(!cluster[B].confirm(A, &loan) || copy == original);
        cluster.node(A, |node| node.room = None);
        cluster[B].return_loan(A, &loan);
        (turns <= polls).then(|| cluster[A].end_loan(B, &loan));
        cluster.until(|cluster| registered(cluster, A, Purpose::Loan) == 1);
    }

    #[test]
    fn nothing_writes_a_buffer_after_its_loan_is_returned(seed: u64, polls in 1..12) {
        let (lent, mut into) = (pattern(seed, 4 * SHORTEST_LOAN), vec![0; 4 * SHORTEST_LOAN]);
        let mut cluster = Cluster::new(seed, 2, Wiring::CircuitsOnly);
        cluster.connect(A, B);
        let loan = lend(&mut cluster, &*lent);
        // SAFETY: the buffer outlives the cluster.
        (0..polls).any(|_| unsafe { cluster[B].read_whole(A, &loan, &raw mut *into) }.unwrap().unwrap());
        cluster[B].return_loan(A, &loan);
        into.fill(0);
        cluster.until(|cluster| cluster[A].is_returned(B, &loan));
        cluster.run(&mut [Flow::new(A, B, 10)]);
        prop_assert!(into.iter().all(|&byte| byte == 0));
    }

    #[test]
    fn nothing_touches_an_offered_buffer_after_it_is_withdrawn(seed: u64) {
        let mut buffers = vec![[0_u8; FRAME]; 5];
        let mut cluster = Cluster::new(seed, 2, Wiring::BaseOnly);
        for (number, buffer) in (0..).zip(&mut buffers) {
            // SAFETY: the buffers outlive the cluster.
            unsafe { cluster[B].offer(A, &envelope(number), &raw mut buffer[..]) };
        }
        (0..5).for_each(|number| cluster.send(A, B, number, &[1; FRAME]));
        for (number, buffer) in (0..).zip(&mut buffers) {
            (0..cluster.dice.below(12)).for_each(|_| cluster[B].senders(&mut Vec::new()));
            cluster[B].withdraw(A, &envelope(number).key);
            buffer.fill(2);
        }
        for (number, buffer) in (0..).zip(&buffers) {
            let arrival = cluster.receive(A, B);
            prop_assert!(arrival.envelope == envelope(number) && arrival.payload.cast() != buffer.as_ptr());
            cluster[B].release(A);
        }
        prop_assert!(buffers.as_flattened().iter().all(|&byte| byte == 2));
    }

    #[test]
    fn a_window_is_written_read_and_updated_while_its_owner_computes(
        seed: u64, wiring in wirings(), is_registered: bool,
    ) {
        let (mut words, mut model) = (vec![0_u64; FRAME], vec![0_u8; 8 * FRAME]);
        let mut cluster = Cluster::new(seed, 2, wiring);
        cluster.node(B, |node| node.refuses_to_register = !is_registered);
        // SAFETY: the memory outlives the cluster.
        let window = unsafe { cluster[B].open_window(bytemuck::cast_slice_mut(&mut words), Reach::Nic) };
        for round in 0..4 {
            let (offset, len) = (cluster.dice.below(4 * FRAME), cluster.dice.below(4 * FRAME));
            let mut data = pattern(seed ^ round, len);
            model[offset..][..len].copy_from_slice(&data);
            perform(&mut cluster, window, offset, Job::Put(&*data)).unwrap();
            data.fill(0);
            perform(&mut cluster, window, 0, Job::Flush).unwrap();
            prop_assert!(bytemuck::cast_slice::<_, u8>(&words) == model);
            perform(&mut cluster, window, offset, Job::Get(&raw mut *data)).unwrap();
            prop_assert!(data == model[offset..][..len]);

            let (word, mut old, by_device) = (offset / 8 * 8, 0, window.has_device_atomics());
            let before: u64 = bytemuck::pod_read_unaligned(&model[word..][..8]);
            let steps = [(Atomic::CompareSwap(before, 5), before), (Atomic::CompareSwap(6, 0), 5), (Atomic::Add(2), 5)];
            for (atomic, expected) in steps {
                let by_cpu = Job::Update(atomic.into(), bytemuck::bytes_of_mut::<u64>(&mut old));
                let job = if by_device { Job::DeviceAtomic(atomic, &raw mut old) } else { by_cpu };
                perform(&mut cluster, window, word, job).unwrap();
                prop_assert_eq!(old, expected);
            }
            model[word..][..8].copy_from_slice(&7_u64.to_ne_bytes());
        }
        prop_assert_eq!(cluster.node(A, |node| node.transfers > 0), window.has_device_atomics());
    }

    #[test]
    fn malformed_frames_are_dropped_and_harm_no_message(seed: u64, wiring in wirings()) {
        let (mut cluster, mut flow) = (Cluster::new(seed, 2, wiring), Flow::new(A, B, 30));
        cluster.until(|cluster| {
            let dice = &mut cluster.dice;
            let number = (dice.below(100) as u64) << 8;
            // An unknown kind, a loan without its note, a get of 2⁶⁴ bytes, and a number that is long past.
            let first = [number | (64 + dice.below(192) as u64), number | 2, number | 16, 0xff_ff00 << 8];
            let (head, len) = ([first[dice.below(4)], dice.0, !dice.0, 0, u64::MAX], dice.below(40));
            dice.one_in(8).then(|| cluster.fabric.lock().inject(A, B, head, &pattern(seed, len)));
            flow.step(cluster);
            flow.is_done()
        });
    }

    #[test]
    fn one_that_says_farewell_has_left_and_one_that_does_not_is_dead(seed: u64, wiring in wirings()) {
        let mut cluster = Cluster::new(seed, 3, wiring);
        cluster.run(&mut [Flow::new(B, A, 20), Flow::new(C, A, 20)]);
        (0..3).for_each(|number| cluster.send(B, A, number, &pattern(number.into(), FRAME)));
        cluster.leave(B);
        cluster.kill(C);
        cluster.until(|cluster| [B, C].iter().all(|&peer| cluster[A].inspect(peer).is_gone()));
        prop_assert_eq!([B, C].map(|peer| cluster[A].inspect(peer)), [PeerState::Left, PeerState::Dead]);
        for number in 0..3 {
            prop_assert!(payload_of(&cluster.receive(B, A)) == pattern(number, FRAME));
        }
        let get = perform(&mut cluster, RemoteWindow::default(), 0, Job::Get(&mut [0]));
        prop_assert_eq!(get.unwrap_err().kind(), ErrorKind::PeerLost);
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn a_cold_circuit_gives_way_to_a_hot_peer_and_no_message_is_lost(seed: u64, both_hang_up: bool) {
        let mut cluster = Cluster::new(seed, 4, Wiring::AtMost(1));
        cluster.connect(A, B);
        std::thread::sleep(BETWEEN_REPLACEMENTS);
        let mut flows = [(A, B), (B, A), (A, C), (B, D)].map(|(from, to)| Flow::new(from, to, 0));
        while !cluster.node(A, |node| node.has_circuit_to(C)) {
            let more = [1, 1, 20, if both_hang_up { 20 } else { 0 }];
            flows.iter_mut().zip(more).for_each(|(flow, more)| flow.count += more);
            prop_assert!(flows[0].count < 10_000, "the circuit is never replaced");
            cluster.run(&mut flows);
        }
        flows.iter_mut().for_each(|flow| flow.count += 10);
        cluster.run(&mut flows);
        for rank in [A, B] {
            prop_assert!(cluster.node(rank, |node| node.most_circuits == 1 && node.ended_circuits > 0));
            prop_assert!(RANKS.iter().all(|&peer| !cluster[rank].inspect(peer).is_gone()));
        }
    }
}

#[test]
fn a_circuit_outlasts_a_hang_up_while_a_frame_or_a_loan_needs_it() {
    for is_lent in [false, true] {
        let (message, mut into) = (pattern(1, SHORTEST_LOAN), vec![0; SHORTEST_LOAN]);
        let mut cluster = Cluster::new(1, 3, Wiring::AtMost(1));
        cluster.connect(A, B);
        cluster.node(B, |node| node.circuits_lag = !is_lent);
        let loan = is_lent.then(|| lend(&mut cluster, &*message));
        (!is_lent).then(|| cluster.send(A, B, 0, &message[..FRAME]));
        std::thread::sleep(BETWEEN_REPLACEMENTS);
        cluster.run(&mut [Flow::new(B, C, 1000)]);
        assert!(cluster.node(A, |node| node.has_circuit_to(B)));

        cluster.node(B, |node| node.circuits_lag = false);
        if let Some(loan) = loan {
            // SAFETY: the buffer outlives the cluster.
            cluster.until(
                |cluster| unsafe { cluster[B].read_whole(A, &loan, &raw mut *into) } == Some(Ok(true)),
            );
            assert!(cluster[B].confirm(A, &loan) && into == message);
            cluster[B].return_loan(A, &loan);
        } else {
            assert!(payload_of(&cluster.receive(A, B)) == message[..FRAME]);
        }
        cluster
            .until(|cluster| [A, B].iter().all(|&rank| cluster.node(rank, |node| node.ended_circuits == 1)));
    }
}

#[test]
fn a_loan_that_overtakes_the_end_of_the_handshake_waits_for_it() {
    let (lent, mut into) = (pattern(1, SHORTEST_LOAN), vec![0; SHORTEST_LOAN]);
    let mut cluster = Cluster::new(1, 2, Wiring::CircuitsOnly);
    // Only the proposal goes.
    cluster.node(A, |node| node.room = Some(1));
    cluster.send(A, B, 0, &[]);
    cluster.receive(A, B);
    cluster[B].release(A);
    let loan = lend(&mut cluster, &*lent);
    // SAFETY: the buffer outlives the cluster.
    let mut read =
        |cluster: &mut Cluster| unsafe { cluster[B].read_whole(A, &loan, &raw mut *into) }.unwrap();
    assert_eq!(read(&mut cluster), Ok(false));
    cluster.node(A, |node| node.room = None);
    cluster.until(|cluster| read(cluster).unwrap());
    assert!(into == lent);
}

#[test]
fn a_piece_that_was_held_back_counts_as_sent_although_its_receiver_has_since_left() {
    let mut cluster = Cluster::new(1, 2, Wiring::BaseOnly);
    cluster.node(A, |node| node.always_holds_back = true);
    // SAFETY: the payload is static.
    let send = |cluster: &mut Cluster| unsafe { cluster[A].send(&[B], &envelope(0), b"last".as_slice()) };
    assert_eq!(send(&mut cluster), None);
    assert_eq!(payload_of(&cluster.receive(A, B)), b"last");
    cluster.leave(B);
    cluster.until(|cluster| cluster[A].inspect(B) == PeerState::Left);
    assert!(!cluster[A].is_behind(B));
    assert_eq!(send(&mut cluster), Some(4));
}

#[test]
fn the_agent_serves_a_request_that_overtook_a_frame_that_wakes_nobody() {
    let (mut memory, mut byte) = ([7], [0]);
    let mut cluster = Cluster::new(1, 2, Wiring::CircuitsOnly);
    cluster.connect(A, B);
    cluster.node(B, |node| (node.refuses_to_register, node.circuits_lag) = (true, true));
    // SAFETY: the memory outlives the cluster.
    let window = unsafe { cluster[B].open_window(&raw mut memory, Reach::Nic) };
    cluster.send(A, B, 0, &[]);
    let mut errand = Errand::new(B, window, 0, Job::Get(&raw mut byte));
    // SAFETY: as above.
    let mut advance = |cluster: &mut Cluster| unsafe { cluster[A].advance(&mut errand) }.unwrap();
    for _ in 0..100 {
        assert!(!advance(&mut cluster));
        std::thread::sleep(Duration::from_millis(1));
    }
    cluster.node(B, |node| node.circuits_lag = false);
    cluster.wait(|cluster| advance(cluster).then_some(()));
    assert_eq!(byte, [7]);
}

/// Advances a get of each of those frames once.
fn start_gets(cluster: &mut Cluster, window: RemoteWindow, into: &mut [[u8; FRAME]]) -> Vec<Errand> {
    let start = |into: &mut [u8; FRAME]| {
        let mut errand = Errand::new(B, window, 0, Job::Get(into));
        // SAFETY: the tests keep the memory as long as the cluster.
        unsafe { cluster[A].advance(&mut errand) }.unwrap();
        errand
    };
    into.iter_mut().map(start).collect()
}

#[test]
fn gets_that_nobody_advances_leave_room_for_later_operations() {
    for wiring in [Wiring::BaseOnly, Wiring::CircuitsOnly] {
        // They are more than the bounce buffer holds.
        let (mut memory, mut copies, mut last) = ([7; FRAME], vec![[0; FRAME]; 300], [0; FRAME]);
        let mut cluster = Cluster::new(1, 2, wiring);
        matches!(wiring, Wiring::CircuitsOnly).then(|| cluster.connect(A, B));
        // SAFETY: the memory outlives the cluster.
        let window = unsafe { cluster[B].open_window(&raw mut memory, Reach::Nic) };
        let mut errands = start_gets(&mut cluster, window, &mut copies);
        perform(&mut cluster, window, 0, Job::Get(&raw mut last)).unwrap();
        for errand in errands.iter_mut().rev() {
            // SAFETY: as above.
            cluster.until(|cluster| unsafe { cluster[A].advance(errand) }.unwrap());
        }
        assert!(copies.iter().chain([&last]).all(|copy| *copy == [7; FRAME]));
    }
}

#[test]
fn a_peer_is_asked_for_no_more_than_it_may_have_in_flight() {
    let (mut memory, mut copies) = ([7; FRAME], vec![[0; FRAME]; 100]);
    let mut cluster = Cluster::new(1, 2, Wiring::BaseOnly);
    // SAFETY: the memory outlives the cluster.
    let window = unsafe { cluster[B].open_window(&raw mut memory, Reach::Nic) };
    cluster.node(B, |node| node.room = Some(0));
    let errands = start_gets(&mut cluster, window, &mut copies);
    let asked = errands.iter().filter(|errand| errand.is_under_way()).count();
    assert!((1..=CAPABILITIES.buffered_bytes / FRAME).contains(&asked), "{asked}");
}

#[test]
fn operations_outside_a_window_fail_and_write_nothing() {
    let mut memory = [0; 16];
    let mut cluster = Cluster::new(1, 2, Wiring::BaseOnly);
    // SAFETY: the memory outlives the cluster.
    let window = unsafe { cluster[B].open_window(&raw mut memory[..8], Reach::Nic) };
    perform(&mut cluster, window, 4, Job::Put(&[1; 8])).unwrap();
    assert!(perform(&mut cluster, window, 0, Job::Flush).is_err());
    assert!(perform(&mut cluster, window, 8, Job::Get(&mut [0])).is_err());
    assert_eq!(memory, [0; 16]);
}

#[test]
fn a_flush_after_each_put_comes_to_send_nothing_and_still_hears_of_a_stray() {
    let mut memory = [0; 8];
    let mut cluster = Cluster::new(1, 2, Wiring::BaseOnly);
    // SAFETY: the memory outlives the cluster.
    let window = unsafe { cluster[B].open_window(&raw mut memory, Reach::Nic) };
    for (value, offset, frames) in [(1, 0, 2), (2, 0, 1), (3, 0, 1), (4, 4, 1)] {
        cluster.node(A, |node| node.room = Some(frames));
        perform(&mut cluster, window, offset, Job::Put(&[value; 8])).unwrap();
        assert_eq!(perform(&mut cluster, window, 0, Job::Flush).is_ok(), offset == 0);
        // SAFETY: nothing writes it now.
        assert_eq!(unsafe { (&raw const memory).read_volatile() }, [value.min(3); 8]);
    }
    cluster.node(A, |node| node.room = None);
}

#[test]
fn a_peer_that_computes_says_what_it_called_last() {
    let mut cluster = Cluster::new(1, 2, Wiring::BaseOnly);
    assert_eq!(cluster[A].inspect(B), PeerState::Silent);
    cluster.wait(|cluster| {
        cluster[A].inquire(B);
        std::thread::sleep(Duration::from_millis(1));
        (cluster[A].inspect(B) == PeerState::Alive(Some(envelope(B.0)))).then_some(())
    });
}
