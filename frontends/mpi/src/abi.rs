//! What differs between the binary interfaces of MPI libraries.

use std::ffi::{CStr, c_int, c_void};

use unisono::Op;

/// Any handle. An `int` handle travels in the same register or stack slot, but the upper half of that is
/// undefined until [`Abi::handle`] has cleared it.
pub type Handle = usize;
/// What an MPI function returns.
pub type Code = c_int;

pub const SUCCESS: Code = 0;
pub const UNDEFINED: c_int = -32766;
/// Room for a name, an error's text or a library's version, in every interface.
pub const LONGEST_TEXT: usize = 8192;
/// Open MPI's limit, which is the least.
pub const LONGEST_ERROR: usize = 255;

/// How a derived datatype was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combiner {
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    Resized,
}

/// The classes of errors that the library raises.
#[derive(Clone, Copy)]
pub enum Class {
    Buffer,
    Count,
    Type,
    Request,
    Root,
    Op,
    Arg,
    Other,
    InStatus,
    Unsupported,
}

/// In the order of [`Abi::operations`], with Open MPI's names.
const OPERATIONS: [(Op, &CStr); 12] = [
    (Op::Sum, c"ompi_mpi_op_sum"),
    (Op::Max, c"ompi_mpi_op_max"),
    (Op::Min, c"ompi_mpi_op_min"),
    (Op::Prod, c"ompi_mpi_op_prod"),
    (Op::LogicalAnd, c"ompi_mpi_op_land"),
    (Op::LogicalOr, c"ompi_mpi_op_lor"),
    (Op::LogicalXor, c"ompi_mpi_op_lxor"),
    (Op::BitAnd, c"ompi_mpi_op_band"),
    (Op::BitOr, c"ompi_mpi_op_bor"),
    (Op::BitXor, c"ompi_mpi_op_bxor"),
    (Op::MinLoc, c"ompi_mpi_op_minloc"),
    (Op::MaxLoc, c"ompi_mpi_op_maxloc"),
];

#[derive(Clone)]
pub struct Abi {
    pub name: &'static str,
    pub handle_bytes: usize,
    pub status_bytes: usize,
    /// Of the field `MPI_ERROR`.
    pub error_offset: usize,
    pub status_ignore: usize,
    pub in_place: usize,
    pub comm_world: Handle,
    pub comm_self: Handle,
    pub comm_null: Handle,
    pub request_null: Handle,
    pub datatype_null: Handle,
    pub info_null: Handle,
    pub byte: Handle,
    pub op_null: Handle,
    pub operations: [Handle; 12],
    /// `MPI_REPLACE` and `MPI_NO_OP`.
    pub one_sided_operations: [Handle; 2],
    /// `MPI_ROOT`.
    pub root: c_int,
    pub thread_multiple: c_int,
    pub order_c: c_int,
    /// `MPI_DISTRIBUTE_BLOCK`, `_CYCLIC` and `_DFLT_DARG`.
    pub distribute: [c_int; 3],
    /// In the order of [`Combiner`].
    pub combiners: [c_int; 12],
    /// In the order of [`Class`].
    pub classes: [Code; 10],
}

/// That of MPICH, Intel MPI, MVAPICH and Cray's MPI.
pub const MPICH: Abi = Abi {
    name: "MPICH",
    handle_bytes: 4,
    status_bytes: 20,
    error_offset: 16,
    status_ignore: 1,
    in_place: usize::MAX,
    comm_world: 0x4400_0000,
    comm_self: 0x4400_0001,
    comm_null: 0x0400_0000,
    request_null: 0x2c00_0000,
    datatype_null: 0x0c00_0000,
    info_null: 0x1c00_0000,
    byte: 0x4c00_010d,
    op_null: 0x1800_0000,
    operations: [
        0x5800_0003,
        0x5800_0001,
        0x5800_0002,
        0x5800_0004,
        0x5800_0005,
        0x5800_0007,
        0x5800_0009,
        0x5800_0006,
        0x5800_0008,
        0x5800_000a,
        0x5800_000b,
        0x5800_000c,
    ],
    one_sided_operations: [0x5800_000d, 0x5800_000e],
    root: -3,
    thread_multiple: 3,
    order_c: 56,
    distribute: [121, 122, -49767],
    combiners: [2, 3, 4, 6, 7, 9, 10, 19, 12, 13, 14, 18],
    classes: [1, 2, 3, 19, 7, 9, 12, 15, 17, 44],
};

/// The one that MPI 5 defines.
pub const STANDARD: Abi = Abi {
    name: "MPI 5",
    handle_bytes: 8,
    status_bytes: 32,
    error_offset: 8,
    status_ignore: 0,
    in_place: 1,
    comm_world: 0x101,
    comm_self: 0x102,
    comm_null: 0x100,
    request_null: 0x180,
    datatype_null: 0x200,
    info_null: 0x130,
    byte: 0x247,
    op_null: 0x20,
    operations: [0x21, 0x23, 0x22, 0x24, 0x30, 0x31, 0x32, 0x28, 0x29, 0x2a, 0x38, 0x39],
    one_sided_operations: [0x3c, 0x3d],
    root: -4,
    thread_multiple: 4096,
    order_c: 12,
    distribute: [17, 18, 19],
    combiners: [102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 116],
    classes: [1, 2, 3, 7, 8, 10, 13, 16, 19, 55],
};

impl Abi {
    /// That of Open MPI 4 and 5, whose handles are the addresses of its variables. `None` if one is missing.
    pub fn open_mpi(address: impl Fn(&CStr) -> Option<Handle>) -> Option<Self> {
        let operations: Option<Vec<_>> = OPERATIONS.iter().map(|(_, name)| address(name)).collect();
        Some(Self {
            name: "Open MPI",
            handle_bytes: 8,
            status_bytes: 24,
            error_offset: 8,
            status_ignore: 0,
            in_place: 1,
            comm_world: address(c"ompi_mpi_comm_world")?,
            comm_self: address(c"ompi_mpi_comm_self")?,
            comm_null: address(c"ompi_mpi_comm_null")?,
            request_null: address(c"ompi_request_null")?,
            datatype_null: address(c"ompi_mpi_datatype_null")?,
            info_null: address(c"ompi_mpi_info_null")?,
            byte: address(c"ompi_mpi_byte")?,
            op_null: address(c"ompi_mpi_op_null")?,
            operations: operations?.try_into().ok()?,
            one_sided_operations: [address(c"ompi_mpi_op_replace")?, address(c"ompi_mpi_op_no_op")?],
            root: -4,
            thread_multiple: 3,
            order_c: 0,
            distribute: [0, 1, -1],
            combiners: [1, 2, 3, 5, 6, 8, 9, 18, 11, 12, 13, 17],
            classes: [1, 2, 3, 7, 8, 10, 13, 16, 18, 52],
        })
    }

    /// A handle that came as an argument, fit to be compared.
    #[inline(always)]
    pub fn handle(&self, argument: Handle) -> Handle {
        if self.handle_bytes == 4 { argument as u32 as Handle } else { argument }
    }

    /// # Safety
    /// The array has a handle at that index.
    #[inline]
    pub unsafe fn read(&self, handles: *const c_void, index: usize) -> Handle {
        // SAFETY: the caller's promise.
        unsafe {
            match self.handle_bytes {
                4 => handles.cast::<u32>().add(index).read() as Handle,
                _ => handles.cast::<Handle>().add(index).read(),
            }
        }
    }

    /// # Safety
    /// As for [`Abi::read`], and it is writable.
    #[inline]
    pub unsafe fn write(&self, handles: *mut c_void, index: usize, handle: Handle) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.handle_bytes {
                4 => handles.cast::<u32>().add(index).write(handle as u32),
                _ => handles.cast::<Handle>().add(index).write(handle),
            }
        }
    }

    /// One of an array of statuses. If that is to be ignored, so is this.
    pub fn status(&self, statuses: *mut c_void, index: usize) -> *mut c_void {
        let is_ignored = statuses.addr() == self.status_ignore;
        statuses.wrapping_byte_add(if is_ignored { 0 } else { index * self.status_bytes })
    }

    pub fn no_status(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.status_ignore)
    }

    #[inline(always)]
    pub fn operation(&self, handle: Handle) -> Option<Op> {
        self.operations.iter().position(|&known| known == handle).map(|index| OPERATIONS[index].0)
    }

    /// `None` for a predefined type.
    pub fn combiner(&self, number: c_int) -> Option<Combiner> {
        use Combiner::*;
        #[rustfmt::skip]
        const ALL: [Combiner; 12] = [
            Dup, Contiguous, Vector, Hvector, Indexed, Hindexed, IndexedBlock, HindexedBlock, Struct, Subarray, Darray,
            Resized,
        ];
        self.combiners.iter().position(|&known| known == number).map(|index| ALL[index])
    }

    pub fn class(&self, class: Class) -> Code {
        self.classes[class as usize]
    }
}
