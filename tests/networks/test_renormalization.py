import numpy as np
import pytest
import tensorflow as tf

from tf2rl_offpolicy.networks._renormalization import BatchRenormalization


def train_once(rows, warmup_steps):
    """From running statistics of mean 0 and variance 1. Returns the layer, its output, and a gradient."""
    layer, x = BatchRenormalization(0.25, 1e-12, warmup_steps), tf.constant(np.float32(rows)[:, None])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
    return layer, y.numpy().ravel(), tape.gradient(y, x).numpy().ravel()


@pytest.mark.parametrize(
    ("rows", "warmup_steps", "expected"),
    [([1, 5], 1, [-1, 1]), ([1, 5], 0, [1, 5]), ([10, 30], 0, [5 - 3, 5 + 3])],
    ids=["batch norm", "running statistics", "clipped"],
)
def test_outputs_follow_the_batch_in_the_warm_up_and_gradients_always_do(rows, warmup_steps, expected):
    _, outputs, gradient = train_once(rows, warmup_steps)
    assert outputs == pytest.approx(expected)
    assert gradient == pytest.approx([0, 0], abs=1e-6)


def test_inference_uses_the_running_statistics_and_leaves_them_alone():
    layer, *_ = train_once([1, 5], 1)
    for _ in range(2):
        assert layer(tf.constant([[2.0]])).numpy().item() == pytest.approx((2 - 0.75) / np.sqrt(1.75))
    assert layer.steps.numpy() == 1
