"""Policies for Discrete actions, with an optional action mask. Scores and probabilities are ``[batch, actions]``."""

from __future__ import annotations

import abc
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._masks import ActionMask
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._random_layers import RandomLayers

_ILLEGAL = -1e30  # Not −∞, whose product with a probability of 0 is NaN.
_NOISY_DRAWS = 1000  # For estimating the probabilities of a noisy network's actions.


def _pick(weights: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """Indices ``[batch]`` in proportion to ``weights``. With ``uniform`` ``[batch]`` in (0, 1], none has weight 0."""
    sums = tf.cumsum(weights, 1)
    passed = tf.cast(sums < uniform[:, None] * sums[:, -1:], tf.float32)
    return tf.cast(tf.reduce_sum(passed, 1), tf.int64)


def pick(weights: Array, rng: np.random.Generator) -> Array:
    """Indices ``[batch]`` in proportion to ``weights`` ``[batch, actions]``, in NumPy."""
    sums = weights.cumsum(1)
    return (sums < (1 - rng.random((len(sums), 1))) * sums[:, -1:]).sum(1)


class DiscretePolicy(Policy):
    """A network that scores each action. The greedy action is the legal one with the highest score."""

    def __init__(self, inputs: Inputs, actions: Actions, network: keras.Model, mask_key: str | None) -> None:
        super().__init__(inputs, actions, network)
        self.mask = None if mask_key is None else ActionMask(inputs, actions, mask_key)
        self.randoms = 1

    def scores(self, leaves: Sequence[tf.Tensor], training: bool = False) -> tf.Tensor:
        """Q-values or logits, of legal and illegal actions alike."""
        return self.forward(leaves, training)

    def masked(self, scores: tf.Tensor, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """``scores``, with those of illegal actions too low for any maximum or softmax to see."""
        return tf.where(self.mask.legal(leaves) > 0, scores, _ILLEGAL) if self.mask else scores

    def best(self, scores: tf.Tensor, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.argmax(self.masked(scores, leaves), 1)

    def one_hot(self, action: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(action, self.actions.size)

    def shares(self, legal: tf.Tensor) -> tf.Tensor:
        """The chance of each action, if a legal one is taken at random."""
        return legal / tf.reduce_sum(legal, 1, keepdims=True)

    def legal(self, leaves: Sequence[tf.Tensor], like: tf.Tensor) -> tf.Tensor:
        """1 for each legal action and 0 for the others, in the shape of ``like``."""
        return self.mask.legal(leaves) if self.mask else tf.ones_like(like)

    @abc.abstractmethod
    def probabilities(self, leaves: Sequence[tf.Tensor], exploration: tf.Tensor) -> tf.Tensor:
        """The chance that ``sample`` takes each action."""


class EpsilonGreedyPolicy(DiscretePolicy):
    """A network of Q-values, or of their quantiles. ``greedy`` runs a noisy network without its noise."""

    outputs = ("action", "q_values")

    def __init__(self, inputs: Inputs, actions: Actions, network: keras.Model, mask_key: str | None) -> None:
        super().__init__(inputs, actions, network, mask_key)
        self.noise = RandomLayers(network)
        self.randoms = 2 + self.noise.size  # Whether to explore, which action then, and the layers' noise.

    def scores(self, leaves: Sequence[tf.Tensor], training: bool = False) -> tf.Tensor:
        return expected(self.forward(leaves, training))

    def value_of(self, values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The value of each row's action, [batch], from the network's ``values``. Of quantiles, [batch, quantiles]."""
        taken = self.one_hot(action)
        return tf.reduce_sum(values * (taken if values.shape.rank == 2 else taken[:, :, None]), 1)

    def noisy_scores(self, leaves: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        with self.noise.given(noise):
            return self.scores(leaves)

    def greedy(self, leaves: Sequence[tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        q_values = self.scores(leaves, training)
        return {"action": self.best(q_values, leaves), "q_values": q_values}

    def sample(self, leaves: Sequence[tf.Tensor], uniform: tf.Tensor, exploration: tf.Tensor) -> tf.Tensor:
        q_values = self.noisy_scores(leaves, tf.math.ndtri(uniform[:, 2:]) if self.noise.size else None)
        any_action = _pick(self.legal(leaves, q_values), uniform[:, 1])
        return tf.where(uniform[:, 0] < exploration, any_action, self.best(q_values, leaves))

    def probabilities(self, leaves: Sequence[tf.Tensor], exploration: tf.Tensor) -> tf.Tensor:
        """A noisy network's choices have no closed form, so they are counted over fixed draws of noise."""

        def chosen(noise: tf.Tensor) -> tf.Tensor:
            return self.one_hot(self.best(self.noisy_scores(leaves, noise), leaves))

        if self.noise.size:
            draws = np.random.default_rng(0).standard_normal((_NOISY_DRAWS, self.noise.size), np.float32)
            shares = tf.reduce_mean(tf.map_fn(chosen, tf.constant(draws), parallel_iterations=1), 0)
        else:
            shares = chosen(None)
        return (1 - exploration) * shares + exploration * self.shares(self.legal(leaves, shares))


def expected(values: tf.Tensor) -> tf.Tensor:
    """Q-values ``[batch, actions]``, from those or from quantiles ``[batch, actions, quantiles]``."""
    return tf.reduce_mean(values, 2) if values.shape.rank == 3 else values


class CategoricalPolicy(DiscretePolicy):
    """The softmax of the network's output, over the legal actions."""

    adjustable = False

    def logits(self, leaves: Sequence[tf.Tensor], training: bool = False) -> tf.Tensor:
        return self.masked(self.scores(leaves, training), leaves)

    def greedy(self, leaves: Sequence[tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        return {"action": tf.argmax(self.logits(leaves, training), 1)}

    def probabilities(self, leaves: Sequence[tf.Tensor], exploration: tf.Tensor = None) -> tf.Tensor:
        chances = tf.nn.softmax(self.logits(leaves))
        # Some runtimes clamp the argument of exp, which would leave illegal actions a tiny chance.
        return chances * self.mask.legal(leaves) if self.mask else chances

    def sample(self, leaves: Sequence[tf.Tensor], uniform: tf.Tensor, exploration: tf.Tensor) -> tf.Tensor:
        return _pick(self.probabilities(leaves), uniform[:, 0])
