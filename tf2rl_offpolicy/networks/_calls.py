"""Calling a traced function with little overhead, through TensorFlow's private API where that still works.

With small networks a training step is mostly dispatch: ``tf.function`` spends several times longer on its
arguments than the step takes to run. On the CPU we hand the traced function straight to the eager runtime.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._graph_digest import graph_digest
from tf2rl_offpolicy.networks._products import fast_products

Call = Callable[[list[Any]], list[Array]]

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
_ALIGNMENT = 64  # Bytes. TensorFlow shares only memory that is aligned like its own.


_forked = False  # Whether this process is a fork of one in which TensorFlow had started its threads.
_compiled_names: dict[str, str] = {}  # The functions that XLA has compiled, by the digest of their graph.


def _note_fork() -> None:
    global _forked
    from tensorflow.python.eager import context

    _forked = bool(getattr(context.context_safe(), "_initialized", False))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_forked() -> bool:
    """Whether TensorFlow would hang here. A fork keeps none of the threads that it hands its work to."""
    return _forked


def require_unforked() -> None:
    if _forked:
        raise UsageError(
            "This process was forked after TensorFlow had started, and would hang. Start processes with spawn, "
            "as in multiprocessing.get_context('spawn').Pool(), and load the model in them."
        )


def _kind_and_number(device: str) -> tuple[str, str]:
    kind, _, number = device.lower().removeprefix("/").removeprefix("device:").partition(":")
    return kind, number


def names_cpu(device: str) -> bool:
    """Whether a user's ``device`` is the CPU. Unlike ``resolve_device``, this does not start TensorFlow's runtime."""
    return _kind_and_number(device) in (("cpu", ""), ("cpu", "0"))


def resolve_device(device: str) -> str:
    """TensorFlow's full name for ``"auto"``, ``"cpu"``, ``"gpu"``, ``"cuda:1"``, ``"/GPU:1"`` and the like."""
    if names_cpu(device):
        _spare_gpus()
        return CPU
    kind, number = _kind_and_number(device)
    if kind == "xla_cpu" and (others := tf.config.list_logical_devices("XLA_CPU")):
        return others[0].name  # It has memory of its own, so tests use it in a GPU's place.
    gpus = tf.config.list_logical_devices("GPU")
    if kind == "auto" and not gpus:
        return CPU
    if kind not in ("auto", "gpu", "cuda") or not (number or "0").isdigit():
        raise UsageError(f"device must be 'auto', 'cpu', 'gpu' or 'gpu:N', but is {device!r}.")
    if kind == "cuda" and not gpus:  # Scripts for Stable-Baselines3 count on this.
        warnings.warn(f"device is {device!r}, but TensorFlow finds no GPU. Using the CPU.", stacklevel=2)
        return CPU
    if int(number or 0) >= len(gpus):
        raise UsageError(f"device is {device!r}, but TensorFlow finds {len(gpus)} GPUs. Use device='auto'.")
    return gpus[int(number or 0)].name


def _spare_gpus() -> None:
    """Have TensorFlow take a GPU's memory only as it needs it. By default it takes nearly all with its first op."""
    for gpu in tf.config.list_physical_devices("GPU"):
        with contextlib.suppress(RuntimeError, ValueError):  # It has started already, or the user has chosen.
            tf.config.experimental.set_memory_growth(gpu, True)


def is_cpu(device: str) -> bool:
    return device == CPU


def _reused_name(traced: Any) -> str:
    """The name of the first function in this process that computed what ``traced`` does.

    XLA keeps all that it has ever compiled, under the function's name. So a new model calls the function of an
    earlier one of its shape, on its own variables. That takes no further memory, and no time to compile.
    """
    from tensorflow.python.eager import context

    runtime, graph_def = context.context(), traced.graph.as_graph_def(add_shapes=True)
    digest = graph_digest(
        graph_def, *([each.name for each in part] for part in (traced.inputs, traced.outputs))
    )
    if digest not in _compiled_names:
        for function in (*graph_def.library.function, traced.function_def):  # They now outlast ``traced``.
            runtime.add_function_def(runtime.get_function_def(function.signature.name))
        _compiled_names[digest] = traced.name
    return _compiled_names[digest]


def _direct(traced: Any, jit: bool) -> Call:
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context, core

    runtime = context.context()
    runtime.ensure_initialized()
    execute, handle = pywrap_tfe.TFE_Py_Execute, runtime._handle
    name = _reused_name(traced) if jit else traced.name
    captured, count, failure = list(traced.captured_inputs), len(traced.outputs), core._NotOkStatusException

    def call(tensors: list[Any], _keep_registered: Any = traced) -> list[Array]:
        require_unforked()
        try:
            return [
                result._numpy()
                for result in execute(handle, CPU, name, tensors + captured, None, count) or ()
            ]
        except failure as error:
            raise core._status_to_exception(error) from None

    return call


def _public(function: Any, device: str) -> Call:
    def call(tensors: list[Any]) -> list[Array]:
        require_unforked()
        with tf.device(device):
            return [result.numpy() for result in function(*tensors)]

    return call


_direct_works: bool | None = None


def _can_call_directly() -> bool:
    """Whether the private entry point still behaves as it did, tried once on a function with a known result."""
    global _direct_works
    if _direct_works is None:
        try:
            with tf.device(CPU):
                held, given = tf.Variable(2.0), tf.constant(3.0)
                traced = trace(lambda x: [x - held], [given])
                _direct_works = _direct(traced, jit=True)([given]) == [1.0]
        except (ImportError, AttributeError, TypeError):
            _direct_works = False
    return _direct_works


def trace(function: Callable[..., Any], specs: Sequence[Any], jit: bool = False) -> Any:
    """Without AutoGraph, which takes seconds and does not reach into Keras layers anyway."""
    return tf.function(function, jit_compile=jit, autograph=False).get_concrete_function(*specs)


def compile_function(
    function: Callable[..., list[Any]],
    specs: Sequence[Any],
    device: str,
    *,
    jit: bool = False,
    eager: bool = False,
) -> Call:
    """``function``, traced once, as a call from a list of tensors to a list of arrays."""
    require_unforked()
    if eager or tf.config.functions_run_eagerly():
        return _public(function, device)
    with tf.device(device):
        traced = trace(fast_products()(function) if jit and is_cpu(device) else function, specs, jit)
    return _direct(traced, jit) if is_cpu(device) and _can_call_directly() else _public(traced, device)


def reader(variables: Sequence[Any]) -> Callable[[], list[Array]]:
    """A call that gives the values of variables on the CPU, to be read and dropped: they may share memory."""

    def public() -> list[Array]:
        return [np.asarray(variable.numpy()) for variable in variables]

    if not variables or _forked or not _can_call_directly():
        return public
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context, core

    runtime, handles, count = context.context()._handle, [each.handle for each in variables], len(variables)
    attributes = ("N", count, "dtypes", [each.dtype.as_datatype_enum for each in variables])
    arguments = (runtime, CPU, "_ReadVariablesOp", handles, attributes, count)

    def direct() -> list[Array]:
        # Wrapping the op in a function, as the runtime does, is a third of the cost. All threads share the switch.
        if threading.active_count() > 1:
            return [each._numpy() for each in pywrap_tfe.TFE_Py_Execute(*arguments)]
        try:
            pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(runtime, False)
            return [each._numpy() for each in pywrap_tfe.TFE_Py_Execute(*arguments)]
        finally:
            pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(runtime, True)

    try:
        direct()
    except (AttributeError, TypeError, core._NotOkStatusException):
        return public
    return direct


class Feed:
    """Named arrays that go into a compiled call as a few tensors, one per dtype.

    Making a tensor costs ten times what filling a small array does. So on the CPU, the same tensors serve every
    call, and share their memory with the arrays. Any other device needs new ones for each call, because
    TensorFlow copies a tensor to a device once and then keeps using that copy.
    """

    def __init__(self, layout: Mapping[str, tuple[tuple[int, ...], Any]], device: str) -> None:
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
        self._shared: list[Any] | None = None
        if is_cpu(device):
            self._shared = [tf.experimental.dlpack.from_dlpack(flat.__dlpack__()) for flat in self._flat]

    def tensors(self) -> list[Any]:
        """The arrays' present values."""
        return self._shared or [tf.constant(flat) for flat in self._flat]

    def unpack(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """Inside a traced function: the named tensors."""
        named: dict[str, Any] = {}
        for tensor, shapes in zip(tensors, self._groups.values(), strict=True):
            named.update(zip(shapes, unflatten(tensor, list(shapes.values())), strict=True))
        return named


def flatten(tensors: Sequence[Any]) -> Any:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def unflatten(flat: Any, shapes: Sequence[Sequence[int]]) -> list[Any]:
    parts = tf.split(flat, [math.prod(shape) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]
