//! Lets the ranks of a job find each other, and starts them on this node.
//!
//! [`join`] finds the launcher that started this process: `unisono run`, mpirun, mpiexec, srun or torchrun.

mod environment;
mod hub;
mod launcher;
mod local;
mod patience;
mod pmi;
mod pmix;
mod session;
mod torch;

pub use launcher::Launcher;
pub use local::{LocalBootstrap, in_process, spawn};
pub use session::leave;
use unisono_core::{Bootstrap, Result};

/// Joins the job of the launcher that started this process, or makes a job of one rank if none did.
///
/// A process has one connection to its launcher, which all calls share. So all ranks make their contexts in
/// one order, and one at a time.
pub fn join() -> Result<Box<dyn Bootstrap + Send>> {
    Ok(match Launcher::detect()? {
        None => Box::new(LocalBootstrap::alone()),
        Some(Launcher::Unisono) => Box::new(LocalBootstrap::from_environment()?),
        Some(Launcher::Pmix) => Box::new(session::share(pmix::connect)?),
        Some(Launcher::Pmi) => Box::new(session::share(pmi::connect)?),
        Some(Launcher::Torch) => Box::new(session::share(torch::connect)?),
    })
}
