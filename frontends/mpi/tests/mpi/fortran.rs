//! Fortran's three bindings, which under Open MPI never call the `MPI_` names of C.

use std::path::PathBuf;
use std::process::Command;

use testkit::launchers::installed;
use testkit::output_of;
use testkit::transcript::Transcript;

use crate::job::{Job, served};
use crate::libraries::Mpi;
use crate::toolchain::{FOLDER, program, source};

/// `binding` is the macro that chooses one in `bindings.F90`.
fn compile(mpi: Mpi, binding: &str) -> PathBuf {
    let binary = FOLDER.join(format!("{binding}-{mpi:?}"));
    let (object, runtime) = (binary.with_extension("o"), installed("FORTRAN_PREFIX", "lib"));
    let mut compiler = Command::new(installed("FORTRAN_PREFIX", "bin/gfortran"));
    // mpif.h declares no interfaces.
    compiler.current_dir(&*FOLDER).args(["-c", "-fallow-argument-mismatch", &format!("-D{binding}")]);
    compiler.args((mpi != Mpi::OpenMpi4).then_some("-DPERSISTENT"));
    compiler.arg("-I").arg(mpi.headers());
    if mpi == Mpi::OpenMpi4 {
        compiler.arg("-I").arg(mpi.path("../fortran/gfortran-mod-15/openmpi"));
    }
    output_of(compiler.arg(source("bindings.F90")).arg("-o").arg(&object));

    let libraries =
        if mpi.is_open_mpi() { "-lmpi_usempif08 -lmpi_usempi_ignore_tkr -lmpi_mpifh" } else { "-lmpifort" };
    let mut linker = Command::new("cc");
    linker.arg(object).args(libraries.split(' ')).args(mpi.options());
    linker.args([format!("{runtime}/libgfortran.so"), format!("-Wl,-rpath,{runtime}")]);
    output_of(linker.args(["-lm", "-o"]).arg(&binary));
    binary
}

#[test]
#[ignore = "needs MPI and gfortran"]
fn ranks_in_c_and_on_each_fortran_binding_share_a_job() {
    for mpi in Mpi::all().filter(|&mpi| mpi.is_open_mpi() || mpi == Mpi::Mpich) {
        let mut job = Job::new(mpi);
        for binding in ["F08", "MODULE", "HEADER"] {
            job.ranks(1, compile(mpi, binding)).arg(":");
        }
        let job = Transcript::of(job.ranks(1, program(mpi, "counterpart")));
        assert_eq!(served(&job), job.tally());
        // That of pairs whose index is a real number.
        assert_eq!(job.declined(), [("allreduce".to_owned(), 4)].into());
    }
}
