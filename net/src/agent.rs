//! The thread that serves the network while the program does not: it accepts connections, acknowledges and
//! resends, and answers queries and one-sided operations.
//!
//! While the program polls, the agent only looks in once a tick and takes no lock. Otherwise it sleeps on
//! the wires, so an idle network costs nothing. A call of the program's sends it away at once, unless peers'
//! one-sided operations rely on it: calls that are far apart would then hold each of those up for a tick.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use unisono_core::{Alarm, ContextRank, Error, Result};
use unisono_memory::Bell;

use crate::hub::Hub;

const TICK: Duration = Duration::from_millis(5);
/// How long after it has served a one-sided operation it is relied on.
const ON_CALL: Duration = Duration::from_millis(100);
/// For work that no wire rings for.
const LOOSE_END: Duration = Duration::from_millis(2);
/// Each so many of the program's visits, all wires that carry frames are polled, if that takes no system call.
const VISITS_FOR_WIRES: u32 = 16;
/// And each so many, everything is.
const VISITS_FOR_ALL: u32 = 256;

/// The hub, as the program and the agent share it.
pub struct Post {
    state: Mutex<State>,
    /// The program has polled everything since the agent last looked.
    is_attended: AtomicBool,
    must_stop: AtomicBool,
    bell: Bell,
}

pub struct State {
    pub hub: Hub,
    /// How many visits may pass before the next has more to do. Zero while the next must wake the agent.
    quiet_visits: u32,
    visits: u32,
    agent_sleeps: bool,
}

impl Post {
    pub fn new(hub: Hub) -> Result<Arc<Self>> {
        let bell = Bell::new()
            .map_err(|cause| Error::system("make a descriptor for the network's thread", cause))?;
        let (state, [is_attended, must_stop]) =
            (Mutex::new(State { hub, quiet_visits: 0, visits: 0, agent_sleeps: false }), Default::default());
        Ok(Arc::new(Self { state, is_attended, must_stop, bell }))
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does something for the program.
    #[inline(always)]
    pub fn visit<R>(&self, work: impl FnOnce(&mut Hub) -> R) -> R {
        let mut state = self.lock();
        let result = work(&mut state.hub);
        self.count_visit(&mut state);
        result
    }

    #[inline(always)]
    pub fn count_visit(&self, state: &mut State) {
        match state.quiet_visits.checked_sub(1) {
            Some(left) => state.quiet_visits = left,
            None => self.make_rounds(state),
        }
    }

    #[inline(never)]
    fn make_rounds(&self, state: &mut State) {
        // The visit may have started a timer that the agent does not know of.
        if std::mem::take(&mut state.agent_sleeps) {
            self.is_attended.store(true, Relaxed);
            self.bell.ring();
        }
        (state.quiet_visits, state.visits) =
            (VISITS_FOR_WIRES - 1, state.visits.wrapping_add(VISITS_FOR_WIRES));
        if state.visits.is_multiple_of(VISITS_FOR_ALL) {
            self.is_attended.store(true, Relaxed);
            state.hub.poll_all();
        } else if state.hub.wires.circuits.is_some() {
            state.hub.poll_wires();
        }
    }

    pub fn is_gone(&self, peer: ContextRank) -> bool {
        // Without the agent, nobody would hear of a peer's end.
        self.must_stop.load(Relaxed)
            || self.visit(|hub| {
                hub.inquire(peer);
                hub.poll_all();
                hub.is_gone(peer)
            })
    }

    pub fn start_agent(self: &Arc<Self>) -> Result<JoinHandle<()>> {
        let post = Arc::clone(self);
        let agent = unisono_memory::spawn_quietly("unisono-net", move || post.run_agent());
        agent.map_err(|cause| Error::system("start the network's thread", cause))
    }

    pub fn stop_agent(&self) {
        self.must_stop.store(true, Relaxed);
        self.bell.ring();
    }

    pub fn into_hub(self) -> Hub {
        self.state.into_inner().unwrap_or_else(PoisonError::into_inner).hub
    }

    fn run_agent(&self) {
        let mut on_call_until = Instant::now();
        while !self.must_stop.load(Relaxed) {
            if self.is_attended.swap(false, Relaxed) {
                thread::park_timeout(TICK);
                continue;
            }
            // SAFETY: a wire's descriptors are open as long as the hub, which this keeps.
            unsafe { self.bell.sleep(&self.serve(&mut on_call_until)) };
            let mut state = self.lock();
            state.agent_sleeps = false;
            state.hub.wires.each().for_each(|wire| wire.disarm());
        }
    }

    fn serve(&self, on_call_until: &mut Instant) -> Alarm {
        let (mut state, mut alarm) = (self.lock(), Alarm::default());
        // What comes after the first arming rings, and the second knows the timers that the poll has set.
        state.hub.wires.each().for_each(|wire| wire.arm(&mut Alarm::default()));
        let had_served = std::mem::take(&mut state.hub.windows.has_served);
        state.hub.poll_all();
        if state.hub.windows.has_served {
            *on_call_until = Instant::now() + ON_CALL;
        }
        state.hub.windows.has_served |= had_served;
        state.hub.wires.each().for_each(|wire| wire.arm(&mut alarm));
        state.hub.has_loose_ends().then(|| alarm.within(LOOSE_END));
        if Instant::now() < *on_call_until {
            // No visit rings, so it looks for new timers by itself.
            alarm.within(TICK);
        } else {
            (state.agent_sleeps, state.quiet_visits) = (true, 0);
        }
        alarm
    }
}
