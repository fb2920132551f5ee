"""The acting graph in NumPy gives what it gives in TensorFlow."""

import io

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from serving_tools import Task, batch_of, box

from tf2rl_offpolicy import DQN, SAC, TD3, TQC, ActWrapper, CrossQ
from tf2rl_offpolicy.networks import _tensorflow_private
from tf2rl_offpolicy.serving._caller import Caller
from tf2rl_offpolicy.serving._graph_file import serialize
from tf2rl_offpolicy.serving._numpy_graph import in_numpy

X = np.float32([[[-200, -1.5, 0, 0.3], [1, 2.5, 200, 0.9]], [[0.5, 4, -3, 1e-3], [7, -7, 0.25, 1]]])
HELD = tf.constant([1.0, 2.0, 3.0, 4.0])
KNOWN = {
    "elementwise": lambda x: [
        f(x)
        for f in (
            *(tf.abs, tf.exp, tf.math.log, tf.math.log1p, tf.math.ndtri, tf.negative, tf.ones_like, tf.sign),
            *(tf.math.rsqrt, tf.sqrt, tf.square, tf.tanh, tf.sigmoid, tf.stop_gradient),
            *(tf.nn.relu, tf.nn.elu, tf.nn.leaky_relu, tf.nn.softplus, tf.nn.softmax, tf.nn.silu),
        )
    ],
    "pairs": lambda x: [
        x + HELD,
        x - 1,
        x * x,
        tf.abs(x) ** 0.3,
        1 / x,
        tf.clip_by_value(x, -1, 2),
        tf.where(x < 1, x, 5.0),
        x > 1,
    ],
    "products": lambda x: [tf.nn.bias_add(x[0] @ tf.reshape(x[1], [4, 2]), HELD[:2])],
    "reductions": lambda x: [
        *(
            f(x, axis, keep)
            for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max)
            for axis, keep in ((-1, True), ([0, 2], False))
        ),
        *(tf.argmax(x, 1), tf.argmax(x, -1, tf.int32), tf.cumsum(x, 2)),
    ],
    "slices": lambda x: [x[:, 1], x[..., -1:], x[1:, None, :, ::-2], x[-1, 0, 1:3]],
    "parts": lambda x: [
        *tf.split(x, 2, -1),
        *tf.split(x, [1, -1, 1], 2),
        *tf.unstack(x, axis=1),
        *tf.identity_n([x, -x]),
    ],
    "shapes": lambda x: [
        *(
            tf.concat([x, -x], -1),
            tf.stack([x, x]),
            tf.expand_dims(x, 1),
            tf.reshape(x, [tf.shape(x)[0], -1]),
        ),
        *(tf.broadcast_to(HELD, tf.shape(x)), tf.one_hot(tf.cast(x, tf.int64), 3)),
    ],
}
UNKNOWN = {
    "op": tf.math.lgamma,
    "dtype": lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32),
    "transposed": lambda x: tf.matmul(x[0], x[0], transpose_b=True),
    "exclusive": lambda x: tf.cumsum(x, exclusive=True),
    "mean of integers": lambda x: tf.reduce_mean(tf.cast(x, tf.int32), 0),
    "computed bound": lambda x: x[: tf.shape(x)[0] - 1],
    "list": lambda x: tf.TensorArray(tf.float32, 1).write(0, x).stack(),
    "branch": lambda x: tf.cond(x[0, 0, 0] > 0, lambda: x, lambda: -x),
}
SPEC = [tf.TensorSpec([None, 2, 4])]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", KNOWN)
def test_known_ops_give_tensorflows_values_shapes_and_dtypes(name):
    found = in_numpy(serialize(KNOWN[name], SPEC))([X])
    for one, other in zip(found, KNOWN[name](tf.constant(X)), strict=True):
        np.testing.assert_allclose(one, other.numpy(), rtol=2e-6, atol=1e-30, strict=True)


@pytest.mark.parametrize("name", UNKNOWN)
def test_anything_else_is_left_to_tensorflow(name):
    assert in_numpy(serialize(lambda x: [UNKNOWN[name](x)], SPEC)) is None


PARTS = spaces.Dict(
    {
        "mask": spaces.MultiBinary(3),
        "gear": spaces.Discrete(3, start=2),
        "dials": spaces.MultiDiscrete([2, 3]),
        "grid": box(2, 2, dtype=np.float64),
    }
)
POLICIES = [
    (DQN, PARTS, None, {"action_mask_key": "mask", "noisy": True, "dueling": True, "n_quantiles": 3}),
    (SAC, PARTS, None, {"action_mask_key": "mask"}),
    (SAC, None, box(2), {"use_sde": True}),
    (TD3, None, box(2), {}),
    (TQC, None, box(2), {}),
    (CrossQ, None, box(2), {}),
]


@pytest.mark.parametrize(("kind", "observations", "actions", "settings"), POLICIES)
def test_every_dense_policy_acts_in_numpy_as_in_tensorflow(kind, observations, actions, settings):
    policy = "MultiInputPolicy" if observations else "LnMlpPolicy" if kind is SAC else "MlpPolicy"
    env = Task(observations, actions)
    act = kind(policy, env, buffer_size=8, policy_kwargs={"net_arch": [8]}, seed=0, **settings).act
    leaves, _ = act._leaves(batch_of(env.observation_space, 30))
    uniform = np.random.default_rng(0).random((30, act.acting.randoms)) * (np.arange(30) > 0)[:, None]
    for caller, arrays in ((act._greedy, leaves), (act._sample, [*leaves, uniform, 0.3])):
        assert caller._in_numpy
        for one, other in zip(caller(arrays), Caller.__call__(caller, arrays), strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5, equal_nan=False, strict=True)


@pytest.mark.parametrize("direct", [True, False])
def test_a_call_sees_the_weights_as_they_are_now_and_leaves_earlier_results_alone(direct, monkeypatch):
    if not direct:
        monkeypatch.setattr(_tensorflow_private, "_direct_calls_work", lambda: False)
    model = TD3("MlpPolicy", Task(box(1), box(1)), buffer_size=8, policy_kwargs={"net_arch": []})
    model.actor.set_weights([np.float32([[0.5]]), np.zeros(1)])
    model.act.save(file := io.BytesIO())
    first = model.act([1.0], stochastic=False)
    model.actor.weights[1].assign_add([0.25])
    found = [first, model.act([1.0], stochastic=False), ActWrapper.load(file)([1.0], stochastic=False)]
    np.testing.assert_allclose(np.ravel(found), np.tanh([0.5, 0.75, 0.5]), rtol=1e-6)
    assert (model.act._greedy._weights.__name__ == "direct") == direct
