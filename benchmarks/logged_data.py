"""How the time and memory of `prefill` grow with a CSV log.

A row has 8 observations, 2 actions and a timestamp. Each size runs in a process of its own.

    python benchmarks/logged_data.py [--rows 100000 1000000] [--style plain|excel]
"""

from __future__ import annotations

import argparse
import concurrent.futures
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._spaces import Observations
from tf2rl_offpolicy.replay import ReplayBuffer, _transitions

OBSERVATIONS, ACTIONS = spaces.Box(-np.inf, np.inf, (8,), np.float64), spaces.Box(-1, 1, (2,))
EPISODE = 1000


def write(path: Path, rows: int, style: str) -> None:
    """One episode over and over, which is as hard to read as different ones and quicker to write."""
    rng = np.random.default_rng(0)
    seen = rng.normal(size=(EPISODE + 1, 8)) * np.logspace(-2, 5, 8)
    numbers = np.hstack([seen[:-1], rng.uniform(-1, 1, (EPISODE, 3)), seen[1:]])
    names = [f"observation_{i}" for i in range(8)]
    header = ["time", *names, "action_0", "action_1", "reward", *(f"next_{name}" for name in names)]
    text = "".join(
        f"2024-03-01 10:00:00,{','.join(f'{value:.7g}' for value in row)},FALSE,{i == EPISODE - 1}\n"
        for i, row in enumerate(numbers)
    )
    marks = str.maketrans(",.", ";,") if style == "excel" else {}
    with path.open("w", encoding="utf-16" if style == "excel" else "utf-8", newline="\r\n") as file:
        file.write(f"{','.join(header)},terminated,truncated\n".translate(marks))
        file.writelines([text.translate(marks)] * (rows // EPISODE))


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # Linux counts in KiB.


def measure(path: Path, rows: int) -> tuple[float, float, float, float]:
    before, start = peak_megabytes(), time.perf_counter()
    log = _transitions.read(path, Observations(OBSERVATIONS), Actions(ACTIONS))
    read, reading_peak = time.perf_counter(), peak_megabytes()
    assert ReplayBuffer(rows, OBSERVATIONS, ACTIONS).prefill(log) == rows
    return read - start, time.perf_counter() - read, reading_peak - before, peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[100_000, 1_000_000], help="multiples of 1,000"
    )
    parser.add_argument(
        "--style", choices=["plain", "excel"], default="plain", help="excel: UTF-16 and 1,5;2,5"
    )
    arguments = parser.parse_args()
    print("| Rows | File | Reading | Into replay | Peak memory, reading | With replay |\n" + "|---" * 6 + "|")
    for rows in arguments.rows:
        with (
            tempfile.TemporaryDirectory() as folder,
            concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            write(path := Path(folder, "log.csv"), rows, arguments.style)
            read, stored, reading_peak, peak = pool.submit(measure, path, rows).result()
            print(
                f"| {rows:,} | {path.stat().st_size / 1e6:.0f} MB | {read:.2f} s | {stored:.2f} s "
                f"| {reading_peak:.0f} MB | {peak:.0f} MB |"
            )


if __name__ == "__main__":
    main()
