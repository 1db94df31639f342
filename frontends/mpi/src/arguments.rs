//! Reads a collective's arguments into a call.
//!
//! A call is declined only for what the standard makes the same on every rank: its operation, and the signature of a
//! reduction's type. How a rank lays its data out never matters.

use std::ffi::{c_int, c_void};
use std::slice;
use std::sync::Arc;

use unisono::raw::{self, Call, Data, Datatype, Integers, MemoryKind, Operator, Shape};
use unisono::{Kind, Layout, Op, Scalar};

use crate::abi::{Class, Handle};
use crate::communicators::Communicator;
use crate::datatypes::{Description, block};
use crate::errors::Refusal;
use crate::holdings::Holdings;
use crate::job::Job;
use crate::operations::UserOperation;

type Outcome<T> = Result<T, Refusal>;

/// A number for each rank.
#[derive(Clone, Copy)]
pub enum List {
    Plain(*const c_int),
    Large(*const isize),
}

/// What a buffer holds.
#[derive(Clone, Copy)]
pub enum Contents {
    /// So many elements in each block.
    Even {
        count: isize,
        datatype: Handle,
    },
    Uneven {
        counts: List,
        displacements: Option<List>,
        datatype: Handle,
    },
    /// This rank's block of those.
    Own {
        counts: List,
        datatype: Handle,
    },
    /// Each block has its type, and its displacement is in bytes.
    Mixed {
        counts: List,
        displacements: List,
        datatypes: *const c_void,
    },
}

#[derive(Clone, Copy)]
pub struct Buffer(pub *mut u8, pub Contents);

/// As the program passes them. What does not matter on this rank may be anything.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub kind: Kind,
    pub send: Buffer,
    pub receive: Buffer,
    pub op: Handle,
    pub root: c_int,
}

/// How a buffer's elements are to be seen.
#[derive(Clone, Copy)]
struct Elements {
    datatype: Datatype<'static>,
    /// Bytes from the buffer's address to the base of that view.
    offset: isize,
    /// Where an element is a run of scalars, which the hot path can take: their type, and how many.
    scalars: Option<(Scalar, usize)>,
    /// They are pairs, and our scalar has padding where MPI's type has gaps.
    is_padded: bool,
}

impl Elements {
    const NONE: Self = Self::of(Datatype::Scalar(Scalar::U8));

    #[inline(always)]
    const fn of(datatype: Datatype<'static>) -> Self {
        Self { datatype, offset: 0, scalars: None, is_padded: false }
    }
}

/// A `QUICK` one gives up on all that is [unusual](Refusal::Unusual), and so compiles to straight code.
pub struct Reader<'a, const QUICK: bool> {
    pub job: &'static Job,
    pub comm: &'a Communicator,
    /// The call goes on after the function has returned, when Fortran's bindings may have freed their lists.
    pub outlasts: bool,
    pub holdings: &'a mut Holdings,
}

impl<const QUICK: bool> Reader<'_, QUICK> {
    /// Fills in a call that is [without buffers](Call::without_buffers).
    ///
    /// # Safety
    /// The arguments keep MPI's rules, and the holdings outlive the call. So does every unsafe function below.
    #[inline(always)]
    pub unsafe fn read(
        mut self,
        Arguments { kind, send, receive, op, root }: Arguments,
        call: &mut Call<'static>,
    ) -> Outcome<()> {
        let (abi, size) = (&self.job.abi, self.comm.size);
        if kind.is_rooted() && root as u32 >= size {
            return Err(Refusal::invalid(
                Class::Root,
                format_args!("root {root} is not among the ranks 0 to {}", size - 1),
            ));
        }
        let is_root = root as u32 == self.comm.rank;
        let (has_source, has_destination) = (kind.has_source(is_root), kind.has_destination(is_root));
        let is_absent = |buffer: Buffer| buffer.0.addr() == abi.in_place;
        let is_scatter = matches!(kind, Kind::Scatter | Kind::Scatterv);
        let in_place = has_source && has_destination && is_absent(if is_scatter { receive } else { send });
        // MPI leaves the result of a reduce-scatter at the start of the buffer, and not in this rank's block.
        let shifts = in_place && kind.works_in_source() && !is_scatter;
        let send = if shifts { Buffer(receive.0, send.1) } else { send };
        if shifts || self.job.has_gpu_driver && kind.moves_data() {
            Self::unusual()?;
        }
        (call.root, call.in_place) = (root as u64, in_place && !shifts);
        let uses = match call.in_place {
            true => [is_scatter, !is_scatter],
            false => [has_source, has_destination],
        };
        if uses[0] && is_absent(send) || uses[1] && is_absent(receive) {
            return Err(Refusal::invalid(Class::Buffer, "this buffer cannot be MPI_IN_PLACE on this rank"));
        }
        let mut pair = None;
        // SAFETY: the caller's promise.
        unsafe {
            let mut reduced = None;
            if kind.reduces() {
                let (Contents::Even { datatype, .. } | Contents::Own { datatype, .. }) = receive.1 else {
                    unreachable!("a reduction yields one block")
                };
                let (operator, elements) = self.reduction(abi.handle(op), abi.handle(datatype))?;
                if elements.is_padded {
                    pair = Some(Arc::clone(&self.describe(abi.handle(datatype))?.layout));
                }
                (call.operator, reduced) = (operator, Some(elements));
                // A rank that gets no result names the type too.
                call.destination.datatype =
                    elements.scalars.map_or(elements.datatype, |(it, _)| Datatype::Scalar(it));
            }
            if uses[0] {
                call.source = self.data(send, kind.has_wide_source(), reduced)?;
            }
            if uses[1] {
                call.destination = self.data(receive, kind.has_wide_destination(), reduced)?;
            }
        }
        if !QUICK && self.job.has_gpu_driver && kind.moves_data() {
            raw::look_up_memory(call);
        }
        if !QUICK && !kind.reduces() && !self.outlasts {
            let is_broadcaster = kind == Kind::Broadcast && is_root;
            // SAFETY: the caller's promise.
            unsafe {
                self.holdings.pack_if_short(&mut call.source, true, false)?;
                self.holdings.pack_if_short(
                    &mut call.destination,
                    in_place || is_broadcaster,
                    !is_broadcaster,
                )?;
            }
        }
        // The engine would work in this rank's block, or write a pair's padding. Programs expect both to stay.
        let is_wanted =
            shifts && self.comm.rank > 0 || pair.is_some() && !(kind == Kind::Exscan && self.comm.rank == 0);
        if is_wanted && call.destination.memory == MemoryKind::Host && !call.destination.base.is_null() {
            if std::mem::take(&mut call.in_place) {
                call.source = call.destination;
            }
            self.holdings.divert(&mut call.destination, pair)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn unusual() -> Outcome<()> {
        if QUICK { Err(Refusal::Unusual) } else { Ok(()) }
    }

    /// `reduced` is there if the operation has settled what the elements are.
    #[inline(always)]
    unsafe fn data(
        &mut self,
        Buffer(base, contents): Buffer,
        is_wide: bool,
        reduced: Option<Elements>,
    ) -> Outcome<Data<'static>> {
        let blocks = if is_wide { self.comm.size as usize } else { 1 };
        // SAFETY: the caller's promise.
        unsafe {
            let (count, datatype) = match contents {
                Contents::Even { count, datatype } => (count, datatype),
                Contents::Own { counts, datatype } => {
                    (self.list(counts)?.get(self.comm.rank as usize), datatype)
                }
                Contents::Uneven { counts, displacements, datatype } => {
                    return self.uneven(base, counts, displacements, datatype, reduced);
                }
                Contents::Mixed { counts, displacements, datatypes } => {
                    Self::unusual()?;
                    return self.mixed(base, counts, displacements, datatypes);
                }
            };
            let elements = match reduced {
                Some(elements) => elements,
                // The type of no elements may be null.
                None if count == 0 => Elements::NONE,
                None => self.moved(self.job.abi.handle(datatype))?,
            };
            let (datatype, each) =
                elements.scalars.map_or((elements.datatype, 1), |(it, each)| (Datatype::Scalar(it), each));
            let count = counted(count)?.saturating_mul(blocks).saturating_mul(each);
            Ok(Data::new(base.wrapping_offset(elements.offset), datatype, count))
        }
    }

    #[inline(always)]
    unsafe fn uneven(
        &mut self,
        base: *mut u8,
        counts: List,
        displacements: Option<List>,
        datatype: Handle,
        reduced: Option<Elements>,
    ) -> Outcome<Data<'static>> {
        // SAFETY: the caller's promise.
        unsafe {
            let (counts, displacements) =
                (self.list(counts)?, displacements.map(|list| self.list(list)).transpose()?);
            let most = (0..counts.len())
                .try_fold(0, |most, rank| counted(counts.get(rank)).map(|it| it.max(most)))?;
            let elements = match reduced {
                Some(elements) => elements,
                None if most == 0 => Elements::NONE,
                None => self.moved(self.job.abi.handle(datatype))?,
            };
            let (base, shape) =
                (base.wrapping_offset(elements.offset), Shape::Blocks { counts, displacements });
            Ok(Data { base, datatype: elements.datatype, shape, memory: MemoryKind::Host })
        }
    }

    /// All blocks as one stream of bytes.
    #[inline(never)]
    unsafe fn mixed(
        &mut self,
        base: *mut u8,
        counts: List,
        places: List,
        datatypes: *const c_void,
    ) -> Outcome<Data<'static>> {
        // SAFETY: the caller's promise.
        let (counts, places) = unsafe { (self.list(counts)?, self.list(places)?) };
        let (mut lengths, mut starts, mut blocks) =
            (vec![0; counts.len()], vec![0; counts.len()], Vec::new());
        for rank in (0..counts.len()).filter(|&rank| counts.get(rank) != 0) {
            // SAFETY: the caller's promise.
            let description = unsafe { self.describe(self.job.abi.read(present(datatypes)?, rank)) }?;
            lengths[rank] = counted(counts.get(rank))?.saturating_mul(description.layout.size());
            starts[rank] =
                places.get(rank).wrapping_add(description.dense().map_or(0, |run| run.offset)) as usize;
            blocks.push((rank, description));
        }
        let are_dense = blocks.iter().all(|(_, description)| description.dense().is_some());
        // MPI forbids blocks that overlap, but its libraries let them pass, and so does a layout.
        let (datatype, displacements) = if are_dense && are_disjoint(&starts, &lengths) {
            (Datatype::Bytes(1), Some(self.holdings.list(starts)))
        } else {
            let each =
                blocks.iter().map(|(rank, it)| block(places.get(*rank), counts.get(*rank), &it.layout));
            (self.holdings.layout(Arc::new(Layout::nested(None, each, 0)?.counted_in_bytes())), None)
        };
        let shape = Shape::Blocks { counts: self.holdings.list(lengths), displacements };
        Ok(Data { base, datatype, shape, memory: MemoryKind::Host })
    }

    /// The elements of a call that only moves them.
    #[inline(always)]
    unsafe fn moved(&mut self, datatype: Handle) -> Outcome<Elements> {
        if let Some(basic) = self.job.datatypes.quickly(datatype) {
            return Ok(Elements::of(Datatype::Scalar(basic.scalar)));
        }
        Self::unusual()?;
        // SAFETY: the caller's promise.
        let description = unsafe { self.describe(datatype) }?;
        Ok(Elements {
            scalars: description.dense().map(|run| (Scalar::U8, run.len)),
            ..self.whole(&description)
        })
    }

    /// Elements that are not taken apart.
    fn whole(&mut self, description: &Description) -> Elements {
        match description.dense() {
            Some(run) => Elements { offset: run.offset, ..Elements::of(Datatype::Bytes(run.len)) },
            None => Elements::of(self.holdings.layout(Arc::clone(&description.layout))),
        }
    }

    #[inline(always)]
    unsafe fn reduction(&mut self, op: Handle, datatype: Handle) -> Outcome<(Operator<'static>, Elements)> {
        if let (Some(op), Some(basic)) = (self.job.abi.operation(op), self.job.datatypes.quickly(datatype))
            && let Some(op) = basic.operation(op)
        {
            return Ok((op.into(), Elements::of(Datatype::Scalar(basic.scalar))));
        }
        Self::unusual()?;
        // SAFETY: the caller's promise.
        unsafe { self.unusual_reduction(op, datatype) }
    }

    #[inline(never)]
    unsafe fn unusual_reduction(
        &mut self,
        op: Handle,
        datatype: Handle,
    ) -> Outcome<(Operator<'static>, Elements)> {
        // SAFETY: the caller's promise.
        let (abi, description) = (&self.job.abi, unsafe { self.describe(datatype) }?);
        if let Some(op) = abi.operation(op) {
            return self.predefined_reduction(op, &description);
        }
        if op == abi.op_null || abi.one_sided_operations.contains(&op) {
            return Err(Refusal::invalid(
                Class::Op,
                "the operation is MPI_OP_NULL, MPI_REPLACE or MPI_NO_OP",
            ));
        }
        if self.outlasts && !self.job.overlaps_user_operations {
            return Err(Refusal::Declined(
                "under this MPI, a user's operation overlaps only at MPI_THREAD_MULTIPLE",
            ));
        }
        let elements = self.whole(&description);
        // SAFETY: the caller's promise.
        Ok((self.holdings.operation(unsafe { UserOperation::new(op, datatype, description) }?), elements))
    }

    /// The standard has these on predefined types only. Any type of one signature is taken, so that ranks which
    /// differ in layout decide alike.
    fn predefined_reduction(
        &mut self,
        op: Op,
        description: &Description,
    ) -> Outcome<(Operator<'static>, Elements)> {
        let found = description.basic.and_then(|basic| Some((basic.scalar, basic.operation(op)?)));
        let (scalar, op) = found.ok_or(Refusal::Declined("this operation on this type"))?;
        let layout = &description.layout;
        let elements = match description.dense() {
            dense if !description.is_derived => {
                Elements { is_padded: dense.is_none(), ..Elements::of(Datatype::Scalar(scalar)) }
            }
            // Our pairs have padding, which the layout leaves out.
            _ if scalar.is_located() => return Err(Refusal::Declined("a derived type of pairs")),
            Some(run) if run.len == scalar.size() => {
                Elements { offset: run.offset, ..Elements::of(Datatype::Scalar(scalar)) }
            }
            _ => Elements::of(self.holdings.layout(Arc::new(Layout::nested(
                Some(scalar),
                [block(0, 1, layout)],
                layout.extent(),
            )?))),
        };
        Ok((op.into(), elements))
    }

    #[inline(never)]
    unsafe fn describe(&self, datatype: Handle) -> Outcome<Arc<Description>> {
        if datatype == self.job.abi.datatype_null || datatype == 0 {
            return Err(Refusal::invalid(Class::Type, "a datatype is MPI_DATATYPE_NULL"));
        }
        // SAFETY: the caller's promise.
        unsafe { self.job.datatypes.describe(&self.job.abi, datatype) }
            .map_err(|error| Refusal::Failed(Class::Type, error))
    }

    #[inline(always)]
    unsafe fn list(&mut self, list: List) -> Outcome<Integers<'static>> {
        let len = self.comm.size as usize;
        // SAFETY: the caller's promise.
        let list = unsafe {
            match list {
                List::Plain(numbers) => Integers::I32(slice::from_raw_parts(present(numbers)?, len)),
                List::Large(numbers) => Integers::Usize(slice::from_raw_parts(present(numbers)?.cast(), len)),
            }
        };
        Ok(if self.outlasts {
            self.holdings.list((0..len).map(|rank| list.get(rank) as usize).collect())
        } else {
            list
        })
    }
}

#[inline(always)]
fn counted(count: isize) -> Outcome<usize> {
    usize::try_from(count)
        .map_err(|_| Refusal::invalid(Class::Count, format_args!("count {count} is negative")))
}

fn are_disjoint(starts: &[usize], lengths: &[usize]) -> bool {
    let blocks = starts.iter().zip(lengths).filter(|&(_, &len)| len > 0);
    let mut blocks: Vec<_> = blocks.map(|(&start, &len)| (start as isize, len)).collect();
    blocks.sort_unstable();
    blocks.windows(2).all(|pair| pair[1].0.abs_diff(pair[0].0) >= pair[0].1)
}

fn present<T>(list: *const T) -> Outcome<*const T> {
    let absent = || Refusal::invalid(Class::Arg, "a list of counts, displacements or datatypes is NULL");
    if list.is_null() { Err(absent()) } else { Ok(list) }
}
