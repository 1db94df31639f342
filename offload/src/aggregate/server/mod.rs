//! An aggregator. But for `serve`, it is handed its endpoints and the time, and never waits.

mod desk;
mod pool;
mod quota;
mod serve;
mod session;
mod sessions;

use std::time::{Duration, Instant};

use unisono_core::{Address, Compute, Datagrams, Error, Result};

pub use quota::Quotas;
pub use serve::Stop;

use super::letter::{Carrier, Mail, Unread};
use super::{Key, draw_number};
use crate::seal::{Header, Secret};
use crate::stream::FIRST_FREE_KIND;
use sessions::Sessions;

/// The most batches that are received before results go out.
const BATCHES: usize = 4;
/// Anybody can send what it cannot read, so it says so only this often.
const GRUMBLING_INTERVAL: Duration = Duration::from_secs(10);

/// What an aggregator needs of the machine that it runs on.
pub trait Host {
    /// Tells the operator of a session or a refusal.
    fn log(&mut self, line: std::fmt::Arguments<'_>);

    /// A UDP endpoint, for the log.
    fn name(&self, address: &Address) -> String;

    /// Whether that UDP endpoint's own host has said that it is closed. It is asked again until it is.
    fn has_ended(&mut self, address: &Address) -> bool;
}

/// The next aggregator up.
#[derive(Clone)]
pub struct Parent {
    /// As the operator wrote it.
    pub name: String,
    /// Where it listens for UDP.
    pub address: Address,
}

/// What the operator chooses.
#[derive(Clone)]
pub struct Options {
    /// One for each tenant.
    pub keys: Vec<Key>,
    /// Absent at the top.
    pub parent: Option<Parent>,
    /// What it gives out.
    pub quotas: Quotas,
    /// The bytes that it claims to take in a nanosecond, if its link is not to be the limit.
    pub rate: Option<f64>,
    /// How long it keeps the seat of a child that is silent, but not known to have ended.
    pub patience: Duration,
}

/// The core of `unisono aggregate`.
pub struct Server {
    options: Options,
    /// Tells it from every other aggregator, and from itself before a restart.
    id: u64,
    cookies: Key,
    started_at: Instant,
    wires: Vec<Box<dyn Datagrams>>,
    compute: Box<dyn Compute>,
    host: Box<dyn Host>,
    sessions: Sessions,
    grumbled_at: Option<Instant>,
}

impl Server {
    /// Letters come by `udp`.
    pub fn new(
        options: Options,
        udp: Box<dyn Datagrams>,
        ud: Option<Box<dyn Datagrams>>,
        compute: Box<dyn Compute>,
        host: Box<dyn Host>,
        now: Instant,
    ) -> Result<Self> {
        if options.keys.is_empty() {
            return Err(Error::invalid("an aggregator needs a key, since anybody could use it otherwise"));
        }
        options.quotas.check()?;
        let (id, cookies) = (draw_number()?, Key::of(&Secret::draw()?.0));
        let (wires, sessions) = ([udp].into_iter().chain(ud).collect(), Sessions::default());
        Ok(Self { options, id, cookies, started_at: now, wires, compute, host, sessions, grumbled_at: None })
    }

    /// Receives, combines and sends. True if any packet came.
    pub fn poll(&mut self, now: Instant) -> bool {
        let (mut letters, mut has_received) = (Vec::new(), false);
        for (carrier, wire) in self.wires.iter_mut().enumerate() {
            let mut sort = |from: Option<Address>, packet: &mut [u8]| match Header::peek(packet) {
                Some(header) if header.kind < FIRST_FREE_KIND => {
                    self.sessions.receive(header.conduit, packet, now, &mut *self.compute);
                }
                Some(_) if carrier == Carrier::Udp as usize => {
                    letters.extend(from.map(|from| (from, packet.to_vec())))
                }
                _ => {}
            };
            has_received |= (0..BATCHES).take_while(|_| wire.receive(&mut sort) > 0).count() > 0;
        }
        for (from, mut packet) in letters {
            match Mail::open(&mut packet, &self.options.keys) {
                Ok(mail) => self.read(from, mail, now),
                Err(Unread::Returned(why)) => {
                    self.wires[Carrier::Udp as usize].send(&from, &[&packet]);
                    if self.grumbled_at.is_none_or(|then| now >= then + GRUMBLING_INTERVAL) {
                        self.grumbled_at = Some(now);
                        let caller = self.host.name(&from);
                        self.host.log(format_args!("refused {caller}: {why}"));
                    }
                }
                Err(Unread::Nonsense) => {}
            }
        }
        self.sessions.flush(&mut self.wires, &mut *self.host, self.options.patience, now);
        has_received
    }

    /// When to poll it again, if no packet comes.
    pub fn due(&self) -> Option<Instant> {
        self.sessions.due()
    }

    /// How many sessions it serves.
    pub fn sessions(&self) -> usize {
        self.sessions.claims().len()
    }
}
