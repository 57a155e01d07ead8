"""Draw the ratios in logs of `run.py` as a chart. Needs matplotlib.

python benchmarks/chart.py docs/figures.svg LOG...
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from jobs import MODES, OURS
from report import cross_check, fastest
from workloads import WORKLOADS

TICKS = (1, 2, 4, 8, 16, 32, 64)


def main(picture: str, *logs: str) -> None:
    rows = [json.loads(line) for log in logs for line in Path(log).read_text().splitlines()]
    cross_check(rows)
    ours = fastest(row for row in rows if row["peer"] == "forno")
    theirs = fastest(row for row in rows if row["peer"] not in OURS)
    names = [name for name in WORKLOADS if name in ours and name in theirs]
    figure = Figure(figsize=(7, 1 + 0.25 * len(names)), layout="constrained")
    axes = figure.subplots()
    for mode, marker in zip(MODES, "os^D", strict=True):
        places = [place for place, name in enumerate(names) if mode in ours[name] and mode in theirs[name]]
        ratios = [theirs[names[place]][mode]["us"] / ours[names[place]][mode]["us"] for place in places]
        axes.plot(ratios, places, marker, label=mode, alpha=0.8)
    axes.axvline(1, color="black")
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="the fastest peer's time over forno's", ylim=(len(names), -1))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "forno"}):
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
