"""Scores with no tuning: one setting for each algorithm, on eight tasks, beside Stable-Baselines3 at its defaults.

    python benchmarks/untuned.py                     # our runs, then the tables
    .venv-peers/bin/python benchmarks/untuned.py 'sb3-*'

A run is named LEARNER/TASK, or LEARNER/TASK/UNITS where the env's units are changed; the arguments are patterns of
names. Finished runs are kept in ``out/untuned.jsonl`` and skipped, so the command can be stopped and started again.
"""

import argparse
import contextlib
import fnmatch
import functools
import importlib
import io
import os
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import plants
from results import EPISODES, FIRST_EVALUATION_SEED, OUT, Results, play

# The defaults were chosen on the tasks marked `tuned_on`, with seeds from 100 up. Seeds from 0 up are reported.


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    steps: int
    tuned_on: bool


def _registered(env_id):
    return functools.partial(gym.make, env_id)


DISCRETE = {
    "stock": Task(plants.Stock, 100_000, tuned_on=True),
    "lunarlander": Task(_registered("LunarLander-v3"), 100_000, tuned_on=True),
    "dispatcher": Task(plants.Dispatcher, 100_000, tuned_on=False),
    "cartpole": Task(_registered("CartPole-v1"), 100_000, tuned_on=False),
    "acrobot": Task(_registered("Acrobot-v1"), 100_000, tuned_on=False),
}
CONTINUOUS = {
    "heating": Task(plants.Heating, 20_000, tuned_on=True),
    "pendulum": Task(_registered("Pendulum-v1"), 10_000, tuned_on=True),
    "double-pendulum": Task(_registered("InvertedDoublePendulum-v5"), 20_000, tuned_on=False),
}
TASKS = {**DISCRETE, **CONTINUOUS, "heating-100k": Task(plants.Heating, 100_000, tuned_on=True)}


class OtherUnits(gym.Wrapper):
    """The same task, with observations ``x * factor + shift`` in float32 and rewards ``r * reward_factor``."""

    def __init__(self, env, factor=1.0, shift=0.0, reward_factor=1.0):
        super().__init__(env)
        self.factor, self.shift, self.reward_factor = factor, shift, reward_factor
        space = env.observation_space
        self.observation_space = gym.spaces.Box(self._convert(space.low), self._convert(space.high))

    def _convert(self, observation):
        return (np.float64(observation) * self.factor + self.shift).astype(np.float32)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self._convert(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return self._convert(observation), reward * self.reward_factor, *rest


UNITS = {
    "observations*1000": {"factor": 1000},
    "observations*0.01": {"factor": 0.01},
    "observations+1e5": {"shift": 1e5},
    "rewards*1000": {"reward_factor": 1000},
    "rewards*0.001": {"reward_factor": 0.001},
}


def deepq(library, env, steps, seed, **config):
    config = {"max_timesteps": steps, "seed": seed, **config}
    act = library.DeepqLearner(env, library.mlp([64, 64]), config).run()
    return functools.partial(act, stochastic=False)


def model(name, library, env, steps, seed, **settings):
    trained = getattr(library, name)("MlpPolicy", env, seed=seed, **settings).learn(steps)
    return lambda observations: trained.predict(observations, deterministic=True)[0]


class Learner(NamedTuple):
    library: str
    train: Callable  # From the library, an env, the steps and a seed to a greedy policy.
    tasks: dict
    seeds: int


OURS, SB3 = "tf2rl_offpolicy", "stable_baselines3"
LEARNERS = {
    "deepq": Learner(OURS, deepq, DISCRETE, 5),
    "deepq-prioritized": Learner(OURS, functools.partial(deepq, prioritized_replay=True), DISCRETE, 5),
    "dqn-auto": Learner(OURS, functools.partial(model, "DQN", preset="default"), DISCRETE, 3),
    "sb3-dqn": Learner(SB3, functools.partial(model, "DQN"), DISCRETE, 3),
    "sac-auto": Learner(OURS, functools.partial(model, "SAC", preset="default"), CONTINUOUS, 3),
    "sb3-sac": Learner(SB3, functools.partial(model, "SAC"), CONTINUOUS, 3),
    "td3-auto": Learner(OURS, functools.partial(model, "TD3", preset="default"), CONTINUOUS, 3),
    "sb3-td3": Learner(SB3, functools.partial(model, "TD3"), CONTINUOUS, 3),
}
# The number of seeds, by the name of the run.
RUNS = {
    **{f"{name}/{task}": each.seeds for name, each in LEARNERS.items() for task in each.tasks},
    "deepq/cartpole": 10,
    "sac-auto/heating-100k": 3,
    **{f"{run}/{units}": 3 for run in ("deepq/stock", "sac-auto/heating") for units in UNITS},
}


def score(name, seed, **settings):
    """Train, and play the policy that comes back. The return is in the task's own units."""
    learner, task, *units = name.split("/")
    learner, task, units = LEARNERS[learner], TASKS[task], UNITS[units[0]] if units else {}

    def make():
        return OtherUnits(task.make(), **units) if units else task.make()

    library = importlib.import_module(learner.library)
    importlib.import_module("tensorflow" if learner.library == OURS else "torch")  # Before the clock starts.
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        policy = learner.train(library, make(), task.steps, seed, **settings)
    seconds = time.perf_counter() - started
    found = play(policy, [make() for _ in range(EPISODES)])
    return {"return": found / units.get("reward_factor", 1), "seconds": seconds}


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def print_table(results):
    print("| Task | Learner | Median | By seed | Seconds |\n|---|---|--:|---|--:|")
    for key, task in TASKS.items():
        if controller := plants.CONTROLLERS.get(task.make):
            seeds = range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + EPISODES)
            found = plants.controller_return(task.make(), controller, seeds)
            print(f"| {key} | `{controller.__name__}` | {_number(found)} | | |")
        for name in (name for name in RUNS if name.split("/")[1] == key):
            if rows := [row for seed in range(RUNS[name]) if (row := results.find(name, seed))]:
                median, seconds = (statistics.median(row[k] for row in rows) for k in ("return", "seconds"))
                each = "; ".join(_number(row["return"]) for row in rows)
                learner = name.replace(f"/{key}", "")
                print(f"| {key} | `{learner}` | {_number(median)} | {each} | {seconds:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["deepq*", "*-auto/*"])
    parser.add_argument("--out", type=Path, default=OUT / "untuned.jsonl")
    parser.add_argument("--core", type=int, default=min(os.sched_getaffinity(0)), help="the one to run on")
    arguments = parser.parse_args()
    names = [name for name in RUNS if any(fnmatch.fnmatchcase(name, each) for each in arguments.patterns)]
    if not names:
        parser.error(f"no run has such a name; there are {', '.join(RUNS)}")
    os.sched_setaffinity(0, [arguments.core])
    warnings.simplefilter("ignore")
    results = Results(arguments.out)
    for name in names:
        for seed in range(RUNS[name]):
            results.get(name, seed, score)
    print_table(results)


if __name__ == "__main__":
    main()
