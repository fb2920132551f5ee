"""Loss functions of plain tensors. Each checks its ranks: (B,) against (B, 1) would broadcast to (B, B)."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf


def _vectors(*tensors: Any) -> None:
    for tensor in tensors:
        tensor.shape.assert_has_rank(1)


def td_target(
    reward: Any,
    discount: Any,
    next_value: Any,
    clip: tuple[float, float] | None = None,
    *,
    atoms: bool = False,
) -> Any:
    """y = r + Γ·v(s'), where v has shape (batch,), or with ``atoms`` (batch, atoms)."""
    _vectors(reward, discount)
    next_value.shape.assert_is_compatible_with([*reward.shape, *[None] * atoms])
    if atoms:
        reward, discount = reward[:, None], discount[:, None]
    target = reward + discount * next_value
    return tf.stop_gradient(tf.clip_by_value(target, *clip) if clip else target)


def value_of(q_values: Any, action: Any) -> Any:
    """Each row's entry for its action. Axes before those of batch and actions are kept."""
    _vectors(action)
    return tf.reduce_sum(q_values * tf.one_hot(action, q_values.shape[-1]), -1)


def huber(error: Any) -> Any:
    size = tf.abs(error)
    return tf.where(size <= 1, 0.5 * error * error, size - 0.5)


def quantile_huber(quantiles: Any, atoms: Any) -> Any:
    """The mean over the atoms of |τ − 1[u < 0]|·H(u), with u = atom − quantile, summed over the quantiles.

    ``quantiles`` has shape (..., batch, N), at τ = 0.5/N, 1.5/N, ..., and ``atoms`` has shape (batch, atoms).
    """
    atoms.shape.assert_has_rank(2)
    count = quantiles.shape[-1]
    tau = ((np.arange(count, dtype=np.float32) + 0.5) / count)[:, None]
    errors = atoms[:, None, :] - quantiles[..., None]
    clipped = tf.stop_gradient(tf.maximum(tf.minimum(errors, 1.0), -1.0))  # H'(u)
    slopes = tf.stop_gradient(tf.where(errors < 0, 1 - tau, tau) * clipped)
    return tf.reduce_sum(slopes * (errors - 0.5 * clipped), [-2, -1]) / atoms.shape[1]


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


def temperature_loss(coefficient: Any, log_prob: Any, target_entropy: Any) -> Any:
    """−c·(log π + H*) for each sample, where c is log α or α."""
    _vectors(log_prob)
    return -coefficient * tf.stop_gradient(log_prob + target_entropy)
