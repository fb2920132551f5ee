"""Microseconds to act on one observation, with a 256x256 policy and 17 inputs.

``ActWrapper``'s target is under 100. The exports are timed in their own runtimes, with nothing around them.
Rounds are interleaved, and each figure is the median of all its calls.

    python benchmarks/acting.py [--rounds 10] [--calls 200]
"""

from __future__ import annotations

import argparse
import functools
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy import DQN, SAC, ActWrapper, DummyVecEnv, VecNormalize
from tf2rl_offpolicy.serving import FORMATS, _formats

OBSERVATION = np.random.default_rng(0).standard_normal(17, np.float32)
Calls = dict[str, tuple[Callable[[], object], Callable[[], object]]]  # Deterministic and exploring.


class Spaces(gym.Env[Any, Any]):
    observation_space = spaces.Box(-np.inf, np.inf, OBSERVATION.shape)

    def __init__(self, action_space: spaces.Space[Any]) -> None:
        self.action_space = action_space


def models() -> dict[str, Any]:
    torques = spaces.Box(-1, 1, (6,))
    settings = {"buffer_size": 8, "policy_kwargs": {"net_arch": [256, 256]}, "seed": 0}
    return {
        "DQN": DQN("MlpPolicy", Spaces(spaces.Discrete(6)), **settings),
        "SAC": SAC("MlpPolicy", Spaces(torques), **settings),
        "SAC, normalised": SAC("MlpPolicy", VecNormalize(DummyVecEnv([lambda: Spaces(torques)])), **settings),
    }


def calls_of(model: Any, folder: Path) -> Calls:
    model.act.save(file := io.BytesIO())
    calls: Calls = {
        name: (functools.partial(act, OBSERVATION, False), functools.partial(act, OBSERVATION, True))
        for name, act in (("ActWrapper, live", model.act), ("ActWrapper, loaded", ActWrapper.load(file)))
    }
    version = [model.export(folder, format, force=True) for format in FORMATS[1:]]
    feeds = {"observation": OBSERVATION[None]}
    for format, file in zip(FORMATS, [version[0], *version], strict=True):
        greedy, sample = (
            _formats.runner(_formats.path_of(file.parent, format, name), format, name)
            for name in ("serving_default", "sample")
        )
        calls[format] = (
            functools.partial(greedy, feeds),
            functools.partial(sample, {**feeds, "seed": np.int64([7])}),
        )
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--calls", type=int, default=200)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        table = {name: calls_of(model, Path(folder)) for name, model in models().items()}
    times: dict[Any, list[float]] = {
        call: [] for calls in table.values() for pair in calls.values() for call in pair
    }
    for _ in range(options.rounds):
        for call, taken in times.items():
            call()
            for _ in range(options.calls):
                start = time.perf_counter()
                call()
                taken.append(1e6 * (time.perf_counter() - start))

    print("| Deterministic / exploring, µs |", " | ".join(table), "|\n" + "|---" * (len(table) + 1) + "|")
    for way in table["DQN"]:
        cells = (
            " / ".join(f"{statistics.median(times[c]):.0f}" for c in calls[way]) for calls in table.values()
        )
        print(f"| {way} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
