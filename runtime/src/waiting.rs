//! What the program's threads do beside tasks: run handlers, and wait for one peer or for memory to change.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use unisono_core::settings::LogLevel;
use unisono_core::{ContextRank, Error, ErrorKind, Result};
use unisono_net::Network;

use crate::engine::{INSPECTION, TeamState, blame};
use crate::log::log;
use crate::shared::{Held, HostEngine, Shared};

impl Shared {
    /// Runs the handlers of one round of active messages, unless one is running. True if there was a message.
    #[inline(never)]
    pub fn handle_messages(&self, mut engine: Held<'_>) -> bool {
        struct Round<'a>(&'a Shared);
        impl Drop for Round<'_> {
            fn drop(&mut self) {
                self.0.hold().messages.handling = None;
            }
        }
        if engine.messages.handling.is_some() {
            return false;
        }
        let mut payload = Vec::new();
        engine.begin_round();
        let Some(first) = engine.next_message(&mut payload) else { return false };
        engine.messages.handling = Some(thread::current().id());
        drop(engine);
        let (_round, mut next) = (Round(self), Some(first));
        while let Some((from, handler)) = next {
            handler.inspect(|handler| handler(from, &payload));
            next = self.hold().next_message(&mut payload);
        }
        true
    }

    /// Drives progress until `step` is done with something that needs one peer, and that is no task.
    /// `place` says what that is, for an error or a warning.
    pub fn wait_on(
        &self,
        team: &TeamState,
        peer: ContextRank,
        place: impl Fn() -> String,
        mut step: impl FnMut(&mut HostEngine) -> Result<bool>,
    ) -> Result<()> {
        let (mut start, mut checked, mut has_warned) = (None, Duration::ZERO, false);
        let mut poll = || {
            let mut engine = self.hold();
            if step(&mut engine)? {
                return Ok(Some(()));
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited - checked < INSPECTION {
                return Ok(None);
            }
            checked = waited;
            if let Err(error) = engine.check_on(team, peer, waited) {
                // The peer may have answered just before it left.
                return if step(&mut engine)? { Ok(Some(())) } else { Err(error) };
            }
            if waited >= engine.settings.stall_warning && !std::mem::replace(&mut has_warned, true) {
                let message =
                    format!("{} has waited {waited:.0?} for {}", place(), engine.describe(team, peer));
                log(engine.settings.log, LogLevel::Warn, message);
            }
            Ok(None)
        };
        // A step may move data without ending, so the wait starts afresh before its pauses grow long.
        let outcome =
            std::iter::repeat_with(|| self.wait(INSPECTION, || poll().transpose())).flatten().next();
        outcome.expect("this wait does not give up").map_err(|error: Error| {
            blame(team, peer, error.within(self.hold().describe(team, peer)).within(place()))
        })
    }

    /// Polls until peers have written what `is_ready` looks for.
    #[inline(never)]
    pub fn wait_for_memory(&self, is_ready: &mut dyn FnMut() -> bool) -> Result<()> {
        // Where only a neighbour can write, nothing need come between two looks.
        let looks = if self.spans_nodes { 0 } else { self.spins };
        let (mut start, mut last_move, mut checked, mut has_warned) =
            (None, Duration::ZERO, Duration::ZERO, false);
        while !(0..=looks).any(|_| is_ready()) {
            let has_moved = self.serve();
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited - checked >= INSPECTION {
                checked = waited;
                let mut engine = self.hold();
                // A peer may have written just before it left.
                if let Err(error) = engine.check_on_all(true) {
                    drop(engine);
                    self.serve();
                    return if is_ready() { Ok(()) } else { Err(error) };
                }
                if let Some(timeout) = engine.settings.timeout.filter(|&timeout| waited >= timeout) {
                    let message = format!("timed out after {timeout:?} waiting for its memory to be written");
                    return Err(Error::new(ErrorKind::TimedOut, message));
                }
                if waited >= engine.settings.stall_warning && !std::mem::replace(&mut has_warned, true) {
                    let message = format!(
                        "rank {} has waited {waited:.0?} for its memory to be written",
                        engine.rank()
                    );
                    log(engine.settings.log, LogLevel::Warn, message);
                }
            }
            if has_moved {
                last_move = waited;
            } else {
                self.pause(waited - last_move);
            }
        }
        Ok(())
    }

    /// One turn of that, for a caller that polls by itself.
    pub fn miss_in_memory(&self) -> Result<()> {
        /// An inspection takes a system call for each rank of the node, so the clock is read first, and seldom.
        const MISSES_FOR_THE_CLOCK: u32 = 64;
        if !self.serve() && self.spins == 0 {
            self.give_way();
        }
        let misses = self.misses.load(Relaxed).wrapping_add(1);
        self.misses.store(misses, Relaxed);
        if misses.is_multiple_of(MISSES_FOR_THE_CLOCK) { self.hold().check_for_deaths() } else { Ok(()) }
    }

    /// Advances requests, and serves peers' one-sided operations. True if anything moved.
    fn serve(&self) -> bool {
        let has_served =
            self.spans_nodes && self.hold().transport().network.as_ref().is_some_and(Network::serve);
        (self.progress(0) == Some(true)) | has_served
    }
}
