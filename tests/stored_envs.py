"""Envs in each of our wrappers. formats/v1/envs has the state of each, as format version 1 stored it.

Each was seeded with 0 and then played for its number of steps, with the actions of ``play`` in test_restore.py.
"""

import gymnasium as gym
from counting_envs import Walk

from tf2rl_offpolicy.envs import DummyVecEnv, Monitor, VecFrameStack, VecMonitor, VecNormalize
from tf2rl_offpolicy.envs._atari import make_game
from tf2rl_offpolicy.goals import ReturnAndObsWrapper, SelfPlayWrapper


class MyMonitor(Monitor):
    bonus = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.bonus += 1
        return observation, reward + self.bonus + self.total_steps, *rest


class MyVecMonitor(VecMonitor):
    pass


class MyFrameStack(VecFrameStack):
    pass


class MyNormalize(VecNormalize):
    pass


class PaysReturn(gym.Wrapper):
    """Shows the state of a goal wrapper in the reward. It has an attribute of the same name as theirs."""

    _return = 0.0

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._return += reward + (info["episodic_return"] or 0)
        return observation, self._return, terminated, truncated, info


def vector():
    return VecNormalize(VecFrameStack(VecMonitor(DummyVecEnv([Walk, lambda: Walk(4)])), 3))


def subclasses():
    return MyNormalize(MyFrameStack(MyVecMonitor(DummyVecEnv([lambda: MyMonitor(Walk(4))])), 3))


def goals():
    makers = [lambda: ReturnAndObsWrapper(Walk(5)), lambda: SelfPlayWrapper(Walk(4))]
    return DummyVecEnv([lambda make=make: Monitor(PaysReturn(make())) for make in makers])


def gymnasium():
    return VecMonitor(gym.vector.SyncVectorEnv([lambda: Monitor(Walk())] * 2))


def atari():
    return DummyVecEnv([lambda: make_game("ALE/Breakout-v5", training=True, screen_size=8)])


# By name: the env, and the steps before its state was stored.
STORED = {
    "vector": (vector, 6),
    "subclasses": (subclasses, 6),
    "goals": (goals, 7),
    "gymnasium": (gymnasium, 6),
    "atari": (atari, 260),
}
