"""Several discrete choices at once, as one row of numbers: the first choice's values, then the second's, and so on.

So a network has as many outputs as the choices' sizes add up to, and not as many as their product.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array


class Choices:
    """A *table* is [batch, total], with an entry for each value of each choice. ``chosen`` is [batch, choices]."""

    def __init__(self, sizes: Sequence[int] | Array) -> None:
        self.sizes = np.asarray(sizes)
        self.count, self.total = len(self.sizes), int(self.sizes.sum())
        self._firsts = self.sizes.cumsum() - self.sizes
        # Neighbours of one size are worked on together. Each run is a number of choices, and their size.
        self._runs = [(len(list(run)), size) for size, run in itertools.groupby(self.sizes.tolist())]

    # Tensor code.

    def _by_run(self, table: tf.Tensor) -> list[tf.Tensor]:
        """[batch, choices of the run, size] for each run."""
        pieces = tf.split(table, [count * size for count, size in self._runs], 1)
        return [tf.reshape(piece, [-1, *run]) for piece, run in zip(pieces, self._runs, strict=True)]

    def _columns_by_run(self, per_choice: tf.Tensor) -> list[tf.Tensor]:
        """[batch, choices of the run] for each run, in float32."""
        return tf.split(tf.cast(per_choice, tf.float32), [count for count, _ in self._runs], 1)

    def _table(self, by_run: Sequence[tf.Tensor]) -> tf.Tensor:
        pairs = zip(by_run, self._runs, strict=True)
        return tf.concat([tf.reshape(piece, [-1, count * size]) for piece, (count, size) in pairs], 1)

    def best(self, table: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.argmax(run, 2) for run in self._by_run(table)], 1)

    def sums(self, table: tf.Tensor) -> tf.Tensor:
        """[batch, choices]."""
        return tf.concat([tf.reduce_sum(run, 2) for run in self._by_run(table)], 1)

    def one_hot(self, chosen: tf.Tensor) -> tf.Tensor:
        pairs = zip(self._columns_by_run(chosen), self._runs, strict=True)
        return self._table([tf.one_hot(tf.cast(columns, tf.int32), size) for columns, (_, size) in pairs])

    def softmax(self, logits: tf.Tensor) -> tf.Tensor:
        return self._table([tf.nn.softmax(run) for run in self._by_run(logits)])

    def log_softmax(self, logits: tf.Tensor) -> tf.Tensor:
        return self._table([tf.nn.log_softmax(run) for run in self._by_run(logits)])

    def shares(self, weights: tf.Tensor) -> tf.Tensor:
        """Each entry's share of its choice's sum."""
        return self._table([run / tf.reduce_sum(run, 2, keepdims=True) for run in self._by_run(weights)])

    def or_all(self, legal: tf.Tensor) -> tf.Tensor:
        """A table of ones and zeros, with ones throughout each choice that has none."""
        return self._table([run + (1 - tf.reduce_max(run, 2, keepdims=True)) for run in self._by_run(legal)])

    def replaced(self, one_hot: tf.Tensor, entry: tf.Tensor) -> tf.Tensor:
        """``one_hot``, with one choice changed to the value that the table ``entry`` marks by its only 1."""
        pairs = zip(self._by_run(one_hot), self._by_run(entry), strict=True)
        return self._table([old * (1 - tf.reduce_sum(new, 2, keepdims=True)) + new for old, new in pairs])

    def pick(self, weights: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
        """Values in proportion to ``weights``. With ``uniform`` [batch, choices] in (0, 1], none has weight 0."""
        chosen = []
        for run, numbers in zip(self._by_run(weights), self._columns_by_run(uniform), strict=True):
            sums = tf.cumsum(run, 2)
            chosen.append(tf.reduce_sum(tf.cast(sums < numbers[:, :, None] * sums[:, :, -1:], tf.float32), 2))
        return tf.cast(tf.concat(chosen, 1), tf.int64)

    # The same in NumPy.

    def _arrays_by_run(self, table: Array) -> list[Array]:
        pieces = np.split(table, np.cumsum([count * size for count, size in self._runs[:-1]], dtype=int), 1)
        return [piece.reshape(len(table), *run) for piece, run in zip(pieces, self._runs, strict=True)]

    def best_array(self, table: Array) -> Array:
        return np.concatenate([run.argmax(2) for run in self._arrays_by_run(table)], 1)

    def or_all_array(self, legal: Array) -> Array:
        return legal | ~np.logical_or.reduceat(legal, self._firsts, 1).repeat(self.sizes, 1)

    def pick_array(self, weights: Array, rng: np.random.Generator) -> Array:
        chosen = []
        for run in self._arrays_by_run(weights):
            sums = run.cumsum(2)
            chosen.append((sums < (1 - rng.random((*run.shape[:2], 1))) * sums[:, :, -1:]).sum(2))
        return np.concatenate(chosen, 1)

    def entries_array(self, table: Array, chosen: Array) -> Array:
        """The entry of each chosen value: [batch, choices]."""
        return np.take_along_axis(table, chosen.reshape(len(table), -1).astype(np.intp) + self._firsts, 1)
