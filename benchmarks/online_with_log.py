"""Going on in an env from a log: the env steps until the greedy policy first reaches a target.

    python benchmarks/online_with_log.py [PATTERN ...]

A run is named LOG/WAY. Finished runs are kept in ``out/online_with_log.jsonl`` and skipped.
"""

import contextlib
import io
import math
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import logs
import plants
from results import FIRST_EVALUATION_SEED, command_line

import tf2rl_offpolicy as rl

SEEDS, EPISODES = 3, 20
WAYS = ("prefill", "log", "fit-and-log")


class Task(NamedTuple):
    algorithm: str
    steps: int  # The length of the run, which its schedules follow.
    every: int  # Steps between evaluations.


# The target is the return of the hand-written rule, from the same starts.
TASKS = {"stock-mixed": Task("DQN", 100_000, 2500), "heating-mediocre": Task("SAC", 30_000, 1000)}


def target_of(make):
    starts = range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + EPISODES)
    return plants.controller_return(make(), plants.CONTROLLERS[make], starts)


def steps_to_target(run, seed, **settings):
    name, way = run.split("/")
    task, make, log, returns = TASKS[name], logs.RECIPES[name].make, logs.load(name), []
    target = target_of(make)

    def evaluate(*_):
        if model.num_timesteps % task.every == 0:
            envs = rl.make_vec_env(make, EPISODES, FIRST_EVALUATION_SEED)
            returns.append(rl.evaluate_policy(model, envs, EPISODES)[0])
        return not returns or returns[-1] < target

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        if way == "prefill":  # As the command line does it: no warm-up, and room for the log.
            settings = {"learning_starts": 0, "buffer_size": 1_000_000, **settings}
        if way == "fit-and-log":
            settings["start_from"] = Path(folder, "fitted.zip")
            offline = rl.CQL if task.algorithm == "DQN" else rl.IQL
            offline("MlpPolicy", make(), seed=seed).fit(log, holdout=0).save(settings["start_from"])
        model = getattr(rl, task.algorithm)("MlpPolicy", make(), preset="auto", seed=seed, **settings)
        if way == "prefill":
            model.prefill(log)
        model.learn(task.steps, evaluate, log=None if way == "prefill" else log)
    return {"steps": model.num_timesteps if returns[-1] >= target else None, "returns": returns}


def print_table(results, runs):
    def shown(steps):
        return "never" if steps == math.inf else f"{steps:,.0f}"

    print("| Run | Median | By seed | Return at the first evaluation |\n|---|--:|---|--:|")
    for run in runs:
        if rows := [row for seed in range(SEEDS) if (row := results.find(run, seed))]:
            steps = [row["steps"] or math.inf for row in rows]
            first = statistics.median(row["returns"][0] for row in rows)
            print(
                f"| {run} | {shown(statistics.median(steps))} | {'; '.join(map(shown, steps))} | {first:,.1f} |"
            )


def main():
    arguments = command_line(__doc__, "online_with_log")
    runs = [f"{name}/{way}" for name in TASKS for way in WAYS]
    for run in arguments.chosen(runs):
        for seed in range(SEEDS):
            arguments.results.get(run, seed, steps_to_target)
    print_table(arguments.results, runs)


if __name__ == "__main__":
    main()
