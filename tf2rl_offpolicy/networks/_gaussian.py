"""Squashed Gaussian policies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._policy_options import PolicyOptions

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Draw(NamedTuple):
    action: tf.Tensor  # [batch, action size], in [-1, 1].
    log_prob: tf.Tensor  # [batch]: the log density of that action.
    entropy: tf.Tensor  # [batch]: that of the Gaussian before squashing.


def bounded_log_std(output: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(output, -20.0, 2.0)


def squash(unsquashed: tf.Tensor, standardized: tf.Tensor, log_std: tf.Tensor) -> Draw:
    """tanh(u) and its log-probability, given u, (u − μ)/σ and log σ, each ``[batch, action size]``.

    A log-probability computed from the action would be NaN once tanh rounds to 1. One computed from u − μ would
    be rounding noise once σ is far smaller than μ.
    """
    # log(1 − tanh²u), in a form that stays finite.
    log_slope = 2.0 * (math.log(2.0) - unsquashed - tf.math.softplus(-2.0 * unsquashed))
    log_prob = -0.5 * tf.square(standardized) - _HALF_LOG_TWO_PI - log_std - log_slope
    entropy = 0.5 + _HALF_LOG_TWO_PI + log_std
    return Draw(tf.tanh(unsquashed), tf.reduce_sum(log_prob, 1), tf.reduce_sum(entropy, 1))


class GaussianPolicy(Policy):
    """u = μ(s) + σ(s)·ξ and a = tanh u. ``extra_variance`` widens the density, which bounds log π."""

    adjustable = False

    def __init__(
        self, inputs: Inputs, actions: Actions, network: keras.Model, softplus: bool, extra_variance: float
    ) -> None:
        super().__init__(inputs, actions, network)
        self._softplus, self._extra_variance = softplus, extra_variance

    def noise_shape(self, rows: int, shared: bool) -> tuple[int, ...]:
        """The shape of the standard normal noise for ``draw``. ``shared`` asks gSDE for one draw for all rows."""
        return (rows, self.actions.size)

    def _distribution(self, leaves: Sequence[tf.Tensor], training: bool) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """μ and log σ, each ``[batch, action size]``, and a context for ``_deviation``."""
        mean, spread = tf.split(self.forward(leaves, training), 2, axis=1)
        if self._softplus:
            return mean, tf.math.log(tf.nn.softplus(spread) + 1e-5), None
        return mean, bounded_log_std(spread), None

    def _deviation(self, log_std: tf.Tensor, context: Any, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """u − μ and (u − μ)/σ."""
        return tf.exp(log_std) * noise, noise

    def draw(self, leaves: Sequence[tf.Tensor], noise: tf.Tensor, training: bool = False) -> Draw:
        mean, log_std, context = self._distribution(leaves, training)
        deviation, standardized = self._deviation(log_std, context, noise)
        if self._extra_variance:
            log_std = 0.5 * tf.math.log(tf.exp(2 * log_std) + self._extra_variance)
            standardized = deviation * tf.exp(-log_std)
        return squash(mean + deviation, standardized, log_std)

    def greedy(self, leaves: Sequence[tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        return {"action": tf.tanh(self._distribution(leaves, training)[0])}

    def sample(self, leaves: Sequence[tf.Tensor], uniform: tf.Tensor, exploration: tf.Tensor) -> tf.Tensor:
        mean, log_std, _ = self._distribution(leaves, False)
        return tf.tanh(tf.math.ndtri(uniform) * tf.exp(log_std) + mean)


class StateDependentPolicy(GaussianPolicy):
    """gSDE (Raffin et al. 2021, arXiv 2005.05719): u = μ(s) + φ(s)ᵀW, with W = S ⊙ ξ held for a while."""

    def __init__(
        self,
        inputs: Inputs,
        actions: Actions,
        network: keras.Model,
        options: PolicyOptions,
        extra_variance: float,
    ) -> None:
        super().__init__(inputs, actions, network, False, extra_variance)
        self._options = options
        self._features = int(network.outputs[1].shape[-1])
        shape = (self._features, actions.size if options.full_std else 1)
        self.log_std = keras.Variable(tf.fill(shape, options.log_std_init), name="log_std", autocast=False)

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, self.log_std]

    def noise_shape(self, rows: int, shared: bool) -> tuple[int, ...]:
        return (self._features, self.actions.size) if shared else (rows, self._features, self.actions.size)

    def scales(self) -> tf.Tensor:
        """S, the standard deviations of W: ``[features, action size]``."""
        log_std = tf.convert_to_tensor(self.log_std.value)
        if self._options.use_expln:
            above_one = 1 + tf.math.log1p(tf.nn.relu(log_std))
            scales = tf.where(log_std > 0, above_one, tf.exp(tf.minimum(log_std, 0.0)))
        else:
            scales = tf.exp(log_std)
        return tf.broadcast_to(scales, (self._features, self.actions.size))

    def _distribution(self, leaves: Sequence[tf.Tensor], training: bool) -> tuple[tf.Tensor, tf.Tensor, Any]:
        mean, features = self.forward(leaves, training)
        if self._options.clip_mean:
            mean = tf.clip_by_value(mean, -self._options.clip_mean, self._options.clip_mean)
        scales = self.scales()
        variance = (features * features) @ (scales * scales) + 1e-6
        return mean, 0.5 * tf.math.log(variance), (features, scales)

    def _deviation(self, log_std: tf.Tensor, context: Any, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features, scales = context
        if noise.shape.rank == 2:
            deviation = features @ (scales * noise)
        else:
            deviation = tf.reduce_sum(features[:, :, None] * (scales * noise), 1)
        return deviation, deviation * tf.exp(-log_std)
