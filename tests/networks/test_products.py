"""Swapping matrix products for faster forms changes no value."""

import itertools
import sys

import numpy as np
import pytest
import tensorflow as tf

from tf2rl_offpolicy.networks._calls import compile_function, resolve_device, trace
from tf2rl_offpolicy.networks._products import with_fast_products

CPU = resolve_device("cpu")
# Leading axes of the left and the right side, then rows, inner size and columns.
SHAPES = [
    ((), (), 12, 10, 11),
    ((), (), 40, 12, 2),
    ((), (), 3, 12, 40),
    ((2,), (2,), 12, 10, 1),
    ((2,), (2,), 1, 10, 12),
    ((2,), (), 40, 12, 1),
    ((), (2,), 12, 1, 12),
    ((3,), (3,), 64, 20, 32),
    ((2,), (2,), 1024, 16, 1),
]


def kinds(function, *arguments):
    return {op.type for op in trace(with_fast_products(function), arguments).graph.get_operations()}


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_every_form_gives_the_product(dtype):
    rng, cases, expected = np.random.default_rng(0), [], []
    for (first, second, m, k, n), flip_a, flip_b in itertools.product(SHAPES, (False, True), (False, True)):
        a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(*first, m, k), (*second, k, n)])
        expected.append(a @ b)  # Small whole numbers, which both dtypes hold exactly.
        cases.append((a.mT if flip_a else a, b.mT if flip_b else b, flip_a, flip_b))

    def products(one):
        return [
            tf.cast(tf.matmul(tf.cast(one * a, dtype), tf.cast(one * b, dtype), *flips), tf.float32)
            for a, b, *flips in cases
        ]

    one = tf.constant(1.0)
    assert "XlaOptimizationBarrier" in kinds(products, one)
    for found, wanted in zip(compile_function(products, [one], CPU, jit=True)([one]), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("branching", [False, True])
def test_gradients_pass_through_a_swapped_product(branching):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 2, 12, 12)).astype(np.float32)
    b = b[:, :, :1]

    def gradients(a, b):
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            y = tf.cond(a[0, 0, 0] < 9, lambda: a @ b, lambda: b) if branching else a @ b
        return tape.gradient(y, [a, b])

    tensors = [tf.constant(a), tf.constant(b)]
    of_a, of_b = compile_function(gradients, tensors, CPU, jit=True)(tensors)
    np.testing.assert_array_equal(of_a, np.broadcast_to(b.mT, a.shape))
    np.testing.assert_array_equal(of_b, a.sum(1)[:, :, None])


def test_a_users_own_function_still_runs_without_xla():
    own, x = tf.function(lambda x: tf.matmul(x, x, transpose_a=True)), tf.ones([12, 12])
    (called,) = trace(with_fast_products(lambda x: own(x)), [x]).graph.as_graph_def().library.function
    assert {node.op for node in called.node_def} == {"MatMul", "Identity"}
    assert own(x)[0, 0] == 12


def test_products_stay_as_they_are_if_the_private_api_is_gone(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow.python.framework.op_callbacks", None)
    found = kinds(lambda x: tf.matmul(x, x, transpose_a=True), tf.ones([12, 12]))
    assert found == {"Placeholder", "MatMul", "Identity"}
