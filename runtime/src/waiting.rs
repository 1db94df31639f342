//! What the program's threads do beside tasks: run handlers, and wait for one peer.

use std::thread;
use std::time::{Duration, Instant};

use unisono_core::settings::LogLevel;
use unisono_core::{ContextRank, Error, Result};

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
}
