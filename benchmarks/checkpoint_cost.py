"""What a checkpoint of a large replay buffer costs.

1. A full buffer of a million 17-number observations, against writing the same bytes with fsync.
   The target is at most twice the time, with under 10% extra memory.
2. A buffer of stacked 84x84x4 frames, in two sizes. The cost should follow the steps that are new.

    python benchmarks/checkpoint_cost.py [--folder DIR] [--rounds 5]
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.replay._storage import ONGOING, TRUNCATED
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._tree import Table

EPISODE = 1000


def arrays_in(node: Any) -> Iterator[np.ndarray]:
    if isinstance(node, Table):
        yield from (node.stamps, *node.columns.values())
    elif isinstance(node, dict):
        for child in node.values():
            yield from arrays_in(child)
    elif isinstance(node, np.ndarray):
        yield node


def seconds(work: Callable[..., object], *args: Any) -> float:
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def write_plainly(path: Path, arrays: list[np.ndarray]) -> None:
    with path.open("wb") as file:
        for array in arrays:
            file.write(array.data)
        file.flush()
        os.fsync(file.fileno())


def save(folder: Checkpoints, buffer: ReplayBuffer) -> None:
    folder.save({"replay": buffer.get_state()}, len(buffer))


def whole_buffer(root: Path, rows: int, rounds: int) -> bool:
    buffer = ReplayBuffer(rows, spaces.Box(-np.inf, np.inf, (17,)), spaces.Box(-1, 1, (6,)))
    rng = np.random.default_rng(0)
    for _ in range(rows // EPISODE + 20):  # Past the wrap.
        seen, actions = rng.random((EPISODE + 1, 17), np.float32), rng.random((EPISODE, 6), np.float32)
        for t in range(EPISODE):
            ending = TRUNCATED if t == EPISODE - 1 else ONGOING
            buffer.store_row(0, (seen[t],), actions[t], 1.0, (seen[t + 1],), ending)
    arrays = list(arrays_in(buffer.get_state()))
    size = sum(array.nbytes for array in arrays)

    plain, ours = [], []
    for _ in range(rounds):
        with Checkpoints(root / "whole") as folder:
            plain.append(seconds(write_plainly, folder.folder / "plain", arrays))
            ours.append(seconds(save, folder, buffer))
        shutil.rmtree(folder.folder)
    with Checkpoints(root / "whole") as folder:
        tracemalloc.start()
        save(folder, buffer)
        extra = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

    ratio = statistics.median(ours) / statistics.median(plain)
    print(f"{rows:,} rows of 17 floats, {size / 1e6:.0f} MB, medians of {rounds} interleaved rounds")
    for name, times in (("write and fsync", plain), ("checkpoint", ours)):
        print(f"  {name:16} {statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})")
    print(f"  ratio            {ratio:.2f} (target: at most 2)")
    print(f"  extra memory     {extra / 1e6:.1f} MB, {extra / size:.1%} (target: under 10%)")
    return ratio <= 2 and extra < size / 10


def changed_frames(root: Path, rows: int, rounds: int) -> bool:
    buffer = ReplayBuffer(rows, spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(4))
    buffer._stacking = {0: (0, 4)}
    rng = np.random.default_rng(0)

    def play(steps: int) -> None:
        for _ in range(steps // 250):
            frames = np.frombuffer(rng.bytes(254 * 84 * 84), np.uint8).reshape(254, 84, 84)
            for t in range(250):
                ending = TRUNCATED if t == 249 else ONGOING
                buffer.store_row(0, (frames[t : t + 4],), 0, 1.0, (frames[t + 1 : t + 5],), ending)

    def measure(folder: Checkpoints, steps: int) -> tuple[float, int]:
        play(steps)
        before = set(folder.folder.rglob("*.zip"))
        taken = seconds(save, folder, buffer)
        return taken, sum(path.stat().st_size for path in set(folder.folder.rglob("*.zip")) - before)

    print(f"{rows:,} steps of 84x84x4 frames")
    follows = True
    with Checkpoints(root / "frames") as folder:
        for steps, repeats in ((rows, 1), (250, rounds), (2500, rounds)):
            taken, written = np.median([measure(folder, steps) for _ in range(repeats)], axis=0)
            print(f"  after {steps:>7,} new steps  {taken:.3f} s  {written / 1e6:7.1f} MB")
            # A small table is written whole, which costs the same at every checkpoint.
            follows = follows and written < steps * 7500 + 16e6
    shutil.rmtree(folder.folder)
    return follows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", help="a folder on the disk to measure (default: the temporary folder)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--image-rows", type=int, nargs="*", default=[20_000, 100_000])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as root:
        met = [whole_buffer(Path(root), args.rows, args.rounds)]
        met += [changed_frames(Path(root), rows, args.rounds) for rows in args.image_rows]
    print("Every target is met." if all(met) else "A target is missed.")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
