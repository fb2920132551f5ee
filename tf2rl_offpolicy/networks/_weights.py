"""Copies of a network's weights: target networks, and room for optimiser slots.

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


def named(variables: Sequence[Any]) -> dict[str, Any]:
    """Names that are the same in every process, unlike Keras's, which count the layers made so far."""
    return {f"{i}/{re.sub(r'_[0-9]+$', '', variable.name)}": variable for i, variable in enumerate(variables)}


def floats(variables: Sequence[Any]) -> list[Any]:
    return [variable for variable in variables if variable.dtype == "float32"]


def using(variables: Sequence[Any], values: Sequence[Any]) -> Any:
    """A context in which Keras models read ``values`` in place of ``variables``."""
    return keras.StatelessScope(list(zip(variables, values, strict=True)))


class Packed:
    """Tensors of the given shapes: each large one in its own variable, and all small ones in one more."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self._shapes = [tuple(shape) for shape in shapes]
        self.large = [i for i, shape in enumerate(self._shapes) if math.prod(shape) >= _LARGE]
        self.small = [i for i in range(len(shapes)) if i not in self.large]
        zeros = self.pack([tf.zeros(shape) for shape in self._shapes])
        self.variables = [tf.Variable(each, trainable=False) for each in zeros]

    def pack(self, tensors: Sequence[Any]) -> list[Any]:
        """One tensor for each of ``variables``."""
        return [tensors[i] for i in self.large] + (
            [flatten([tensors[i] for i in self.small])] if self.small else []
        )

    def unpack(self, packed: Sequence[Any]) -> list[Any]:
        tensors = dict(zip(self.large, packed, strict=False))
        if self.small:
            tensors.update(
                zip(self.small, unflatten(packed[-1], [self._shapes[i] for i in self.small]), strict=True)
            )
        return [tensors[i] for i in range(len(self._shapes))]

    def read(self) -> list[Any]:
        return self.unpack([tf.convert_to_tensor(variable) for variable in self.variables])

    def assign(self, tensors: Sequence[Any]) -> None:
        for variable, value in zip(self.variables, self.pack(tensors), strict=True):
            variable.assign(value, read_value=False)

    def numpy(self) -> list[Array]:
        return [np.asarray(tensor) for tensor in self.read()]


class Target:
    """A network's lagging copy. It runs the same Keras model on other weights, so nothing is ever cloned."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self.sources = floats(model.weights)
        self.copy = Packed([variable.shape for variable in self.sources])
        self.follow(1.0)

    def __call__(self, inputs: Any) -> Any:
        with using(self.sources, self.copy.read()):
            return self.model(inputs, training=False)

    def follow(self, tau: float) -> None:
        """θ̄ ← (1 − τ)θ̄ + τθ."""
        sources = [tf.convert_to_tensor(variable) for variable in self.sources]
        if tau == 1:
            self.copy.assign(sources)
            return
        for variable, source in zip(self.copy.variables, self.copy.pack(sources), strict=True):
            variable.assign_add(tau * (source - variable), read_value=False)

    def get_weights(self) -> list[Array]:
        return self.copy.numpy()
