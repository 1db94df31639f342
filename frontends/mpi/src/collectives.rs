//! The collectives, each in its three styles and with counts of both widths.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use unisono::raw::Call;
use unisono::{ErrorKind, Kind};

use crate::abi::{Class, Handle, SUCCESS};
use crate::arguments::{Arguments, Buffer, Contents, Reader};
use crate::boundary::{Detour, Served};
use crate::communicators::Communicator;
use crate::errors::Refusal;
use crate::holdings::Holdings;
use crate::job::Job;
use crate::library::Function;
use crate::narrowing::{Copies, Narrow};

/// Calls MPI's function without the suffix, if it lacks the one with that.
macro_rules! narrowed {
    ([$($name:literal),*] $suffix:literal, $copies:expr, $outlasts:literal, $($argument:ident: $type:ty),*) => {{
        static LARGE: Function = Function::new(concat!("PMPI_", $($name,)* $suffix, "\0"));
        (!$suffix.is_empty() && LARGE.address().is_none()).then(|| $copies).flatten().map(|copies| {
            $(let $argument = $argument.narrow(&copies, $outlasts);)*
            forward!([$($name),*] $($argument: <$type as Narrow>::Older),*)
        })
    }};
}

/// Defines a collective's blocking, non-blocking and persistent functions.
macro_rules! styles {
    ($suffix:literal $($name:literal $lower:literal ($($argument:ident: $type:ty),*) $arguments:expr;)*) => {
        intercept! {$(
            [$name, $suffix] ($($argument: $type,)* comm: Handle) |job| {
                run(job, concat!("MPI_", $name, $suffix), comm, $arguments)
            }, else narrowed!([$name] $suffix, Copies::new(comm, &$arguments), false, $($argument: $type,)* comm: Handle);
            ["I", $lower, $suffix] ($($argument: $type,)* comm: Handle, request: *mut c_void) |job| {
                post(job, concat!("MPI_I", $lower, $suffix), comm, &$arguments, false, request)
            }, else narrowed!(["I", $lower] $suffix, Copies::new(comm, &$arguments), true,
                $($argument: $type,)* comm: Handle, request: *mut c_void);
            [$name, "_init", $suffix] ($($argument: $type,)* comm: Handle, info: Handle, request: *mut c_void) |job| {
                post(job, concat!("MPI_", $name, "_init", $suffix), comm, &$arguments, true, request)
            }, else narrowed!([$name, "_init"] $suffix, Copies::new(comm, &$arguments), true,
                $($argument: $type,)* comm: Handle, info: Handle, request: *mut c_void);
        )*}
    };
}

/// Those that take counts, in a module that says what a `Count` is, and how to `list` them.
macro_rules! with_counts {
    ($suffix:literal) => {
        use super::*;

        type Base = *mut u8;
        type Counts = *const Count;

        fn even(base: Base, count: Count, datatype: Handle) -> Buffer {
            Buffer(base, Contents::Even { count: count as _, datatype })
        }

        fn uneven(base: Base, counts: Counts, displacements: Counts, datatype: Handle) -> Buffer {
            Buffer(base, Contents::Uneven { counts: list(counts), displacements: Some(list(displacements)), datatype })
        }

        fn mixed(base: Base, counts: Counts, displacements: Counts, datatypes: *const c_void) -> Buffer {
            Buffer(base, Contents::Mixed { counts: list(counts), displacements: list(displacements), datatypes })
        }

        styles! {
            $suffix
            "Bcast" "bcast" (buffer: Base, count: Count, of: Handle, root: c_int)
                moving(Kind::Broadcast, NOTHING, even(buffer, count, of), root);
            "Gather" "gather" (from: Base, sent: Count, of: Handle, into: Base, received: Count, to: Handle, root: c_int)
                moving(Kind::Gather, even(from, sent, of), even(into, received, to), root);
            "Gatherv" "gatherv"
                (from: Base, sent: Count, of: Handle, into: Base, received: Counts, at: Counts, to: Handle, root: c_int)
                moving(Kind::Gatherv, even(from, sent, of), uneven(into, received, at, to), root);
            "Scatter" "scatter" (from: Base, sent: Count, of: Handle, into: Base, received: Count, to: Handle, root: c_int)
                moving(Kind::Scatter, even(from, sent, of), even(into, received, to), root);
            "Scatterv" "scatterv"
                (from: Base, sent: Counts, at: Counts, of: Handle, into: Base, received: Count, to: Handle, root: c_int)
                moving(Kind::Scatterv, uneven(from, sent, at, of), even(into, received, to), root);
            "Allgather" "allgather" (from: Base, sent: Count, of: Handle, into: Base, received: Count, to: Handle)
                moving(Kind::Allgather, even(from, sent, of), even(into, received, to), 0);
            "Allgatherv" "allgatherv"
                (from: Base, sent: Count, of: Handle, into: Base, received: Counts, at: Counts, to: Handle)
                moving(Kind::Allgatherv, even(from, sent, of), uneven(into, received, at, to), 0);
            "Alltoall" "alltoall" (from: Base, sent: Count, of: Handle, into: Base, received: Count, to: Handle)
                moving(Kind::Alltoall, even(from, sent, of), even(into, received, to), 0);
            "Alltoallv" "alltoallv"
                (from: Base, sent: Counts, off: Counts, of: Handle, into: Base, received: Counts, at: Counts, to: Handle)
                moving(Kind::Alltoallv, uneven(from, sent, off, of), uneven(into, received, at, to), 0);
            "Alltoallw" "alltoallw" (
                from: Base, sent: Counts, off: Counts, of: *const c_void,
                into: Base, received: Counts, at: Counts, to: *const c_void
            ) moving(Kind::Alltoallv, mixed(from, sent, off, of), mixed(into, received, at, to), 0);
            "Reduce" "reduce" (from: Base, into: Base, count: Count, of: Handle, op: Handle, root: c_int)
                Arguments { root, ..reducing(Kind::Reduce, from, even(into, count, of), op) };
            "Allreduce" "allreduce" (from: Base, into: Base, count: Count, of: Handle, op: Handle)
                reducing(Kind::Allreduce, from, even(into, count, of), op);
            "Scan" "scan" (from: Base, into: Base, count: Count, of: Handle, op: Handle)
                reducing(Kind::Scan, from, even(into, count, of), op);
            "Exscan" "exscan" (from: Base, into: Base, count: Count, of: Handle, op: Handle)
                reducing(Kind::Exscan, from, even(into, count, of), op);
            "Reduce_scatter_block" "reduce_scatter_block" (from: Base, into: Base, count: Count, of: Handle, op: Handle)
                reducing(Kind::ReduceScatter, from, even(into, count, of), op);
            "Reduce_scatter" "reduce_scatter" (from: Base, into: Base, counts: Counts, of: Handle, op: Handle)
                Arguments {
                    send: Buffer(from, Contents::Uneven { counts: list(counts), displacements: None, datatype: of }),
                    ..reducing(Kind::ReduceScatterv, from, Buffer(into, Contents::Own { counts: list(counts), datatype: of }), op)
                };
        }
    };
}

styles! { "" "Barrier" "barrier" () moving(Kind::Barrier, NOTHING, NOTHING, 0); }

mod plain {
    use crate::arguments::List::Plain as list;
    type Count = c_int;
    with_counts!("");
}

/// `MPI_Count` and `MPI_Aint` both have 64 bits.
mod large {
    use crate::arguments::List::Large as list;
    type Count = isize;
    with_counts!("_c");
}

const NOTHING: Buffer = Buffer(null_mut(), Contents::Even { count: 0, datatype: 0 });

#[inline(always)]
fn moving(kind: Kind, send: Buffer, receive: Buffer, root: c_int) -> Arguments {
    Arguments { kind, send, receive, op: 0, root }
}

#[inline(always)]
fn reducing(kind: Kind, from: *mut u8, receive: Buffer, op: Handle) -> Arguments {
    Arguments { kind, send: Buffer(from, receive.1), receive, op, root: 0 }
}

/// # Safety
/// MPI's rules.
#[inline(always)]
unsafe fn run(job: &'static Job, name: &str, handle: Handle, arguments: Arguments) -> Served {
    // SAFETY: the caller's promise.
    serve(
        job,
        name,
        handle,
        arguments.kind,
        #[inline(always)]
        |comm| unsafe {
            match read_and_run::<true>(job, comm, arguments) {
                Err(Refusal::Unusual) => run_unusual(job, comm, arguments),
                outcome => outcome,
            }
        },
    )
}

/// # Safety
/// MPI's rules.
#[inline(never)]
unsafe fn run_unusual(job: &'static Job, comm: &Communicator, arguments: Arguments) -> Result<(), Refusal> {
    // SAFETY: the caller's promise.
    unsafe { read_and_run::<false>(job, comm, arguments) }
}

/// # Safety
/// MPI's rules.
#[inline(always)]
unsafe fn read_and_run<const QUICK: bool>(
    job: &'static Job,
    comm: &Communicator,
    arguments: Arguments,
) -> Result<(), Refusal> {
    let (mut call, mut holdings) = (Call::without_buffers(arguments.kind), Holdings::default());
    // SAFETY: the caller's promise, and the holdings outlive the call.
    unsafe {
        Reader::<QUICK> { job, comm, outlasts: false, holdings: &mut holdings }.read(arguments, &mut call)?;
        comm.team.run_call(&call)?;
        holdings.deliver();
    }
    Ok(())
}

/// # Safety
/// MPI's rules.
#[inline(never)]
unsafe fn post(
    job: &'static Job,
    name: &str,
    handle: Handle,
    arguments: &Arguments,
    is_persistent: bool,
    request: *mut c_void,
) -> Served {
    // SAFETY: the caller's promise, and the request keeps the holdings.
    serve(job, name, handle, arguments.kind, |comm| unsafe {
        if request.is_null() {
            return Err(Refusal::invalid(Class::Request, "the place for the request is NULL"));
        }
        let (mut call, mut holdings) = (Call::without_buffers(arguments.kind), Holdings::default());
        Reader::<false> { job, comm, outlasts: true, holdings: &mut holdings }.read(*arguments, &mut call)?;
        let made = job.requests.make(job, (comm, job.abi.handle(handle)), (call, holdings), is_persistent)?;
        job.abi.write(request, 0, made);
        Ok(())
    })
}

/// `handle` is the program's communicator.
#[inline(always)]
fn serve(
    job: &Job,
    name: &str,
    handle: Handle,
    kind: Kind,
    body: impl FnOnce(&Communicator) -> Result<(), Refusal>,
) -> Served {
    let handle = job.abi.handle(handle);
    // SAFETY: MPI's rules keep it live for the call.
    let outcome = match unsafe { job.communicators.find(&job.abi, handle) } {
        Some(comm) => body(comm),
        None => {
            Err(Refusal::Declined("an inter-communicator, or one that is not made from this job's world"))
        }
    };
    outcome.map_err(|refusal| detour(job, name, handle, kind, refusal))?;
    job.progress.count_call();
    Ok(SUCCESS)
}

#[cold]
fn detour(job: &Job, name: &str, comm: Handle, kind: Kind, refusal: Refusal) -> Detour {
    match refusal {
        Refusal::Declined(reason) => job.decline(kind.into(), reason),
        Refusal::Unusual => unreachable!("only a quick reader gives up"),
        // The runtime has counted it.
        Refusal::Failed(_, error) if error.kind() == ErrorKind::Unsupported => {}
        Refusal::Failed(class, error) => return job.raise(comm, class, &error.within(name)),
    }
    Detour::Pass
}
