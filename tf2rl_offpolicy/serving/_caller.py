"""Running the acting graph from Python, with a fast way for one observation."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._calls import Call, Feed, compile_function


class Caller:
    """``function`` as a call on arrays, which it casts to the dtypes of ``specs``.

    On one row the time goes into making tensors and dispatching ops, so that row is written in place and XLA
    fuses the ops. Batches do without XLA, which would compile anew for each size.
    """

    def __init__(
        self, function: Callable[..., list[Any]], specs: Sequence[Any], device: str, jit: bool
    ) -> None:
        self._function, self._specs, self._device, self._jit = function, specs, device, jit
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in specs]
        shapes = (tuple(1 if size is None else size for size in spec.shape) for spec in specs)
        self._feed = Feed({str(i): each for i, each in enumerate(zip(shapes, self._dtypes, strict=True))})
        self._slots = [self._feed.arrays[str(i)] for i in range(len(specs))]
        self._lock = threading.Lock()  # Threads share the slots.

    def __call__(self, arrays: Sequence[Any]) -> list[Array]:
        if len(arrays[0]) != 1:
            return self._batch([tf.constant(each) for each in map(np.asarray, arrays, self._dtypes)])
        with self._lock:
            for slot, array in zip(self._slots, arrays, strict=True):
                slot[...] = array
            try:
                return self._row(self._feed.tensors)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                if not self._jit or "XLA" not in error.message:
                    raise
            self._jit = False  # XLA lacks an op of the user's network.
            del self._row
            return self._row(self._feed.tensors)

    @functools.cached_property
    def _batch(self) -> Call:
        return compile_function(self._function, self._specs, self._device)

    @functools.cached_property
    def _row(self) -> Call:
        def function(*tensors: Any) -> list[Any]:
            named = self._feed.unpack(tensors)
            return self._function(*(named[str(i)] for i in range(len(named))))

        return compile_function(function, self._feed.specs, self._device, jit=self._jit)
