"""Exploring with a perturbed copy of a Q-network (Plappert et al. 2018, arXiv 1706.01905)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.networks._calls import compile_function, flatten, unflatten
from tf2rl_offpolicy.networks._keras_private import layers_in
from tf2rl_offpolicy.state._tree import State, same_shape

OnWeights = Callable[[list[tf.Tensor], Sequence[tf.Tensor]], tf.Tensor]  # Tensor code of (weights, leaves).


def threshold_for(epsilon: float, actions: int) -> float:
    """The KL divergence between a greedy policy and the same policy with ε-greedy exploration."""
    return -math.log(1 - epsilon + epsilon / actions)


def perturbable(model: keras.Model, choose: Callable[[keras.Variable], bool] | None) -> list[bool]:
    """For each of ``model.weights``, whether it gets noise: by default, Dense kernels and biases do."""
    if choose:
        return [variable.trainable and bool(choose(variable)) for variable in model.weights]
    layers = [layer for layer in layers_in(model) if isinstance(layer, keras.layers.Dense)]
    dense = {id(weight) for layer in layers for weight in layer.weights}
    return [id(variable) in dense and variable.trainable for variable in model.weights]


class ParameterNoise:
    """A copy of ``variables`` with Gaussian noise on those that are ``chosen``, and the actions that it takes.

    ``q_values`` gives ``[batch, actions]``, and ``choose`` the actions ``[batch]``, by default the best ones. The copy
    keeps the weights that it was drawn from. With ``follow``, it keeps only the noise, and follows the weights.
    """

    def __init__(
        self,
        q_values: OnWeights,
        variables: Sequence[tf.Variable],
        chosen: Sequence[bool],
        specs: Sequence[tf.TensorSpec],
        device: str,
        rng: np.random.Generator,
        follow: bool = False,
        choose: OnWeights | None = None,
    ) -> None:
        self.scale, self.threshold = 0.01, 0.05
        self.chosen = list(chosen)
        self._rng, self._dtypes = rng, [spec.dtype.as_numpy_dtype for spec in specs]
        copied = [i for i, variable in enumerate(variables) if variable.dtype == tf.float32]
        shapes = [tuple(variables[i].shape) for i in copied]
        self._noisy = np.flatnonzero(np.repeat([chosen[i] for i in copied], [math.prod(s) for s in shapes]))
        self._size = sum(map(math.prod, shapes))
        self._copy: Array | None = None
        self._follow = follow

        def unperturbed() -> tf.Tensor:
            return flatten([variables[i] for i in copied])

        def weights_of(flat: tf.Tensor) -> list[tf.Tensor]:
            replaced = dict(zip(copied, unflatten(flat, shapes), strict=True))
            return [replaced.get(i, variable) for i, variable in enumerate(variables)]

        def distance(noise: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
            plain, noisy = (
                tf.nn.log_softmax(q_values(weights_of(flat), leaves))
                for flat in (unperturbed(), unperturbed() + noise)
            )
            return [tf.reduce_mean(tf.reduce_sum(tf.exp(plain) * (plain - noisy), 1))]

        def choices(flat: tf.Tensor, *leaves: tf.Tensor) -> list[tf.Tensor]:
            weights = weights_of(unperturbed() + flat if follow else flat)
            return [choose(weights, leaves) if choose else tf.argmax(q_values(weights, leaves), 1)]

        specs = [tf.TensorSpec([self._size]), *specs]
        self._unperturbed = compile_function(lambda: [unperturbed()], [], device)
        self._choices = compile_function(choices, specs, device)
        self._distance = compile_function(distance, specs, device)

    def _noise(self) -> Array:
        noise = np.zeros(self._size, np.float32)
        noise[self._noisy] = self.scale * self._rng.standard_normal(len(self._noisy), np.float32)
        return noise

    def _tensors(self, flat: Array, leaves: Leaves) -> list[tf.Tensor]:
        parts = (np.asarray(part, dtype) for part, dtype in zip(leaves, self._dtypes, strict=True))
        return [tf.constant(each) for each in (flat, *parts)]

    def drop_copy(self) -> None:
        """Drop the copy, so that ``choices`` draws a new one."""
        self._copy = None

    def adapt(self, leaves: Leaves) -> float:
        """Move the scale towards the one at which a copy differs from the network by ``threshold``."""
        distance = float(self._distance(self._tensors(self._noise(), leaves))[0])
        self.scale = self.scale * 1.01 if distance < self.threshold else self.scale / 1.01
        return distance

    def choices(self, leaves: Leaves) -> Array:
        """The perturbed copy's actions."""
        if self._copy is None:
            self._copy = self._noise() if self._follow else self._unperturbed([])[0] + self._noise()
        return self._choices(self._tensors(self._copy, leaves))[0]

    def get_state(self) -> State:
        return {"scale": self.scale, "threshold": self.threshold, "copy": self._copy}

    def set_state(self, state: State) -> None:
        self.scale, self.threshold = float(state["scale"]), float(state["threshold"])
        saved = state["copy"]
        self._copy = None if saved is None else same_shape("The noisy copy", saved, np.empty(self._size))
