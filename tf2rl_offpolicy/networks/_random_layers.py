"""Layers that are random only while they are handed noise, which the host draws.

They hold no generator, so a target network can be random too, and a resumed run needs no state of theirs.
"""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy.networks._keras_private import layers_in

_GIVEN: contextvars.ContextVar[Mapping[int, tf.Tensor] | None] = contextvars.ContextVar("noise", default=None)


def noise_of(layer: keras.Layer) -> tf.Tensor | None:
    """The standard normal noise that ``layer`` has been handed, ``[..., layer.noise_size]``, or None."""
    return (_GIVEN.get() or {}).get(id(layer))


class RandomLayers:
    """The random layers of one model. Together they take ``size`` numbers."""

    def __init__(self, model: keras.Model) -> None:
        self._layers = [layer for layer in layers_in(model) if getattr(layer, "noise_size", 0)]
        self.size: int = sum(layer.noise_size for layer in self._layers)

    @contextlib.contextmanager
    def given(self, noise: tf.Tensor | None) -> Iterator[None]:
        """A context in which the model runs on ``noise``: ``[size]``, ``[batch, size]``, or None for no noise."""
        parts = [] if noise is None else tf.split(noise, [each.noise_size for each in self._layers], -1)
        token = _GIVEN.set(dict(zip(map(id, self._layers), parts, strict=False)))
        try:
            yield
        finally:
            _GIVEN.reset(token)


@keras.saving.register_keras_serializable("tf2rl_offpolicy", "NoisyDense")
class NoisyDense(keras.layers.Dense):
    """W + σ ⊙ f(ε_in) f(ε_out)ᵀ with f(ε) = sign(ε)·√|ε| (Fortunato et al. 2018, arXiv 1706.10295)."""

    def __init__(self, units: int, noisy_std: float, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.noisy_std = noisy_std

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        fan_in = input_shape[-1]
        initial_sigma = keras.initializers.Constant(self.noisy_std / math.sqrt(fan_in))
        self.kernel_sigma = self.add_weight((fan_in, self.units), initial_sigma, name="kernel_sigma")
        self.bias_sigma = self.add_weight((self.units,), initial_sigma, name="bias_sigma")
        self.noise_size = fan_in + self.units

    def call(self, x: tf.Tensor) -> tf.Tensor:
        noise = noise_of(self)
        if noise is None:
            return super().call(x)
        # f(ε) as a difference of roots, which XLA computes once. It would recompute sign(ε) for each weight.
        noise_in, noise_out = (
            tf.cast(tf.sqrt(tf.nn.relu(part)) - tf.sqrt(tf.nn.relu(-part)), self.compute_dtype)
            for part in tf.split(noise, [self.noise_size - self.units, self.units], -1)
        )
        kernel, sigma = tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.kernel_sigma)
        if noise.shape.rank == 1:  # One draw for the batch, which saves a matrix product.
            x = x @ (kernel + sigma * noise_in[:, None] * noise_out)
        else:
            x = x @ kernel + ((x * noise_in) @ sigma) * noise_out
        return self.activation(x + (noise_out * self.bias_sigma + self.bias))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "noisy_std": self.noisy_std}


def dropout(x: tf.Tensor, rate: float, noise: tf.Tensor) -> tf.Tensor:
    """Dropout whose mask is a hash of each unit's position and of ``noise``, of shape ``[1]``.

    Drawing a number per unit on the host would take longer than the update. The hash is MurmurHash3's finaliser.
    """
    positions = tf.reshape(tf.cast(tf.range(tf.size(x)), tf.uint32), tf.shape(x))
    bits = positions * np.uint32(0x9E3779B1) + tf.bitcast(noise[0], tf.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        mixed = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, np.uint32(shift)))
        bits = mixed * np.uint32(factor)
    return x * (tf.cast(bits >= np.uint32(rate * 2**32), x.dtype) * (1 / (1 - rate)))
