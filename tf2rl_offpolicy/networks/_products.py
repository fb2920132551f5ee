"""Matrix products, put in the form that XLA runs fastest on a CPU.

XLA has two libraries for products. The faster one, which alone has bfloat16 kernels, takes neither a transposed left
side, as in every weight's gradient, nor a batch of vectors, as in the last layer of a stack of critics. It also shares
a stack of small products among threads, which costs more than it saves. Products are replaced as they are traced, so
gradients and users' models are rewritten too.

A side that takes a kernel of its own to prepare waits for the other side. _ordering.py says why.
"""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tf2rl_offpolicy.networks._ordering import after
from tf2rl_offpolicy.networks._tensorflow_private import optimization_barrier, replacing_ops

_TRANSPOSES = {"MatMul": ("transpose_a", "transpose_b"), "BatchMatMulV2": ("adj_x", "adj_y")}
_THIN = 8  # With a side this short, bfloat16's kernels are several times slower than float32's.
_NEEDLESSLY_SHARED = range(1 << 16, (1 << 21) + 1)  # The multiplications in such a stack.
_SMALL = 1 << 15  # Up to this many numbers, a stack of matrices is quick to take apart or to join.


def with_fast_products(function: Callable[..., list[tf.Tensor]]) -> Callable[..., list[tf.Tensor]]:
    """``function``, to be traced for XLA on a CPU."""
    return replacing_ops(_faster)(function)


def _faster(op: tf.Operation) -> tf.Tensor | None:
    if op.type not in _TRANSPOSES or not all(map(_is_fixed_float, op.inputs)):
        return None
    left, right = op.inputs
    if _is_unpacked(right):
        right = after(left, right)
    elif _is_unpacked(left) and left.shape[-2] == 1:
        left = after(right, left)
    return _product(left, right, *map(op.get_attr, _TRANSPOSES[op.type]))


def _is_unpacked(tensor: tf.Tensor) -> bool:
    """Whether ``tensor`` is cut out of a longer one, as a target network's small weights are."""
    while tensor.op.type in ("Reshape", "Identity", "Cast"):
        tensor = tensor.op.inputs[0]
    return bool(tensor.op.type == "SplitV")


def _is_fixed_float(tensor: tf.Tensor) -> bool:
    return tensor.dtype in (tf.float32, tf.bfloat16) and tensor.shape.is_fully_defined()


def _product(left: tf.Tensor, right: tf.Tensor, transpose_left: bool, transpose_right: bool) -> tf.Tensor:
    """``[..., rows, inner]`` times ``[..., inner, columns]``, which are the shapes after the transposes."""
    rows, inner = left.shape[-2:][:: -1 if transpose_left else 1]
    columns = right.shape[-2 if transpose_right else -1]
    if left.dtype == tf.bfloat16 and min(rows, inner, columns) <= _THIN:
        left, right = tf.cast(left, tf.float32), tf.cast(right, tf.float32)
        return tf.cast(_product(left, right, transpose_left, transpose_right), tf.bfloat16)
    if left.shape.rank == right.shape.rank == 3 and (count := left.shape[0]) == right.shape[0]:
        largest = count * max(rows * inner, inner * columns, rows * columns)
        if count * rows * inner * columns in _NEEDLESSLY_SHARED and largest <= _SMALL:
            return _one_by_one(left, right, transpose_left, transpose_right)
    if transpose_left and columns * (inner + rows) < rows * inner:  # AᵀB = (BᵀA)ᵀ, which moves fewer numbers.
        return tf.linalg.matrix_transpose(_materialized(_product(right, left, not transpose_right, False)))
    if transpose_left:
        left = _materialized(tf.linalg.matrix_transpose(after(right, left)))
    if left.shape.rank > 2 and min(rows, columns) == 1 and min(inner, rows * columns) > _THIN:
        left = _twice(left, -2) if rows == 1 else left
        right = _twice(after(left, right), -2 if transpose_right else -1) if columns == 1 else right
        return _product(left, right, False, transpose_right)[..., :rows, :columns]
    return tf.matmul(left, right, transpose_b=transpose_right)


def _one_by_one(
    lefts: tf.Tensor, rights: tf.Tensor, transpose_left: bool, transpose_right: bool
) -> tf.Tensor:
    products: list[tf.Tensor] = []
    for each, right in zip(tf.unstack(lefts), tf.unstack(rights), strict=True):
        left = after(products[-1], each) if products else each
        right_in_turn = right if transpose_left else after(left, right)
        products.append(_product(left, right_in_turn, transpose_left, transpose_right))
    return _materialized(tf.stack(products))


def _twice(vectors: tf.Tensor, axis: int) -> tf.Tensor:
    return _materialized(tf.concat([vectors, vectors], axis))


def _materialized(tensor: tf.Tensor) -> tf.Tensor:
    """``tensor``, written to memory row by row. XLA would otherwise fold a transpose back into the product."""
    return tf.reshape(optimization_barrier(tf.reshape(tensor, [-1])), tensor.shape)
