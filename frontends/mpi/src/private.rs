//! A duplicate of `MPI_COMM_SELF` on which nothing is ever sent, and the requests that are made on it.

use std::ptr::null_mut;

use unisono::Result;

use crate::abi::{Abi, Handle};
use crate::library;
use crate::mpi::{self, ask};

const ACTION: &str = "make a request";

pub struct Private {
    comm: Handle,
    /// A receive that never ends.
    vigil: Handle,
    /// From Open MPI 5 on, the Fortran bindings of persistent collectives take the request that they get for one of
    /// its own collectives, and store pointers in it. Those would overwrite part of a receive.
    needs_collectives: bool,
}

impl Private {
    /// # Safety
    /// MPI is initialised until [`Private::free`].
    pub unsafe fn new(abi: &Abi) -> Result<Self> {
        let needs_collectives = library::has(c"ompi_request_null") && library::has(c"PMPI_Allgather_init");
        // SAFETY: the caller's promise.
        unsafe {
            let comm = ask(ACTION, |copy| mpi::Comm_dup(abi.comm_self, copy))?;
            let vigil = ask(ACTION, |made| mpi::Irecv(null_mut(), 0, abi.byte, 0, 0, comm, made))?;
            Ok(Self { comm, vigil, needs_collectives })
        }
    }

    /// A persistent request that must never be started.
    pub fn placeholder(&self, abi: &Abi) -> Result<Handle> {
        // Open MPI makes a smaller request for a collective that has nothing to do.
        static UNUSED: [u8; 2] = [0; 2];
        let ([from, into], byte) = (UNUSED.each_ref(), abi.byte);
        // SAFETY: the communicator is live, and no buffer is touched before a start.
        ask(ACTION, |made| unsafe {
            match self.needs_collectives {
                true => mpi::Allgather_init(from, 1, byte, into, 1, byte, self.comm, abi.info_null, made),
                false => mpi::Recv_init(null_mut(), 0, byte, 0, 0, self.comm, made),
            }
        })
    }

    /// Asking after a request drives all of MPI's traffic. Under MPICH, a probe on this communicator would not.
    ///
    /// # Safety
    /// This thread may call MPI.
    pub unsafe fn drive_mpi(&self, abi: &Abi) {
        // SAFETY: the caller's promise.
        unsafe { mpi::Request_get_status(self.vigil, &mut 0, abi.no_status()) };
    }

    /// # Safety
    /// It is not used again.
    pub unsafe fn free(&mut self, abi: &Abi) {
        // SAFETY: the caller's promise.
        unsafe {
            mpi::Cancel(&mut self.vigil);
            mpi::Wait(&mut self.vigil, abi.no_status());
            mpi::Comm_free(&mut self.comm);
        }
    }
}
