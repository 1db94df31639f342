//! The network's life, and what it offers beside being a transport.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use unisono_core::{
    Capabilities, Channel, ContextRank, Error, ErrorKind, PeerState, Purpose, Result, Tallies,
};
use unisono_memory::Leavers;

use crate::agent::Post;
use crate::errand::Errand;
use crate::hub::{Hub, Options, Wires};
use crate::tallies::DeviceTallies;
use crate::windows::{Reach, RemoteWindow};

/// The networks that have yet to say farewell.
static OPEN: Leavers<Post> = Leavers::new(at_exit);

extern "C" fn at_exit() {
    OPEN.take(None).iter().for_each(|post| post.lock().hub.leave());
}

/// For a process that is failing. Other nodes then miss it only when it has ended, and so do not fail before it.
pub fn omit_farewells() {
    OPEN.take(None);
}

/// One rank's end of the transport between nodes. Dropping it waits until what was sent has arrived.
pub struct Network {
    pub(crate) post: Arc<Post>,
    pub(crate) capabilities: Capabilities,
    pub(crate) shortest_loan: usize,
    life: Life,
}

/// Ends the agent and says farewell, unless this is a forked child, where neither is ours to do.
struct Life {
    post: Arc<Post>,
    agent: Option<JoinHandle<()>>,
    process: u32,
}

impl Network {
    /// Starts to serve the wires. It talks to no peer.
    pub fn new(wires: Wires, options: Options) -> Result<Self> {
        let mut capabilities = Capabilities { link: options.link, ..wires.fastest().capabilities().clone() };
        let shortest_loan = wires.circuits.as_ref().map_or(usize::MAX, |_| options.shortest_loan.max(1));
        let hub = Hub::new(wires, options);
        capabilities.fragment_bytes = hub.frame_bytes;
        let post = Post::new(hub)?;
        let life =
            Life { agent: Some(post.start_agent()?), post: Arc::clone(&post), process: std::process::id() };
        OPEN.add(&post);
        Ok(Self { post, capabilities, shortest_loan, life })
    }

    /// Waits for a frame to go to the peer and another to come back.
    pub fn ping(&self, peer: ContextRank, patience: Duration) -> Result<()> {
        let start = Instant::now();
        self.post.visit(|hub| hub.ask(peer));
        while start.elapsed() < patience {
            let hub = &mut self.post.lock().hub;
            hub.poll_all();
            hub.require(peer)?;
            if let PeerState::Alive(_) = hub.inspect(peer) {
                return Ok(());
            }
            thread::sleep((start.elapsed() / 8).min(Duration::from_millis(1)));
        }
        Err(Error::new(ErrorKind::System, format_args!("no answer came in {patience:?}")))
    }

    /// Stops without a farewell, so that the wires can serve another network.
    pub fn into_wires(self) -> Wires {
        let Self { post, mut life, .. } = self;
        life.stop_agent();
        OPEN.take(Some(&post));
        drop(life);
        Arc::into_inner(post).expect("the agent has ended").into_hub().wires
    }

    /// Registers memory now, so that no call pays for that. It is an error only if that should have worked.
    pub fn register_ahead(&self, memory: *const [u8]) -> Result<()> {
        let circuits = &mut self.post.lock().hub.wires.circuits;
        circuits.as_mut().filter(|_| !memory.is_empty()).map_or(Ok(()), |circuits| {
            // Memory that may not be written is never received into.
            circuits.register(memory, Purpose::Destination).ok();
            circuits.register(memory, Purpose::Loan).map(drop)
        })
    }

    /// How many peers may have a circuit. It is the same on all ranks.
    pub fn most_circuits(&self) -> u32 {
        let hub = &self.post.lock().hub;
        hub.wires.circuits.as_ref().map_or(0, |_| hub.options.most_circuits.unwrap_or(u32::MAX))
    }

    /// Whether each of so many peers may have a circuit.
    pub fn has_circuits_for(&self, peers: u32) -> bool {
        peers.max(1) <= self.most_circuits()
    }

    /// Whether this rank's device applies atomics, for peers and for itself.
    pub fn has_atomics(&self) -> bool {
        self.post.lock().hub.wires.circuits.as_ref().is_some_and(|circuits| circuits.has_atomics())
    }

    /// Makes tallies from a name, a number of words, and the neighbours: the only peers that add to them and
    /// are added to. Those make theirs under the same name, which serves nothing else.
    pub fn tally_maker(&self) -> impl Fn(Channel, usize, &[ContextRank]) -> Result<Box<dyn Tallies>> + use<> {
        let post = Arc::clone(&self.post);
        move |name, words, neighbours| {
            Ok(Box::new(DeviceTallies::new(Arc::clone(&post), name, words, neighbours)?))
        }
    }

    /// Tells any thread whether a peer has died or left. A peer that it is asked about is watched from then
    /// on. Once the network has ended, every peer is gone.
    pub fn observer(&self) -> impl Fn(ContextRank) -> bool + Send + use<> {
        let post = Arc::downgrade(&self.post);
        move |peer| post.upgrade().is_none_or(|post| post.is_gone(peer))
    }

    /// Whether puts to a peer are stored in the order made, and before any later operation acts.
    pub fn keeps_order(&self) -> bool {
        self.post.lock().hub.wires.circuits.is_none()
    }

    /// Whether it has served a one-sided operation since this was last asked.
    pub fn has_served(&self) -> bool {
        std::mem::take(&mut self.post.lock().hub.windows.has_served)
    }

    /// Serves what has come, for a caller that waits for peers to write its memory. True if any has been served
    /// since this was last asked.
    pub fn serve(&self) -> bool {
        self.post.visit(|hub| {
            hub.poll_wires();
            std::mem::take(&mut hub.windows.has_served)
        })
    }

    /// Lets the job's ranks read, write and update the memory.
    ///
    /// # Safety
    /// It stays valid, and may be written at any time, until the window is closed or the network dropped.
    pub unsafe fn open_window(&self, memory: *mut [u8], reach: Reach) -> RemoteWindow {
        // SAFETY: the caller's promise.
        self.post.visit(|hub| unsafe { hub.open_window(memory, reach) })
    }

    /// Ends a window of this rank's. No peer may be using it.
    pub fn close_window(&self, window: &RemoteWindow) {
        self.post.visit(|hub| hub.windows.close(window));
    }

    /// Takes an errand as far as it goes without waiting. True once it has ended.
    ///
    /// # Safety
    /// Its memory is valid, and is left alone, until it has ended or been [cancelled](Network::cancel).
    pub unsafe fn advance(&self, errand: &mut Errand) -> Result<bool> {
        // SAFETY: the caller's promise.
        self.post.visit(|hub| unsafe { hub.advance(errand) })
    }

    /// Ends an errand that has failed or is no longer wanted.
    pub fn cancel(&self, errand: &mut Errand) {
        self.post.visit(|hub| hub.cancel(errand));
    }
}

impl Life {
    fn stop_agent(&mut self) {
        if let Some(agent) = self.agent.take() {
            self.post.stop_agent();
            agent.thread().unpark();
            agent.join().ok();
        }
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget((self.agent.take(), Arc::clone(&self.post)));
            return;
        }
        self.stop_agent();
        OPEN.take(Some(&self.post)).iter().for_each(|post| post.lock().hub.leave());
    }
}
