//! Unisono's back end for NVIDIA GPUs.
//!
//! A GPU's memory takes part in any of the host's schedules by staging. Where all members have their
//! buffers on GPUs, one of the routes here carries out the call instead. No kernel waits for anything: the
//! hosts meet before and after it.

mod backend;
mod device;
mod driver;
mod exposed;
mod gate;
mod gpu;
pub mod gpudirect;
mod graveyard;
mod ipc;
pub mod kernels;
mod ledger;
mod routes;
mod staging;
mod survey;
mod uploads;

pub use backend::{Cuda, NAME};
pub use device::{Buffer, Description, Device};
pub use driver::nccl::version as nccl_version;
pub use driver::{Stream, has_driver, memory_of};
pub use exposed::{Exposed, Imported};
pub use ipc::Export;
pub use ledger::NodeMemory;
pub use routes::{HOST_BYTES_PER_NS, LAUNCH_NS, LEFT_OUT, Question, ROUTES, STAGED, best, offers};
pub use staging::Stager;
pub use survey::{GpuReport, Nvlinks, PairReport, Survey, survey};
