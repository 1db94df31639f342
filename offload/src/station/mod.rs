//! One rank's endpoint for datagrams, which all its conduits share.
//!
//! A giver's call ends before its packets are acknowledged. So a thread repairs and reports while the
//! program computes, and a conduit that has been dropped stays until what it gave has arrived.

mod agent;
mod hall;
mod life;

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use unisono_core::{Address, ContextRank, Datagrams, Offload, Result, Traffic};

use crate::stream::Counts;
use hall::Hall;
use life::Life;

/// Opens the endpoint.
pub type Opener = Box<dyn FnMut() -> Result<Box<dyn Datagrams>> + Send>;
/// Whether a rank has exited or died. Any thread may ask, and it must not call the station.
pub type IsGone = Box<dyn Fn(ContextRank) -> bool + Send>;

/// The protocol of one conduit. It is called with the station locked, by the program or by the thread.
pub trait Tenant: Any + Send {
    /// Takes a packet that claims to be its conduit's, and has yet to be opened. False if it was of no use.
    fn receive(&mut self, from: Option<Address>, packet: &mut [u8], now: Instant) -> bool;

    /// Sends what is due, and says when to call it again. It is also called after each batch of its packets,
    /// and each [visit](Lease::visit).
    fn flush(&mut self, wire: &mut dyn Datagrams, now: Instant, counts: &mut Counts) -> Option<Instant>;

    /// Its conduit has been dropped. It is still called for a while, so that it can answer late probes.
    fn close(&mut self, now: Instant);

    /// Whether the process may exit: all that it gave has arrived.
    fn is_settled(&self) -> bool;

    /// Stops waiting for the ranks that have gone. It is called now and then, once it has closed.
    fn give_up_on(&mut self, is_gone: &dyn Fn(ContextRank) -> bool);
}

/// A multicast group. This rank is in it while a tenant, or anything else, holds it.
#[derive(Debug)]
pub struct Group {
    /// See [`Datagrams::join`].
    pub number: u32,
    /// Where to send to it.
    pub address: Address,
    /// How many ranks it was made for.
    pub members: usize,
}

/// A handle to the station. When the last handle or lease is dropped, or the process exits, it waits for its
/// tenants to settle.
#[derive(Clone)]
pub struct Station(Rc<RefCell<Stage>>);

struct Stage {
    open: Opener,
    is_gone: Option<IsGone>,
    linger: Duration,
    life: Option<Life>,
}

impl Station {
    /// It opens nothing yet. At its end, its tenants get `linger` to settle.
    pub fn new(open: Opener, is_gone: IsGone, linger: Duration) -> Self {
        Self(Rc::new(RefCell::new(Stage { open, is_gone: Some(is_gone), linger, life: None })))
    }

    /// Shows `work` the endpoint, which the first use opens.
    pub fn endpoint<R>(&self, work: impl FnOnce(&mut dyn Datagrams) -> R) -> Result<R> {
        Ok(work(&mut *self.post()?.lock().wire))
    }

    /// Joins a group of so many members, unless this rank is in it.
    pub fn join(&self, number: u32, members: usize) -> Result<Arc<Group>> {
        self.post()?.lock().join(number, members)
    }

    /// The groups that this rank is in.
    pub fn groups(&self) -> Vec<Arc<Group>> {
        let life = &self.0.borrow().life;
        life.as_ref().map_or_else(Vec::new, |life| life.post.lock().leave_unused_groups().to_vec())
    }

    /// Hands a tenant the packets of that conduit from now on. Its traffic counts as the offload's.
    pub fn admit<T: Tenant>(&self, offload: Offload, conduit: u64, tenant: T) -> Result<Lease<T>> {
        let post = self.post()?;
        post.visit(|hall, now| hall.admit(offload, conduit, Box::new(tenant), now))?;
        Ok(Lease { post, conduit, tenant: PhantomData, _station: self.clone() })
    }

    /// What an offload's tenants have sent. Packets for no tenant are ignored in the name of each offload.
    pub fn traffic(&self, offload: Offload) -> Vec<Traffic> {
        let Some(life) = &self.0.borrow().life else { return Vec::new() };
        let Counts { sent, repairs, probes, acknowledgements, ignored } = life.post.lock().counts(offload);
        let names = ["sent", "repairs", "probes", "acknowledgements", "ignored"];
        let rows = names.into_iter().zip([sent, repairs, probes, acknowledgements, ignored]);
        let transport = offload.into();
        rows.filter(|_| sent.packets + acknowledgements.packets > 0)
            .map(|(mechanism, count)| Traffic {
                transport,
                mechanism,
                messages: count.packets,
                bytes: count.bytes,
            })
            .collect()
    }

    fn post(&self) -> Result<Arc<agent::Post>> {
        let stage = &mut *self.0.borrow_mut();
        if stage.life.is_none() {
            let (wire, bell) = ((stage.open)()?, agent::bell()?);
            let is_gone = stage.is_gone.take().expect("a station starts once");
            stage.life = Some(Life::new(agent::Post::new(Hall::new(wire, is_gone, stage.linger), bell)));
        }
        let life = stage.life.as_mut().expect("it has just been started");
        life.start_agent()?;
        Ok(life.post.clone())
    }
}

/// A conduit's hold on its tenant. Dropping it closes the tenant.
pub struct Lease<T> {
    post: Arc<agent::Post>,
    conduit: u64,
    tenant: PhantomData<T>,
    _station: Station,
}

impl<T: Tenant> Lease<T> {
    /// Shows `work` the tenant and the time, and then flushes it.
    pub fn visit<R>(&self, work: impl FnOnce(&mut T, Instant) -> R) -> R {
        self.post.visit(|hall, now| {
            let result = work(Self::downcast(hall, self.conduit), now);
            hall.flush(self.conduit, now);
            result
        })
    }

    /// Shows `work` the tenant, for something that makes no packet due.
    pub fn peek<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(Self::downcast(&mut self.post.lock(), self.conduit))
    }

    /// Receives for all tenants and runs their timers. True if this one has had a useful packet since the
    /// last time. Fails if the endpoint has broken.
    pub fn poll(&self) -> Result<bool> {
        self.post.attend();
        self.post.visit(|hall, now| {
            hall.poll(now);
            hall.wire.check().map(|()| hall.take_news(self.conduit))
        })
    }

    fn downcast(hall: &mut Hall, conduit: u64) -> &mut T {
        let tenant: &mut dyn Any = hall.tenant(conduit);
        tenant.downcast_mut().expect("a lease has its tenant's type")
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        if self.post.is_ours() {
            self.post.visit(|hall, now| hall.close(self.conduit, now));
        }
    }
}
