"""Ctrl-C may come between any two lines, and must leave no wrong row in replay."""

import contextlib
import itertools
import sys

import gymnasium as gym
import numpy as np
import pytest
from goal_envs import Line
from gymnasium import spaces
from model_tasks import idle

import tf2rl_offpolicy as rl


class Count(gym.Env):
    observation_space, action_space = spaces.Box(0, 1e6, (64,)), spaces.Discrete(2)
    count = 0

    def reset(self, *, seed=None, options=None):
        self.count += 10
        return np.full(64, self.count, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(64, self.count, np.float32), float(self.count), self.count % 4 == 0, False, {}


@contextlib.contextmanager
def interrupt_at(line):
    """Raises as that line of replay's code is about to run, counting from 0."""
    counter = itertools.count()

    def trace(frame, event, _):
        if "/replay/" not in frame.f_code.co_filename.replace("\\", "/").rpartition("tf2rl_offpolicy")[2]:
            return None
        if event == "line" and next(counter) == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        sys.settrace(None)


def test_stacked_and_prioritized_rows_stay_right():
    model = idle(rl.VecFrameStack(rl.make_vec_env(Count), 2), buffer_size=11, prioritized_replay=True)
    for line in range(400):
        with interrupt_at(line):
            model.learn(100, reset_num_timesteps=False)
        model.learn(line % 3, reset_num_timesteps=False)
        if len(model.replay_buffer):
            seen, _, rewards, following, _, weights, _ = model.replay_buffer.sample(40)
            np.testing.assert_array_equal(following[:, :64], seen[:, 64:])
            np.testing.assert_array_equal(following[:, 64:], seen[:, 64:] + 1)
            np.testing.assert_array_equal(rewards, following[:, -1])
            assert (weights == 1).all()


def test_hindsight_goals_stay_in_their_episode():
    model = idle(
        Line(), rl.SAC, policy="MultiInputPolicy", buffer_size=11, replay_buffer_class=rl.HerReplayBuffer
    )
    model.learn(5)
    for line in range(300):
        with interrupt_at(line):
            model.learn(100, reset_num_timesteps=False)
        seen, _, _, following, _ = model.replay_buffer.sample(40)
        np.testing.assert_array_equal(following["achieved_goal"], seen["achieved_goal"] + 1)
        ahead = seen["desired_goal"] - seen["achieved_goal"]
        assert ((seen["desired_goal"] < 0) | ((ahead >= 1) & (ahead <= 3))).all()
