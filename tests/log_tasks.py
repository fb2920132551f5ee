"""Logs of tiny tasks."""

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array


def random_log(env, steps, seed=0):
    """Uniform actions."""
    env.action_space.seed(seed)
    rows, actions, observation = [], [], env.reset(seed=seed)[0]
    for _ in range(steps):
        actions.append(env.action_space.sample())
        after, reward, terminated, truncated, _ = env.step(actions[-1])
        rows.append((observation, reward, after, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else after
    names = ("observation", "reward", "next_observation", "terminated", "truncated")
    log = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return {
        **log,
        "action": concatenate(env.action_space, actions, create_empty_array(env.action_space, steps)),
    }


def detour(steps, chance, seed=0):
    """From state 0, action 0 pays 1 and stays, and action 1 pays nothing and leads to state 1. There any action pays 6
    and leads back. Action 1 has the ``chance``, episodes are cut after 20 steps, and rewards have noise.

    With γ = 0.5, state 0 is worth 2 if action 1 is never taken, 3.2 if half of the time, and 4 if always.
    """
    rng = np.random.default_rng(seed)
    action, state, after = (
        (rng.random(steps) < chance).astype(int),
        np.zeros(steps, int),
        np.zeros(steps, int),
    )
    for i in range(steps):
        state[i] = after[i - 1] if i % 20 else 0
        after[i] = action[i] and not state[i]
    return {
        "observation": np.float32(state[:, None]),
        "action": action,
        "reward": np.where(state, 6, 1 - action) + rng.normal(0, 0.5, steps),
        "next_observation": np.float32(after[:, None]),
        "terminated": np.zeros(steps, bool),
        "truncated": np.arange(steps) % 20 == 19,
        "action_probability": np.where(action, chance, 1 - chance),
    }
