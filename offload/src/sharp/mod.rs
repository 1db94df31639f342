//! NVIDIA's SHARP, whose switches combine and copy. It has never run on hardware.
//!
//! Only `shim.c` sees SHARP's header, and the feature `sharp` decides only whether that is built in.

mod check;
mod conduit;
mod group;
mod job;
mod line;
mod opening;
mod shim;
mod trial;

use std::cell::Cell;
use std::ffi::CString;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use unisono_core::{Conduit, Link, Offload, Offloader, Opening, Party, Tender, Traffic};
use unisono_memory::RegistrationCache;

use conduit::SharpConduit;

/// The hosts below one switch of a fat tree with 64 ports.
const FAN_IN: u64 = 32;

/// What SHARP is hoped to do over that link. Each call posts a check beside its data.
pub fn tender(link: Link) -> Tender {
    Tender { overhead_ns: 2.0 * link.overhead_ns, fan_in: FAN_IN, ..Tender::over(link) }
        .combining(trial::is_candidate)
}

/// Whether this process has the adapter and SHARP's library, or else what to do about it.
pub fn availability() -> Result<(), String> {
    shim::Shim::get().map(drop)
}

/// The provider of [`Offload::Sharp`].
pub struct Sharp {
    link: Link,
    port: Option<CString>,
    cache: Arc<RegistrationCache>,
    shared: Rc<Shared>,
}

impl Sharp {
    /// `port` is such as `mlx5_0:1`. Without one, SHARP chooses.
    pub fn new(link: Link, port: Option<&str>, cache: Arc<RegistrationCache>) -> Self {
        let (token, tokens) = mpsc::channel();
        let shared = Shared { messages: Cell::new(0), bytes: Cell::new(0), token, _threads: Threads(tokens) };
        Self { link, port: port.and_then(|port| CString::new(port).ok()), cache, shared: Rc::new(shared) }
    }
}

impl Offloader for Sharp {
    fn tender(&self) -> Tender {
        tender(self.link)
    }

    fn open(&self, party: Party) -> Opening {
        let (link, port, cache, shared) =
            (self.link, self.port.clone(), self.cache.clone(), self.shared.clone());
        Box::pin(async move {
            let (group, findings) = opening::open(&party.crew, port, cache, shared.token.clone()).await?;
            let conduit =
                SharpConduit::new(group, shared, findings.tender(link), party.crew.members().clone());
            Ok(Box::new(conduit) as Box<dyn Conduit>)
        })
    }

    fn traffic(&self) -> Vec<Traffic> {
        let (messages, bytes) = (self.shared.messages.get(), self.shared.bytes.get());
        vec![Traffic { transport: Offload::Sharp.into(), mechanism: "switch", messages, bytes }]
    }
}

/// What the provider has in common with its conduits.
struct Shared {
    messages: Cell<u64>,
    bytes: Cell<u64>,
    /// Each thread holds a copy. This one is dropped before they are waited for.
    token: Sender<()>,
    _threads: Threads,
}

impl Shared {
    fn count(&self, bytes: usize) {
        self.messages.set(self.messages.get() + 1);
        self.bytes.set(self.bytes.get() + bytes as u64);
    }
}

/// Gives the threads a while to hand their groups back to the fabric, since the process may be about to end.
struct Threads(Receiver<()>);

impl Drop for Threads {
    fn drop(&mut self) {
        _ = self.0.recv_timeout(2 * group::LINGER);
    }
}
