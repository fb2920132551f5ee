"""Calling a traced function with little overhead, and naming the device that it runs on.

With small networks a training step is mostly dispatch: ``tf.function`` spends several times longer on its
arguments than the step takes to run. On the CPU, the traced function goes straight to the eager runtime.
"""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks import _compile_cache
from tf2rl_offpolicy.networks._foreign_names import CUDA
from tf2rl_offpolicy.networks._products import with_fast_products
from tf2rl_offpolicy.networks._tensorflow_private import (
    CPU,
    Traced,
    direct_call,
    direct_reader,
    require_unforked,
)

Call = Callable[[list[tf.Tensor]], list[Array]]

_ALIGNMENT = 64  # Bytes. TensorFlow shares only memory that is aligned like its own.


def _kind_and_number(device: str) -> tuple[str, str]:
    kind, _, number = device.lower().removeprefix("/").removeprefix("device:").partition(":")
    return kind, number


def names_cpu(device: str) -> bool:
    """Whether a user's ``device`` is the CPU. Unlike ``resolve_device``, this does not start TensorFlow's runtime."""
    return _kind_and_number(device) in (("cpu", ""), ("cpu", "0"))


def resolve_device(device: str) -> str:
    """TensorFlow's full name for ``"auto"``, ``"cpu"``, ``"gpu"``, ``"cuda:1"``, ``"/GPU:1"`` and the like."""
    _compile_cache.start()
    if names_cpu(device):
        _let_gpu_memory_grow()
        return CPU
    kind, number = _kind_and_number(device)
    if kind == "xla_cpu" and (others := tf.config.list_logical_devices("XLA_CPU")):
        return others[0].name  # A device with memory of its own, which tests use in a GPU's place.
    gpus = tf.config.list_logical_devices("GPU")
    if kind == "auto" and not gpus:
        return CPU
    if kind not in ("auto", "gpu", CUDA) or not (number or "0").isdigit():
        raise UsageError(f"device must be 'auto', 'cpu', 'gpu' or 'gpu:N', but is {device!r}.")
    if kind == CUDA and not gpus:
        warnings.warn(f"device is {device!r}, but TensorFlow finds no GPU. Using the CPU.", stacklevel=2)
        return CPU
    if int(number or 0) >= len(gpus):
        raise UsageError(f"device is {device!r}, but TensorFlow finds {len(gpus)} GPUs. Use device='auto'.")
    return gpus[int(number or 0)].name


def _let_gpu_memory_grow() -> None:
    """Have TensorFlow take a GPU's memory only as it needs it. By default it takes nearly all with its first op."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # The runtime has started, or a limit is set.
            tf.config.experimental.set_memory_growth(gpu, True)


def is_cpu(device: str) -> bool:
    return device == CPU


def trace(function: Callable[..., Any], specs: Sequence[tf.TensorSpec], jit: bool = False) -> Traced:
    """``function`` as a graph. AutoGraph is off: it takes seconds, and does not reach into Keras layers anyway."""
    return tf.function(function, jit_compile=jit, autograph=False).get_concrete_function(*specs)


def compile_function(
    function: Callable[..., list[tf.Tensor]],
    specs: Sequence[tf.TensorSpec],
    device: str,
    *,
    jit: bool = False,
    eager: bool = False,
) -> Call:
    """``function``, traced once, as a call from a list of tensors to a list of arrays."""
    require_unforked()
    if not (eager or tf.config.functions_run_eagerly()):
        with tf.device(device):
            function = trace(with_fast_products(function) if jit and is_cpu(device) else function, specs, jit)
        if is_cpu(device) and (direct := direct_call(function, jit)):
            return direct

    def public(tensors: list[tf.Tensor]) -> list[Array]:
        require_unforked()
        with tf.device(device):
            return [result.numpy() for result in function(*tensors)]

    return public


def reader(variables: Sequence[tf.Variable]) -> Callable[[], list[Array]]:
    """A call that gives the values of variables on the CPU. The arrays may share their memory, so keep none."""
    return direct_reader(variables) or (lambda: [np.asarray(variable.numpy()) for variable in variables])


class Feed:
    """Named arrays that go into a compiled call as a few tensors, one per dtype.

    Making a tensor costs ten times what filling a small array does. So on the CPU, the same tensors serve every
    call, and share their memory with the arrays. Any other device needs new ones for each call, because
    TensorFlow copies a tensor to a device once and then keeps using that copy.
    """

    def __init__(self, layout: Mapping[str, tuple[tuple[int, ...], DTypeLike]], device: str) -> None:
        self.arrays: dict[str, Array] = {}
        self._flat: list[Array] = []
        self._groups: dict[np.dtype[Any], dict[str, tuple[int, ...]]] = {}
        for name, (shape, dtype) in layout.items():
            self._groups.setdefault(np.dtype(dtype), {})[name] = shape
        for dtype, shapes in self._groups.items():
            ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
            raw = np.zeros(ends[-1] * dtype.itemsize + _ALIGNMENT, np.uint8)
            start = -raw.ctypes.data % _ALIGNMENT
            flat = raw[start : start + ends[-1] * dtype.itemsize].view(dtype)
            self._flat.append(flat)
            for (name, shape), part in zip(shapes.items(), np.split(flat, ends[:-1]), strict=True):
                self.arrays[name] = part.reshape(shape)
        self.specs = [tf.TensorSpec(flat.shape, flat.dtype) for flat in self._flat]
        self._shared: list[tf.Tensor] | None = None
        if is_cpu(device):
            self._shared = [tf.experimental.dlpack.from_dlpack(flat.__dlpack__()) for flat in self._flat]

    def tensors(self) -> list[tf.Tensor]:
        """The arrays' present values."""
        return self._shared or [tf.constant(flat) for flat in self._flat]

    def unpack(self, tensors: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Inside a traced function: the named tensors."""
        named: dict[str, tf.Tensor] = {}
        for tensor, shapes in zip(tensors, self._groups.values(), strict=True):
            named.update(zip(shapes, unflatten(tensor, list(shapes.values())), strict=True))
        return named


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def unflatten(flat: tf.Tensor, shapes: Sequence[Sequence[int]]) -> list[tf.Tensor]:
    parts = tf.split(flat, [math.prod(shape) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]
