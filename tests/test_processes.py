"""Models beside forks, threads and each other, and in a memory that has an end."""

import concurrent.futures
import gc
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from model_tasks import Cue, Sampled, assert_same, differ, idle, small

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.networks import _tensorflow_private
from tf2rl_offpolicy.replay import _buffers
from tf2rl_offpolicy.state._memory import memory_limit

ROWS = np.random.default_rng(0).normal(size=(300, 4))


def in_a_fork(function):
    """Its result, or its error's text."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def work():
        try:
            theirs.send(function())
        except rl.UsageError as error:
            theirs.send(str(error))

    (process := context.Process(target=work)).start()
    try:
        assert ours.poll(60), "It hangs."
        return ours.recv()
    finally:
        process.kill()
        process.join()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="There is no fork.")
def test_after_a_fork_acting_works_and_training_names_spawn(tmp_path):
    model = small(rl.DQN, "CartPole-v1", policy_kwargs={"net_arch": [600, 600]}).learn(16)
    expected, pickled = model.predict(ROWS, deterministic=True)[0].tolist(), pickle.dumps(model.act)
    exported = rl.ExportedPolicy.load(model.export(tmp_path))
    assert in_a_fork(lambda: model.predict(ROWS, deterministic=True)[0].tolist()) == expected
    assert in_a_fork(lambda: pickle.loads(pickled)(ROWS, stochastic=False).tolist()) == expected
    for call in (
        lambda: model.learn(20),
        lambda: idle("CartPole-v1"),
        lambda: model.export(tmp_path),
        lambda: exported.predict(ROWS),
    ):
        assert "spawn" in in_a_fork(call)


def test_acting_functions_and_exports_pickle(tmp_path):
    model = idle("CartPole-v1")
    for policy in (model.act, rl.ExportedPolicy.load(model.export(tmp_path))):
        copy = pickle.loads(pickle.dumps(policy))
        np.testing.assert_array_equal(*(each.predict(ROWS, deterministic=True)[0] for each in (copy, model)))


def test_models_in_parallel_threads_are_those_that_are_made_in_turn():
    def weights(seed):
        return (
            small(rl.DQN, "CartPole-v1", seed=seed, policy_kwargs={"net_arch": [8] * 6})
            .learn(16)
            .get_parameters()
        )

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(weights, [0, 1, 0, 1]))
    expected = [weights(0), weights(1)]
    assert differ(*expected)
    for one, other in zip(found, expected * 2, strict=True):
        assert_same(one, other)


def test_a_dropped_model_leaves_no_graph_and_a_later_one_reuses_what_xla_compiled():
    def train(**settings):
        weights = small(rl.SAC, Cue(), jit_compile=True, **settings).learn(12).get_parameters()
        gc.collect()
        graphs = sum(type(each) is tf.__internal__.FuncGraph for each in gc.get_objects())
        return weights, (graphs, len(_tensorflow_private._xla_functions))

    first, kept = train()
    other, kept_later = train(seed=1)
    assert kept_later == kept and differ(first, other)
    assert_same(train()[0], first)
    assert differ(train(tau=0.5)[0], first)  # It is a constant of the graph.


def test_a_buffer_that_needs_nearly_all_memory_is_refused():
    with pytest.raises(rl.UsageError, match="to spare"):
        idle(Sampled(spaces.Box(0, 1, (1000,))), buffer_size=int(0.97 * memory_limit() / 4045))


def test_so_is_one_that_short_episodes_would_fill_twice_over(monkeypatch):
    def make(length):
        return Sampled(spaces.Box(0, 1, (1000,)), length=length)

    monkeypatch.setattr(_buffers, "room_for_replay", lambda: 6e8)
    assert idle(make(30), buffer_size=100_000).learn(200).num_timesteps == 200
    with pytest.raises(rl.UsageError, match=r"with episodes of 1 steps, needs 0\.8 GB"):
        idle(gym.wrappers.TimeLimit(make(30), 1), buffer_size=100_000)
    model = idle(make(1), buffer_size=100_000)
    with pytest.raises(rl.UsageError, match="with episodes of 1 steps"):  # Only playing tells.
        model.learn(200)
    assert model.num_timesteps == 32
