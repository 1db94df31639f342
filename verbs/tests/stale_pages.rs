//! The registration cache's scenarios on real memory regions, fetched by a loopback RDMA read.

#[path = "../../memory/tests/locking/scenarios/mod.rs"]
mod scenarios;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;

use unisono_core::{Result, Settings};
use unisono_memory::Registration;
use unisono_verbs::{Buffers, CompletionQueue, MemoryRegion, QueuePair, Queues, ports, sys};

scenarios::run_on!(Loopback, ignore = "needs an RDMA device");

/// A queue pair that is connected to itself.
struct Loopback {
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
    landing: Mutex<Buffers>,
}

struct Region(MemoryRegion);

impl Registration for Region {
    fn address(&self) -> *const u8 {
        self.0.range().start as _
    }
}

impl scenarios::Nic for Loopback {
    type Region = Region;

    fn open() -> Self {
        let port = ports(&Settings::default(), 0).unwrap().remove(0);
        let completions = CompletionQueue::new(&port.device, 4).unwrap();
        let (sent, received) = (&completions, &completions);
        let queues = Queues { sent, received, send_depth: 2, send_entries: 1, receive_depth: 1 };
        let pair = QueuePair::reliable(&port, queues, None, sys::ACCESS_REMOTE_READ).unwrap();
        pair.connect(0, &pair.half(0)).unwrap();
        let landing = Buffers::new(&port.device, 1, 8, sys::ACCESS_LOCAL_WRITE).unwrap().into();
        Self { pair, completions, landing }
    }

    fn register(&self, range: Range<u64>) -> Result<Region> {
        let (device, range) = (&self.pair.port().device, range.start as usize..range.end as usize);
        // SAFETY: the key allows only reading, and goes to no other process.
        unsafe { MemoryRegion::register(device, range, sys::ACCESS_REMOTE_READ) }.map(Region)
    }

    fn fetch(&self, region: &Region, address: u64) -> u64 {
        let landing = self.landing.lock().unwrap();
        let mut entry = landing.entry(0, 8);
        let mut read = sys::SendWr {
            sg_list: &mut entry,
            num_sge: 1,
            opcode: sys::WR_RDMA_READ,
            send_flags: sys::SEND_SIGNALED,
            ..<_>::default()
        };
        read.wr.rdma = sys::Rdma { remote_addr: address, rkey: region.0.rkey() };
        // SAFETY: both regions outlive the read, which is waited for.
        unsafe { self.pair.post(&mut read) }.unwrap();
        let mut room = [MaybeUninit::uninit()];
        loop {
            if let [completion] = self.completions.poll(&mut room) {
                assert_eq!(completion.status, sys::WC_SUCCESS);
                // SAFETY: the slot is aligned, and the device has finished writing it.
                return unsafe { landing.slot(0).cast::<u64>().read_volatile() };
            }
            thread::yield_now();
        }
    }
}
