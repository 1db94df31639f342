//! The MPI libraries that the tests run under, and how each is built against and launched.

use std::env::consts::ARCH;
use std::path::PathBuf;
use std::process::Command;

use testkit::launchers::{installed, launcher, leave_the_network, mpiexec, mpirun};
use testkit::switching::is_thorough;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mpi {
    OpenMpi5,
    Mpich,
    /// MPICH, through the interface of MPI 5.
    MpichStandard,
    /// Debian's.
    OpenMpi4,
    Intel,
}

use Mpi::*;

impl Mpi {
    /// One for each binary interface, or with `TEST_THOROUGHLY` all.
    pub fn all() -> impl Iterator<Item = Self> {
        let all = [OpenMpi5, Mpich, MpichStandard, OpenMpi4, Intel];
        all.into_iter().take(if is_thorough() { all.len() } else { 3 })
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, OpenMpi4 | OpenMpi5)
    }

    /// Whether it calls the preload while it waits. Under the others, a thread steps in.
    pub fn has_progress_hook(self) -> bool {
        !matches!(self, MpichStandard | Intel)
    }

    pub fn path(self, file: &str) -> PathBuf {
        match self {
            OpenMpi5 => installed("MPI_PREFIX", file),
            Mpich | MpichStandard => installed("MPICH_PREFIX", file),
            OpenMpi4 => format!("/usr/lib/{ARCH}-linux-gnu/openmpi/{file}"),
            Intel => installed("IMPI_PREFIX", file),
        }
        .into()
    }

    pub fn headers(self) -> PathBuf {
        if self == Intel { Mpich } else { self }.path("include")
    }

    /// What a C compiler needs after the sources.
    pub fn options(self) -> Vec<String> {
        let folder = self.path("lib").display().to_string();
        let library: &[_] = if self == MpichStandard { &["-DMPI_ABI", "-lmpi_abi"] } else { &["-lmpi"] };
        let places = [format!("-L{folder}"), format!("-Wl,-rpath,{folder}")];
        places.into_iter().chain(library.iter().map(|&option| option.to_owned())).collect()
    }

    /// Ready for `-n`. No traffic leaves the machine, and a rank that waits gives up its core.
    pub fn launcher(self) -> Command {
        leave_the_network();
        let mut command = match self {
            OpenMpi5 => mpirun(""),
            Mpich | MpichStandard => mpiexec(""),
            OpenMpi4 => launcher(
                "/usr/bin/mpirun.openmpi",
                "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader",
            ),
            Intel => launcher(&installed("IMPI_PREFIX", "bin/mpiexec"), "-launcher fork -hosts localhost"),
        };
        match self {
            OpenMpi4 | OpenMpi5 => command.env("OMPI_MCA_mpi_yield_when_idle", "1"),
            Mpich | MpichStandard => command.env("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1"),
            Intel => command.env("I_MPI_ROOT", self.path("")).envs([
                ("I_MPI_FABRICS", "shm"),
                ("I_MPI_PIN", "0"),
                ("I_MPI_THREAD_YIELD", "2"),
            ]),
        };
        command
    }
}
