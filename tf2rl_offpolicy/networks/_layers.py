"""The pieces that the built-in networks are made of."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import KerasTensor

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.networks._inputs import PAST_ACTIONS, InputShape
from tf2rl_offpolicy.networks._keras_private import global_settings_lock, layer_seeds_from
from tf2rl_offpolicy.networks._random_layers import NoisyDense
from tf2rl_offpolicy.networks._renormalization import BatchRenormalization
from tf2rl_offpolicy.networks._tensorflow_private import require_unforked

Convolutions = Sequence[Sequence[int]]  # Filters, kernel size and stride of each layer.

NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015.
_DTYPE_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}  # Keras's names for our precisions.
_CHANNELS_LAST = "channels_last"
LEAKY = "leaky_relu_"  # With a slope after it, this names an activation.


@contextlib.contextmanager
def building(seed: int, precision: str) -> Iterator[None]:
    """A context in which new layers follow from ``seed`` and ``precision``, and not from Keras's global settings."""
    require_unforked()
    config = keras.config
    with global_settings_lock, layer_seeds_from(seed), contextlib.ExitStack() as undo:
        for read, write, value in (
            (config.dtype_policy, config.set_dtype_policy, _DTYPE_POLICIES[precision]),
            (config.floatx, config.set_floatx, "float32"),
            (config.image_data_format, config.set_image_data_format, _CHANNELS_LAST),
        ):
            undo.callback(write, read())
            write(value)
        yield


@keras.saving.register_keras_serializable("tf2rl_offpolicy", "Dueling")
class Dueling(keras.layers.Layer):
    """Q = V + A − mean(A), from V ``[batch, 1]`` and A ``[batch, actions]`` (Wang et al. 2016, arXiv 1511.06581)."""

    def call(self, value: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        return value + advantages - keras.ops.mean(advantages, axis=1, keepdims=True)


@keras.saving.register_keras_serializable("tf2rl_offpolicy", "FourierFeatures")
class FourierFeatures(keras.layers.Layer):
    """Sines and cosines, from which a small network learns sharp edges (Tancik et al. 2020, arXiv 2006.10739)."""

    def __init__(self, frequencies: Sequence[float], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.frequencies = tuple(frequencies)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        angles = keras.ops.concatenate([x * frequency for frequency in self.frequencies], 1)
        return keras.ops.concatenate([keras.ops.sin(angles), keras.ops.cos(angles)], 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "frequencies": self.frequencies}


@dataclasses.dataclass(frozen=True)
class Style:
    """How layers are made. Each layer gets new initialisers, since one Keras initialiser repeats its numbers."""

    activation: str | Callable[..., Any] = "relu"
    layer_norm: bool = False
    initializer: str = "glorot_uniform"
    noisy_std: float | None = None  # If set, every dense layer is a `NoisyDense`.
    renormalization: Mapping[str, Any] | None = None  # The arguments of `BatchRenormalization`.

    def _initializers(self, fan_in: int) -> dict[str, Any]:
        if self.initializer != "fan_in":
            return {"kernel_initializer": self.initializer}
        limit = fan_in**-0.5  # PyTorch's default, which the published results used.
        return {
            f"{name}_initializer": keras.initializers.RandomUniform(-limit, limit)
            for name in ("kernel", "bias")
        }

    def new_activation(self) -> Any:
        """The activation as Keras takes it. A leaky ReLU is a layer, since Keras's name fixes the slope at 0.2."""
        if isinstance(self.activation, str) and self.activation.startswith(LEAKY):
            return keras.layers.LeakyReLU(float(self.activation.removeprefix(LEAKY)))
        return self.activation

    def linear(self, x: KerasTensor, units: int, **options: Any) -> KerasTensor:
        options.update(self._initializers(x.shape[-1]))
        if self.noisy_std:
            return NoisyDense(units, self.noisy_std, **options)(x)
        return keras.layers.Dense(units, **options)(x)

    def renormalized(self, x: KerasTensor, count: int | None = None) -> KerasTensor:
        return BatchRenormalization(**self.renormalization, count=count)(x) if self.renormalization else x

    def head(self, x: KerasTensor, units: int) -> KerasTensor:
        """An output layer. It is float32 at any precision: values need more than bfloat16's three digits."""
        return self.linear(x, units, dtype="float32")

    def hidden(self, x: KerasTensor, sizes: Sequence[int]) -> KerasTensor:
        for size in sizes:
            x = self.renormalized(x)
            if self.layer_norm:
                x = keras.layers.LayerNormalization(epsilon=1e-5)(self.linear(x, size))
                x = keras.layers.Activation(self.new_activation())(x)
            else:
                x = self.linear(x, size, activation=self.new_activation())
        return self.renormalized(x)

    def q_head(
        self, x: KerasTensor, sizes: Sequence[int], actions: int, dueling: bool, quantiles: int | None = None
    ) -> KerasTensor:
        """Features ``[batch, features]`` to values ``[batch, actions]``, or ``[batch, actions, quantiles]``."""

        def stream(count: int) -> KerasTensor:
            outputs = self.head(self.hidden(x, sizes), count * (quantiles or 1))
            if not quantiles:
                return outputs
            return keras.layers.Reshape((count, quantiles), dtype="float32")(outputs)

        advantages = stream(actions)
        return Dueling(dtype="float32")(stream(1), advantages) if dueling else advantages

    def convolutions(self, x: KerasTensor, convs: Convolutions, padding: str) -> KerasTensor:
        """Images, grey or with their channels first or last, to ``[batch, features]``."""
        if len(x.shape) == 3:
            x = keras.layers.Reshape((*x.shape[1:], 1))(x)
        if len(x.shape) != 4:
            raise UsageError(
                f"A convolutional network needs images, but the observations have shape {x.shape[1:]}. "
                "Use 'MlpPolicy' or mlp(...)."
            )
        if x.shape[1] < min(x.shape[2:]):
            x = keras.layers.Permute((2, 3, 1))(x)
        if padding == "valid" and not fits(x.shape[1:], convs):
            raise UsageError(
                f"The images are too small for these convolutions, which need {_smallest_side(convs)} pixels each "
                "way. Use 'MlpPolicy', or smaller ones: features_extractor_kwargs={'convolutions': [[16, 3, 1]]}."
            )
        for filters, kernel, stride in convs:
            initializers = self._initializers(kernel * kernel * x.shape[-1])
            x = keras.layers.Conv2D(
                filters, kernel, stride, padding, _CHANNELS_LAST, activation="relu", **initializers
            )(x)
        return flat(x)

    def nature(self, x: KerasTensor, features: int, convs: Convolutions = NATURE_CONVOLUTIONS) -> KerasTensor:
        """The Nature network (Mnih et al. 2015): images to ``[batch, features]``."""
        return self.linear(self.convolutions(x, convs, "valid"), features, activation="relu")


def _smallest_side(convs: Convolutions) -> int:
    """The side of the image that ``convs`` shrink to one pixel."""
    side = 1
    for _, kernel, stride in reversed(convs):
        side = (side - 1) * stride + kernel
    return side


def fits(shape: Sequence[int], convs: Convolutions) -> bool:
    """Whether an image of this shape, with its channels first or last, is large enough for ``convs``."""
    if len(shape) != 3:
        return False
    return min(shape[1:] if shape[0] < min(shape[1:]) else shape[:2]) >= _smallest_side(convs)


def placeholders(shape: InputShape) -> Any:
    if not isinstance(shape, dict):
        return keras.Input(tuple(shape), dtype="float32")
    inputs = {key: keras.Input(each, dtype="float32") for key, each in shape.items()}
    for key, tensor in inputs.items():
        tensor.name = key  # Keras warns of other names, but refuses some keys as the name of an `Input`.
    return inputs


def on_image(inputs: Any, layers: Callable[[KerasTensor], KerasTensor]) -> KerasTensor:
    """``layers`` on a network's one image. With history, the past actions are joined to their features."""
    if not isinstance(inputs, dict):
        return layers(inputs)
    if inputs.keys() != {"observation", PAST_ACTIONS}:
        raise UsageError(
            "This network takes one image. For Dict observations, use DQN('MultiInputPolicy', env)."
        )
    return flat([layers(inputs["observation"]), inputs[PAST_ACTIONS]])


def flat(x: Any) -> KerasTensor:
    """``[batch, features]``, from a tensor or from a dict or list of tensors."""
    if isinstance(x, (dict, list, tuple)):
        parts = [flat(part) for part in (x.values() if isinstance(x, dict) else x)]
        return keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
    return keras.layers.Flatten(_CHANNELS_LAST)(x) if len(x.shape) > 2 else x
