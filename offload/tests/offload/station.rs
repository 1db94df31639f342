//! Conduits in stations, with a thread for each rank, on the network in memory: how they open, and end.

use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use unisono_core::{
    Call, Channel, Conduit, ContextRank, Crew, Data, Datagrams, Desk, Envelope, Kind, Offloader, Op,
    Operator, Party, Piece, Placement, RankMap, Shape, Signature, TeamRank,
};
use unisono_offload::multicast::Multicast;
use unisono_offload::station::Station;

use crate::network::{Network, Weather};

const RANKS: u32 = 3;
const FOREVER: Duration = Duration::from_secs(3600);
const MESSAGE: [u8; 5000] = [7; 5000];

/// Where the ranks' threads carry out their crews' collectives.
struct Table {
    barrier: Barrier,
    shares: Mutex<[Vec<u8>; RANKS as usize]>,
    all_are_gone: AtomicBool,
}

struct Rank {
    me: u32,
    network: Network,
    table: Arc<Table>,
    station: Station,
    multicast: Multicast,
}

fn run(weather: Weather, linger: Duration, body: impl Fn(Rank) + Sync) {
    let (network, (shares, all_are_gone)) = (Network::in_real_time(weather), Default::default());
    let table = Arc::new(Table { barrier: Barrier::new(RANKS as usize), shares, all_are_gone });
    thread::scope(|scope| {
        for me in 0..RANKS {
            let (wire, network, table, body) = (network.endpoint(), network.clone(), table.clone(), &body);
            scope.spawn(move || {
                let (link, mut wire, watched) = (wire.link(), Some(wire), table.clone());
                let open = Box::new(move || Ok(Box::new(wire.take().expect("it is opened once")) as _));
                let station =
                    Station::new(open, Box::new(move |_| watched.all_are_gone.load(Relaxed)), linger);
                let multicast = Multicast::new(station.clone(), link, 8);
                let rank = Rank { me, network, table, station, multicast };
                // The others would wait for it for ever.
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(rank)))
                    .unwrap_or_else(|_| std::process::abort());
            });
        }
    });
}

fn bytes_of<'a>(data: &Data<'a>, element_bytes: usize) -> &'a mut [u8] {
    let Shape::Count(count @ 1..) = data.shape else { return &mut [] };
    // SAFETY: a crew's buffers stay valid, and are left alone, until its errand is done.
    unsafe { std::slice::from_raw_parts_mut(data.base, count * element_bytes) }
}

impl Rank {
    fn meet(&self) {
        self.table.barrier.wait();
    }

    fn carry_out(&self, call: &Call) {
        let element_bytes = if call.kind == Kind::Allreduce { size_of::<u64>() } else { 1 };
        let mine = if call.kind == Kind::Broadcast { &call.destination } else { &call.source };
        self.table.shares.lock().unwrap()[self.me as usize] = bytes_of(mine, element_bytes).to_vec();
        self.meet();
        let shares = self.table.shares.lock().unwrap().clone();
        self.meet();
        let words = shares.iter().map(|share| bytemuck::pod_read_unaligned::<u64>(share));
        let result = match (call.kind, call.operator) {
            (Kind::Broadcast, _) => shares[call.root as usize].clone(),
            (Kind::Allreduce, Operator::Predefined(Op::Min)) => words.min().unwrap().to_ne_bytes().to_vec(),
            (Kind::Allreduce, _) => words.fold(u64::MAX, |all, one| all & one).to_ne_bytes().to_vec(),
            _ => shares.concat(),
        };
        bytes_of(&call.destination, element_bytes).copy_from_slice(&result);
    }

    fn open(&self, id: u64) -> Result<Box<dyn Conduit>, String> {
        let (desk, id) = (Rc::new(Desk::default()), Channel(id));
        let crew =
            Crew::new(desk.clone(), RankMap::whole(RANKS), TeamRank(self.me), Placement::of(0..RANKS), id);
        let mut opening = pin!(self.multicast.open(Party { crew, id, contributors: RANKS, rails: 1 }));
        loop {
            if let Poll::Ready(outcome) = opening.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return outcome;
            }
            for errand in desk.errands.take() {
                self.carry_out(&errand.call);
                errand.is_done.set(true);
            }
            thread::sleep(Duration::from_micros(100));
        }
    }

    /// The first rank gives while the network drops everything.
    fn give_in_vain(&self, conduit: &mut dyn Conduit) {
        self.meet();
        if self.me == 0 {
            self.network.set_weather(Weather { loss: 100, ..Weather::FAIR });
            self.broadcast(conduit);
        }
        self.meet();
    }

    fn broadcast(&self, conduit: &mut dyn Conduit) {
        let signature = Signature::new(Kind::Broadcast, 0, None);
        let (envelope, root) = (Envelope { signature, ..Envelope::default() }, ContextRank(0));
        let piece = Piece { envelope, root, fragment: 0, len: MESSAGE.len(), is_last: true };
        let mut fill = |bytes: &mut [u8]| {
            bytes.copy_from_slice(&MESSAGE);
            Ok(())
        };
        let mut drain = |bytes: &[u8]| {
            assert_eq!(bytes, MESSAGE);
            Ok(())
        };
        if self.me == 0 {
            return assert_eq!(conduit.give(&piece, &mut fill), Ok(true));
        }
        while !conduit.take(Some(root), &piece, &mut drain).unwrap() {
            conduit.poll().unwrap();
            thread::sleep(Duration::from_micros(100));
        }
    }
}

#[test]
fn the_self_test_passes_on_a_lossy_network() {
    run(
        Weather { loss: 10, duplication: 5, reordering: 20, ..Weather::FAIR },
        Duration::from_secs(5),
        |rank| {
            let mut conduits: Vec<_> = (0..10).map(|id| rank.open(id).unwrap()).collect();
            conduits.iter_mut().for_each(|conduit| rank.broadcast(&mut **conduit));
            rank.meet();
            rank.table.all_are_gone.store(true, Relaxed);
        },
    );
}

#[test]
fn the_self_test_names_a_member_that_long_multicast_does_not_reach() {
    run(Weather { deaf: Some((2, 1000)), ..Weather::FAIR }, FOREVER, |rank| {
        let reason = rank.open(0).err().unwrap();
        assert!(
            reason.contains("rank 2 of the job heard none of rank 0's") && reason.contains("querier"),
            "{reason}"
        );
        assert!(rank.station.groups().is_empty());
    });
}

#[test]
fn an_endpoint_that_breaks_fails_its_conduits() {
    run(Weather::FAIR, FOREVER, |rank| {
        let mut conduit = rank.open(0).unwrap();
        rank.meet();
        rank.network.set_weather(Weather { broken: Some(1), ..Weather::FAIR });
        assert_eq!(conduit.poll().is_err(), rank.me == 1);
    });
}

#[test]
fn an_adapter_that_is_out_of_groups_shares_one_if_all_have_it() {
    run(Weather { most_groups: 1, ..Weather::FAIR }, FOREVER, |rank| {
        let apart = rank.station.join(rank.me / 2, 2).unwrap();
        let reason = rank.open(0).err().unwrap();
        assert!(reason.contains("no multicast group in common") && reason.contains("no more"), "{reason}");
        drop(apart);
        assert!(rank.station.groups().is_empty());
        let _common = rank.station.join(9, 3).unwrap();
        rank.broadcast(&mut *rank.open(1).unwrap());
        rank.meet();
    });
}

#[test]
fn what_a_giver_gave_arrives_while_it_computes_or_leaves() {
    for stays in [true, false] {
        run(Weather::FAIR, FOREVER, |rank| {
            let (mut conduit, table) = (rank.open(0).unwrap(), rank.table.clone());
            rank.give_in_vain(&mut *conduit);
            if rank.me != 0 {
                rank.network.set_weather(Weather::FAIR);
                rank.broadcast(&mut *conduit);
            } else if !stays {
                drop((conduit, rank));
            }
            table.barrier.wait();
        });
    }
}

#[test]
fn a_dropped_conduit_stops_waiting_for_ranks_that_have_gone() {
    run(Weather::FAIR, FOREVER, |rank| {
        let mut conduit = rank.open(0).unwrap();
        rank.give_in_vain(&mut *conduit);
        drop(conduit);
        assert_eq!(rank.station.groups().len(), usize::from(rank.me == 0));
        rank.meet();
        rank.table.all_are_gone.store(true, Relaxed);
        while !rank.station.groups().is_empty() {
            thread::sleep(Duration::from_millis(1));
        }
    });
}

#[test]
fn only_a_station_that_ends_gives_up_on_ranks_that_are_silent() {
    const LINGER: Duration = Duration::from_millis(20);
    run(Weather::FAIR, LINGER, |rank| {
        rank.give_in_vain(&mut *rank.open(0).unwrap());
        thread::sleep(5 * LINGER);
        assert_eq!(rank.station.groups().len(), usize::from(rank.me == 0));
    });
}
