"""Scores on envs as engineers write them: several decisions at once, mixed actions, and hidden state.

    python benchmarks/engineered.py [PATTERN ...]

Every learner has its defaults, or ``preset="auto"``. Finished runs are kept in ``out/engineered.jsonl`` and skipped.
"""

import contextlib
import functools
import io
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import plants
from gymnasium import spaces
from results import EPISODES, FIRST_EVALUATION_SEED, command_line

import tf2rl_offpolicy as rl

SEEDS = 3  # From 0. Whatever was chosen with these tasks in view was chosen with seeds from 100 up.


def hybrid_lander():
    """LunarLander with a throttle for the main engine, and side engines that are left, off or right."""
    space = spaces.Dict(main=spaces.Box(-1, 1, (1,)), side=spaces.Discrete(3, start=-1))
    env = gym.make("LunarLander-v3", continuous=True)
    return gym.wrappers.TransformAction(
        env, lambda action: np.float32([action["main"][0], action["side"]]), space
    )


def showing(env_id, features):
    """The env with only these features of its observation."""
    env = gym.make(env_id)
    space = spaces.Box(env.observation_space.low[features], env.observation_space.high[features])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[features], space)


def deepq(env, steps, seed, network=([64, 64],), **config):
    return rl.DeepqLearner(env, rl.mlp(*network), {"max_timesteps": steps, "seed": seed, **config}).run()


def auto(name, env, steps, seed, **settings):
    return getattr(rl, name)("MlpPolicy", env, preset="auto", seed=seed, **settings).learn(steps)


dqn, sac = functools.partial(auto, "DQN"), functools.partial(auto, "SAC")
pendulum_angle = functools.partial(showing, "Pendulum-v1", [0, 1])
cartpole_positions = functools.partial(showing, "CartPole-v1", [0, 2])


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    train: Callable
    steps: int
    history: int = 1


TASKS = {
    "stock/deepq": Task(plants.StockByProduct, deepq, 100_000),
    "stock/dqn": Task(plants.StockByProduct, dqn, 100_000),
    "stock/sac": Task(plants.StockByProduct, sac, 100_000),
    "warehouse/deepq": Task(plants.Warehouse, functools.partial(deepq, network=([128, 128], True)), 500_000),
    "boiler/sac": Task(plants.Boiler, sac, 100_000),
    "boiler/sac-history": Task(plants.Boiler, sac, 100_000, history=8),
    "lander/sac": Task(hybrid_lander, sac, 200_000),
    "pendulum/sac": Task(pendulum_angle, sac, 20_000),
    "pendulum/sac-history": Task(pendulum_angle, sac, 20_000, history=4),
    "cartpole/deepq": Task(cartpole_positions, deepq, 100_000),
    "cartpole/deepq-history": Task(cartpole_positions, deepq, 100_000, history=4),
}


def score(name, seed, steps=None, **settings):
    """Train, and play the greedy policy from the same starts as the hand-written controllers."""
    task, started = TASKS[name], time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        policy = task.train(task.make(), steps or task.steps, seed, **{"history": task.history, **settings})
    seconds, envs = time.perf_counter() - started, rl.make_vec_env(task.make, EPISODES, FIRST_EVALUATION_SEED)
    return {"return": rl.evaluate_policy(policy, envs, EPISODES)[0], "seconds": seconds}


def print_table(results):
    print("| Run | Steps | Rule | Median | By seed | Seconds |\n|---|--:|--:|--:|---|--:|")
    for name, task in TASKS.items():
        if rows := [row for seed in range(SEEDS) if (row := results.find(name, seed))]:
            rule, starts = "", range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + EPISODES)
            if controller := plants.CONTROLLERS.get(task.make):
                rule = f"{plants.controller_return(task.make(), controller, starts):,.1f}"
            median, seconds = (statistics.median(row[key] for row in rows) for key in ("return", "seconds"))
            each = "; ".join(f"{row['return']:,.1f}" for row in rows)
            print(f"| {name} | {task.steps:,} | {rule} | {median:,.1f} | {each} | {seconds:.0f} |")


def main():
    arguments = command_line(__doc__, "engineered")
    for name in arguments.chosen(TASKS):
        for seed in range(SEEDS):
            arguments.results.get(name, seed, score)
    print_table(arguments.results)


if __name__ == "__main__":
    main()
