"""Calling tensor code on arrays, with a fast way for the acting graph on a few observations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._calls import Call, compile_function, is_cpu, reader
from tf2rl_offpolicy.networks._tensorflow_private import is_forked
from tf2rl_offpolicy.serving._acting import Acting, TensorFunction
from tf2rl_offpolicy.serving._graph_file import graphs_of
from tf2rl_offpolicy.serving._numpy_graph import in_numpy

FEW_ROWS = 32  # Up to this many observations, NumPy is faster than TensorFlow.


class Caller:
    """``function``, traced on first use, as a call on arrays, which it casts to the dtypes of ``specs``."""

    def __init__(self, function: TensorFunction, specs: Sequence[tf.TensorSpec], device: str) -> None:
        self._function, self._specs, self._device = function, specs, device
        self._dtypes = [np.dtype(spec.dtype.as_numpy_dtype) for spec in specs]

    def __call__(self, arrays: Sequence[Any]) -> list[Array]:
        return self._compiled([tf.constant(each) for each in map(np.asarray, arrays, self._dtypes)])

    @functools.cached_property
    def _compiled(self) -> Call:
        return compile_function(self._function, self._specs, self._device)


class ActingCaller(Caller):
    """The acting graph's ``greedy`` or ``sample``, on the weights as they are at each call."""

    def __init__(self, acting: Acting, name: str) -> None:
        function = acting.greedy if name == "greedy" else acting.sample
        specs = acting.specs if name == "greedy" else acting.sample_specs
        super().__init__(lambda *inputs: function(*acting.variables, *inputs), specs, acting.device)
        self._acting, self._name = acting, name

    def __call__(self, arrays: Sequence[Any]) -> list[Array]:
        if (0 < len(arrays[0]) <= FEW_ROWS or is_forked()) and (run := self._in_numpy):
            weights = self._acting.frozen_weights or self._weights()
            return run([*weights, *map(np.asarray, arrays, self._dtypes)])
        return super().__call__(arrays)

    @functools.cached_property
    def _weights(self) -> Callable[[], list[Array]]:
        return reader(self._acting.variables)

    @functools.cached_property
    def _in_numpy(self) -> Callable[[Sequence[Array]], list[Array]] | None:
        if not is_cpu(self._device) or tf.config.functions_run_eagerly():
            return None
        try:
            return in_numpy(graphs_of(self._acting)[self._name])
        except UsageError:  # The graph has ops with state, which only TensorFlow can run.
            return None
