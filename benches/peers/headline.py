#!/usr/bin/env python3
"""Draws the README's plot from the file that `compare --csv` writes.

Each line is a peer's time over ours, as the geometric mean of all cells of one size.
"""

import argparse
import csv
import math
import statistics
import sys
from html import escape
from pathlib import Path

Ratios = dict[int, list[float]]  # by bytes

CELL = ("collective", "bytes", "data", "distance")
BEST = "best peer of each case"
NAMES = {
    "ucc": "UCC",
    "openmpi": "Open MPI",
    "openmpi-ucx": "Open MPI on UCX",
    "mpich": "MPICH",
    "intel-mpi": "Intel MPI",
}
# They stand out from both backgrounds.
COLOURS = ["#2f81d6", "#e0701a", "#14a077", "#c764a8", "#b8920b", "#8b78e6"]
TICKS = [0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100]
MOST_SIZE_LABELS = 8
WIDTH, HEIGHT = 860, 400
LEFT, RIGHT, TOP, BOTTOM = 60, 590, 80, 340
# It has a background of its own, because a reader's GitHub and browser may have different themes.
STYLE = """
svg { color: #1f2328; font: 14px system-ui, sans-serif }
rect { fill: #ffffff }
text { fill: currentColor }
polyline { fill: none; stroke-linejoin: round; stroke-linecap: round }
@media (prefers-color-scheme: dark) { svg { color: #e6edf3 } rect { fill: #0d1117 } }
"""


def read(path: Path, ours: str) -> tuple[dict[str, Ratios], int]:
    """The ratios of each peer and then of the best, and the number of collectives."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        table = csv.DictReader(file)
        columns = table.fieldnames or []
        peers = [name for name in columns if name not in CELL and not name.startswith("unisono")]
        if not peers or not {ours, *CELL} <= set(columns):
            sys.exit(f"{path}: it needs the columns {', '.join(CELL)}, {ours} and a peer's")
        ratios: dict[str, Ratios] = {name: {} for name in [*peers, BEST]}
        collectives = set()
        for row in table:
            try:
                size, times = int(row["bytes"]), {name: float(row[name]) for name in [ours, *peers]}
                if not all(0 < time < math.inf for time in times.values()):
                    raise ValueError("a time must be positive")
            except (TypeError, ValueError) as error:
                sys.exit(f"{path}: line {table.line_num}: {error}")
            times[BEST] = min(times[peer] for peer in peers)
            collectives.add(row["collective"])
            for name, by_size in ratios.items():
                by_size.setdefault(size, []).append(times[name] / times[ours])
    if len(ratios[BEST].keys() - {0}) < 2:
        sys.exit(f"{path}: a line needs two sizes")
    return ratios, len(collectives)


def show_bytes(size: int) -> str:
    power = min(((size & -size).bit_length() - 1) // 10, 3)
    return f"{size >> 10 * power} {['B', 'KiB', 'MiB', 'GiB'][power]}"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def line(points: list[tuple[float, float]], style: str) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" {style}/>'


def place(value: float, least: float, most: float, start: float, end: float) -> float:
    """On a logarithmic axis."""
    return start + (end - start) * math.log(value / least) / math.log(most / least)


def draw(ratios: dict[str, Ratios], caption: str) -> str:
    mean = statistics.geometric_mean
    # A barrier counts in the overall mean, but has no place on the axis.
    sizes = sorted(ratios[BEST].keys() - {0})
    means = [1, *(mean(by_size[size]) for by_size in ratios.values() for size in sizes)]
    least = max((tick for tick in TICKS if tick <= min(means)), default=min(means))
    most = min((tick for tick in TICKS if tick >= max(means) and tick > least), default=max(means))
    xs = {size: place(size, sizes[0], sizes[-1], LEFT, RIGHT) for size in sizes}

    parts = [
        text(20, 30, "How many times as fast Unisono is", 'font-size="18" font-weight="600"'),
        text(20, 52, caption, 'opacity="0.75"'),
        text((LEFT + RIGHT) / 2, BOTTOM + 46, "message size", 'text-anchor="middle" opacity="0.75"'),
        text(WIDTH - 20, TOP + 5, "all sizes", 'text-anchor="end" opacity="0.75"'),
    ]
    for tick in (tick for tick in TICKS if least <= tick <= most):
        y = place(tick, least, most, BOTTOM, TOP)
        style = f'stroke="currentColor" opacity="{0.7 if tick == 1 else 0.15}"'
        parts += [
            line([(LEFT, y), (RIGHT, y)], style),
            text(LEFT - 10, y + 5, f"{tick:g}x", 'text-anchor="end"'),
        ]
    for size in sizes[:: math.ceil(len(sizes) / MOST_SIZE_LABELS)]:
        parts.append(text(xs[size], BOTTOM + 22, show_bytes(size), 'text-anchor="middle"'))

    overall = {name: mean(r for rs in by_size.values() for r in rs) for name, by_size in ratios.items()}
    order = sorted(ratios, key=lambda name: (name == BEST, -overall[name]))
    for index, (name, by_size) in enumerate(ratios.items()):
        colour, width = ("currentColor", 3.5) if name == BEST else (COLOURS[index % len(COLOURS)], 2)
        style, y = f'stroke="{colour}" stroke-width="{width}"', TOP + 30 + 26 * order.index(name)
        parts += [
            line([(xs[size], place(mean(by_size[size]), least, most, BOTTOM, TOP)) for size in sizes], style),
            line([(RIGHT + 20, y), (RIGHT + 38, y)], style),
            text(RIGHT + 46, y + 5, NAMES.get(name, name)),
            text(WIDTH - 20, y + 5, f"{overall[name]:.1f}x", 'text-anchor="end" font-weight="600"'),
        ]
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {HEIGHT}">'
    background = f'<rect width="{WIDTH}" height="{HEIGHT}" rx="8"/>'
    return "\n".join([start, f"<style>{STYLE}</style>", background, *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--library", default="unisono-mpi", help="our column")
    parser.add_argument(
        "--caption", default="", help="the job and its hardware, such as '2 ranks on AMD EPYC'"
    )
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).resolve().parents[2] / "docs/headline.svg"
    )
    args = parser.parse_args()
    try:
        ratios, collectives = read(args.csv, args.library)
        caption = ", ".join(filter(None, [f"Geometric mean of {collectives} collectives", args.caption]))
        args.output.write_text(draw(ratios, caption), encoding="utf-8")
    except (OSError, UnicodeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
