"""Learning results: the final model's mean greedy return over 100 episodes, for seeds 0, 1, 2, ...

Presets are trained by the command line's ``train``, on one core, and it is their exports that are scored. Finished
runs are kept in ``out/scores`` and skipped, and the one under way has checkpoints, so the command can be stopped and
started again. ``tf2rl-offpolicy plot out/scores/NAME`` draws a run's curves.
"""

import argparse
import contextlib
import functools
import io
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from results import EPISODES, FIRST_EVALUATION_SEED, OUT, Results

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.cli import _config, _train


class Run(NamedTuple):
    env: str
    train: Callable  # From the env, the seed and a folder to a policy.
    seeds: int
    target: float  # For the median.


def preset(algo, *variants, **settings):
    def train(env, seed, folder):
        plan = _config.plan(algo, env, None, [], {**settings, "seed": seed, "eval_episodes": 0}, variants)
        return rl.ExportedPolicy.load(_train.train(plan, folder, quiet=True).export)

    return train


RUNS = {
    "dqn-cartpole": Run("CartPole-v1", preset("dqn"), 5, 500),
    "dqn-mountaincar": Run("MountainCar-v0", preset("dqn"), 5, -105),
    "dqn-acrobot": Run("Acrobot-v1", preset("dqn"), 5, -80),
    "dqn-lunarlander": Run("LunarLander-v3", preset("dqn"), 5, 200),
    "sac-pendulum": Run("Pendulum-v1", preset("sac"), 5, -160),
    "sac-pendulum-bfloat16": Run("Pendulum-v1", preset("sac", precision="bfloat16"), 5, -160),
    "sac-mountaincar": Run("MountainCarContinuous-v0", preset("sac"), 5, 94),
    "sac-lunarlander": Run("LunarLanderContinuous-v3", preset("sac"), 3, 260),
    "sac-halfcheetah": Run("HalfCheetah-v5", preset("sac"), 1, 9500),
    "td3-pendulum": Run("Pendulum-v1", preset("td3"), 3, -170),
    "ddpg-pendulum": Run("Pendulum-v1", preset("ddpg"), 3, -170),
    "sac-v": Run("Pendulum-v1", preset("sac", "sac-v"), 3, -170),
}


def score(out, name, seed):
    run, started = RUNS[name], time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        policy = run.train(run.env, seed, out / name / f"seed-{seed}")
    seconds = time.perf_counter() - started
    envs = rl.make_vec_env(run.env, EPISODES, seed=FIRST_EVALUATION_SEED)
    return {"return": rl.evaluate_policy(policy, envs, EPISODES)[0], "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RUNS), help=f"default: {' '.join(RUNS)}")
    parser.add_argument("--out", type=Path, default=OUT / "scores")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - RUNS.keys():
        parser.error(f"no run {unknown.pop()!r}; choose from {', '.join(RUNS)}")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    results = Results(arguments.out / "results.jsonl")
    print("| Run | Env | Median | Target | By seed | Seconds a run |\n|---|---|--:|--:|---|--:|")
    for name in arguments.names:
        run = RUNS[name]
        rows = [results.get(name, seed, functools.partial(score, arguments.out)) for seed in range(run.seeds)]
        median, seconds = (statistics.median(row[key] for row in rows) for key in ("return", "seconds"))
        each = ", ".join(f"{row['return']:.1f}" for row in rows)
        print(f"| `{name}` | {run.env} | {median:.1f} | {run.target} | {each} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
