"""Linear models with chosen weights, and single updates on chosen batches."""

import math

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf2rl_offpolicy.algorithms._base import GradientStep
from tf2rl_offpolicy.replay._views import Batch

ONE = spaces.Box(-1, 1, (1,))
# With μ = 0 and no noise, log π = −log σ − ½ log 2π. This log σ makes that −1.
LOG_STD = 1 - 0.5 * math.log(2 * math.pi)


def masked(count):
    return spaces.Dict(mask=spaces.MultiBinary(count), x=ONE)


def linear(model_class, action_space=ONE, policy_kwargs=None, observation_space=ONE, **settings):
    """No hidden layers, and every weight 0."""
    policy_kwargs = {"net_arch": [], **(policy_kwargs or {})}
    model = model_class(
        "MlpPolicy",
        None,
        observation_space=observation_space,
        action_space=action_space,
        policy_kwargs=policy_kwargs,
        buffer_size=100,
        seed=0,
        **settings,
    )
    model.set_parameters(
        {name: 0 * value for name, value in model.get_parameters().items() if "log_" not in name}, False
    )
    return model


def put(model, **values):
    """``critic__1__bias=[2, 3]`` sets the parameter ``critic/1/bias``."""
    shapes = {name: value.shape for name, value in model.get_parameters().items()}
    named = {name.replace("__", "/"): value for name, value in values.items()}
    model.set_parameters({name: np.reshape(value, shapes[name]) for name, value in named.items()}, False)


def _column(value):
    return np.reshape(value, (-1, 1))


def update(
    model,
    *,
    action,
    reward,
    discount,
    weight=None,
    observation=0.0,
    following=1.0,
    masks=None,
    number=1,
    rate=0.0,
    **noise,
):
    """One eager update. Returns the means of its metrics, and its TD errors.

    ``masks`` are those of the observation and of the following one, for a model on ``masked(n)``.
    """
    algorithm, size = model.trainer.run.algorithm, len(reward)
    first, second = (
        tuple(tf.constant(np.broadcast_to(np.float32(part), (size, np.shape(part)[-1]))) for part in parts)
        for parts in zip(*[masks] * bool(masks), (_column(observation), _column(following)), strict=True)
    )
    action = tf.constant(action, tf.int32 if algorithm.actions.discrete else tf.float32)
    reward, discount = tf.constant(reward, tf.float32), tf.constant(discount, tf.float32)
    batch = Batch(first, action, reward, discount, second, weight and tf.constant(weight, tf.float32))
    draws = {
        name: tf.fill(shape, float(noise.get(name + "_noise", 0)))
        for name, shape in algorithm.noise_shapes(size).items()
    }
    metrics, errors = algorithm.update(
        batch, GradientStep(size, number, dict.fromkeys(algorithm.optimizers, rate), draws)
    )
    return {name: float(np.mean(value)) for name, value in metrics.items()}, errors.numpy()


def gradients(model, optimizer):
    """Those of the first update, which Adam's mean holds a tenth of."""
    return [10 * mean for mean in model.trainer.run.algorithm.optimizers[optimizer].get_state()["mean"]]
