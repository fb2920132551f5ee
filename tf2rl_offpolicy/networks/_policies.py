"""Policies: tensor code from observations to actions in model units. A policy is all that an export needs."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._spaces import Actions
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._masks import ActionMask
from tf2rl_offpolicy.networks._scaling import Scaling


class Policy(abc.ABC):
    outputs: tuple[str, ...] = ("action",)  # The keys of what `greedy` returns.
    stochastic = True  # Whether `predict` samples unless it is told not to.
    adjustable = True  # Whether `sample` has a use for `exploration`.
    mask: ActionMask | None = None
    scaling: Scaling | None = None  # The host applies it before and after the tensor code here.

    def __init__(self, inputs: Inputs, actions: Actions, network: keras.Model) -> None:
        self.inputs, self.actions, self.network = inputs, actions, network
        self.exploration = 0.0  # ε or a noise scale. Training sets it; `sample` is handed it as a tensor.
        self.randoms = actions.size  # How many random numbers `sample` needs per row.

    @property
    def variables(self) -> list[Any]:
        """Every Keras variable that acting reads."""
        return list(self.network.weights)

    def forward(self, leaves: Sequence[Any], training: bool = False) -> Any:
        return float32(self.network(self.inputs(leaves), training=training))

    @abc.abstractmethod
    def greedy(self, leaves: Sequence[Any], training: bool = False) -> dict[str, Any]:
        """``"action"``, and whatever else an export returns with it."""

    @abc.abstractmethod
    def sample(self, leaves: Sequence[Any], uniform: Any, exploration: Any) -> Any:
        """An exploring action, made from ``uniform``: numbers in (0, 1) of shape (batch, ``randoms``)."""


def float32(outputs: Any) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.cast(tensor, tf.float32), outputs)


class DeterministicPolicy(Policy):
    """tanh of the network's output. It explores by Gaussian noise of the scale ``exploration``."""

    stochastic = False

    def greedy(self, leaves: Sequence[Any], training: bool = False) -> dict[str, Any]:
        return {"action": tf.tanh(self.forward(leaves, training))}

    def sample(self, leaves: Sequence[Any], uniform: Any, exploration: Any) -> Any:
        return tf.clip_by_value(
            self.greedy(leaves)["action"] + exploration * tf.math.ndtri(uniform), -1.0, 1.0
        )
