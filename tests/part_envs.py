"""Tiny envs whose actions have several parts, or that hide something from a single observation."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SPACES = {
    "multi-discrete": spaces.MultiDiscrete([2, 4], start=[5, -2]),
    "multi-binary": spaces.MultiBinary([2, 2]),
    "dict": spaces.Dict(valve=spaces.Box(0, 100, (1,)), mode=spaces.Discrete(3, start=1)),
    "tuple": spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-3, 1, (2,), np.float64)]),
}
# The best action for each of the two cues.
BEST = {
    "multi-discrete": ([5, 1], [6, -2]),
    "multi-binary": ([[0, 1], [1, 1]], [[1, 0], [0, 1]]),
    "dict": ({"valve": [25], "mode": 3}, {"valve": [75], "mode": 1}),
    "tuple": (([0, 1], [-2, 0]), ([1, 1], [0, -2])),
}


def distance(space, one, other):
    """The number of choices that differ, plus the Box components' differences as shares of half their range."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return sum(distance(space[key], one[key], other[key]) for key in keys)
    if isinstance(space, spaces.Box):
        return float(np.sum(2 * abs(np.subtract(one, other)) / (space.high - space.low)))
    return float(np.sum(np.not_equal(one, other)))


class Parts(gym.Env):
    """Shows 0 or 1, and pays for being near that cue's best action. It checks each action, and keeps it."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, name="dict", length=3):
        self.action_space, self.best, self.length = SPACES[name], BEST[name], length
        self.cue, self.count, self.actions = 0, 0, []

    def show(self):
        self.cue = int(self.np_random.integers(2))
        return np.float32([self.cue])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.count += 1
        reward = -distance(self.action_space, action, self.best[self.cue])
        return self.show(), reward, self.count == self.length, False, {}

    def get_state(self):
        return {"cue": self.cue, "count": self.count}

    def set_state(self, state):
        self.cue, self.count = state["cue"], state["count"]


class Recall(gym.Env):
    """Shows -1 or 1, and then 0 twice. Only the last action counts, and it should match what was shown first."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=True):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.count = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.count += 1
        is_last = self.count == 3
        return np.zeros(1, np.float32), -abs(float(np.sum(action)) - self.cue) * is_last, is_last, False, {}
