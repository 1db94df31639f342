"""Starts a job whose ranks talk through shared memory, TCP or Soft-RoCE, and proves that they did."""

import csv
import os
import subprocess
import sys
from argparse import Namespace

from libraries import CACHE, HERE, PEERS, Library
from report import Times

Rows = list[list[str]]

# Only a profile that the environment names is used.
ENV = os.environ | {
    "UNISONO_PROFILE": os.environ.get("UNISONO_PROFILE", "none"),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,sm",
    "I_MPI_FABRICS": "shm",
    "I_MPI_ROOT": str(CACHE / "impi"),
    "UCX_TLS": "sm,self",
}
CORES = sorted(os.sched_getaffinity(0))


def environment(library: Library) -> dict[str, str]:
    return ENV | {"PATH": f"{library.home / 'bin'}:{ENV['PATH']}"}


def lines(library: Library, command: list[str]) -> list[str]:
    done = subprocess.run(
        ["timeout", "600", *command], check=True, env=environment(library), stdout=subprocess.PIPE, text=True
    )
    return done.stdout.splitlines()


def output(library: Library, command: list[str]) -> Rows:
    return list(csv.reader(lines(library, command)))


def exported(*variables: str) -> list[str]:
    return [word for variable in variables for word in ("-x", variable)]


class Node:
    """All ranks on this machine. The other networks differ from it."""

    peers = "ucc,openmpi,openmpi-ucx,mpich,intel-mpi"
    ranks = 2
    collectives = "all"
    sizes = "8,64,512,4096,32768,262144,2097152,16777216"
    programs: tuple[str, ...] = ("collbench",)

    def __init__(self, args: Namespace) -> None:
        self.args = args

    def enter(self) -> None:
        """Starts this script again where the network is."""

    def placement(self, library: Library, ranks: int) -> list[str]:
        """The launcher's last options, and what each rank is started through."""
        crowded = ranks > len(CORES)
        return {
            "ompi": ["--oversubscribe", "--bind-to", "none" if crowded else "core"],
            "mpich": [] if crowded else ["-bind-to", "core"],
            "impi": ["-genv", "I_MPI_WAIT_MODE", "1"] if crowded else [],
        }[library.mpi]

    def command(self, library: Library, ranks: int, program: str, *arguments: str) -> list[str]:
        launcher = [f"{library.home}/bin/mpiexec", "-n", str(ranks), *library.flags]
        return [*launcher, *self.placement(library, ranks), str(library.home / program), *arguments]

    def measure(self, name: str, library: Library, *arguments: str) -> Rows:
        """The output of collbench."""
        return output(library, self.command(library, self.args.ranks, library.program, *arguments))

    def conclude(self, times: dict[str, Times], best: Times) -> None:
        """Prints what is to be said beside the ratios."""

    def prove(self, name: str, library: Library) -> None:
        """Prints counters of the library's traffic, and exits unless it took this network."""


class Tcp(Node):
    """Two namespaces joined by veth, with one rank each."""

    peers = "ucc"
    sizes = "8,64,512,4096,32768,262144,1048576,4194304"
    # Below those that the kernel hands out, so that Open MPI's own connections never use them.
    UCX_PORTS, OWN_PORTS = "20000-20099", "20100-20199"

    def nodes(self, ranks: int) -> list[str]:
        """Options for one rank on each node, and nothing but eth0 between them."""
        ucx = exported("UCX_TLS=tcp,self", "UCX_NET_DEVICES=eth0", f"UCX_TCP_PORT_RANGE={self.UCX_PORTS}")
        unisono = exported("UNISONO_TRANSPORTS=tcp", f"UNISONO_TCP_PORTS={self.OWN_PORTS}")
        hosts = ",".join(f"node{number}" for number in range(ranks))
        return ["--host", hosts, "--bind-to", "none", "--mca", "btl", "self,tcp", *ucx, *unisono]

    def placement(self, library: Library, ranks: int) -> list[str]:
        # Open MPI would bind both to the first core of their nodes.
        pin = f'exec taskset -c $((OMPI_COMM_WORLD_RANK ? {CORES[-1]} : {CORES[0]})) "$@"'
        return [*self.nodes(ranks), "sh", "-c", pin, "sh"]

    def command(self, library: Library, ranks: int, program: str, *arguments: str) -> list[str]:
        return [f"{HERE}/cluster", *super().command(library, ranks, program, *arguments)]

    def prove(self, name: str, library: Library) -> None:
        block = 1 << 20
        script, *job = self.command(library, self.args.ranks, library.program, "allreduce", str(block))
        ports = self.UCX_PORTS if name in PEERS else self.OWN_PORTS
        sent, own = map(int, output(library, [script, "--count", ports, *job])[-1][1:])
        print(f"{name}: {sent} bytes crossed the veth in a trial, {own} of them on its ports {ports}")
        if (sent if name in ("openmpi", "oshmem") else own) < max(10 * block, 0.9 * sent):
            sys.exit(f"{name} did not carry its collectives over the veth")


class SoftRoce(Node):
    """A virtual machine, in which even ranks use rxe0 and odd ones rxe1."""

    peers = "ucc"
    # UCC leaves scatter to Open MPI, which would run it through shared memory.
    collectives = "barrier,allreduce,reduce,bcast,allgather,alltoall,reduce_scatter,gather"
    # With 1 and 4 MiB, UCC does not finish in the emulation.
    sizes = "8,512,4096,32768,262144"
    programs = ("collbench", "packets")

    def enter(self) -> None:
        machine = str(HERE.parents[1] / "hwtests/softroce-vm")
        os.execv(machine, [machine, "--timeout", "7200", "--", sys.executable, "-u", *sys.argv])

    def placement(self, library: Library, ranks: int) -> list[str]:
        transports = exported("UCX_TLS=rc_verbs,ud_verbs,self", "UNISONO_TRANSPORTS=rc,ud")
        device = "rxe$((OMPI_COMM_WORLD_RANK % 2)):1"
        choose = f'UCX_NET_DEVICES={device} UNISONO_DEVICES={device} exec "$@"'
        return [*super().placement(library, ranks), *transports, "sh", "-c", choose, "sh"]

    def prove(self, name: str, library: Library) -> None:
        for ranks in (2, 4):
            rows = output(library, self.command(library, ranks, "packets"))
            (packets,) = (float(row[1]) for row in rows if row[:1] == ["packets"])
            print(f"{name}: {packets:.2f} packets a rank for an 8-byte allreduce of {ranks} ranks")
            if packets < 0.5:
                sys.exit(f"{name} did not carry its collectives over Soft-RoCE")
