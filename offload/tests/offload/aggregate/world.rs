//! Aggregators and the members of jobs, on a network in memory.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytemuck::{Zeroable, pod_read_unaligned};
use unisono_core::{Address, Datagrams, Error, Snag};
use unisono_offload::aggregate::{
    Caller, Chain, Contact, Host, Key, Letter, Member, Options, Parent, Quotas, Server, Terms, Tree,
};
use unisono_offload::seal::{Header, Seal};
use unisono_offload::station::Tenant;
use unisono_offload::stream::{Counts, sooner};
use unisono_reduce::HostCompute;

use super::calls::Progress;
use crate::network::{Endpoint, Network, Weather};

/// How often a member that waits is watched.
const TICK: Duration = Duration::from_millis(25);

pub fn key(tenant: u8) -> Key {
    Key::parse(&[b'a' + tenant; 32]).unwrap()
}

pub fn options() -> Options {
    let quotas = Quotas { memory: 1 << 30, memory_per_key: 1 << 30, memory_per_job: 1 << 30, sessions: 16 };
    Options {
        keys: vec![key(0), key(1)],
        parent: None,
        quotas,
        rate: None,
        patience: Duration::from_secs(3600),
    }
}

/// What all aggregators have logged, and the endpoints whose processes have ended.
#[derive(Clone, Default)]
pub struct Machines(Rc<RefCell<(String, Vec<Address>)>>);

impl Host for Machines {
    fn log(&mut self, line: std::fmt::Arguments<'_>) {
        self.0.borrow_mut().0 += &format!("{line}\n");
    }

    fn name(&self, address: &Address) -> String {
        format!("endpoint {}", address.0[0])
    }

    fn has_ended(&mut self, address: &Address) -> bool {
        self.0.borrow().1.contains(address)
    }
}

pub struct Rank {
    pub wire: Endpoint,
    contact: Contact,
    /// The answer that gave it its seat.
    joined: Letter,
    pub caller: Caller,
    pub member: Option<Member>,
    pub calls: Vec<Progress>,
    pub is_stopped: bool,
    pub failure: Option<Snag>,
    pub counts: Counts,
    /// Longer packets do not reach it.
    pub longest_heard: usize,
    pub received_bytes: usize,
}

impl Rank {
    pub fn is_busy(&self) -> bool {
        self.failure.is_none() && !self.calls.iter().all(Progress::is_finished)
    }

    /// Has its stream's packets go to another address from the start, and returns what opens them.
    pub fn divert(&mut self, address: Address) -> Seal {
        self.member = Some(Member::new(&Contact { address, ..self.contact.clone() }, &self.joined));
        // The berth's conduit and secret, where the manual says that they are.
        let berth = &bytemuck::bytes_of(&self.joined)[96..];
        Seal::new(pod_read_unaligned(&berth[40..48]), &pod_read_unaligned(&berth[48..64]))
    }

    fn step(&mut self, now: Instant) -> Option<Instant> {
        self.wire.receive(&mut |from, packet| {
            self.received_bytes += packet.len();
            match (Header::peek(packet), &mut self.member) {
                _ if packet.len() > self.longest_heard => false,
                (Some(header), Some(member)) if header.conduit == member.conduit() => {
                    member.receive(from, packet, now)
                }
                _ => self.caller.receive(from, packet, now),
            };
        });
        if let (true, Some(member)) = (self.is_busy(), &mut self.member) {
            let watched = member.pulse().and_then(|pulse| self.caller.watch(pulse, now));
            self.failure =
                watched.map_err(Snag::from).and_then(|()| Progress::advance(&mut self.calls, member)).err();
        }
        let due = self.member.as_mut().and_then(|member| member.flush(&mut self.wire, now, &mut self.counts));
        let due = sooner(due, self.caller.flush(&mut self.wire, now, &mut self.counts));
        sooner(due, self.is_busy().then(|| now + TICK))
    }
}

pub struct World {
    pub network: Network,
    machines: Machines,
    /// Their endpoints come first. One that has died is absent.
    pub servers: Vec<Option<Server>>,
    addresses: Vec<Address>,
    pub ranks: Vec<Rank>,
    sessions: u8,
    /// What new members do to the answer that gives them their seat.
    pub tamper: fn(&mut Letter),
    /// And to their requests for it.
    pub forge: Box<dyn FnMut(&mut Letter)>,
}

impl World {
    /// An aggregator for each entry, which is its parent.
    pub fn new(weather: Weather, seed: u64, parents: &[Option<usize>], options: &Options) -> Self {
        let network = Network::new(weather, seed);
        let wires: Vec<_> = parents.iter().map(|_| network.endpoint()).collect();
        let (machines, servers, ranks) = Default::default();
        let addresses = wires.iter().map(Endpoint::address).collect();
        let (tamper, forge) = (|_: &mut Letter| {}, Box::new(|_: &mut Letter| {}));
        let mut world = Self { network, machines, servers, addresses, ranks, sessions: 0, tamper, forge };
        world.servers = wires
            .into_iter()
            .zip(parents)
            .map(|(wire, &parent)| Some(world.server(wire, parent, options)))
            .collect();
        world
    }

    pub fn server(&self, wire: Endpoint, parent: Option<usize>, options: &Options) -> Server {
        let parent =
            parent.map(|parent| Parent { name: format!("host{parent}"), address: self.addresses[parent] });
        let (compute, host) = (Box::new(HostCompute::new()), Box::new(self.machines.clone()));
        let options = Options { parent, ..options.clone() };
        Server::new(options, Box::new(wire), None, compute, host, self.network.now()).unwrap()
    }

    pub fn log(&self) -> String {
        self.machines.0.borrow().0.clone()
    }

    pub fn sessions(&self) -> usize {
        self.servers.iter().flatten().map(Server::sessions).sum()
    }

    /// Opens a session for a new rank at each of those aggregators, and returns the first of the ranks.
    pub fn open(
        &mut self,
        nearest: &[usize],
        tenant: u8,
        job: u64,
        terms: Option<Terms>,
    ) -> Result<usize, String> {
        let first = self.ranks.len();
        for &aggregator in nearest {
            let contact = Contact {
                name: format!("host{aggregator}"),
                address: self.addresses[aggregator],
                key: key(tenant),
            };
            let (wire, mut caller) = (self.network.endpoint(), Caller::new(contact.clone()).unwrap());
            caller.greet([wire.longest(), 0], self.network.now());
            let (member, calls, is_stopped, failure, counts, received_bytes) = Default::default();
            self.ranks.push(Rank {
                wire,
                contact,
                joined: Letter::zeroed(),
                caller,
                member,
                calls,
                is_stopped,
                failure,
                counts,
                longest_heard: usize::MAX,
                received_bytes,
            });
        }
        let greeted = self.answers(first)?;
        let chains: Vec<_> = (0..).zip(&greeted).map(|(rank, greeted)| Chain::new(greeted, rank)).collect();
        self.sessions += 1;
        for (me, rank) in self.ranks[first..].iter_mut().enumerate() {
            let tree = Tree::new(&chains, me)?;
            let terms = terms.unwrap_or(Terms::new(tree.longest, nearest.len() as u32));
            let mut petition = tree.petition(&greeted[me], &rank.wire);
            (self.forge)(&mut petition);
            rank.caller.join(petition, [self.sessions; 16], job, terms, self.network.now());
        }
        let mut joined = self.answers(first)?;
        for (rank, joined) in self.ranks[first..].iter_mut().zip(&mut joined) {
            (self.tamper)(joined);
            (rank.member, rank.joined) = (Some(Member::new(&rank.contact, joined)), *joined);
        }
        Ok(first)
    }

    fn answers(&mut self, first: usize) -> Result<Vec<Letter>, String> {
        let mut answers = vec![None; self.ranks.len() - first];
        self.run_until(|world| {
            for (answer, rank) in answers.iter_mut().zip(&mut world.ranks[first..]) {
                *answer = answer.take().or_else(|| rank.caller.answer());
            }
            answers.iter().all(Option::is_some)
        });
        answers.into_iter().flatten().collect::<Result<_, Error>>().map_err(|error| error.to_string())
    }

    /// Gives everybody a turn, and says when the next is wanted.
    fn step(&mut self) -> Option<Instant> {
        let (now, mut due) = (self.network.now(), None);
        for server in self.servers.iter_mut().flatten() {
            server.poll(now);
            due = sooner(due, server.due());
        }
        self.ranks
            .iter_mut()
            .filter(|rank| !rank.is_stopped)
            .fold(due, |due, rank| sooner(due, rank.step(now)))
    }

    /// Returns the time that it took.
    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Duration {
        let start = self.network.now();
        loop {
            let (due, took) = (self.step(), self.network.now() - start);
            if is_done(self) {
                return took;
            }
            assert!(
                self.network.advance(due) && took < Duration::from_secs(60),
                "it is stuck:\n{}",
                self.log()
            );
        }
    }

    /// Until every rank that runs has finished its calls, or failed.
    pub fn run(&mut self) -> Duration {
        self.run_until(|world| world.ranks.iter().all(|rank| rank.is_stopped || !rank.is_busy()))
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.network.now() + time;
        while self.network.now() < end {
            let due = self.step();
            self.network.advance(sooner(due, Some(end)));
        }
    }

    #[track_caller]
    pub fn succeed(&mut self) {
        self.run();
        self.ranks.iter().for_each(|rank| assert_eq!(rank.failure, None, "{}", self.log()));
    }

    pub fn close(&mut self, rank: usize) {
        let now = self.network.now();
        self.ranks[rank].member.iter_mut().for_each(|member| member.close(now));
    }

    pub fn kill(&mut self, rank: usize) {
        self.ranks[rank].is_stopped = true;
        self.machines.0.borrow_mut().1.push(self.ranks[rank].wire.address());
    }

    pub fn address(&self, aggregator: usize) -> Address {
        self.addresses[aggregator]
    }
}
