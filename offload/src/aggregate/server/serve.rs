//! Runs an aggregator on real endpoints and the real clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use unisono_core::{Alarm, Error, Result};
use unisono_memory::Bell;

use super::Server;

/// How long it looks for another packet before it sleeps: waking takes longer than a short call. It does not
/// yield meanwhile: on a busy machine that would cost it a whole turn, where a sleeper is woken at once.
const VIGIL: Duration = Duration::from_micros(30);

/// Ends an aggregator's service, from any thread.
#[derive(Clone)]
pub struct Stop(Arc<(AtomicBool, Bell)>);

impl Stop {
    /// It takes a descriptor.
    pub fn new() -> Result<Self> {
        let bell =
            Bell::new().map_err(|cause| Error::system("make a descriptor for the aggregator", cause))?;
        Ok(Self(Arc::new((AtomicBool::new(false), bell))))
    }

    /// It returns at once.
    pub fn stop(&self) {
        let (is_stopped, bell) = &*self.0;
        is_stopped.store(true, SeqCst);
        bell.ring();
    }
}

impl Server {
    /// Serves until it is stopped, and sleeps while nothing comes.
    pub fn serve(&mut self, stop: &Stop) {
        let ((is_stopped, bell), mut heard_at) = (&*stop.0, Instant::now());
        while !is_stopped.load(SeqCst) {
            if self.poll(Instant::now()) {
                heard_at = Instant::now();
            } else if heard_at.elapsed() < VIGIL {
                std::hint::spin_loop();
            } else {
                self.sleep(bell);
                heard_at = Instant::now();
            }
        }
    }

    fn sleep(&mut self, bell: &Bell) {
        let mut alarm = Alarm::default();
        self.wires.iter_mut().for_each(|wire| wire.arm(&mut alarm));
        if !self.poll(Instant::now()) {
            self.due().inspect(|due| alarm.within(due.saturating_duration_since(Instant::now())));
            // SAFETY: the descriptors are those of its own endpoints.
            unsafe { bell.sleep(&alarm) };
        }
        self.wires.iter_mut().for_each(|wire| wire.disarm());
    }
}
