"""Learning from logs alone: IQL and CQL against the logged policy, plain cloning, and d3rlpy on the same files.

    python benchmarks/offline.py [PATTERN ...]                    # Ours. It also writes the logs.
    .venv-d3rlpy/bin/python benchmarks/offline.py '*/d3rlpy-*'

A run is named LOG/LEARNER. Finished runs are kept in ``out/offline.jsonl`` and skipped.
"""

import contextlib
import io
import statistics
import time

import gymnasium as gym
import logs
import numpy as np
import plants
from results import EPISODES, FIRST_EVALUATION_SEED, command_line, play

UPDATES = 20_000
WARM_UP = 500  # Updates that the rate leaves out.


class Stopwatch:
    """It is called after each update."""

    def __init__(self):
        self.times = []

    def __call__(self, *_):
        self.times.append(time.perf_counter())

    def rate(self):
        return (len(self.times) - 1 - WARM_UP) / (self.times[-1] - self.times[WARM_UP])


def ours(name, recipe, log, seed, updates, **settings):
    import tf2rl_offpolicy as rl

    env, watch = recipe.make(), Stopwatch()
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    holdout = {"holdout": 0} if name == "cloning" else {}
    name, settings = ("iql", {"beta": 0, **settings}) if name == "cloning" else (name, settings)
    model = getattr(rl, name.upper())(
        "MlpPolicy", None, seed=seed, history=recipe.history, **spaces, **settings
    )
    model.fit(log, updates, watch, **holdout)
    envs = rl.make_vec_env(recipe.make, EPISODES, FIRST_EVALUATION_SEED)
    return rl.evaluate_policy(model, envs, EPISODES)[0], watch.rate()


def theirs(name, recipe, log, seed, updates):
    """With its scalers for observations, actions and rewards, without which it would not cope with these units."""
    import d3rlpy
    import torch
    from d3rlpy import preprocessing

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    space, watch = recipe.make().action_space, Stopwatch()
    is_box = isinstance(space, gym.spaces.Box)
    data = d3rlpy.dataset.MDPDataset(
        *(log["observation"].astype(np.float32), log["action"], log["reward"].astype(np.float32)),
        *(log["terminated"], log["truncated"] & ~log["terminated"]),
        action_size=None if is_box else int(space.n),
    )
    scaler = preprocessing.StandardObservationScaler()
    if is_box:  # The rewards are scaled as in IQL's paper.
        config = d3rlpy.algos.IQLConfig(
            observation_scaler=scaler,
            action_scaler=preprocessing.MinMaxActionScaler(space.low, space.high),
            reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        )
    else:  # Its defaults are for Atari and for far longer runs, so a second run has a rate and a target to suit these.
        quicker = (
            {"learning_rate": 3e-4, "target_update_interval": 200, "batch_size": 128}
            if "quick" in name
            else {}
        )
        rewards = preprocessing.MultiplyRewardScaler(multiplier=float(1 / log["reward"].std()))
        config = d3rlpy.algos.DiscreteCQLConfig(observation_scaler=scaler, reward_scaler=rewards, **quicker)
    model = config.create(device="cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    model.fit(data, updates, updates, callback=watch, **quiet)
    return play(
        lambda seen: model.predict(seen.astype(np.float32)), [recipe.make() for _ in range(EPISODES)]
    ), watch.rate()


def learners(recipe):
    is_discrete = isinstance(recipe.make().action_space, gym.spaces.Discrete)
    own = ["iql", "cql"] if is_discrete else ["iql"]
    peers = ["d3rlpy-cql", "d3rlpy-cql-quick"] if is_discrete else ["d3rlpy-iql"]
    return [*own, "cloning", *peers] if recipe.explores() else own


def score(run, seed, updates=UPDATES, **settings):
    name, learner = run.split("/")
    train = theirs if learner.startswith("d3rlpy") else ours
    with contextlib.redirect_stdout(io.StringIO()):
        found, rate = train(learner, logs.RECIPES[name], logs.load(name), seed, updates, **settings)
    return {"return": found, "updates_per_second": rate}


def logged_return(name):
    """A controller without noise is scored from the same starts as the learners."""
    recipe = logs.RECIPES[name]
    if recipe.explores():
        return logs.mean_return(logs.load(name))
    starts = range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + EPISODES)
    return plants.controller_return(recipe.make(), recipe.players[0][0], starts)


def seeds(run):
    """Our defaults were revised after the seeds 0 to 2 had been seen, with seeds from 100 up."""
    return range(3) if "d3rlpy" in run else range(3, 6)


def print_table(results, runs):
    print("| Run | Logged | Median | By seed | Updates a second |\n|---|--:|--:|---|--:|")
    for run in runs:
        if rows := [row for seed in seeds(run) if (row := results.find(run, seed))]:
            median, rate = (
                statistics.median(row[key] for row in rows) for key in ("return", "updates_per_second")
            )
            each = "; ".join(f"{row['return']:,.1f}" for row in rows)
            print(
                f"| {run} | {logged_return(run.split('/')[0]):,.1f} | {median:,.1f} | {each} | {rate:,.0f} |"
            )


def main():
    arguments = command_line(__doc__, "offline", ["*/iql", "*/cql", "*/cloning"])
    runs = [f"{name}/{learner}" for name, recipe in logs.FOR_REPORT.items() for learner in learners(recipe)]
    for run in arguments.chosen(runs):
        for seed in seeds(run):
            arguments.results.get(run, seed, score)
    print_table(arguments.results, runs)


if __name__ == "__main__":
    main()
