//! What an aggregator does with letters: requests go up or are answered, and its parent's answers go down.

use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use unisono_core::Address;

use super::Server;
use super::quota::rounded;
use super::session::{Session, Way};
use crate::aggregate::MOST_LEVELS;
use crate::aggregate::letter::{Berth, Carrier, Cover, Errand, Hop, Letter, Mail, Outcome};

/// How long a request for a seat can be repeated.
const COOKIE_LIFE: Duration = Duration::from_secs(30);
/// The bytes that one thread opens, combines, seals and sends in a nanosecond.
const THREAD_RATE: f64 = 0.4;
const RESTARTED: &str = "does not know the session; it has been restarted";

/// Where a request goes next.
enum Next {
    Up,
    Back(Outcome),
}

impl Server {
    pub(super) fn read(&mut self, from: Address, mut mail: Mail, now: Instant) {
        let (letter, key) = (&mut mail.letter, mail.key);
        let next = match mail.cover {
            Cover::Request => self.consider(from, letter, key, now),
            _ => {
                let Some(level) = letter.level.checked_sub(1) else { return };
                letter.level = level;
                if !self.has_stamped(letter.hop(), now) {
                    return;
                }
                let Some(outcome) = self.pass_down(letter, key, now) else { return };
                outcome.map(Next::Back)
            }
        };
        let (cover, to) = match (next, &self.options.parent) {
            (Ok(Next::Up), Some(parent)) => {
                letter.level += 1;
                (Cover::Request, parent.address)
            }
            (next, _) => {
                match next {
                    Ok(Next::Back(outcome)) => letter.outcome = outcome as u8,
                    Ok(Next::Up) => letter.refuse("has no parent"),
                    Err(complaint) => letter.refuse(complaint),
                }
                (Cover::Answer, letter.hop().caller)
            }
        };
        letter.send(
            cover,
            &self.options.keys[key],
            mail.mailbox,
            &mut *self.wires[Carrier::Udp as usize],
            &to,
        );
    }

    fn cookie(&self, hop: &Hop) -> [u8; 16] {
        self.cookies.derive(&[bytes_of(&hop.caller), bytes_of(&hop.stamp)])
    }

    /// Whether it has lately had a letter from that hop's caller.
    fn has_stamped(&self, hop: &Hop, now: Instant) -> bool {
        let age = (now - self.started_at).saturating_sub(Duration::from_millis(hop.stamp));
        // Compared as one number, it takes as long wherever it is wrong.
        age < COOKIE_LIFE && u128::from_ne_bytes(hop.cookie) ^ u128::from_ne_bytes(self.cookie(hop)) == 0
    }

    fn consider(
        &mut self,
        from: Address,
        letter: &mut Letter,
        key: usize,
        now: Instant,
    ) -> Result<Next, String> {
        let hop = letter.hop();
        let (is_fresh, is_ours) =
            (hop.caller == from && self.has_stamped(hop, now), hop.aggregator == self.id);
        (hop.caller, hop.stamp) = (from, (now - self.started_at).as_millis() as u64);
        hop.cookie = self.cookie(hop);
        match letter.errand().ok_or("does not know the request")? {
            Errand::Greet => self.greet(letter)?,
            Errand::Trace => match &self.options.parent {
                Some(_) if !letter.is_at_last_level() => {}
                Some(_) => {
                    return Err(self.of_parent("does not answer; check that `unisono aggregate` runs there"));
                }
                None => return Err("answers only some requests; check the network".into()),
            },
            _ if !is_ours => return Err(RESTARTED.into()),
            Errand::Join if !is_fresh => return Ok(Next::Back(Outcome::Stale)),
            Errand::Join => self.join(letter, key, now)?,
            Errand::Ask => self.hear(Way::Child(letter.hop().position.into()), letter, key, now)?,
        }
        Ok(if letter.is_at_last_level() { Next::Back(Outcome::Done) } else { Next::Up })
    }

    fn greet(&self, letter: &mut Letter) -> Result<(), String> {
        if letter.hops[..letter.level.into()].iter().any(|hop| hop.aggregator == self.id) {
            return Err("closes a cycle; check each one's --parent".into());
        } else if self.options.parent.is_none() {
            letter.levels = letter.level + 1;
        } else if letter.is_at_last_level() {
            return Err(format!("has a parent too, but a tree has at most {MOST_LEVELS} levels"));
        }
        let (theirs, mut ours) = (letter.berth.longest, [0; 2]);
        for ((ours, theirs), wire) in ours.iter_mut().zip(theirs).zip(&self.wires) {
            // Whoever offers no UD wants none in the tree.
            *ours = if theirs == 0 { 0 } else { wire.longest().try_into().unwrap_or(u16::MAX) };
        }
        let (hop, carrier) = (letter.hop(), usize::from(ours[Carrier::Ud as usize] != 0));
        (hop.aggregator, hop.is_ud) = (self.id, carrier as u32);
        hop.longest = ours[carrier].min(theirs[carrier]).into();
        hop.rate = self.options.rate.unwrap_or(self.wires[carrier].link().bytes_per_ns.min(THREAD_RATE));
        letter.berth.longest = ours;
        Ok(())
    }

    /// Seats the child, and puts in the letter its grant, or this aggregator's own request.
    fn join(&mut self, letter: &mut Letter, key: usize, now: Instant) -> Result<(), String> {
        let (id, claim) = ((key, letter.session), Session::claim(letter, key, &self.wires)?);
        if let Err(None) = self.sessions.find(&id) {
            let caller = self.host.name(&letter.hop().caller);
            let who = format!("job {:016x} at {caller}, with key {}", claim.job, key + 1);
            if let Err(reason) = self.options.quotas.admit(claim, self.sessions.claims()) {
                self.host.log(format_args!("refused {who}: this aggregator {reason}"));
                self.sessions.remember(id, reason.clone());
                return Err(reason);
            }
            let session = Session::new(letter, claim)?;
            let (children, carrier, bytes) =
                (session.children(), letter.hop().carrier(), rounded(claim.bytes));
            let number = self.sessions.open(session);
            self.host.log(format_args!(
                "session {number} opened for {who}: fan-in {children} by {carrier}, {bytes}"
            ));
        }
        let session = self.sessions.find(&id).map_err(Option::unwrap_or_default)?;
        let (conduit, way) = session.seat(letter, &self.wires, now)?;
        let berth = match letter.is_at_last_level() {
            true => session.grant(letter),
            false => {
                session.berth(&*self.wires[letter.hops[usize::from(letter.level) + 1].carrier() as usize])
            }
        };
        letter.berth = berth.expect("it has just seated the child");
        self.sessions.route(conduit, &id, way);
        Ok(())
    }

    fn hear(&mut self, way: Way, letter: &mut Letter, key: usize, now: Instant) -> Result<(), String> {
        let session = self.sessions.find(&(key, letter.session));
        let session = session.map_err(|reason| reason.unwrap_or_else(|| RESTARTED.into()))?;
        session.hear(way, letter, now);
        session.failure.clone().map_or(Ok(()), Err)
    }

    /// What to tell the child of the parent's answer, if anything.
    fn pass_down(
        &mut self,
        letter: &mut Letter,
        key: usize,
        now: Instant,
    ) -> Option<Result<Outcome, String>> {
        let (id, errand) = ((key, letter.session), letter.errand()?);
        let grant = std::mem::replace(&mut letter.berth, bytemuck::Zeroable::zeroed());
        match (letter.outcome(), errand) {
            (Outcome::Refused, _) => {
                let complaint = self.of_parent(&letter.text());
                if let (Errand::Join | Errand::Ask, Ok(session)) = (errand, self.sessions.find(&id)) {
                    session.failure = Some(complaint.clone());
                }
                Some(Err(complaint))
            }
            (Outcome::Done, Errand::Join) => self.attach(letter, &grant, key).map(|()| Ok(Outcome::Done)),
            (Outcome::Done, Errand::Ask) => {
                Some(self.hear(Way::Parent, letter, key, now).map(|()| Outcome::Done))
            }
            (outcome, _) => Some(Ok(outcome)),
        }
    }

    /// Takes the seat that the parent grants, and puts the child's own grant in the letter.
    fn attach(&mut self, letter: &mut Letter, grant: &Berth, key: usize) -> Option<()> {
        let (id, carrier) = ((key, letter.session), letter.hops[usize::from(letter.level) + 1].carrier());
        let session = self.sessions.find(&id).ok().filter(|session| session.has_asked_for(grant))?;
        self.wires.get(carrier as usize)?;
        let conduit = session.attach(grant, carrier, self.options.parent.as_ref()?.address);
        letter.berth = session.grant(letter)?;
        self.sessions.route(conduit, &id, Way::Parent);
        Some(())
    }

    fn of_parent(&self, complaint: &str) -> String {
        let name = self.options.parent.as_ref().map_or("", |parent| &parent.name);
        format!("has a parent at {name} that {complaint}")
    }
}
