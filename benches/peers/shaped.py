"""A cluster whose links are so slow that the wire is the limit, with an aggregator whose link is not."""

import csv
import re
import sys
from argparse import Namespace
from collections import defaultdict

from libraries import PEERS, Library
from networks import ENV, Rows, Tcp, lines, output
from report import Times, print_cells

ROUTE = re.compile(r"unisono: stats: .* collective=(\w+) route=(\S+) calls=(\d+) bytes=(\d+)")
COUNTED_BYTES = 256 << 10


class Shaped(Tcp):
    peers = "ucc,ucc-tuned"
    ranks = 8
    collectives = "bcast,allreduce,allgather"
    sizes = "262144,1048576,4194304"

    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self.routes: dict[tuple[str, str], set[str]] = defaultdict(set)

    def placement(self, library: Library, ranks: int) -> list[str]:
        # Open MPI takes each node to have cores of its own, and would spin.
        return [*self.nodes(ranks), "--mca", "mpi_yield_when_idle", "1"]

    def command(self, library: Library, ranks: int, program: str, *arguments: str) -> list[str]:
        script, *job = super().command(library, ranks, program, *arguments)
        options = ["--nodes", str(ranks), "--rate", self.args.rate]
        if self.args.prefix and not self.args.no_aggregator and library not in PEERS.values():
            options += ["--aggregator", str(self.args.prefix.resolve() / "bin/unisono")]
        return [script, *options, *job]

    def enter(self) -> None:
        # UCX keeps the system's choice, and under BBR it does not fill these links.
        ENV.setdefault("TCP_CONGESTION", "reno")

    def measure(self, name: str, library: Library, *arguments: str) -> Rows:
        telling = 'test "$OMPI_COMM_WORLD_RANK" != 0 || { export UNISONO_STATS=on; exec 2>&1; }; exec "$@"'
        bench = [str(library.home / "collbench"), *arguments[:3], "singly"]
        results = []
        for line in lines(
            library, self.command(library, self.args.ranks, "/bin/sh", "-c", telling, "sh", *bench)
        ):
            if match := ROUTE.match(line):
                collective, route, calls, size = match.groups()
                self.routes[name, collective].add(f"{route} ({calls} calls, {size} bytes)")
            elif not line.startswith("unisono:"):
                results.append(line)
            elif "stats:" not in line or "reason=" in line:
                print(line, file=sys.stderr)
        if name not in PEERS and not any(owner == name for owner, _ in self.routes):
            sys.exit(f"{name} did not carry the collectives")
        return list(csv.reader(results))

    def prove(self, name: str, library: Library) -> None:
        if name in PEERS:
            super().prove(name, library)
        arguments = [self.args.collectives, str(COUNTED_BYTES), "malloc", "sent"]
        script, *rest = self.command(library, self.args.ranks, "collbench", *arguments)
        for row in output(library, [script, "--exact", *rest]):
            if row[:1] == ["sent"]:
                _, collective, size, first, most = row
                print(
                    f"{name}: {collective} of {size} B: rank 0 sends {first} times that, and none over {most}"
                )

    def conclude(self, times: dict[str, Times], best: Times) -> None:
        print()
        for (name, collective), routes in self.routes.items():
            print(f"{name}: {collective} took {', '.join(sorted(routes))}")
        print_cells(times, best)
