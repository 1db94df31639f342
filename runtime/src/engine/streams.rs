//! Calls that take their place in a device's stream.

use std::ffi::c_void;

use unisono_core::{Compute, Gate, Key, Result, Transport};

use super::task::{Stage, Task};
use super::{Engine, starting};

impl<T: Transport, C: Compute> Engine<T, C> {
    /// Has the device set up what its first gate needs.
    ///
    /// # Safety
    /// The stream is live.
    pub unsafe fn prepare_stream(&mut self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.executor.packer.accelerator().gate(stream) }.map(drop)
    }

    /// Gives a task its number now, and lets it start when the stream comes to this point. The stream goes on
    /// when it has ended. The caller must [enqueue](Engine::enqueue) it, and then [place](Gate::placement) the
    /// gate that is returned.
    ///
    /// If the stream is being captured, the task runs at each launch of the graph, in an order of its own,
    /// and ends only if it fails or is aborted.
    ///
    /// # Safety
    /// The stream is live.
    pub unsafe fn start_on<'a>(
        &mut self,
        task: &'a mut Task,
        stream: *mut c_void,
    ) -> Result<&'a mut dyn Gate> {
        starting::require_sound(task.team(), task.call())?;
        // SAFETY: the caller's promise.
        let gate = unsafe { self.executor.packer.accelerator().gate(stream) }
            .map_err(|error| error.within(format_args!("{} on {}", task.call().kind, task.team())))?;
        let (key, recurs) = (task.team().next_key(task.call().tag), gate.recurs());
        let own_order = Key { channel: key.channel.derive(6).derive(key.sequence.into()), ..Key::default() };
        self.await_stream(task, if recurs { own_order } else { key });
        Ok(&mut **self.extra(task).gate.insert(gate))
    }

    /// How many calls wait in streams, outside graphs.
    pub fn gates(&self) -> usize {
        // SAFETY: a queued task is kept alive by its owner.
        let gates =
            self.queue.iter().filter_map(|task| unsafe { task.as_ref() }.extra.as_ref()?.gate.as_ref());
        gates.filter(|gate| !gate.recurs()).count()
    }

    /// Readies a captured task that has finished for the next launch. False if it is not captured.
    pub(super) fn rearm(&mut self, task: &mut Task) -> bool {
        if !task.is_captured() {
            return false;
        }
        self.observe_end(task, false);
        self.clean_up(task, false);
        self.extra(task).gate.iter_mut().for_each(|gate| gate.open());
        let key = task.plan.envelope.key;
        self.await_stream(task, Key { sequence: key.sequence.wrapping_add(1), ..key });
        true
    }

    fn await_stream(&mut self, task: &mut Task, key: Key) {
        self.assign(task, key);
        self.extra(task).stage = Stage::Gated(Vec::new());
    }
}
