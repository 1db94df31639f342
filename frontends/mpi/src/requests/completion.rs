//! Every wait and test, on lists that mix our requests with MPI's own.

use std::ffi::{c_int, c_void};

use super::Request;
use crate::abi::{Class, Code, Handle, SUCCESS, UNDEFINED};
use crate::boundary::{Detour, Served};
use crate::errors::class_of;
use crate::job::Job;
use crate::{mpi, progress};

type Int = *mut c_int;
type Any = *mut c_void;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Wait,
    Test,
    /// As a test, but a request that has ended stays as it is.
    Peek,
}

intercept! {
    ["Wait"] (request: Any, status: Any) |job| List::of(job, Manner::Wait, 1, request)?.any(&mut 0, &mut 0, status);
    ["Test"] (request: Any, flag: Int, status: Any) |job| List::of(job, Manner::Test, 1, request)?.any(&mut 0, flag, status);
    ["Request_get_status"] (request: Handle, flag: Int, status: Any) |job| {
        List::of(job, Manner::Peek, 1, (&raw const request).cast_mut().cast())?.any(&mut 0, flag, status)
    };

    ["Waitany"] (count: c_int, requests: Any, index: Int, status: Any) |job| {
        List::of(job, Manner::Wait, count, requests)?.any(index, &mut 0, status)
    };
    ["Testany"] (count: c_int, requests: Any, index: Int, flag: Int, status: Any) |job| {
        List::of(job, Manner::Test, count, requests)?.any(index, flag, status)
    };
    ["Request_get_status_any"] (count: c_int, requests: Any, index: Int, flag: Int, status: Any) |job| {
        List::of(job, Manner::Peek, count, requests)?.any(index, flag, status)
    };

    ["Waitall"] (count: c_int, requests: Any, statuses: Any) |job| {
        List::of(job, Manner::Wait, count, requests)?.all(&mut 0, statuses)
    };
    ["Testall"] (count: c_int, requests: Any, flag: Int, statuses: Any) |job| {
        List::of(job, Manner::Test, count, requests)?.all(flag, statuses)
    };
    ["Request_get_status_all"] (count: c_int, requests: Any, flag: Int, statuses: Any) |job| {
        List::of(job, Manner::Peek, count, requests)?.all(flag, statuses)
    };

    ["Waitsome"] (count: c_int, requests: Any, ended: Int, indices: Int, statuses: Any) |job| {
        List::of(job, Manner::Wait, count, requests)?.some(ended, indices, statuses)
    };
    ["Testsome"] (count: c_int, requests: Any, ended: Int, indices: Int, statuses: Any) |job| {
        List::of(job, Manner::Test, count, requests)?.some(ended, indices, statuses)
    };
    ["Request_get_status_some"] (count: c_int, requests: Any, ended: Int, indices: Int, statuses: Any) |job| {
        List::of(job, Manner::Peek, count, requests)?.some(ended, indices, statuses)
    };
}

/// The program's list. Each method is unsafe by MPI's rules for the call that it serves.
struct List {
    job: &'static Job,
    manner: Manner,
    count: c_int,
    handles: Any,
    /// Ours that are active, with their places. MPI is right to pass over the others.
    ours: Vec<(usize, &'static Request)>,
}

/// A request's error: the place of its status, its communicator, and its code.
type Failure = (usize, Handle, Code);

impl List {
    #[inline]
    unsafe fn of(job: &'static Job, manner: Manner, count: c_int, handles: Any) -> Result<Self, Detour> {
        // SAFETY: the caller's promise.
        let mut ours = unsafe { job.requests.among(job, count, handles) }?;
        ours.retain(|(_, request)| request.is_active.get());
        if ours.is_empty() { Err(Detour::Pass) } else { Ok(Self { job, manner, count, handles, ours }) }
    }

    fn has_theirs(&self) -> bool {
        self.ours.len() < self.count as usize
    }

    /// Whether `poll` has become true. A wait goes on until it has.
    fn attend(&self, mut poll: impl FnMut() -> bool) -> bool {
        let Job { context, progress, .. } = self.job;
        let mut poll = || {
            progress.attend();
            poll()
        };
        if self.manner == Manner::Wait {
            self.ours[0].1.comm.team.wait_until(poll);
            return true;
        }
        context.progress();
        let is_done = poll();
        // A request that has ended stays in a peek's list, and MPICH does not advance once it finds one.
        if !is_done || self.manner == Manner::Peek {
            progress::give_mpi_a_turn();
        }
        is_done
    }

    unsafe fn any(self, index: Int, flag: Int, status: Any) -> Served {
        let test = if self.manner == Manner::Peek { mpi::Request_get_status_any } else { mpi::Testany };
        let (mut ended, mut code) = (None, SUCCESS);
        // SAFETY: the caller's promise.
        unsafe {
            index.write(UNDEFINED);
            let is_done = self.attend(|| {
                ended = self.ours.iter().find(|(_, request)| request.has_ended());
                if ended.is_none() && self.has_theirs() {
                    code = test(self.count, self.handles, index, &mut 0, status);
                }
                ended.is_some() || code != SUCCESS || index.read() != UNDEFINED
            });
            flag.write(is_done.into());
            let Some(&ended) = ended else { return Ok(code) };
            index.write(ended.0 as c_int);
            match self.conclude(ended, status, 0) {
                Some((_, comm, code)) => Err(Detour::Raise { comm, code, returns: code }),
                None => Ok(SUCCESS),
            }
        }
    }

    unsafe fn all(self, flag: Int, statuses: Any) -> Served {
        let test = if self.manner == Manner::Peek { mpi::Request_get_status_all } else { mpi::Testall };
        let (mut code, mut have_theirs_ended) = (SUCCESS, c_int::from(!self.has_theirs()));
        let is_wait = self.manner == Manner::Wait;
        // SAFETY: the caller's promise.
        unsafe {
            let have_ours_ended = self.attend(|| {
                let have_ended = self.ours.iter().all(|(_, request)| request.has_ended());
                // A test must leave all alone unless all have ended. A wait polls MPI's, since some advance only so.
                if have_ended != is_wait && have_theirs_ended == 0 && code == SUCCESS {
                    code = test(self.count, self.handles, &mut have_theirs_ended, statuses);
                }
                have_ended
            });
            if is_wait && have_theirs_ended == 0 && code == SUCCESS {
                (code, have_theirs_ended) = (mpi::Waitall(self.count, self.handles, statuses), 1);
            }
            flag.write((have_ours_ended && have_theirs_ended != 0).into());
            if flag.read() == 0 && code == SUCCESS {
                return Ok(SUCCESS);
            }
            let failures =
                self.ours.iter().filter_map(|&ours| self.conclude(ours, statuses, ours.0)).collect();
            self.report(code, failures, statuses, self.count as usize)
        }
    }

    unsafe fn some(self, count: Int, indices: Int, statuses: Any) -> Served {
        let test = if self.manner == Manner::Peek { mpi::Request_get_status_some } else { mpi::Testsome };
        let (mut code, mut theirs) = (SUCCESS, 0);
        // SAFETY: the caller's promise.
        unsafe {
            self.attend(|| {
                if self.has_theirs() {
                    code = test(self.count, self.handles, &mut theirs, indices, statuses);
                }
                code != SUCCESS || theirs > 0 || self.ours.iter().any(|(_, request)| request.has_ended())
            });
            let (mut ended, mut failures) = (theirs.max(0) as usize, Vec::new());
            for &ours in self.ours.iter().filter(|(_, request)| request.has_ended()) {
                indices.add(ended).write(ours.0 as c_int);
                failures.extend(self.conclude(ours, statuses, ended));
                ended += 1;
            }
            count.write(ended as c_int);
            self.report(code, failures, statuses, ended)
        }
    }

    /// Writes the status at `place` for a request that has ended. Unless this is a peek, the request is then
    /// inactive or gone.
    unsafe fn conclude(
        &self,
        (index, request): (usize, &Request),
        statuses: Any,
        place: usize,
    ) -> Option<Failure> {
        let (job, abi, error) = (self.job, &self.job.abi, request.failure.take());
        let failure =
            error.as_ref().map(|error| (place, request.comm(job), job.code_for(class_of(error), error)));
        // SAFETY: the caller's promise.
        unsafe {
            if statuses != abi.no_status() {
                // It writes an empty status.
                mpi::Wait(&mut { abi.request_null }, abi.status(statuses, place));
            }
            match self.manner {
                Manner::Peek => request.failure.set(error),
                _ if request.is_persistent() => request.is_active.set(false),
                _ => job.requests.release(job, self.handles, index),
            }
        }
        failure
    }

    /// The result of a call that has written so many statuses. `code` is what MPI returned for its own.
    unsafe fn report(&self, code: Code, failures: Vec<Failure>, statuses: Any, written: usize) -> Served {
        let abi = &self.job.abi;
        let Some(&(_, comm, first)) = failures.first() else { return Ok(code) };
        if statuses != abi.no_status() {
            let successes = (0..written).filter(|_| code == SUCCESS).map(|place| (place, SUCCESS));
            for (place, code) in successes.chain(failures.iter().map(|&(place, _, code)| (place, code))) {
                // SAFETY: the caller's promise.
                unsafe { abi.status(statuses, place).byte_add(abi.error_offset).cast::<Code>().write(code) };
            }
        }
        Err(Detour::Raise { comm, code: first, returns: abi.class(Class::InStatus) })
    }
}
