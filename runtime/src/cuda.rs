//! NVIDIA GPUs.
//!
//! Any collective takes GPU memory: a [`Buffer`] through [`Source::gpu`](crate::Source::gpu) and
//! [`Destination::gpu`](crate::Destination::gpu), and memory of any other origin through
//! [`View::from_raw`](crate::View::from_raw).
//!
//! ```no_run
//! use unisono::cuda::Device;
//! use unisono::{Collective, Context, Destination, Op};
//!
//! let context = Context::new()?;
//! let world = context.world();
//! let gpu = Device::open(world.rank() % Device::count()?)?;
//! let (mut sums, stream) = (gpu.upload(&[1.0_f32; 1024])?, gpu.stream()?);
//! world.allreduce_in_place(Destination::gpu(&mut sums), Op::Sum)?;
//! context.scope(|scope| {
//!     scope.post_on(&world, &stream, Collective::allreduce_in_place(Destination::gpu(&mut sums), Op::Max))?;
//!     // Kernels that are launched on the stream now see the result.
//!     Ok(())
//! })?;
//! assert_eq!(sums.read()?[0], world.size() as f32);
//! # Ok::<(), unisono::Error>(())
//! ```

pub use unisono_cuda::{
    Buffer, Description, Device, GpuReport, Nvlinks, PairReport, ROUTES, STAGED, Stream, Survey, has_driver,
    memory_of, nccl_version, survey,
};

pub use crate::selector::{
    GpuQuestion as Question, explain_beside, explain_on_gpus as explain, gpu_route as route, staged,
};
