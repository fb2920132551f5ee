"""How benchmarks score a run, and keep the finished ones so that they can be stopped and started again."""

import argparse
import fnmatch
import json
import os
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

OUT = Path(__file__).parent / "out"

# Every run is scored from the same 100 start states. No training env has these seeds.
EPISODES, FIRST_EVALUATION_SEED = 100, 10_000


def preset_model(algo, env_id, **settings):
    """The model that ``tf2rl-offpolicy train ALGO ENV`` makes, and the steps that it trains for."""
    from tf2rl_offpolicy.cli import _config, _train  # The peers' environment has no such package.

    plan = _config.plan(algo, env_id, None, [], settings)
    return _train.make_model(plan, plan.maker.vector(plan.run.n_envs)), plan.run.steps


def mean_return(model, env_id, episodes=EPISODES):
    """Of the greedy policy of a model of ours, of Stable-Baselines3 or of SBX."""
    normalizer = model.get_vec_normalize_env()

    def act(observations):
        seen = normalizer.normalize_obs(observations) if normalizer else observations
        return model.predict(seen, deterministic=True)[0]

    return play(act, [gym.make(env_id) for _ in range(episodes)])


def play(act, envs):
    """The mean return of one episode in each env. ``act`` maps a batch of observations to actions."""
    observations = np.stack([env.reset(seed=FIRST_EVALUATION_SEED + i)[0] for i, env in enumerate(envs)])
    total, playing = 0.0, set(range(len(envs)))
    while playing:
        actions = act(observations)
        for i in sorted(playing):
            observations[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            total += float(reward)
            if terminated or truncated:
                playing.remove(i)
    return total / len(envs)


def command_line(description, name, patterns=("*",), flags=()):
    """Read the arguments, and pin the process. ``results`` is its file, and ``chosen`` filters runs' names."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=patterns)
    parser.add_argument("--out", type=Path, default=OUT / f"{name}.jsonl")
    parser.add_argument("--core", type=int, default=min(os.sched_getaffinity(0)), help="the one to run on")
    for flag in flags:
        parser.add_argument(flag, action="store_true")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [arguments.core])
    warnings.simplefilter("ignore")
    arguments.results = Results(arguments.out)
    arguments.chosen = lambda runs: [
        run for run in runs if any(fnmatch.fnmatchcase(run, each) for each in arguments.patterns)
    ]
    return arguments


class Results:
    """One line of JSON for each run, which has a ``name`` and a ``seed``."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def find(self, name, seed):
        """The kept row, or None."""
        rows = map(json.loads, self.path.read_text().splitlines())
        return next((row for row in rows if (row["name"], row["seed"]) == (name, seed)), None)

    def get(self, name, seed, run):
        """The kept row, or else the one that ``run(name, seed)`` makes now."""
        if row := self.find(name, seed):
            return row
        row = {"name": name, "seed": seed, **run(name, seed)}
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        return row
