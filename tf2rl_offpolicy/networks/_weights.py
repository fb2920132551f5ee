"""Copies of a network's weights, packed into few variables: target networks, and the layout of Adam's moments.

The Keras variables are the only home of the online weights, so a user's model is always current. Copies are
packed, because every variable that a compiled call touches costs about as much as a small matrix product.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._calls import flatten, unflatten

# From this many elements, moving a weight in and out of a pack costs more than a variable of its own does.
_LARGE = 1 << 14


def named(variables: Sequence[keras.Variable]) -> dict[str, keras.Variable]:
    """Names that are the same in every process, unlike Keras's, which count the layers made so far."""
    return {f"{i}/{re.sub(r'_[0-9]+$', '', variable.name)}": variable for i, variable in enumerate(variables)}


def floats(variables: Sequence[keras.Variable]) -> list[keras.Variable]:
    return [variable for variable in variables if variable.dtype == "float32"]


def using(variables: Sequence[keras.Variable], values: Sequence[tf.Tensor]) -> keras.StatelessScope:
    """A context in which Keras models read ``values`` in place of ``variables``."""
    return keras.StatelessScope(list(zip(variables, values, strict=True)))


class Packing:
    """Tensors of the given shapes as fewer tensors: each large one by itself, then all small ones as one."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self.shapes = [tuple(shape) for shape in shapes]
        self.large = [i for i, shape in enumerate(self.shapes) if math.prod(shape) >= _LARGE]
        self.small = [i for i in range(len(shapes)) if i not in self.large]
        self.small_size = sum(math.prod(self.shapes[i]) for i in self.small)

    def pack(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        small = [flatten([tensors[i] for i in self.small])] if self.small else []
        return [tensors[i] for i in self.large] + small

    def unpack(self, packed: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        tensors = dict(zip(self.large, packed, strict=False))
        if self.small:
            parts = unflatten(packed[-1], [self.shapes[i] for i in self.small])
            tensors.update(zip(self.small, parts, strict=True))
        return [tf.convert_to_tensor(tensors[i]) for i in range(len(self.shapes))]


class Target:
    """A network's lagging copy. It runs the same Keras model on other weights, so nothing is ever cloned."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.sources = floats(model.weights)
        self._packing = Packing([variable.shape for variable in self.sources])
        self.variables = [tf.Variable(each, trainable=False) for each in self._packed_sources()]

    def _packed_sources(self) -> list[tf.Tensor]:
        return self._packing.pack([tf.convert_to_tensor(variable) for variable in self.sources])

    def __call__(self, inputs: Any) -> Any:
        with using(self.sources, self.tensors()):
            return self.model(inputs, training=False)

    def tensors(self) -> list[tf.Tensor]:
        """The target's value for each of ``sources``."""
        return self._packing.unpack(self.variables)

    def follow(self, tau: float) -> None:
        """θ̄ ← (1 − τ)θ̄ + τθ."""
        for variable, source in zip(self.variables, self._packed_sources(), strict=True):
            variable.assign(source if tau == 1 else variable + tau * (source - variable), read_value=False)

    def get_weights(self) -> list[Array]:
        with tf.device(self.variables[0].device):
            return [np.array(tensor) for tensor in self.tensors()]

    def set_weights(self, weights: Sequence[Array]) -> None:
        with tf.device(self.variables[0].device):
            for variable, value in zip(self.variables, self._packing.pack(weights), strict=True):
                variable.assign(value)
