"""Matrix products, put in the form that XLA runs fastest on a CPU.

XLA has two libraries for them. The faster one, which alone has bfloat16 kernels, takes no transposed left side and
no batch of vectors. Every weight's gradient is the first, and a stack of critics ends in the second. The products are
swapped as they are traced, so this reaches gradients and users' models too. That takes TensorFlow's private API;
without it they stay as they are.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_TRANSPOSES = {"MatMul": ("transpose_a", "transpose_b"), "BatchMatMulV2": ("adj_x", "adj_y")}
_THIN = 8  # With a side this short, bfloat16's kernels are several times slower than float32's.


@contextlib.contextmanager
def fast_products() -> Iterator[None]:
    """For the body of a function that is being traced for XLA on a CPU."""
    try:
        from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier  # noqa: F401
        from tensorflow.python.eager.record import stop_recording
        from tensorflow.python.framework.op_callbacks import add_op_callback, remove_op_callback
    except ImportError:
        yield
        return
    traced, swapping = tf.compat.v1.get_default_graph(), False

    def swap(kind: str, inputs: Any, _: Any, outputs: Any, graph: Any = None, **__: Any) -> list[Any] | None:
        nonlocal swapping
        if swapping or kind not in _TRANSPOSES:
            return None
        while getattr(graph, "is_control_flow_graph", False):
            graph = graph.outer_graph
        # A user's own tf.function is left alone, since its trace may be used again without XLA.
        if graph is not traced or not all(map(_is_plain, inputs)):
            return None
        swapping = True
        try:
            with stop_recording():  # The tape hears of the original op, and so finds its usual gradient.
                return [_product(*inputs, *map(outputs[0].op.get_attr, _TRANSPOSES[kind]))]
        finally:
            swapping = False

    add_op_callback(swap)
    try:
        yield
    finally:
        remove_op_callback(swap)


def _is_plain(tensor: Any) -> bool:
    return tensor.dtype in (tf.float32, tf.bfloat16) and tensor.shape.is_fully_defined()


def _product(left: Any, right: Any, transpose_left: bool, transpose_right: bool) -> Any:
    rows, inner = left.shape[-2:][:: -1 if transpose_left else 1]
    columns = right.shape[-2 if transpose_right else -1]
    if left.dtype == tf.bfloat16 and min(rows, inner, columns) <= _THIN:
        left, right = tf.cast(left, tf.float32), tf.cast(right, tf.float32)
        return tf.cast(_product(left, right, transpose_left, transpose_right), tf.bfloat16)
    if transpose_left and columns * (inner + rows) < rows * inner:  # AᵀB = (BᵀA)ᵀ, which moves fewer numbers.
        return tf.linalg.matrix_transpose(_kept(_product(right, left, not transpose_right, False)))
    if transpose_left:
        left = _kept(tf.linalg.matrix_transpose(left))
    if left.shape.rank > 2 and min(rows, columns) == 1 and min(inner, rows * columns) > _THIN:
        left = _twice(left, -2) if rows == 1 else left
        right = _twice(right, -2 if transpose_right else -1) if columns == 1 else right
        return tf.matmul(left, right, transpose_b=transpose_right)[..., :rows, :columns]
    return tf.matmul(left, right, transpose_b=transpose_right)


def _twice(vectors: Any, axis: int) -> Any:
    return _kept(tf.concat([vectors, vectors], axis))


def _kept(tensor: Any) -> Any:
    """``tensor``, written out row by row. The compiler would otherwise undo what was done to it."""
    from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier

    with tensor.graph.gradient_override_map({"XlaOptimizationBarrier": "IdentityN"}):
        return tf.reshape(xla_optimization_barrier([tf.reshape(tensor, [-1])])[0], tensor.shape)
