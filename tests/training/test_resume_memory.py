"""A long run's memory: what replay takes, and that nothing else grows."""

import gc
import re
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from resumable_runs import TINY, dqn, learn

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.replay import _storage


def test_a_million_stacked_frames_need_seven_gigabytes_and_a_smaller_machine_is_told(monkeypatch):
    class Screen(gym.Env):
        observation_space, action_space = spaces.Box(0, 255, (84, 84, 1), np.uint8), spaces.Discrete(4)

    monkeypatch.setattr(_storage, "memory_limit", lambda: 4e9)
    with pytest.raises(ValueError, match=re.escape("needs 7.1 GB, but this machine has 4.0 GB")):
        rl.DQN("CnnPolicy", rl.VecFrameStack(rl.DummyVecEnv([Screen]), 4), buffer_size=1_000_000)


def test_loading_a_model_to_act_allocates_no_buffer(tmp_path, monkeypatch):
    model = rl.DQN("MlpPolicy", "CartPole-v1", **{**TINY, "buffer_size": 1_000_000})
    model.save(tmp_path / "model")
    monkeypatch.setattr(_storage, "memory_limit", lambda: 1)  # Any buffer is now refused.
    loaded, seen = rl.DQN.load(tmp_path / "model"), np.ones(4)
    assert loaded.predict(seen, deterministic=True) == model.predict(seen, deterministic=True)
    assert loaded.act(seen, stochastic=False) == model.act(seen, stochastic=False)
    with pytest.raises(ValueError, match="replay buffer"):
        len(loaded.replay_buffer)


def test_with_a_full_ring_memory_stays_flat_and_nothing_is_traced(tmp_path, monkeypatch):
    traces, marks = [], []
    real = tf.__internal__.FuncGraph.__init__

    def counting(self, *args, **kwargs):
        traces.append(1)
        real(self, *args, **kwargs)

    def mark(*_):
        if model.num_timesteps == 300:
            tracemalloc.start()
        if model.num_timesteps in (1501, 3001):
            gc.collect()
            sys._clear_type_cache()  # It holds on to a few thousand names.
            marks.append((len(traces), tracemalloc.get_traced_memory()[0]))

    monkeypatch.setattr(tf.__internal__.FuncGraph, "__init__", counting)
    model = dqn(tmp_path, train_freq=1, learning_rate=lambda progress: 1e-3 * progress, stats_window_size=10)
    try:
        learn(model, tmp_path, mark, total=3001, checkpoint_freq=500, log_interval=20)
    finally:
        tracemalloc.stop()
    (early_traces, early_bytes), (late_traces, late_bytes) = marks
    assert late_traces == early_traces > 0
    assert late_bytes - early_bytes < 8 * 1500  # Less than one pointer for each step.
