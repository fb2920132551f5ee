"""Squashed Gaussian policies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf2rl_offpolicy._spaces import Actions
from tf2rl_offpolicy.networks._architecture import PolicyOptions
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._policies import Policy


def _tfp() -> Any:
    """Importing it takes seconds, which only SAC should pay."""
    import tensorflow_probability

    return tensorflow_probability


class Draw(NamedTuple):
    action: Any
    log_prob: Any  # In the [-1, 1] scale.
    entropy: Any  # Of the Gaussian before squashing.


def squash(unsquashed: Any, standardized: Any, log_std: Any) -> Draw:
    """tanh(u) and its log-probability, given u, (u − μ)/σ and log σ.

    From the action itself it would be NaN once tanh rounds to 1, and from u − μ it would be noise once σ is
    far smaller than μ.
    """
    normal = _tfp().distributions.Normal(0.0, 1.0)
    # log(1 − tanh²u). TFP's Tanh has it too, but would keep every graph that it is traced in for ever.
    log_slope = 2.0 * (math.log(2.0) - unsquashed - tf.math.softplus(-2.0 * unsquashed))
    log_prob = normal.log_prob(standardized) - log_std - log_slope
    return Draw(tf.tanh(unsquashed), tf.reduce_sum(log_prob, 1), tf.reduce_sum(normal.entropy() + log_std, 1))


class GaussianPolicy(Policy):
    """u = μ(s) + σ(s)·ξ and a = tanh u. ``extra_variance`` widens the density, which bounds log π."""

    adjustable = False

    def __init__(
        self, inputs: Inputs, actions: Actions, network: keras.Model, softplus: bool, extra_variance: float
    ) -> None:
        super().__init__(inputs, actions, network)
        _tfp()  # Now, and not in the middle of a trace.
        self._softplus, self._extra_variance = softplus, extra_variance

    def noise_shape(self, rows: int, shared: bool) -> tuple[int, ...]:
        """The shape of the standard normal noise that ``draw`` takes for this many rows."""
        return (rows, self.actions.size)

    def _distribution(self, leaves: Sequence[Any], training: bool) -> tuple[Any, Any, Any]:
        """μ, log σ, and whatever ``_deviation`` needs."""
        mean, spread = tf.split(self.forward(leaves, training), 2, axis=1)
        log_std = (
            tf.math.log(tf.nn.softplus(spread) + 1e-5)
            if self._softplus
            else tf.clip_by_value(spread, -20.0, 2.0)
        )
        return mean, log_std, None

    def _deviation(self, log_std: Any, context: Any, noise: Any) -> tuple[Any, Any]:
        """u − μ, and the same over σ."""
        return tf.exp(log_std) * noise, noise

    def draw(self, leaves: Sequence[Any], noise: Any, training: bool = False) -> Draw:
        mean, log_std, context = self._distribution(leaves, training)
        deviation, standardized = self._deviation(log_std, context, noise)
        if self._extra_variance:
            log_std = 0.5 * tf.math.log(tf.exp(2 * log_std) + self._extra_variance)
            standardized = deviation * tf.exp(-log_std)
        return squash(mean + deviation, standardized, log_std)

    def greedy(self, leaves: Sequence[Any], training: bool = False) -> dict[str, Any]:
        return {"action": tf.tanh(self._distribution(leaves, training)[0])}

    def sample(self, leaves: Sequence[Any], uniform: Any, exploration: Any) -> Any:
        mean, log_std, _ = self._distribution(leaves, False)
        return tf.tanh(_tfp().distributions.Normal(mean, tf.exp(log_std)).quantile(uniform))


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
    def variables(self) -> list[Any]:
        return [*super().variables, self.log_std]

    def noise_shape(self, rows: int, shared: bool) -> tuple[int, ...]:
        return (self._features, self.actions.size) if shared else (rows, self._features, self.actions.size)

    def scales(self) -> Any:
        """S, of shape (features, action size)."""
        log_std = tf.convert_to_tensor(self.log_std.value)
        if self._options.use_expln:
            scales = tf.where(
                log_std > 0, 1 + tf.math.log1p(tf.nn.relu(log_std)), tf.exp(tf.minimum(log_std, 0.0))
            )
        else:
            scales = tf.exp(log_std)
        return tf.broadcast_to(scales, (self._features, self.actions.size))

    def _distribution(self, leaves: Sequence[Any], training: bool) -> tuple[Any, Any, Any]:
        mean, features = self.forward(leaves, training)
        if self._options.clip_mean:
            mean = tf.clip_by_value(mean, -self._options.clip_mean, self._options.clip_mean)
        scales = self.scales()
        variance = (features * features) @ (scales * scales) + 1e-6
        return mean, 0.5 * tf.math.log(variance), (features, scales)

    def _deviation(self, log_std: Any, context: Any, noise: Any) -> tuple[Any, Any]:
        features, scales = context
        if noise.shape.rank == 2:
            deviation = features @ (scales * noise)
        else:
            deviation = tf.reduce_sum(features[:, :, None] * (scales * noise), 1)
        return deviation, deviation * tf.exp(-log_std)
