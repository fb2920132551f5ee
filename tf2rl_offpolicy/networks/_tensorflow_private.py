"""Every use of TensorFlow's private API. Each function says what happens once that API has changed."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks import _compile_cache
from tf2rl_offpolicy.networks._graph_digest import graph_digest

Traced: TypeAlias = tf.types.experimental.ConcreteFunction

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
_API_CHANGED = (ImportError, AttributeError, TypeError)


@dataclasses.dataclass
class _Function:
    """A function that TensorFlow's runtime knows."""

    name: str | bytes
    cache_key: str | None  # What identifies it in the compile cache, until XLA has its code.


_forked = False
_xla_functions: dict[str, _Function] = {}  # By the digest of their graph.
_replaced_graph: contextvars.ContextVar[tf.Graph | None] = contextvars.ContextVar("graph", default=None)


def _note_fork() -> None:
    global _forked
    with contextlib.suppress(*_API_CHANGED):
        from tensorflow.python.eager import context

        _forked = context.context_safe()._initialized


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_forked() -> bool:
    """Whether this process is a fork that has lost TensorFlow's running threads. False if the API has changed."""
    return _forked


def require_unforked() -> None:
    if _forked:
        raise UsageError(
            "This process was forked after TensorFlow had started, and would hang. Start processes with spawn, "
            "as in multiprocessing.get_context('spawn').Pool(), and load the model in them."
        )


def direct_call(traced: Traced, jit: bool) -> Callable[..., list[Array]] | None:
    """A call of ``traced`` that goes straight to the eager runtime on the CPU. None if the API has changed."""
    return _direct_call(traced, jit) if _direct_calls_work() else None


@functools.cache
def _direct_calls_work() -> bool:
    """A trial on a function with a known result."""
    try:
        with tf.device(CPU):
            two, three = tf.Variable(2.0), tf.constant(3.0)
            traced = tf.function(lambda x: [x - two], autograph=False).get_concrete_function(three)
            return _direct_call(traced, jit=True)([three]) == [1.0]
    except _API_CHANGED:
        return False


def _direct_call(traced: Traced, jit: bool) -> Callable[..., list[Array]]:
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context, core

    runtime = context.context()
    runtime.ensure_initialized()
    execute, handle = pywrap_tfe.TFE_Py_Execute, runtime._handle
    failure, public_error = core._NotOkStatusException, core._status_to_exception
    function = _shared_function(runtime, traced) if jit else _Function(traced.name, None)
    captured, count = list(traced.captured_inputs), len(traced.outputs)

    def call(tensors: list[tf.Tensor], _keep_registered: Traced = traced) -> list[Array]:
        require_unforked()
        if function.cache_key:
            return _first_call(runtime, function, lambda: call(tensors))
        try:
            results = execute(handle, CPU, function.name, tensors + captured, None, count)
            return [result._numpy() for result in results or ()]
        except failure as error:
            raise public_error(error) from None

    return call


def _shared_function(runtime: Any, traced: Traced) -> _Function:
    """The first function in this process that computed what ``traced`` does.

    XLA keeps all that it has ever compiled, under the function's name. So a new model calls the function of an
    earlier model of its shape, on its own variables, which takes no further memory and no time to compile.
    """
    graph_def = traced.graph.as_graph_def(add_shapes=True)
    digest = graph_digest(graph_def, [tensor.name for tensor in (*traced.inputs, *traced.outputs)])
    if digest not in _xla_functions:
        for function in (*graph_def.library.function, traced.function_def):  # Registered to outlast `traced`.
            runtime.add_function_def(runtime.get_function_def(function.signature.name))
        _xla_functions[digest] = _Function(traced.name, f"{digest} {traced.name!r}")
    return _xla_functions[digest]


def _first_call(runtime: Any, function: _Function, call: Callable[[], list[Array]]) -> list[Array]:
    """The call in which XLA compiles ``function``, or takes its code from the compile cache."""
    key, function.cache_key = function.cache_key, None
    with _compile_cache.compiling(key or "") as is_cached:
        try:
            return call()
        except tf.errors.OpError:
            if not is_cached:
                raise
        # XLA has refused the cached code, and would remember that under the function's name.
        definition = copy.deepcopy(runtime.get_function_def(function.name))
        definition.signature.name += "_anew"
        runtime.add_function_def(definition)
        function.name = definition.signature.name
        return call()


def direct_reader(variables: Sequence[tf.Variable]) -> Callable[[], list[Array]] | None:
    """A call that reads ``variables`` on the CPU in one op. None in a fork, or if the API has changed."""
    if not variables or _forked or not _direct_calls_work():
        return None
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context, core

    runtime, handles, count = context.context()._handle, [each.handle for each in variables], len(variables)
    attributes = ("N", count, "dtypes", [each.dtype.as_datatype_enum for each in variables])
    arguments = (runtime, CPU, "_ReadVariablesOp", handles, attributes, count)

    def direct() -> list[Array]:
        # The runtime wraps each op in a function, which is a third of the cost. The switch for that wrapping is
        # shared by all threads, so only a lone thread turns it off.
        if threading.active_count() > 1:
            return [each._numpy() for each in pywrap_tfe.TFE_Py_Execute(*arguments)]
        try:
            pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(runtime, False)
            return [each._numpy() for each in pywrap_tfe.TFE_Py_Execute(*arguments)]
        finally:
            pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(runtime, True)

    with contextlib.suppress(*_API_CHANGED, core._NotOkStatusException):
        direct()
        return direct
    return None


@contextlib.contextmanager
def replacing_ops(replace: Callable[[tf.Operation], tf.Tensor | None]) -> Iterator[None]:
    """In the trace now being made, ``replace(op)`` may give a tensor to use in place of the op's one output.

    Gradient tapes record only the original op, and so find its usual gradient. A user's own ``tf.function`` is
    left alone, since its trace may be used again elsewhere. If the API has changed, nothing is replaced.
    """
    try:
        from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier  # noqa: F401
        from tensorflow.python.eager.record import stop_recording
        from tensorflow.python.framework.op_callbacks import add_op_callback, remove_op_callback
    except ImportError:
        yield
        return
    is_in_callback = False

    def callback(_type: str, _inputs: Any, _attributes: Any, outputs: Any, **more: Any) -> Any:
        nonlocal is_in_callback
        if is_in_callback or not _is_replaced(more.get("graph")) or len(outputs) != 1:
            return None
        is_in_callback = True
        try:
            with stop_recording():
                replacement = replace(outputs[0].op)
        finally:
            is_in_callback = False
        return None if replacement is None else [replacement]

    token = _replaced_graph.set(tf.compat.v1.get_default_graph())
    add_op_callback(callback)
    try:
        yield
    finally:
        remove_op_callback(callback)
        _replaced_graph.reset(token)


def is_replacing_ops() -> bool:
    """Whether an op that is made now goes into the trace of ``replacing_ops``."""
    return _is_replaced(tf.compat.v1.get_default_graph())


def _is_replaced(graph: Any) -> bool:
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph is not None and graph is _replaced_graph.get()


def optimization_barrier(tensor: tf.Tensor) -> tf.Tensor:
    """An identity that XLA cannot see through. It is for use under ``replacing_ops``, which checks the import."""
    from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier

    with tensor.graph.gradient_override_map({"XlaOptimizationBarrier": "IdentityN"}):
        return xla_optimization_barrier([tensor])[0]


def parse_saved_model(content: bytes) -> Any:
    """The protobuf message in a ``saved_model.pb``. There is no public route, so a changed API is an error."""
    try:
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    except ImportError as error:
        raise UsageError(
            f"Exports need saved_model_pb2, which TensorFlow {tf.__version__} has moved. Install an earlier one."
        ) from error
    return SavedModel.FromString(content)
