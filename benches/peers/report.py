"""Turns times into ratios. A ratio is the peer's time over ours, so above 1 is ahead."""

import csv
import statistics
from pathlib import Path

from libraries import PEERS

Cell = tuple[str, int, str, str]  # collective, bytes, reused or fresh, distance of the cores
Times = dict[Cell, float]

BANDS = {
    "to 1 KiB": (0, 1 << 10),
    "to 128 KiB": (1 << 10, 1 << 17),
    "larger": (1 << 17, 1 << 62),
    "all": (0, 1 << 62),
}


def print_ratios(name: str, apart: str, times: dict[str, Times], best: Times) -> None:
    mine = {cell: times[name][cell] for cell in best if cell[3] == apart}
    print(f"\n{name}, {len(mine)} cells at {apart} distance: geometric mean of peer time / own time")
    print(f"{'':14}" + "".join(f"{band:>12}" for band in BANDS))
    rivals = {peer: times[peer] for peer in PEERS if peer in times} | {"best": best}
    for peer, theirs in rivals.items():
        bands = [
            [theirs[c] / mine[c] for c in mine if low < max(c[1], 1) <= high] for low, high in BANDS.values()
        ]
        means = [f"{statistics.geometric_mean(band):.2f}" if band else "-" for band in bands]
        print(f"{peer:14}" + "".join(f"{mean:>12}" for mean in means))
    for cell in sorted(mine, key=lambda c: best[c] / mine[c])[:8]:
        where = f"{cell[0]} {cell[1]} B {cell[2]}"
        print(f"  weak: {best[cell] / mine[cell]:.2f} of best on {where} ({mine[cell]:.2f} us)")


def print_cells(times: dict[str, Times], best: Times) -> None:
    own = [name for name in times if name not in PEERS]
    print(f"\n{'milliseconds':22}" + "".join(f"{name:>13}" for name in [*times, *("ratio" for _ in own)]))
    for cell in sorted(best):
        figures = [cells[cell] / 1000 for cells in times.values()]
        figures += [best[cell] / times[name][cell] for name in own]
        print(f"{cell[0]:10}{cell[1]:>10} B" + "".join(f"{figure:13.2f}" for figure in figures))


def write_cells(path: Path, times: dict[str, Times], best: Times) -> None:
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["collective", "bytes", "data", "distance", *times])
        table.writerows([*cell, *(f"{t[cell]:.4f}" for t in times.values())] for cell in best)
