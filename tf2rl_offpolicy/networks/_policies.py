"""Policies: tensor code from observations to actions in model units. A policy is all that an export needs."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._masks import ActionMask
from tf2rl_offpolicy.networks._scaling import Scaling


class Policy(abc.ABC):
    """``leaves`` are the parts of a batch of observations, each ``[batch, *leaf.shape]``."""

    outputs: tuple[str, ...] = ("action",)  # The keys of what `greedy` returns.
    stochastic = True  # Whether `predict` samples unless it is told not to.
    adjustable = True  # Whether `sample` reads `exploration`.
    mask: ActionMask | None = None
    scaling: Scaling | None = None  # Applied in NumPy, before and after the tensor code here.

    def __init__(self, inputs: Inputs, actions: Actions, network: keras.Model) -> None:
        self.inputs, self.actions, self.network = inputs, actions, network
        self.exploration = 0.0  # ε or a noise scale. Training sets it, and passes it to `sample`.
        self.randoms = actions.size  # How many random numbers `sample` needs per row.

    @property
    def variables(self) -> list[keras.Variable]:
        """Every Keras variable that acting reads."""
        return list(self.network.weights)

    def forward(self, leaves: Sequence[tf.Tensor], training: bool = False) -> tf.Tensor:
        return float32(self.network(self.inputs(leaves), training=training))

    @abc.abstractmethod
    def greedy(self, leaves: Sequence[tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        """The tensors named in ``outputs``. ``"action"`` is ``[batch, action size]``, or ``[batch]`` if discrete."""

    @abc.abstractmethod
    def sample(self, leaves: Sequence[tf.Tensor], uniform: tf.Tensor, exploration: tf.Tensor) -> tf.Tensor:
        """An exploring action, from ``uniform``: ``[batch, randoms]`` in (0, 1). ``exploration`` is a scalar."""


def float32(outputs: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.cast(tensor, tf.float32), outputs)


class DeterministicPolicy(Policy):
    """tanh of the network's output. It explores by Gaussian noise of the scale ``exploration``."""

    stochastic = False

    def greedy(self, leaves: Sequence[tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        return {"action": tf.tanh(self.forward(leaves, training))}

    def sample(self, leaves: Sequence[tf.Tensor], uniform: tf.Tensor, exploration: tf.Tensor) -> tf.Tensor:
        action = self.greedy(leaves)["action"]
        return tf.clip_by_value(action + exploration * tf.math.ndtri(uniform), -1.0, 1.0)
