"""The libraries that are compared: how each is installed, and how a program is built for it."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "unisono-peers"
PACKAGES = {"ompi": ["openmpi=5", "ucc", "ucx"], "mpich": ["mpich"], "impi": ["impi_rt"]}


class Library(NamedTuple):
    mpi: str
    flags: list[str]
    program: str = "collbench"

    @property
    def home(self) -> Path:
        return CACHE / self.mpi


OB1 = ["--mca", "pml", "ob1"]
UCX = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
UCC = ["--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100"]
OSHMEM = ["-x", "SHMEM_SYMMETRIC_SIZE=512M"]
OSHMEM_UCC = ["--mca", "scoll_ucc_enable", "1", "--mca", "scoll_ucc_priority", "100"]
# The fastest that was found on 8 shaped links.
TUNED = [
    *("-x", "UCC_TL_UCP_TUNE=allreduce:@sra_knomial#bcast:@sag_knomial#allgather:@linear"),
    *("-x", "UCC_TL_UCP_ALLREDUCE_SRA_KN_RADIX=8"),
    *("-x", "UCC_TL_UCP_BCAST_SAG_KN_RADIX=8"),
]
PEERS = {
    "ucc": Library("ompi", OB1 + UCC),
    "ucc-tuned": Library("ompi", OB1 + UCC + TUNED),
    "openmpi": Library("ompi", OB1),
    "openmpi-ucx": Library("ompi", UCX),
    "mpich": Library("mpich", []),
    "intel-mpi": Library("impi", []),
    "oshmem": Library("ompi", OSHMEM, "shmembench"),
    "oshmem-basic": Library("ompi", [*OSHMEM, "--mca", "scoll", "basic"], "shmembench"),
    "oshmem-ucc": Library("ompi", OSHMEM + OSHMEM_UCC, "shmembench"),
}


def ours(prefix: Path) -> dict[str, Library]:
    """The front doors that are installed under the prefix."""
    doors = {
        "unisono-mpi": (prefix / "lib/libunisono_mpi.so", OB1),
        "unisono-ucc": (prefix / "lib/unisono/libucc.so.1", OB1 + UCC),
    }
    return {
        name: Library("ompi", [*flags, "-x", f"LD_PRELOAD={lib}"])
        for name, (lib, flags) in doors.items()
        if lib.exists()
    }


def install(mpi: str) -> Path:
    home = CACHE / mpi
    if not (home / "bin/mpiexec").exists():
        create = ["micromamba", "create", "-qy", "-p", str(home), "--override-channels", "-c", "conda-forge"]
        subprocess.run(create + PACKAGES[mpi], check=True, stdout=sys.stderr)
    return home


def build(mpi: str, program: str) -> None:
    home = install(mpi)
    # Intel MPI's runtime has no headers, and shares MPICH's binary interface.
    headers, library = (home, "libmpi.so") if mpi == "ompi" else (install("mpich"), "libmpi.so.12")
    source = HERE / f"{program}.c"
    link = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", f"-l:{library}"]
    subprocess.run(["gcc", "-O2", f"-I{headers}/include", source, "-o", home / program, *link], check=True)


def build_openshmem(prefix: Path | None) -> dict[str, Library]:
    """Builds collbench for Open MPI's OpenSHMEM, and for ours if there is a prefix. Returns ours."""
    home, own = install("ompi"), Library("ompi", OSHMEM, "shmembench-unisono")
    flags = {
        "shmembench": [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-loshmem", "-lmpi"]
    }
    if prefix:
        ask = ["pkg-config", "--cflags", "--libs", str(prefix / "lib/pkgconfig/unisono-shmem.pc")]
        flags[own.program] = shlex.split(subprocess.check_output(ask, text=True))
    for program, its in flags.items():
        subprocess.run(
            ["gcc", "-O2", "-DOPENSHMEM", HERE / "collbench.c", "-o", home / program, *its], check=True
        )
    return {"unisono-shmem": own} if prefix else {}
