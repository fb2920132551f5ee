"""How the time and memory of `read_log` grow with a historian's CSV file. Each size runs in a process of its own.

python benchmarks/long_log.py [ROWS ...]
"""

import concurrent.futures
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from logged_data import peak_megabytes

from tf2rl_offpolicy import read_log

DAY = 1440  # Rows.
READINGS = [f"TT10{i}" for i in range(6)]


def write(path, rows):
    """The same readings on each day, with one bad cell. That is as hard to read as different ones."""
    rng = np.random.default_rng(0)
    cells = [[f"{value:.3f}" for value in row] for row in rng.uniform(0, 100, (DAY, 8))]
    cells[700][2] = "Bad Input"
    day = "".join(
        f"DATE {i // 60:02}:{i % 60:02}:00,{','.join(row)},{rng.choice(['Auto', 'Boost', 'Off'])}\n"
        for i, row in enumerate(cells)
    )
    with path.open("w") as file:
        file.write(f"Timestamp,{','.join(READINGS)},Valve,Profit,Mode\n")
        for date in np.datetime64("2005-01-01") + np.arange(-(-rows // DAY)):
            file.write(day.replace("DATE", f"{date.item():%d/%m/%Y}"))


def measure(path):
    before, start = peak_megabytes(), time.perf_counter()
    action = {"valve": ["Valve"], "mode": "Mode"}
    log = read_log(
        path,
        observation=READINGS,
        action=action,
        reward="Profit",
        time="Timestamp",
        bad_rows="cut",
        verbose=0,
    )
    assert log.counts["gaps"] == 0 and log.counts["bad_rows"] == log.counts["rows"] // DAY
    return log.counts["rows"], time.perf_counter() - start, peak_megabytes() - before


def main():
    print("| Rows | File | Time | Growth of peak memory |\n|--:|--:|--:|--:|")
    for size in map(int, sys.argv[1:] or [100_000, 1_000_000, 10_000_000]):
        with (
            tempfile.TemporaryDirectory() as folder,
            concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            write(path := Path(folder, "log.csv"), size)
            rows, seconds, peak = pool.submit(measure, path).result()
            print(
                f"| {rows:,} | {path.stat().st_size / 1e6:,.0f} MB | {seconds:.1f} s | {peak:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
