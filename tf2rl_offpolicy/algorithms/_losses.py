"""Loss functions of plain tensors. Each checks its ranks: (B,) against (B, 1) would broadcast to (B, B)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def _vectors(*tensors: Any) -> None:
    for tensor in tensors:
        tensor.shape.assert_has_rank(1)


def td_target(reward: Any, discount: Any, next_value: Any) -> Any:
    """y = r + Γ·v(s')."""
    _vectors(reward, discount, next_value)
    return tf.stop_gradient(reward + discount * next_value)


def value_of(q_values: Any, action: Any) -> Any:
    """Each row's entry for its action."""
    _vectors(action)
    return tf.reduce_sum(q_values * tf.one_hot(action, q_values.shape[1]), 1)


def huber(error: Any) -> Any:
    size = tf.abs(error)
    return tf.where(size <= 1, 0.5 * error * error, size - 0.5)


def weighted_mean(losses: Any, weight: Any) -> Any:
    _vectors(losses)
    return tf.reduce_mean(losses if weight is None else weight * losses)


def smallest(values: Sequence[Any]) -> Any:
    _vectors(*values)
    return functools.reduce(tf.minimum, values)


def squared_errors(values: Sequence[Any], target: Any, weight: Any) -> tuple[list[Any], Any]:
    """Each critic's mean squared error, and each sample's absolute error averaged over the critics."""
    _vectors(*values, target)
    errors = [value - target for value in values]
    return [weighted_mean(error * error, weight) for error in errors], tf.add_n(
        list(map(tf.abs, errors))
    ) / len(errors)


def smoothed_action(action: Any, noise: Any, clip: float) -> Any:
    """TD3's target action: clip(μ̄(s') + clip(noise, ±c), ±1)."""
    return tf.clip_by_value(action + tf.clip_by_value(noise, -clip, clip), -1.0, 1.0)


def temperature_loss(coefficient: Any, log_prob: Any, target_entropy: float) -> Any:
    """−mean(c·(log π + H*)), where c is log α or α."""
    _vectors(log_prob)
    return -coefficient * tf.stop_gradient(tf.reduce_mean(log_prob) + target_entropy)
