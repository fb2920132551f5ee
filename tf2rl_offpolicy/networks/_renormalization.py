"""Batch renormalisation (Ioffe 2017, arXiv 1702.03275), which Keras 3 lacks."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

_LARGEST_RATIO, _LARGEST_SHIFT = 3.0, 5.0  # The final values of r_max and d_max in the paper.


@keras.saving.register_keras_serializable("tf2rl_offpolicy", "BatchRenormalization")
class BatchRenormalization(keras.layers.Layer):
    """Batch norm for ``warmup_steps`` training calls. From then on, its outputs follow the running statistics
    and only its gradients those of the batch.

    ``momentum`` is a batch's share in the running statistics. With ``count``, it is that many layers side by
    side, like ``EnsembleDense``.
    """

    def __init__(
        self, momentum: float, epsilon: float, warmup_steps: int, count: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.momentum, self.epsilon, self.warmup_steps, self.count = momentum, epsilon, warmup_steps, count

    def build(self, input_shape: tuple[int, ...]) -> None:
        moving_shape = (*input_shape[:-2], 1, input_shape[-1])
        learned_shape = (self.count, *moving_shape[-2:]) if self.count else moving_shape
        self.gamma = self.add_weight(learned_shape, "ones", name="gamma")
        self.beta = self.add_weight(learned_shape, "zeros", name="beta")
        self.moving_mean = self.add_weight(moving_shape, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(moving_shape, "ones", trainable=False, name="moving_variance")
        self.steps = self.add_weight((), "zeros", trainable=False, name="steps")

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        weights = (self.gamma, self.beta, self.moving_mean, self.moving_variance)
        gamma, beta, moving_mean, moving_variance = map(tf.convert_to_tensor, weights)
        moving_scale = tf.math.rsqrt(moving_variance + self.epsilon)
        if not (training and self.trainable):
            return (x - moving_mean) * (moving_scale * gamma) + beta

        mean, variance = tf.nn.moments(x, [x.shape.rank - 2], keepdims=True)
        scale, steps = tf.math.rsqrt(variance + self.epsilon), tf.convert_to_tensor(self.steps)
        ratio = tf.clip_by_value(moving_scale / scale, 1 / _LARGEST_RATIO, _LARGEST_RATIO)
        shift = tf.clip_by_value((mean - moving_mean) * moving_scale, -_LARGEST_SHIFT, _LARGEST_SHIFT)
        warm = steps >= self.warmup_steps
        ratio, shift = map(tf.stop_gradient, (tf.where(warm, ratio, 1.0), tf.where(warm, shift, 0.0)))
        self.moving_mean.assign(moving_mean + self.momentum * (mean - moving_mean))
        self.moving_variance.assign(moving_variance + self.momentum * (variance - moving_variance))
        self.steps.assign(steps + 1)
        return (x - mean) * (scale * ratio * gamma) + (shift * gamma + beta)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.count, *input_shape[-2:]) if self.count else input_shape

    def get_config(self) -> dict[str, Any]:
        running = {"momentum": self.momentum, "epsilon": self.epsilon, "warmup_steps": self.warmup_steps}
        return {**super().get_config(), **running, "count": self.count}
