"""Ordering the kernels of a compiled step, so that XLA runs a small one on the calling thread.

When more than nine kernels are ready at once, XLA's CPU runtime hands half of them to another thread. Waking that
thread, and being woken by it, takes longer than all the arithmetic of a small update. XLA has no setting for one
function, so kernels that would be ready together are made to wait for each other.
"""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tf2rl_offpolicy.networks._tensorflow_private import is_replacing_ops, optimization_barrier


def after(first: tf.Tensor | tf.Variable, tensor: tf.Tensor) -> tf.Tensor:
    """``tensor``, computed once ``first`` is. Outside a trace for XLA on a CPU, it is just ``tensor``.

    XLA drops control dependencies, so 0 times an element of ``first`` is added. That changes no finite number.
    """
    if not is_replacing_ops() or not first.shape.num_elements():
        return tensor
    element = tf.reshape(optimization_barrier(tf.stop_gradient(first)), [-1])[0]
    return tensor + 0 * tf.cast(element, tensor.dtype)


def stored(tensor: tf.Tensor) -> tf.Tensor:
    """``tensor``, written to memory once, as its gradient is. Outside such a trace, it is just ``tensor``.

    XLA would repeat the ops that lead to it in every kernel that reads it, and share so long a kernel among threads.
    """
    return _stored(tensor) if is_replacing_ops() else tensor


@tf.custom_gradient
def _stored(tensor: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    return optimization_barrier(tensor), optimization_barrier
