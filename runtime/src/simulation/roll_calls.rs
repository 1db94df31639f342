//! Calls in which any of the ranks say that their buffers are on a device.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::rc::Rc;

use unisono_core::{
    Accelerator, Admission, Crew, Gate, Kind, Order, Result, Script, Staging, Traffic, Verdict,
};

use super::{Job, LONG, Network, SHORT};

/// Its memory is the host's. Its one route counts that all members came, and then declines.
struct Counter(Rc<Cell<usize>>);

impl Staging for Counter {
    unsafe fn read(&mut self, from: *const u8, into: *mut u8, len: usize, _: Range<u64>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(from, into, len) }
    }

    unsafe fn write(&mut self, from: *const u8, into: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(from, into, len) }
    }

    unsafe fn copy(&mut self, from: *const u8, into: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { from.copy_to_nonoverlapping(into, len) };
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self, _: *const u8) -> Result<()> {
        Ok(())
    }

    fn count_bypass(&mut self, _: usize) {}

    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }
}

impl Accelerator for Counter {
    fn check(&mut self) -> Result<()> {
        Ok(())
    }

    fn staging(&mut self) -> &mut dyn Staging {
        self
    }

    unsafe fn gate(&mut self, _: *mut c_void) -> Result<Box<dyn Gate>> {
        unreachable!("no call is on a stream")
    }

    unsafe fn admit(&mut self, _: Order, _: bool) -> Result<Admission> {
        let scripts = self.0.clone();
        let script = async move |crew: Crew| {
            scripts.update(|count| count + 1);
            assert!(crew.allgather(&[crew.rank()]).await.into_iter().eq(0..crew.size()));
            Ok(Verdict::Declined("it only counts".to_owned()))
        };
        let author = Box::new(|_, crew| Ok(Box::pin(async move { script(crew).await }) as Script));
        Ok(Admission { prelude: None, author })
    }

    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }
}

impl Job {
    /// Makes random calls with random ranks on devices. Scripts must run just when all are.
    pub fn mix_ranks_on_devices(&mut self, kinds: &[Kind], seed: u64) {
        let (size, scripts) = (self.ranks.len(), Rc::new(Cell::new(0)));
        self.ranks.iter_mut().for_each(|(engine, _)| engine.attach(Box::new(Counter(scripts.clone()))));
        let everyone = (1 << size) - 1;
        for call in 0..24 {
            let (kind, root) = (kinds[self.dice.below(kinds.len())], self.dice.below(size));
            let one = 1 << self.dice.below(size);
            self.on_device = [everyone, everyone ^ one, one, self.dice.below(1 << size)][self.dice.below(4)];
            let count = [SHORT, SHORT, LONG / 8][self.dice.below(3)];
            let setting = format!("with seed {seed}, in call {call}, on devices {:b}", self.on_device);
            self.assert_results(kind, count, root, &setting);
            assert_eq!(scripts.take(), if self.on_device == everyone { size } else { 0 }, "{setting}");
        }
    }
}

#[test]
fn scripts_run_just_when_every_rank_is_on_a_device() {
    use Kind::*;
    let kinds = [Allreduce, Allgather, Broadcast, Gather, Scatter, Reduce, Alltoall, ReduceScatter];
    for (size, seed) in (1..=7).flat_map(|size| (0..12).map(move |seed| (size, seed))) {
        Job::on(Network::default(), size, "auto", seed).mix_ranks_on_devices(&kinds, seed);
    }
}
