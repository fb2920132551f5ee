"""The small networks of an estimate, and their training. They always run on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._calls import compile_function
from tf2rl_offpolicy.networks._tensorflow_private import CPU

WIDTH = 64
_BATCH, _CHUNK = 256, 100  # Rows in an update, and updates in a compiled call.
_RATE = 3e-3  # At first. It falls to 0.
_ROWS_AT_ONCE = 8192


class Networks:
    """``count`` networks side by side, each with two hidden layers. Their inputs are those of ``Moments.inputs``."""

    def __init__(self, count: int, numbers: int, ids: int, outputs: int, rng: np.random.Generator) -> None:
        def weight(*shape: int, scale: float = 0.0) -> keras.Variable:
            return keras.Variable((scale * rng.normal(size=shape)).astype(np.float32), autocast=False)

        self.count, self._has_ids = count, ids > 0
        with tf.device(CPU):
            self.variables = [
                weight(numbers, count * WIDTH, scale=1 / math.sqrt(numbers + 1)),
                weight(max(ids, 1), count * WIDTH, scale=0.1),
                weight(count * WIDTH, scale=0.5),
                weight(count, WIDTH, WIDTH, scale=1 / math.sqrt(WIDTH)),
                weight(count, 1, WIDTH),
                weight(count, WIDTH, outputs, scale=0.01),
                weight(count, 1, outputs),
            ]

    def __call__(
        self, numbers: tf.Tensor, ids: tf.Tensor, weights: Sequence[tf.Tensor] | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The outputs, [count, batch, outputs], and the last hidden layer, [count, batch, WIDTH]."""
        first, embedding, first_bias, second, second_bias, head, head_bias = map(
            tf.convert_to_tensor, weights or [each.value for each in self.variables]
        )
        x = tf.matmul(numbers, first) + first_bias
        if self._has_ids:
            x += tf.reduce_sum(tf.gather(embedding, ids), 1)
        x = tf.transpose(tf.reshape(x, [-1, self.count, WIDTH]), [1, 0, 2])
        # Normalising keeps values bounded far from the data.
        x = tf.nn.relu(x * tf.math.rsqrt(tf.reduce_mean(x * x, 2, keepdims=True) + 1e-6))
        x = tf.nn.relu(tf.matmul(x, second) + second_bias)
        return tf.matmul(x, head) + head_bias, x

    def evaluate(self, numbers: Array, ids: Array) -> tuple[Array, Array]:
        """``__call__`` for arrays of any length."""
        with tf.device(CPU):
            parts = [
                self(numbers[start : start + _ROWS_AT_ONCE], ids[start : start + _ROWS_AT_ONCE])
                for start in range(0, len(numbers), _ROWS_AT_ONCE)
            ]
        return np.concatenate([each[0] for each in parts], 1), np.concatenate([each[1] for each in parts], 1)

    def train(
        self,
        loss: Callable[..., tf.Tensor],
        batch_of: Callable[[Array], Sequence[Array]],
        rows: int,
        updates: int,
        rng: np.random.Generator,
        after_update: Callable[[], None] = lambda: None,
    ) -> None:
        """Minimise ``loss(*batch_of(some of the rows))``."""
        with tf.device(CPU):
            optimizer = Adam(self.variables)

        def chunk(rate: tf.Tensor, *fields: tf.Tensor) -> list[tf.Tensor]:
            def update(i: tf.Tensor) -> list[tf.Tensor]:
                with optimizer.tape() as tape:
                    value = loss(*(field[i] for field in fields))
                optimizer.minimize(value, tape, rate)
                after_update()
                return [i + 1]

            return tf.while_loop(lambda i: i < _CHUNK, update, [tf.constant(0)], parallel_iterations=1)

        call = None
        for done in range(0, updates, _CHUNK):
            arrays = [
                np.float32(_RATE * (1 - done / updates)),
                *batch_of(rng.integers(rows, size=(_CHUNK, _BATCH))),
            ]
            with tf.device(CPU):
                tensors = [tf.constant(each) for each in arrays]
            call = call or compile_function(
                chunk, list(map(tf.TensorSpec.from_tensor, tensors)), CPU, jit=True
            )
            call(tensors)
