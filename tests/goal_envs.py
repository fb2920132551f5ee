"""A goal env whose every step can be predicted."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

FAR = 1000.0


def goal_space(size=1):
    keys = ("achieved_goal", "desired_goal", "observation")
    return spaces.Dict({key: spaces.Box(-np.inf, np.inf, (size,)) for key in keys})


def at(achieved, desired=FAR):
    parts = {"achieved_goal": achieved, "desired_goal": desired, "observation": achieved}
    return {key: np.array(part, np.float32, ndmin=1) for key, part in parts.items()}


def on_goal(achieved, desired, info):
    """1 on the goal, else 0."""
    return (achieved == desired).all(-1).astype(np.float32)


class Line(gym.Env):
    """Episode e achieves 100e + ``offset``, and then one more with each step. Off the goal, a step costs 1."""

    def __init__(self, length=3, offset=0, goal=-FAR):
        self.observation_space, self.action_space = goal_space(), spaces.Box(-1, 1, (1,))
        self.length, self.offset, self.goal, self.episode, self.count = length, offset, goal, -1, 0

    def observe(self):
        return at(100 * self.episode + self.offset + self.count, self.goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.count = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        seen, info = self.observe(), {"count": self.count, "name": "line"}
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info))
        return seen, reward, False, self.count == self.length, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return on_goal(achieved_goal, desired_goal, info) - 1
