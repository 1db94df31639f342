//! Reports on a context when it is finished or dropped, or when its process exits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use unisono_core::settings::Statistics;
use unisono_core::{Channel, Result};
use unisono_memory::Leavers;

use super::collection::Account;
use crate::shared::Shared;
use crate::{Collective, Team, Threading, log};

const CHANNEL: Channel = Channel(0).derive(2);
/// How long a rank waits for others that may never come, since they may be waiting for it.
const PATIENCE: Duration = Duration::from_secs(2);

/// The contexts that have yet to report.
static UNREPORTED: Leavers<Shared> = Leavers::new(at_exit);
static IS_FAILING: AtomicBool = AtomicBool::new(false);

extern "C" fn at_exit() {
    report(None);
}

/// The context will report, at exit if not before.
pub fn expect(shared: &Arc<Shared>) {
    UNREPORTED.add(shared);
}

/// For a process that is failing. It will wait for no other rank.
pub fn omit_waiting() {
    IS_FAILING.store(true, Relaxed);
}

/// See [`Context::finish`](crate::Context::finish).
pub fn finish<M: Threading>(world: &Team<M>) -> Result<()> {
    let mut engine = world.shared().hold();
    let Some(account) = Account::close(&mut engine) else { return Ok(()) };
    let patience =
        if account.has_seen_failure() { PATIENCE } else { engine.settings.stall_warning.max(PATIENCE) };
    drop(engine);
    // The barrier is on a team of its own, so that its failure changes nothing for the program.
    let barrier = Collective::barrier().on_any_route().timeout(patience);
    world.twin("statistics", CHANNEL).and_then(|team| team.run(barrier)).ok();
    account.settle(&mut world.shared().hold(), PATIENCE)
}

/// For that context, whose last handle is going, or for all.
pub fn report(only: Option<&Arc<Shared>>) {
    let patience =
        if IS_FAILING.load(Relaxed) || std::thread::panicking() { Duration::ZERO } else { PATIENCE };
    for shared in UNREPORTED.take(only) {
        // SAFETY: either this is the context's last handle, or the program is exiting and has done with it.
        let Some(mut engine) = (unsafe { shared.try_hold() }) else { continue };
        if engine.settings.stats == Statistics::All {
            log::print(&engine.stats().to_string());
        }
        // It has warned of any error.
        Account::close(&mut engine).map(|account| account.settle(&mut engine, patience));
    }
}
