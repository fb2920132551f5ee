"""Kernels are ordered, and values stored, without changing a number."""

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy.networks._calls import compile_function, resolve_device
from tf2rl_offpolicy.networks._ordering import after, stored

CPU = resolve_device("cpu")


def test_values_and_gradients_are_those_of_the_plain_ops():
    def function(x, y):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            result = after(y * y, stored(x * x))
        return [result, *tape.gradient(result, [x, y], unconnected_gradients="zero")]

    tensors = [tf.constant([3.0, -1e-3]), tf.constant([[1e15, 2.0]])]
    result, of_x, of_y = compile_function(function, tensors, CPU, jit=True)(tensors)
    np.testing.assert_array_equal(result, np.float32([3, -1e-3]) ** 2)
    np.testing.assert_array_equal(of_x, np.float32([6, -2e-3]))
    np.testing.assert_array_equal(of_y, [[0, 0]])


def test_xla_keeps_the_dependence():
    tensors = [tf.constant([np.nan]), tf.constant([1.0])]
    (result,) = compile_function(lambda first, x: [after(first, x)], tensors, CPU, jit=True)(tensors)
    assert np.isnan(result).all()


def test_any_other_trace_gets_no_op():
    def function(x):
        assert after(x + 1, x) is x
        assert stored(x) is x
        return [x]

    x = tf.constant(2.0)
    assert function(x) == [2]
    assert compile_function(function, [x], CPU)([x]) == [2]
