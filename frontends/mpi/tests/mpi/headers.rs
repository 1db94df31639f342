//! Has the C compiler compare what the preload believes with each library's `mpi.h`.

#[allow(dead_code, reason = "only the constants are used")]
#[path = "../../src/abi.rs"]
mod abi;

use std::cell::RefCell;
use std::fs;
use std::process::Command;

use abi::{Abi, Handle};
use testkit::output_of;
use testkit::programs::c_compiler;

use crate::libraries::Mpi;
use crate::toolchain::FOLDER;

/// Open MPI's variables get numbers from here on, in the place of their addresses.
const FIRST_VARIABLE: Handle = 1 << 40;

/// C's expressions, with spaces between them, and their values. No field of `Abi` can be left out.
fn beliefs(abi: &Abi) -> Vec<(&'static str, Vec<usize>)> {
    let Abi {
        name: _,
        handle_bytes,
        status_bytes,
        error_offset,
        status_ignore,
        in_place,
        comm_world,
        comm_self,
        comm_null,
        request_null,
        datatype_null,
        info_null,
        byte,
        op_null,
        operations,
        one_sided_operations,
        root,
        thread_multiple,
        order_c,
        distribute,
        combiners,
        classes,
    } = abi.clone();
    let widened = |numbers: &[i32]| numbers.iter().map(|&number| number as usize).collect();
    vec![
        ("sizeof(MPI_Comm) sizeof(MPI_Datatype) sizeof(MPI_Op) sizeof(MPI_Request)", vec![handle_bytes; 4]),
        ("sizeof(MPI_Aint) sizeof(MPI_Count)", vec![size_of::<isize>(); 2]),
        ("sizeof(MPI_Status) offsetof(MPI_Status,MPI_ERROR)", vec![status_bytes, error_offset]),
        (
            "MPI_STATUS_IGNORE MPI_STATUSES_IGNORE MPI_IN_PLACE MPI_BOTTOM",
            vec![status_ignore, status_ignore, in_place, 0],
        ),
        ("MPI_COMM_WORLD MPI_COMM_SELF MPI_COMM_NULL MPI_BYTE", vec![comm_world, comm_self, comm_null, byte]),
        (
            "MPI_REQUEST_NULL MPI_DATATYPE_NULL MPI_INFO_NULL MPI_OP_NULL",
            vec![request_null, datatype_null, info_null, op_null],
        ),
        (
            "MPI_SUM MPI_MAX MPI_MIN MPI_PROD MPI_LAND MPI_LOR MPI_LXOR MPI_BAND MPI_BOR MPI_BXOR MPI_MINLOC MPI_MAXLOC",
            operations.into(),
        ),
        ("MPI_REPLACE MPI_NO_OP", one_sided_operations.into()),
        (
            "MPI_SUCCESS MPI_UNDEFINED MPI_ROOT MPI_THREAD_MULTIPLE MPI_ORDER_C",
            widened(&[abi::SUCCESS, abi::UNDEFINED, root, thread_multiple, order_c]),
        ),
        ("MPI_DISTRIBUTE_BLOCK MPI_DISTRIBUTE_CYCLIC MPI_DISTRIBUTE_DFLT_DARG", widened(&distribute)),
        (
            "MPI_COMBINER_DUP MPI_COMBINER_CONTIGUOUS MPI_COMBINER_VECTOR MPI_COMBINER_HVECTOR MPI_COMBINER_INDEXED \
             MPI_COMBINER_HINDEXED MPI_COMBINER_INDEXED_BLOCK MPI_COMBINER_HINDEXED_BLOCK MPI_COMBINER_STRUCT \
             MPI_COMBINER_SUBARRAY MPI_COMBINER_DARRAY MPI_COMBINER_RESIZED",
            widened(&combiners),
        ),
        (
            "MPI_ERR_BUFFER MPI_ERR_COUNT MPI_ERR_TYPE MPI_ERR_REQUEST MPI_ERR_ROOT MPI_ERR_OP MPI_ERR_ARG \
             MPI_ERR_OTHER MPI_ERR_IN_STATUS MPI_ERR_UNSUPPORTED_OPERATION",
            widened(&classes),
        ),
    ]
}

fn conditions(mpi: Mpi) -> Vec<String> {
    let variables = RefCell::new(Vec::new());
    let abi = match mpi {
        Mpi::Mpich | Mpi::Intel => abi::MPICH,
        Mpi::MpichStandard => abi::STANDARD,
        Mpi::OpenMpi4 | Mpi::OpenMpi5 => Abi::open_mpi(|name| {
            variables.borrow_mut().push(format!("&{}", name.to_str().unwrap()));
            Some(FIRST_VARIABLE + variables.borrow().len() - 1)
        })
        .unwrap(),
    };
    let mut conditions = vec![format!("MPI_MAX_ERROR_STRING > {}", abi::LONGEST_ERROR)];
    for text in ["ERROR_STRING", "OBJECT_NAME", "LIBRARY_VERSION_STRING"] {
        conditions.push(format!("MPI_MAX_{text} <= {}", abi::LONGEST_TEXT));
    }
    for (expressions, values) in beliefs(&abi) {
        assert_eq!(expressions.split(' ').count(), values.len(), "{expressions}");
        for (expression, value) in expressions.split(' ').zip(values) {
            let variable = variables.borrow().get(value.wrapping_sub(FIRST_VARIABLE)).cloned();
            let value = variable.unwrap_or_else(|| format!("{value}ul"));
            conditions.push(format!("(uintptr_t){expression} == (uintptr_t){value}"));
        }
    }
    conditions
}

#[test]
#[ignore = "needs MPI"]
fn every_constant_is_that_of_the_header() {
    for mpi in Mpi::all() {
        let checks: String =
            conditions(mpi).iter().map(|condition| format!("CHECK({condition});\n")).collect();
        let includes =
            ["mpi", "stddef", "stdint", "check"].map(|name| format!("#include <{name}.h>\n")).concat();
        let binary = FOLDER.join(format!("constants-{mpi:?}"));
        let file = binary.with_extension("c");
        fs::write(&file, format!("{includes}int main(void) {{\n{checks}}}\n")).unwrap();
        output_of(c_compiler(&mpi.headers()).arg(file).args(mpi.options()).arg("-o").arg(&binary));
        output_of(&mut Command::new(binary));
    }
}
