"""The acting graph: raw observations in, env actions out, and the weights as arguments.

``ActWrapper``, its files, ``predict`` and every export run this one graph, traced from the policy that
training uses.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Actions, Observations
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._gaussian import GaussianPolicy
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._weights import using


@dataclasses.dataclass
class Acting:
    observations: Observations
    actions: Actions
    variables: list[Any]
    outputs: list[str]  # The names of `greedy`'s results.
    greedy: Callable[[Sequence[Any], Sequence[Any]], list[Any]]  # (weights, leaves)
    sample: Callable[..., list[Any]]  # (weights, leaves, seed, exploration)
    device: str
    adjustable: bool  # Whether `sample` has a use for `exploration`.
    refresh: Callable[[], None] = lambda: None  # Brings `variables` up to date.
    graphs: dict[str, Any] = dataclasses.field(default_factory=dict)  # Serialised, once they have been.

    @property
    def specs(self) -> list[Any]:
        return [tf.TensorSpec((None, *leaf.shape), leaf.dtype) for leaf in self.observations.leaves]

    @property
    def sample_specs(self) -> list[Any]:
        return [*self.specs, tf.TensorSpec([None], tf.int64), tf.TensorSpec([], tf.float32)]


def _mix(bits: Any) -> Any:
    """The output function of SplitMix64 (Steele et al. 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, np.uint64(shift))) * np.uint64(
            factor
        )
    return bits


def uniform_by_row(seed: Any, count: int) -> Any:
    """``count`` numbers in (0, 1) for each seed, so that a row's result does not depend on its batch."""
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = _mix(_mix(tf.bitcast(seed, tf.uint64))[:, None] + steps)
    return (tf.cast(tf.bitwise.right_shift(bits, np.uint64(41)), tf.float32) + 0.5) * 2.0**-23


def to_env_units(actions: Actions, action: Any) -> Any:
    """``Actions.to_env`` as tensor code."""
    if actions.discrete:
        return action + actions.start
    scaled = tf.cast(action, tf.float64) * actions.radius + actions.centre
    bounded = tf.minimum(tf.maximum(scaled, actions.low), actions.high)
    return tf.reshape(tf.cast(bounded, actions.space.dtype), [-1, *actions.space.shape])


def acting_of(policy: Policy, normalizer: Normalizer | None, device: str) -> Acting:
    """The graph of a live policy. It reads the policy's own variables, so it follows training."""
    own, actions = policy.variables, policy.actions
    scaled = list(normalizer._scales()) if normalizer else []
    with tf.device(device):
        statistics = (
            [tf.Variable(each) for pair in normalizer._scales().values() for each in pair]
            if normalizer
            else []
        )
    held = [b""] * len(statistics)

    def refresh() -> None:
        arrays = (each for pair in normalizer._scales().values() for each in pair) if normalizer else ()
        for i, array in enumerate(arrays):
            if (content := array.tobytes()) != held[i]:
                statistics[i].assign(array)
                held[i] = content

    def prepare(weights: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
        parts, moments = list(leaves), weights[len(own) :]
        for i, mean, std in zip(scaled, moments[::2], moments[1::2], strict=True):
            assert normalizer
            standard = (tf.cast(parts[i], tf.float64) - mean) / std
            parts[i] = tf.cast(
                tf.clip_by_value(standard, -normalizer.clip_obs, normalizer.clip_obs), tf.float32
            )
        return parts

    def greedy(weights: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
        with using(own, weights[: len(own)]):
            results = policy.greedy(prepare(weights, leaves))
        return [to_env_units(actions, results["action"]), *(results[name] for name in policy.outputs[1:])]

    def sample(weights: Sequence[Any], leaves: Sequence[Any], seed: Any, exploration: Any) -> list[Any]:
        with using(own, weights[: len(own)]):
            action = policy.sample(
                prepare(weights, leaves), uniform_by_row(seed, policy.randoms), exploration
            )
        return [to_env_units(actions, action)]

    observations = normalizer._raw if normalizer and scaled else policy.inputs.observations
    variables = [variable.value for variable in own] + statistics
    outputs, adjustable = list(policy.outputs), not isinstance(policy, GaussianPolicy)
    return Acting(observations, actions, variables, outputs, greedy, sample, device, adjustable, refresh)
