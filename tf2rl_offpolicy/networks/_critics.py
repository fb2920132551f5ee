"""Several critics as one network, whose weights have a leading axis with an entry per critic.

One network has half the ops and variables of twin networks, and with small layers their number sets the time.
"""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.networks._architecture import Architecture, Trunk
from tf2rl_offpolicy.networks._layers import flat, placeholders
from tf2rl_offpolicy.networks._ordering import stored
from tf2rl_offpolicy.networks._random_layers import dropout, noise_of


@keras.saving.register_keras_serializable("tf2rl_offpolicy", "EnsembleDense")
class EnsembleDense(keras.layers.Layer):
    """``count`` dense layers side by side: ``[batch, in]`` or ``[count, batch, in]`` to ``[count, batch, units]``.

    Dropout and then layer norm may follow, as in DroQ (Hiraoka et al. 2022, arXiv 2110.02034).
    """

    def __init__(
        self,
        count: int,
        units: int,
        initializer: str,
        layer_norm: bool = False,
        dropout_rate: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.count, self.units, self.initializer, self.layer_norm = count, units, initializer, layer_norm
        self.dropout_rate, self.noise_size = dropout_rate, int(dropout_rate > 0)

    def build(self, input_shape: tuple[int, ...]) -> None:
        fan_in, row = input_shape[-1], (self.count, 1, self.units)
        by_fan_in = self.initializer == "fan_in"

        def draw(shape: tuple[int, ...], dtype: str | None = None) -> tf.Tensor:
            """A new initialiser for each critic, since one Keras initialiser always gives the same numbers."""
            limit = fan_in**-0.5
            uniform = {"class_name": "RandomUniform", "config": {"minval": -limit, "maxval": limit}}
            identifier = uniform if by_fan_in else self.initializer
            return tf.stack([keras.initializers.get(identifier)(shape[1:], dtype) for _ in range(self.count)])

        self.kernel = self.add_weight((self.count, fan_in, self.units), draw, name="kernel")
        self.bias = self.add_weight(row, draw if by_fan_in else "zeros", name="bias")
        if self.layer_norm:
            self.gamma = self.add_weight(row, "ones", name="gamma", autocast=False)
            self.beta = self.add_weight(row, "zeros", name="beta", autocast=False)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = x if x.shape.rank == 3 else tf.stack([x] * self.count)
        x = tf.matmul(x, tf.convert_to_tensor(self.kernel)) + self.bias
        if (noise := noise_of(self)) is not None:
            x = dropout(x, self.dropout_rate, noise)
        if not self.layer_norm:
            return x
        x = stored(tf.cast(x, tf.float32))
        mean, variance = tf.nn.moments(x, [2], keepdims=True)
        normalized = stored((x - mean) * tf.math.rsqrt(variance + 1e-5))
        return tf.cast(stored(normalized * self.gamma + self.beta), self.compute_dtype)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.count, input_shape[-2], self.units)

    def get_config(self) -> dict[str, Any]:
        dense = {"count": self.count, "units": self.units, "initializer": self.initializer}
        regularizers = {"layer_norm": self.layer_norm, "dropout_rate": self.dropout_rate}
        return super().get_config() | dense | regularizers


def _own_critics(architecture: Architecture, action_size: int) -> keras.Model:
    model = architecture.own_model("critic", architecture.options.critic, action_size=action_size)
    inputs = [placeholders(architecture.inputs.shape), keras.Input((action_size,), dtype="float32")]
    try:
        values = model(inputs)
    except ValueError as error:  # On real tensors, a model with one input only warns of a second.
        raise UsageError(f"critic must take an observation and an action, as a list, but: {error}") from error
    if len(shape := getattr(values, "shape", ())) != 2:
        raise UsageError(
            f"critic must give one tensor of shape (batch, critics), but gives {shape or values}."
        )
    return keras.Model(inputs, keras.ops.transpose(keras.ops.cast(values, "float32"))[..., None])


def critics(
    architecture: Architecture, trunk: Trunk, action_size: int, count: int, outputs: int = 1
) -> keras.Model:
    """``[observation, action]`` to values ``[count, batch, outputs]``. The critics share the trunk.

    With an ``action_size`` of 0 they take the observation alone.
    """
    if architecture.options.critic is not None:
        return _own_critics(architecture, action_size)
    style, rate = architecture.style, architecture.options.dropout_rate
    inputs = placeholders(architecture.inputs.shape)
    x = trunk(inputs)
    if action_size:
        action = keras.Input((action_size,), dtype="float32")
        inputs, x = [inputs, action], flat([x, action])
    for units in architecture.critic_layers:
        dense = EnsembleDense(count, units, style.initializer, style.layer_norm, rate)
        x = dense(style.renormalized(x, count))
        x = keras.layers.Activation(style.new_activation())(x)
    head = EnsembleDense(count, outputs, style.initializer, dtype="float32")
    return keras.Model(inputs, head(style.renormalized(x, count)))
