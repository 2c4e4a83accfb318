#!/usr/bin/env python3
"""Plots each policy's step time against the budget, beside the floor, by replaying traces."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

PERCENTS = range(100, 24, -5)
POLICIES = ("learned", "lru", "first-fit")


@dataclass(frozen=True)
class Recording:
    trace: Path
    skip: str
    steps: int


def recording(text: str) -> Recording:
    trace, skip, steps = text.rsplit(":", 2)
    if int(steps) < 1:
        raise ValueError(steps)
    return Recording(Path(trace), skip, int(steps))


def draw(axes: Axes, run: Recording, command: Path, link: str) -> None:
    budgets = ",".join(f"{percent}%" for percent in PERCENTS)
    flags = ["--vram", budgets, "--link", link, "--skip", run.skip, "--json"]
    replay = json.loads(subprocess.check_output([command, "replay", run.trace, *flags]))
    for policy in POLICIES:
        results = [result for result in replay["results"] if result["policy"] == policy]
        axes.plot(PERCENTS, [result["seconds"] / run.steps for result in results], label=policy)
    whole_s = replay["peak_bytes"] / replay["link_bytes_per_second"]
    resident_s = replay["resident_seconds"] / run.steps
    floors = [max(resident_s, whole_s * (100 - percent) / 100) for percent in PERCENTS]
    axes.plot(PERCENTS, floors, "k--", label="floor")
    axes.set(title=run.trace.stem, xlabel="Budget, % of the peak", xlim=(100, 25), yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    axes.grid(which="both", alpha=0.2)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Example: plot_budgets.py budgets.svg train.trace:68.14%:2"
    )
    parser.add_argument("picture", type=Path)
    parser.add_argument(
        "recordings",
        type=recording,
        nargs="+",
        metavar="TRACE:SKIP:STEPS",
        help="a trace, the share of its launches to leave out, and the steps in the rest",
    )
    parser.add_argument("--link", default="50GB/s")
    parser.add_argument("--spillway", type=Path, default=Path("build/spillway"), metavar="PATH")
    options = parser.parse_args()

    count = len(options.recordings)
    figure = Figure(figsize=(3.4 * count, 3.4), layout="constrained")
    try:
        for place, run in enumerate(options.recordings, 1):
            draw(figure.add_subplot(1, count, place), run, options.spillway, options.link)
        figure.axes[0].set_ylabel("Seconds a step")
        figure.axes[0].legend()
        with rc_context({"svg.fonttype": "none"}):
            figure.savefig(options.picture)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"plot_budgets.py: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
