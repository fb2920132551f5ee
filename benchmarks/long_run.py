"""What a long run and a large buffer cost.

    python benchmarks/long_run.py memory [--steps 1000000]
        DQN with a full ring, checkpoints and logs. Memory should stay flat, with no new trace.
    python benchmarks/long_run.py step-time [--rounds 7]
        A step with a full buffer of a million against one with 100,000. The target is within 20%.

`memory` reads the resident size from /proc, so it needs Linux.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import numpy as np
import tensorflow as tf

import tf2rl_offpolicy as rl

RING = 50_000
MARKS = 10
ROUND = 1000  # Steps.


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def memory(steps: int) -> bool:
    traces, marks = [], []
    make_graph = tf.__internal__.FuncGraph.__init__

    def counting(*args: Any, **kwargs: Any) -> None:
        traces.append(None)
        make_graph(*args, **kwargs)

    tf.__internal__.FuncGraph.__init__ = counting

    def mark(*_: Any) -> None:
        marks.append((resident_megabytes(), len(traces)))
        print(f"{model.num_timesteps:9,} {marks[-1][0]:12.1f} {len(traces):7}", flush=True)

    print("    steps  resident MB  graphs")
    with tempfile.TemporaryDirectory() as folder:
        model = rl.DQN(
            "MlpPolicy",
            "CartPole-v1",
            learning_rate=lambda progress: 1e-3 * progress,
            buffer_size=min(RING, steps // MARKS // 2),
            prioritized_replay=True,
            n_steps=3,
            tensorboard_log=folder,
            seed=0,
        )
        model.learn(
            steps, rl.EveryNTimesteps(steps // MARKS, mark), checkpoint_path=Path(folder, "checkpoints")
        )
    sizes, graphs = zip(*marks, strict=True)
    growth = max(sizes) / sizes[0] - 1
    print(f"{model.n_updates:,} updates. After the first mark, memory grew by {growth:.2%} (target: 1%),")
    print(f"and {graphs[-1] - graphs[0]} graphs were traced (target: 0).")
    return growth <= 0.01 and graphs[-1] == graphs[0]


def filled(size: int, prioritized: bool) -> rl.DQN:
    model = rl.DQN(
        "MlpPolicy",
        "CartPole-v1",
        buffer_size=size,
        prioritized_replay=prioritized,
        train_freq=1,
        learning_starts=0,
        exploration_fraction=0.0,
        learning_rate=0.0,  # Both sizes then play the same episodes.
        seed=0,
    )
    rng = np.random.default_rng(0)
    seen = rng.normal(0, 0.1, (size + 1, 4)).astype(np.float32)
    model.prefill(
        {
            "observation": seen[:-1],
            "action": rng.integers(2, size=size),
            "reward": np.ones(size),
            "next_observation": seen[1:],
            "terminated": np.arange(size) % 100 == 99,
            "truncated": np.zeros(size, bool),
        }
    )
    return model.learn(ROUND)


def step_time(rounds: int) -> bool:
    met = True
    print(
        f"Microseconds for a step with an update: medians of {rounds} interleaved rounds of {ROUND:,} steps"
    )
    for name, prioritized in (("uniform", False), ("prioritized", True)):
        models = [filled(size, prioritized) for size in (100_000, 1_000_000)]
        times: list[list[float]] = [[], []]
        for _ in range(rounds):
            for model, taken in zip(models, times, strict=True):
                start = time.perf_counter()
                model.learn(ROUND, reset_num_timesteps=False, log_interval=None)
                taken.append((time.perf_counter() - start) / ROUND * 1e6)
        small, large = map(statistics.median, times)
        print(
            f"  {name:12} 100k: {small:.0f}  1M: {large:.0f}  {large / small - 1:+.1%} (target: within 20%)"
        )
        met = met and large <= 1.2 * small
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("memory").add_argument("--steps", type=int, default=1_000_000)
    commands.add_parser("step-time").add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    met = memory(args.steps) if args.command == "memory" else step_time(args.rounds)
    print("Every target is met." if met else "A target is missed.")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
