"""Envs for remote actors, in a module that workers can import without TensorFlow."""

import os
import threading
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tagged(gym.Env):
    """Shows a tag of its own and the steps that it has ever taken, so no two transitions are alike."""

    def __init__(self, length=10, pause=0.0, nan_at=None, locked=False):
        self.observation_space = spaces.Box(0, 2**24, (2,))
        self.action_space = spaces.Discrete(3)
        self.length, self.pause, self.nan_at = length, pause, nan_at
        self.tag, self.steps, self.lock = None, 0, locked and threading.Lock()

    def observe(self):
        return np.float32([self.tag, np.nan if self.steps == self.nan_at else self.steps])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag = self.tag or int(self.np_random.integers(1, 2**24))
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        time.sleep(self.pause)
        self.steps += 1
        info = {"pid": os.getpid(), "is_success": True, "lock": self.lock}
        return self.observe(), 1.0, False, self.steps % self.length == 0, info


class Echo(gym.Env):
    """Always shows 100, and reports the action that it was given."""

    observation_space = spaces.Box(0, 200, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([100]), {}

    def step(self, action):
        return np.float32([100]), 0.0, False, False, {"action": float(action[0])}


class Line(gym.Env):
    """A goal env: walk along a line for five steps."""

    observation_space = spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), spaces.Box(-10, 10, (1,)))
    )
    action_space = spaces.Discrete(2)

    def observe(self):
        here = np.float32([self.position])
        return {"observation": here, "achieved_goal": here.copy(), "desired_goal": np.float32([9])}

    def reset(self, *, seed=None, options=None):
        self.position = self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.count = self.position + action, self.count + 1
        return self.observe(), -1.0, False, self.count == 5, {}

    def compute_reward(self, achieved, desired, info):
        return -(np.abs(achieved - desired).sum(-1) > 0.5).astype(np.float32)
