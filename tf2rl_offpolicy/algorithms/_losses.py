"""Loss functions of plain tensors. Each checks its ranks: (B,) against (B, 1) would broadcast to (B, B)."""

from __future__ import annotations

import functools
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


def weighted(losses: Any, weight: Any) -> Any:
    """Each sample's loss times its importance weight, if there are weights."""
    if weight is None:
        return losses
    losses.shape[-1:].assert_is_compatible_with(weight.shape)
    return weight * losses


def smallest(values: Any) -> Any:
    """Of values of shape (critics, batch), each sample's least."""
    values.shape.assert_has_rank(2)
    return functools.reduce(tf.minimum, tf.unstack(values))


def squared_errors(values: Any, target: Any, weight: Any) -> tuple[Any, Any]:
    """The squared errors, of shape (critics, batch), and each sample's mean absolute error."""
    values.shape.assert_has_rank(2)
    _vectors(target)
    errors = values - target
    return weighted(errors * errors, weight), tf.reduce_mean(tf.abs(errors), 0)


def smoothed_action(action: Any, noise: Any, clip: float) -> Any:
    """TD3's target action: clip(μ̄(s') + clip(noise, ±c), ±1)."""
    return tf.clip_by_value(action + tf.clip_by_value(noise, -clip, clip), -1.0, 1.0)


def temperature_loss(coefficient: Any, log_prob: Any, target_entropy: float) -> Any:
    """−c·(log π + H*) for each sample, where c is log α or α."""
    _vectors(log_prob)
    return -coefficient * tf.stop_gradient(log_prob + target_entropy)
