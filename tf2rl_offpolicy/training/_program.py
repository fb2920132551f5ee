"""The compiled step: K updates, then the next action from the new weights, in one call.

Everything that varies goes in through a ``Feed`` and comes back in one float32 vector, so nothing retraces and
a call converts no tensors.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._base import Algorithm, GradientStep, Occasional
from tf2rl_offpolicy.exploration._explorer import Query
from tf2rl_offpolicy.networks._calls import Feed, compile_function, flatten, is_cpu, unflatten
from tf2rl_offpolicy.networks._keras_private import layers_in
from tf2rl_offpolicy.replay._views import Batch

_SPLIT = 1 << 24  # float32 holds whole numbers up to here, so the update count travels as two.


def wants_xla(algorithm: Algorithm) -> bool:
    """XLA, except for convolutions on a CPU, where TensorFlow's own kernels are faster.

    The rule looks at the networks and never at a clock, because a resumed run must compute the same way.
    """
    if algorithm.config.jit_compile != "auto":
        return bool(algorithm.config.jit_compile)
    layers = (layer for model in algorithm.networks.values() for layer in layers_in(model))
    return not (is_cpu(algorithm.device) and any(isinstance(layer, keras.layers.Conv2D) for layer in layers))


def means(names: Sequence[str], summary: Array) -> dict[str, float]:
    """The metrics that were computed. A summary has each one's sums by sample, then each one's count."""
    sums = summary[: -len(names)].reshape(len(names), -1).mean(1, dtype=np.float64).tolist()
    counts = summary[-len(names) :].tolist()
    return {name: total / count for name, total, count in zip(names, sums, counts, strict=True) if count}


class Program:
    """``updates`` updates on batches of ``batch_size``, then ``algorithm.act`` for ``envs`` observations.

    Either count may be 0. A ``weighted`` program takes importance weights, and returns TD errors.
    """

    def __init__(
        self, algorithm: Algorithm, updates: int, batch_size: int, envs: int, weighted: bool
    ) -> None:
        self._algorithm, self.updates = algorithm, updates
        self._batch_size, self._weighted = batch_size, weighted
        inputs, rows = algorithm.policy.inputs, updates * batch_size
        self._noise_shapes = algorithm.noise_shapes(batch_size)

        def leaves(name: str, count: int) -> dict[str, Any]:
            parts = enumerate(zip(inputs.shapes, inputs.dtypes, strict=True))
            return {f"{name}{i}": ((count, *shape), dtype) for i, (shape, dtype) in parts}

        layout = leaves("current", envs)
        if act_noise := algorithm.act_noise_shape(envs):
            layout["act_noise"] = (act_noise, np.float32)
        self._current = [f"current{i}" for i in range(len(inputs.shapes))]
        self._batched: list[str] = []  # In the order of a flattened `Batch`.
        if updates:
            batched = {
                **leaves("observation", rows),
                "action": ((rows, *algorithm.actions.shape), np.float32),
                "reward": ((rows,), np.float32),
                "discount": ((rows,), np.float32),
                **leaves("next_observation", rows),
                **({"weight": ((rows,), np.float32)} if weighted else {}),
            }
            self._batched = list(batched)
            layout.update(batched, scalars=((2 + len(algorithm.optimizers),), np.float32))
            if self._noise_shapes:
                layout["noise"] = ((updates, sum(map(math.prod, self._noise_shapes.values()))), np.float32)
        self._feed = Feed(layout, algorithm.device)
        arrays = self._feed.arrays
        self._current_arrays = [arrays[name] for name in self._current]
        self._batch_arrays = [arrays[name] for name in self._batched]
        self._act_noise, self._noise, self._scalars = map(arrays.get, ("act_noise", "noise", "scalars"))

        self._summary_end = (batch_size + 1) * len(algorithm.logged_names) if updates else 0
        self._errors_end = self._summary_end + (rows if weighted else 0)
        self._envs = envs
        self.computes_every_metric = True  # In every update. It is known once the program is traced.
        self.jit = wants_xla(algorithm) and not algorithm.config.run_eagerly
        self._call = self._compile()
        self._has_run = False

    @property
    def mode(self) -> str:
        if self._algorithm.config.run_eagerly:
            return "eagerly"
        return "with XLA" if self.jit else "as a graph"

    def _compile(self) -> Any:
        eager = self._algorithm.config.run_eagerly
        return compile_function(
            self._compute, self._feed.specs, self._algorithm.device, jit=self.jit, eager=eager
        )

    # Tensor code.

    def _compute(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        named = self._feed.unpack(tensors)
        results = self._all_updates(named) if self.updates else []
        if self._envs:
            results.append(
                self._algorithm.act([named[name] for name in self._current], named.get("act_noise"))
            )
        return [flatten(results)]

    def _all_updates(self, named: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        fields = [named[name] for name in self._batched]
        if self.updates == 1:
            summary, errors = self._one_update(named, fields, 0)
            return [summary, errors] if self._weighted else [summary]

        stacked = [tf.reshape(field, [self.updates, self._batch_size, *field.shape[1:]]) for field in fields]

        def body(
            i: tf.Tensor, total: tf.Tensor, all_errors: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            summary, errors = self._one_update(named, [field[i] for field in stacked], i)
            return i + 1, total + summary, all_errors.write(i, errors) if self._weighted else all_errors

        errors = (
            tf.TensorArray(tf.float32, self.updates, element_shape=[self._batch_size])
            if self._weighted
            else tf.zeros(())
        )
        start = (tf.constant(0), tf.zeros([self._summary_end]), errors)
        _, summary, errors = tf.while_loop(lambda i, *_: i < self.updates, body, start, parallel_iterations=1)
        return [summary, errors.stack()] if self._weighted else [summary]

    def _one_update(
        self, named: dict[str, tf.Tensor], fields: list[tf.Tensor], i: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Update ``i`` of the call. Returns its summary, as ``means`` reads it, and its TD errors, [batch]."""
        algorithm, count, rest = self._algorithm, len(self._current), iter(fields)
        observation = tuple(itertools.islice(rest, count))
        action, reward, discount = itertools.islice(rest, 3)
        action = action if algorithm.actions.box_size else tf.cast(action, tf.int32)
        batch = Batch(
            observation, action, reward, discount, tuple(itertools.islice(rest, count)), next(rest, None)
        )

        high, low, *rates = tf.unstack(named["scalars"])
        number = tf.cast(high, tf.int64) * _SPLIT + tf.cast(low, tf.int64) + tf.cast(i, tf.int64) + 1
        noise = unflatten(named["noise"][i], list(self._noise_shapes.values())) if self._noise_shapes else []
        step = GradientStep(
            self._batch_size,
            number,
            dict(zip(algorithm.optimizers, rates, strict=True)),
            dict(zip(self._noise_shapes, noise, strict=True)),
        )

        metrics, errors = algorithm.update(batch, step)
        assert metrics.keys() <= set(algorithm.logged_names), f"metric_names lacks one of {list(metrics)}"
        metrics = {**metrics, "td_error": tf.abs(errors)}
        found = [metrics.get(name, Occasional(0.0, 0.0)) for name in algorithm.logged_names]
        self.computes_every_metric &= not any(isinstance(each, Occasional) for each in found)
        values, ran = zip(
            *(each if isinstance(each, Occasional) else (each, 1.0) for each in found), strict=True
        )
        return tf.concat(
            [*(tf.broadcast_to(each, [self._batch_size]) for each in values), tf.stack(ran)], 0
        ), errors

    # Host code.

    def load_batch(self, batch: Batch, done: int, rates: Sequence[float], rng: np.random.Generator) -> None:
        """``done`` is the number of updates so far."""
        fields = (
            *batch.observation,
            batch.action,
            batch.reward,
            batch.discount,
            *batch.next_observation,
            batch.weight,
        )
        for array, field in zip(self._batch_arrays, fields, strict=False):
            array[...] = field
        self._scalars[:] = (done // _SPLIT, done % _SPLIT, *rates)  # type: ignore[index]
        if self._noise is not None:
            rng.standard_normal(dtype=np.float32, out=self._noise)

    def load_query(self, query: Query) -> None:
        for array, part in zip(self._current_arrays, query.inputs, strict=False):
            array[...] = part
        if self._act_noise is not None:
            self._act_noise[...] = query.noise

    def run(self) -> Array:
        """The result, for ``summary``, ``errors`` and ``output`` to read."""
        if not self._has_run:
            self._has_run = True
            try:
                return self._call(self._feed.tensors())[0]
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                if not self.jit or self._algorithm.config.jit_compile != "auto" or "XLA" not in error.message:
                    raise
                warnings.warn(
                    "XLA cannot compile an op of the network, so training goes on without it.", stacklevel=2
                )
                self.jit = False
                self._call = self._compile()
        return self._call(self._feed.tensors())[0]

    def summary(self, result: Array) -> Array:
        """For ``means``. The summaries of calls with one batch size may be added up."""
        return result[: self._summary_end]

    def errors(self, result: Array) -> Array:
        """The TD errors, [updates × batch]. Only a weighted program returns them."""
        return result[self._summary_end : self._errors_end]

    def output(self, result: Array) -> Array:
        """What ``Algorithm.act`` gave, [envs, numbers]."""
        return result[self._errors_end :].reshape(self._envs, -1)
