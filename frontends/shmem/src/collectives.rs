//! Collectives, of teams and of active sets alike. A buffer that this PE does not use is not looked at.

use std::ffi::c_int;
use std::ptr;

use unisono::raw::{Call, Completion, Data, Datatype, Integers, MemoryKind, Shape};
use unisono::{Element, Kind, Layout, Multi, Op, Result, Scalar, Team};

use crate::boundary::{About, bad_argument, bytes_of};
use crate::handles::Handle;
use crate::state::pe;
use crate::teams::for_collectives;

/// The arguments that all collectives with data have.
#[derive(Clone, Copy)]
pub struct Arrays {
    dest: *mut u8,
    source: *mut u8,
    /// In one PE's block.
    bytes: usize,
    element: usize,
}

impl Arrays {
    #[inline(always)]
    pub fn of<T>(dest: *mut T, source: *const T, nelems: usize) -> Result<Self> {
        Self::counted_by(dest, source, nelems, "nelems")
    }

    #[inline(always)]
    fn counted_by<T>(dest: *mut T, source: *const T, count: usize, name: &str) -> Result<Self> {
        let bytes = bytes_of::<T>(count, name)?;
        Ok(Self { dest: dest.cast(), source: source.cast_mut().cast(), bytes, element: size_of::<T>() })
    }

    /// The bytes in a block for each member.
    #[inline(always)]
    fn for_all(&self, team: &Team<Multi>) -> usize {
        self.bytes.saturating_mul(team.size() as usize)
    }
}

/// So many symmetric bytes, seen as that scalar.
#[inline(always)]
fn symmetric(address: *mut u8, bytes: usize, scalar: Scalar, name: &str) -> Result<Data<'static>> {
    let memory = if bytes == 0 {
        MemoryKind::Host
    } else {
        pe()?.context.atlas().memory_of(address, bytes).about(name)?
    };
    // Every scalar's size is a power of two.
    Ok(Data {
        memory,
        ..Data::new(address, Datatype::Scalar(scalar), bytes >> scalar.size().trailing_zeros())
    })
}

/// One copy of the hot path serves every collective here.
#[inline(never)]
unsafe fn run(team: &Team<Multi>, call: &Call<'_>, echo: *mut u8) -> Result<()> {
    // SAFETY: the buffers are symmetric, and the specification has the program leave them alone.
    unsafe { team.run_symmetric_call(call, echo) }
}

pub fn sync(team: &Team<Multi>) -> Result<()> {
    team.barrier()
}

pub fn barrier(team: &Team<Multi>) -> Result<()> {
    pe()?.courier.quiet()?;
    sync(team)
}

pub fn sync_all() -> Result<()> {
    sync(&pe()?.world)
}

pub fn barrier_all() -> Result<()> {
    barrier(&pe()?.world)
}

pub unsafe fn broadcast(
    team: &Team<Multi>,
    arrays: Arrays,
    root: c_int,
    writes_the_roots: bool,
) -> Result<()> {
    let Arrays { dest, source, bytes, .. } = arrays;
    let Some(root) = u32::try_from(root).ok().filter(|&root| root < team.size()) else {
        return Err(bad_argument(
            "PE_root",
            format_args!("{root} is not among the {} PEs that take part", team.size()),
        ));
    };
    let is_root = root == team.rank();
    let buffer = if is_root {
        symmetric(source, bytes, Scalar::U8, "source")?
    } else {
        symmetric(dest, bytes, Scalar::U8, "dest")?
    };
    let mut echo = ptr::null_mut();
    if is_root && writes_the_roots && bytes > 0 {
        echo = symmetric(dest, bytes, Scalar::U8, "dest")?.base;
        if (1..bytes).contains(&dest.addr().abs_diff(source.addr())) {
            return Err(bad_argument("dest", "it overlaps source in part"));
        }
    }
    let call = Call { root: root.into(), in_place: true, ..Call::new(Kind::Broadcast, buffer, buffer) };
    // SAFETY: the buffers were checked.
    unsafe { run(team, &call, echo) }
}

pub unsafe fn fcollect(team: &Team<Multi>, arrays: Arrays) -> Result<()> {
    let source = symmetric(arrays.source, arrays.bytes, Scalar::U8, "source")?;
    let dest = symmetric(arrays.dest, arrays.for_all(team), Scalar::U8, "dest")?;
    // SAFETY: the buffers were checked.
    unsafe { run(team, &Call::new(Kind::Allgather, source, dest), ptr::null_mut()) }
}

pub unsafe fn collect(team: &Team<Multi>, arrays: Arrays) -> Result<()> {
    // An empty source may be NULL, which would keep all members off the direct route.
    let source = if arrays.bytes == 0 { arrays.dest } else { arrays.source };
    let source = symmetric(source, arrays.bytes, Scalar::U8, "source")?;
    let mut lengths = vec![0_u64; team.size() as usize];
    team.allgather(&[arrays.bytes as u64], &mut lengths)?;
    let counts: Vec<_> = lengths.into_iter().map(|bytes| bytes as usize).collect();
    let dest =
        symmetric(arrays.dest, counts.iter().copied().fold(0, usize::saturating_add), Scalar::U8, "dest")?;
    let dest =
        Data { shape: Shape::Blocks { counts: Integers::Usize(&counts), displacements: None }, ..dest };
    // SAFETY: the buffers were checked.
    unsafe { run(team, &Call::new(Kind::Allgatherv, source, dest), ptr::null_mut()) }
}

pub unsafe fn alltoall(team: &Team<Multi>, arrays: Arrays) -> Result<()> {
    let source = symmetric(arrays.source, arrays.for_all(team), Scalar::U8, "source")?;
    let dest = symmetric(arrays.dest, arrays.for_all(team), Scalar::U8, "dest")?;
    // SAFETY: the buffers were checked.
    unsafe { run(team, &Call::new(Kind::Alltoall, source, dest), ptr::null_mut()) }
}

pub unsafe fn alltoalls(team: &Team<Multi>, arrays: Arrays, [dst, sst]: [isize; 2]) -> Result<()> {
    let (element, count) = (arrays.element, arrays.for_all(team) / arrays.element);
    let side = |address, stride: isize, [array, name]: [&str; 2]| {
        if stride < 1 {
            return Err(bad_argument(name, format_args!("it is {stride}, and must be at least 1")));
        }
        let extent = (stride as usize).saturating_mul(element);
        let span = count.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(extent).saturating_add(element));
        let layout = Layout::strided(Scalar::U8, element, extent).about(name)?;
        Ok((symmetric(address, span, Scalar::U8, array)?, layout))
    };
    let sides = [side(arrays.source, sst, ["source", "sst"])?, side(arrays.dest, dst, ["dest", "dst"])?];
    let [source, dest] = sides.each_ref().map(|(data, layout)| Data {
        datatype: Datatype::Layout(layout),
        shape: Shape::Count(count),
        ..*data
    });
    // SAFETY: the buffers were checked.
    unsafe { run(team, &Call::new(Kind::Alltoall, source, dest), ptr::null_mut()) }
}

#[inline(always)]
pub unsafe fn reduce<T: Element>(
    op: Op,
    team: Handle,
    dest: *mut T,
    source: *const T,
    nreduce: usize,
) -> Result<()> {
    // SAFETY: the specification's rules.
    unsafe {
        combine(
            for_collectives(team)?,
            Kind::Allreduce,
            op,
            T::SCALAR,
            Arrays::counted_by(dest, source, nreduce, "nreduce")?,
        )
    }
}

#[inline(always)]
pub unsafe fn to_all<T: Element>(
    op: Op,
    dest: *mut T,
    source: *const T,
    nreduce: c_int,
    set: &Team<Multi>,
) -> Result<()> {
    let count = usize::try_from(nreduce).map_err(|_| bad_argument("nreduce", "it is negative"))?;
    // SAFETY: the specification's rules.
    unsafe {
        combine(set, Kind::Allreduce, op, T::SCALAR, Arrays::counted_by(dest, source, count, "nreduce")?)
    }
}

#[inline(always)]
pub unsafe fn scan<T: Element>(
    kind: Kind,
    team: Handle,
    dest: *mut T,
    source: *const T,
    nelems: usize,
) -> Result<()> {
    // SAFETY: the specification's rules.
    unsafe { combine(for_collectives(team)?, kind, Op::Sum, T::SCALAR, Arrays::of(dest, source, nelems)?) }
}

#[inline(never)]
unsafe fn combine(team: &Team<Multi>, kind: Kind, op: Op, scalar: Scalar, arrays: Arrays) -> Result<()> {
    let Arrays { dest, source, bytes, .. } = arrays;
    let call =
        Call::new(kind, symmetric(source, bytes, scalar, "source")?, symmetric(dest, bytes, scalar, "dest")?);
    // SAFETY: the buffers were checked.
    unsafe {
        run(team, &Call { operator: op.into(), in_place: dest == source, ..call }, ptr::null_mut())?;
        if kind == Kind::Exscan && team.rank() == 0 { clear(dest, bytes) } else { Ok(()) }
    }
}

/// The sum of no values is zero, in every type and in any kind of memory.
unsafe fn clear(dest: *mut u8, bytes: usize) -> Result<()> {
    static ZEROS: [u8; 64 << 10] = [0; _];
    let pe = pe()?;
    (0..bytes).step_by(ZEROS.len()).try_for_each(|start| {
        let zeros = &ZEROS[..ZEROS.len().min(bytes - start)];
        // SAFETY: the bytes are symmetric and ours to write.
        unsafe {
            pe.courier.put(
                &pe.courier.locate(pe.world.rank(), dest.add(start), zeros.len())?,
                zeros,
                Completion::Now,
            )
        }
    })
}
