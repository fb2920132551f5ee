"""The newer algorithms on three small tasks, each over seeds 0 to 4.

Finished runs are kept in ``out/algorithms`` and skipped, so the command can be stopped and started again.
This file also runs in the peers' environment, so it imports only the library that a run asks for.
"""

import argparse
import concurrent.futures
import functools
import importlib
import json
import os
import queue
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
from results import EPISODES, FIRST_EVALUATION_SEED, OUT, Results
from workloads import MODULES, OURS, wait_for

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# The RL Baselines3 Zoo's DQN settings for LunarLander, with layers of 128 in place of 256.
LANDER_STEPS = 100_000
LANDER = {
    **{"learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0},
    **{"target_update_interval": 250, "train_freq": 4, "gradient_steps": -1},
    **{"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
    "policy_kwargs": {"net_arch": [128, 128]},
}

# The Zoo's learning rate for Pendulum, with networks and a batch that suit one core. Both libraries get these.
_SMALL = {"learning_rate": 1e-3, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
_DROQ = {
    **{"gradient_steps": 20, "policy_delay": 20},
    "policy_kwargs": {"net_arch": [64, 64], "dropout_rate": 0.01, "layer_norm": True},
}
PENDULUM = {
    "SAC": ("SAC", _SMALL),
    "TQC": ("TQC", _SMALL),
    "DroQ": ("SAC", {**_SMALL, **_DROQ}),
    "CrossQ": ("CrossQ", _SMALL),
}

# Env: the score to reach, steps between evaluations, and the most steps.
RACES = {"Pendulum-v1": (-170, 200, 20_000), "CartPole-v1": (195, 1000, 30_000)}


def greedy_return(model, envs, floor=-np.inf):
    """The mean over one episode of each env. Where no reward is positive, it stops once below ``floor``."""
    playing = {env: env.reset(seed=FIRST_EVALUATION_SEED + i)[0] for i, env in enumerate(envs)}
    total = 0.0
    while playing and total / len(envs) >= floor:
        actions, _ = model.predict(np.array(list(playing.values())), deterministic=True)
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / len(envs)


def race(library, algorithm, env, settings, seed):
    """Train until the score is reached. The seconds cover building and compiling, but not evaluating."""
    warnings.simplefilter("ignore")
    model_class, (score, every, most) = (
        getattr(importlib.import_module(MODULES[library]), algorithm),
        RACES[env],
    )
    envs, started = [gym.make(env) for _ in range(EPISODES)], time.perf_counter()
    model, seconds = model_class("MlpPolicy", gym.make(env), seed=seed, **settings), 0.0
    while model.num_timesteps < most:
        model.learn(every, reset_num_timesteps=False)
        wait_for(library, model)
        seconds += time.perf_counter() - started
        if (mean := greedy_return(model, envs, score if score < 0 else -np.inf)) >= score:
            return {"steps": model.num_timesteps, "seconds": seconds, "return": mean}
        started = time.perf_counter()
    return {"steps": np.inf, "seconds": np.inf, "return": None}


def summary(rows, key, form):
    values = [row[key] for row in rows]
    return f"{statistics.median(values):{form}} | {', '.join(format(each, form) for each in values)}"


def cartpole(arguments, results):
    """Steps until discrete SAC at its defaults reaches 195."""

    def run(_, seed):
        return race(OURS, "SAC", "CartPole-v1", {}, seed)

    rows = [results.get("discrete SAC", seed, run) for seed in arguments.seeds]
    print(f"| Steps to 195, median | By seed |\n|--:|---|\n| {summary(rows, 'steps', '.0f')} |")


def lander(arguments, results):
    """The final greedy returns of three DQNs, and a plot of their training returns."""
    import tf2rl_offpolicy as rl
    from tf2rl_offpolicy.cli import _curves, _plot, _presets

    variants = {
        "dqn": {},
        "prioritized": {"prioritized_replay": True},
        # Its updates cost three times as much, so it gets the paper's one in four steps.
        "rainbow": {**_presets.find("rainbow").settings, "gradient_steps": 1},
    }

    def run(name, seed):
        env = rl.Monitor(gym.make("LunarLander-v3"), f"{arguments.out / name / f'seed-{seed}'}/")
        model = rl.DQN("MlpPolicy", env, seed=seed, **{**LANDER, **variants[name]}).learn(LANDER_STEPS)
        return {"return": greedy_return(model, [gym.make("LunarLander-v3") for _ in range(EPISODES)])}

    print("| DQN | Median | By seed |\n|---|--:|---|")
    for name in variants:
        rows = [results.get(name, seed, run) for seed in arguments.seeds]
        print(f"| {name} | {summary(rows, 'return', '.1f')} |", flush=True)
    groups = _curves.groups_in([f"{name}={arguments.out / name}" for name in variants])
    _plot.plot(groups, arguments.out / "lander.png", ["return"])


def pendulum(arguments, results):
    """Steps and seconds to −170, beside SBX. Two runs at a time, each in a process pinned to its own core."""
    pythons = {OURS: sys.executable, **({"SBX": arguments.peer_python} if arguments.peer_python else {})}
    cores = queue.SimpleQueue()
    for core in sorted(os.sched_getaffinity(0))[:2]:
        cores.put(core)

    def run(name, seed):
        library, variant = name.split()
        algorithm, settings = PENDULUM[variant]
        job, core = json.dumps([library, algorithm, "Pendulum-v1", settings, seed]), cores.get()
        try:
            command = ["taskset", "--cpu-list", str(core), pythons[library], __file__, "--race", job]
            done = subprocess.run(
                command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}
            )
        finally:
            cores.put(core)
        if done.returncode:
            sys.exit(f"{name} failed on seed {seed}:\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    names = [f"{library} {variant}" for variant in PENDULUM for library in pythons]
    with concurrent.futures.ThreadPoolExecutor(cores.qsize()) as pool:
        start = functools.partial(pool.submit, results.get)
        runs = {(name, seed): start(name, seed, run) for seed in arguments.seeds for name in names}
    print(
        "| Library | Algorithm | Steps, median | By seed | Seconds, median | By seed |\n|---|---|--:|---|--:|---|"
    )
    for name in names:
        rows = [runs[name, seed].result() for seed in arguments.seeds]
        print(
            f"| {name.replace(' ', ' | ')} | {summary(rows, 'steps', '.0f')} | {summary(rows, 'seconds', '.1f')} |"
        )


def main():
    parts = {part.__name__: part for part in (cartpole, lander, pendulum)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(parts), help=f"default: {' '.join(parts)}")
    parser.add_argument("--peer-python", help="a Python that has peers.txt installed, to add SBX to pendulum")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--out", type=Path, default=OUT / "algorithms")
    parser.add_argument("--race", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.race:
        print(json.dumps(race(*arguments.race)))
        return
    for name in arguments.names:
        parts[name](arguments, Results(arguments.out / "results.jsonl"))


if __name__ == "__main__":
    main()
