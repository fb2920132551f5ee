"""Loss functions of plain tensors. Each checks its ranks: [B] against [B, 1] would broadcast to [B, B]."""

from __future__ import annotations

import functools

import numpy as np
import tensorflow as tf


def _vectors(*tensors: tf.Tensor) -> None:
    for tensor in tensors:
        tensor.shape.assert_has_rank(1)


def td_target(
    reward: tf.Tensor,
    discount: tf.Tensor,
    next_value: tf.Tensor,
    clip: tuple[float, float] | None = None,
    *,
    atoms: bool = False,
) -> tf.Tensor:
    """y = r + Γ·v(s'). ``reward`` and ``discount`` are [batch]. So are v and y, or with ``atoms`` [batch, atoms]."""
    _vectors(reward, discount)
    next_value.shape.assert_is_compatible_with([*reward.shape, None] if atoms else reward.shape)
    if atoms:
        reward, discount = reward[:, None], discount[:, None]
    target = reward + discount * next_value
    return tf.stop_gradient(tf.clip_by_value(target, *clip) if clip else target)


def value_of(q_values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """Each row's entry for its ``action``, [batch]: from [..., batch, actions] to [..., batch]."""
    _vectors(action)
    return tf.reduce_sum(q_values * tf.one_hot(action, q_values.shape[-1]), -1)


def huber(error: tf.Tensor) -> tf.Tensor:
    size = tf.abs(error)
    return tf.where(size <= 1, 0.5 * error * error, size - 0.5)


def quantile_huber(quantiles: tf.Tensor, atoms: tf.Tensor) -> tf.Tensor:
    """The mean over the atoms of |τ − 1[u < 0]|·H(u), with u = atom − quantile, summed over the quantiles.

    ``quantiles`` is [..., batch, N], at τ = 0.5/N, 1.5/N, ..., and ``atoms`` is [batch, atoms].
    """
    atoms.shape.assert_has_rank(2)
    count = quantiles.shape[-1]
    tau = ((np.arange(count, dtype=np.float32) + 0.5) / count)[:, None]
    errors = atoms[:, None, :] - quantiles[..., None]
    clipped = tf.stop_gradient(tf.maximum(tf.minimum(errors, 1.0), -1.0))  # H'(u)
    slopes = tf.stop_gradient(tf.where(errors < 0, 1 - tau, tau) * clipped)
    return tf.reduce_sum(slopes * (errors - 0.5 * clipped), [-2, -1]) / atoms.shape[1]


def weighted(losses: tf.Tensor, weight: tf.Tensor | None) -> tf.Tensor:
    """``losses``, [..., batch], times the importance ``weight``, [batch], if there is one."""
    if weight is None:
        return losses
    losses.shape[-1:].assert_is_compatible_with(weight.shape)
    return weight * losses


def smallest(values: tf.Tensor) -> tf.Tensor:
    """Each sample's least value: from [critics, batch] to [batch]."""
    values.shape.assert_has_rank(2)
    return functools.reduce(tf.minimum, tf.unstack(values))


def squared_errors(values: tf.Tensor, target: tf.Tensor, weight: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The squared errors of ``values``, both [critics, batch], and the mean absolute error, [batch] as ``target``."""
    values.shape.assert_has_rank(2)
    _vectors(target)
    errors = values - target
    return weighted(errors * errors, weight), tf.reduce_mean(tf.abs(errors), 0)


def smoothed_action(action: tf.Tensor, noise: tf.Tensor, clip: float) -> tf.Tensor:
    """TD3's target action: clip(μ̄(s') + clip(noise, ±c), ±1). All are [batch, action size]."""
    return tf.clip_by_value(action + tf.clip_by_value(noise, -clip, clip), -1.0, 1.0)


def temperature_loss(coefficient: tf.Tensor, log_prob: tf.Tensor, target_entropy: tf.Tensor) -> tf.Tensor:
    """−c·(log π + H*) for each sample, [batch], where the scalar c is log α or α."""
    _vectors(log_prob)
    return -coefficient * tf.stop_gradient(log_prob + target_entropy)
