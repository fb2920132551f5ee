"""Draws a chart from what ``race.py`` has kept: each library's seconds to a solved env, seed by seed."""

import argparse
import json
import math
from pathlib import Path

from matplotlib.figure import Figure
from race import median
from racer import RACES
from results import OUT
from workloads import MODULES

COLOURS = ("#0072B2", "#BBBBBB", "#BBBBBB")


def draw(axes, env, rows):
    by_library = [[row for row in rows if row["name"] == f"{env} {library}"] for library in MODULES]
    longest = max(row["seconds"] for runs in by_library for row in runs)
    labels = []
    for place, (library, runs) in enumerate(zip(MODULES, by_library, strict=True)):
        seconds = median(runs, "seconds")
        if math.isfinite(seconds):
            axes.barh(place, seconds, 0.6, color=COLOURS[place])
        labels.append(f"{library}\n{f'{seconds:.0f} s' if math.isfinite(seconds) else 'not solved'}")
        for run in runs:
            axes.plot(run["seconds"], place, "o" if run["solved"] else "x", color="black", markersize=4)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(
        title=f"{RACES[env].algorithm} on {env}", xlim=(0, 1.05 * longest), ylim=(len(labels) - 0.5, -0.5)
    )
    axes.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=OUT / "race.jsonl")
    parser.add_argument("--out", type=Path, default=OUT / "race.png")
    arguments = parser.parse_args()
    rows = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    figure = Figure(figsize=(11, 2.7), layout="constrained")
    for axes, env in zip(figure.subplots(1, len(RACES)), RACES, strict=True):
        draw(axes, env, rows)
    figure.supxlabel(
        "Seconds from launch to solved, on one core. Bars are medians and dots are seeds; × ran out of steps unsolved.",
        fontsize="medium",
    )
    figure.savefig(arguments.out, dpi=110)


if __name__ == "__main__":
    main()
