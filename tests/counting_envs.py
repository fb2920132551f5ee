"""Small envs whose every observation can be predicted, and a comparison of state trees."""

import io
import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._tree import Table


class Counting(gym.Env):
    """Shows 0, 1, ... ``length`` and pays what it shows. Its step number ``fail_at`` raises or dies."""

    def __init__(self, length=3, truncate=False, fail_at=None, die=False):
        self.observation_space = spaces.Box(0, 1000, (1,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.length, self.truncate, self.fail_at, self.die = length, truncate, fail_at, die
        self.count = self.steps = self.resets = 0

    def observe(self):
        return np.array([self.count], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.resets = 0, self.resets + 1
        return self.observe(), {
            "seed": -1 if seed is None else seed,
            "resets": self.resets,
            **(options or {}),
        }

    def step(self, action):
        self.steps += 1
        if self.steps == self.fail_at:
            if self.die:
                os._exit(7)
            raise RuntimeError("the motor is on fire")
        self.count += 1
        end = self.count == self.length
        info = {"count": self.count}
        return self.observe(), float(self.count), end and not self.truncate, end and self.truncate, info


class Walk(Counting):
    """A random walk that depends on its actions, and reports its state."""

    position = 0.0

    def observe(self):
        return np.array([self.position], np.float32)

    def step(self, action):
        self.position += self.np_random.random() + action
        return super().step(action)

    def get_state(self):
        return {"position": self.position, "count": self.count}

    def set_state(self, state):
        self.position, self.count = state["position"], state["count"]


class Pictures(Counting):
    """Every picture is new noise."""

    def __init__(self, shape=(16, 16, 1), length=5):
        super().__init__(length)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def observe(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


class Keyed(Counting):
    def __init__(self, length=3):
        super().__init__(length)
        self.observation_space = spaces.Dict({"count": self.observation_space, "parity": spaces.Discrete(2)})

    def observe(self):
        return {"count": super().observe(), "parity": self.count % 2}


class Fragile(gym.Wrapper):
    """Raises after the env has moved, once it is armed."""

    def __init__(self, env):
        super().__init__(env)
        self.fuse = int

    def step(self, action):
        result = self.env.step(action)
        self.fuse()
        return result


def fingerprint(node):
    """A tree as plain values that are equal only if its types, shapes and bits are."""
    if isinstance(node, Table):
        return "Table", fingerprint(node.columns), fingerprint(node.stamps)
    if isinstance(node, (np.ndarray, np.generic)):
        return isinstance(node, np.ndarray), node.dtype.str, node.shape, node.tobytes()
    if isinstance(node, dict):
        return "dict", [(key, fingerprint(value)) for key, value in node.items()]
    if isinstance(node, (list, tuple)):
        return isinstance(node, list), [fingerprint(item) for item in node]
    return repr(node)


def through_a_file(state):
    file = io.BytesIO()
    _archive.write(file, "checkpoint", {"state": state})
    return _archive.read(file, "checkpoint")["state"]
