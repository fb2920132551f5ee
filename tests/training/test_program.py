"""The compiled step computes the same, however it is compiled and called."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf2rl_offpolicy import DQN, SAC, TD3, NormalActionNoise
from tf2rl_offpolicy.networks import _calls, _tensorflow_private

SMALL = {
    "policy_kwargs": {"net_arch": [8]},
    "batch_size": 8,
    "learning_starts": 10,
    "buffer_size": 100,
    "seed": 0,
}
MODELS = {
    "dqn": lambda **more: DQN("MlpPolicy", "CartPole-v1", learning_rate=1e-2, double_q=True, **SMALL, **more),
    "sac": lambda **more: SAC(
        "MlpPolicy", "Pendulum-v1", learning_rate=1e-2, target_update_interval=2, **SMALL, **more
    ),
    "td3": lambda **more: TD3(
        "MlpPolicy", "Pendulum-v1", action_noise=NormalActionNoise(0, 0.1), **SMALL, **more
    ),
}


def assert_same(one, other, tolerance):
    for name, value in one.get_parameters().items():
        np.testing.assert_allclose(other.get_parameters()[name], value, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_eager_graph_and_xla_steps_agree(name):
    settings = {"train_freq": 3, "gradient_steps": 3, "prioritized_replay": True}
    eager = MODELS[name](run_eagerly=True, **settings).learn(21)
    assert eager.n_updates == 12
    for jit in (False, True):
        compiled = MODELS[name](jit_compile=jit, **settings).learn(21)
        assert_same(eager, compiled, 2e-5)
        assert compiled.trainer.run.learner.metrics() == pytest.approx(
            eager.trainer.run.learner.metrics(), rel=1e-4, abs=1e-5
        )


def test_a_loop_of_updates_equals_single_updates():
    looped, single = (MODELS["sac"](gradient_steps=steps, jit_compile=False).learn(10) for steps in (5, 1))
    assert looped.train(7).keys() == single.train(7).keys()
    assert {key[0] for key in looped.trainer.run.learner._programs} == {5, 1}
    assert_same(looped, single, 1e-6)


def test_the_public_call_stands_in_if_the_private_one_is_gone(monkeypatch):
    direct = MODELS["dqn"](train_freq=1).learn(30)
    works = _tensorflow_private._direct_calls_work
    assert works()

    def gone(traced, jit):
        raise AttributeError("TFE_Py_Execute")

    monkeypatch.setattr(_tensorflow_private, "_direct_call", gone)
    monkeypatch.setattr(_tensorflow_private, "_direct_calls_work", works.__wrapped__)
    assert_same(direct, MODELS["dqn"](train_freq=1).learn(30), 0)
    assert not _tensorflow_private._direct_calls_work()


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="there is a GPU")
def test_cuda_without_a_gpu_is_the_cpu():
    with pytest.warns(UserWarning, match="finds no GPU"):
        assert _calls.is_cpu(_calls.resolve_device("cuda:0"))


class Watching(keras.layers.Layer):
    def __init__(self, see):
        super().__init__()
        self.see = see

    def call(self, x):
        return self.see(x)

    def compute_output_shape(self, shape):
        return shape


def with_layer(see, **settings):
    def q_func(shape, actions):
        return keras.Sequential([keras.Input(shape), Watching(see), keras.layers.Dense(actions)])

    return DQN("MlpPolicy", "CartPole-v1", **{**SMALL, "policy_kwargs": {"q_func": q_func}}, **settings)


def test_the_eager_switch_shows_a_layer_real_values():
    shapes = set()
    with_layer(lambda x: shapes.add(x.numpy().shape) or x, run_eagerly=True).learn(12)
    assert (8, 4) in shapes


def test_an_op_that_xla_lacks_falls_back_to_the_graph():
    def python_op(x):
        return tf.ensure_shape(tf.numpy_function(np.negative, [x], tf.float32), x.shape)

    with pytest.warns(UserWarning, match="XLA cannot compile"):
        model = with_layer(python_op).learn(16)
    assert_same(with_layer(tf.negative).learn(16), model, 1e-6)
