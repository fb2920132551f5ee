import keras
import numpy as np
import pytest
import tensorflow as tf

from tf2rl_offpolicy.networks._adam import Adam

MIXED = [(3, 2), (130, 130), ()]  # The second is too large to be packed.


def variables(shapes, rng):
    return [keras.Variable(rng.normal(size=shape).astype(np.float32)) for shape in shapes]


def random_gradients(shapes, rng):
    return [(1e-3 * rng.normal(size=shape)).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("shapes", [MIXED, MIXED[:1], MIXED[1:2]])
@pytest.mark.parametrize("weight_decay", [0, 0.01])
def test_it_takes_the_steps_of_the_paper(shapes, weight_decay):
    rng = np.random.default_rng(0)
    weights = variables(shapes, rng)
    adam = Adam(weights, eps=1e-4, betas=(0.8, 0.99), weight_decay=weight_decay)
    expected = [[each.numpy().astype(float), 0, 0] for each in weights]
    for t in range(1, 8):
        gradients = random_gradients(shapes, rng)
        adam.apply(list(map(tf.constant, gradients)), 0.1)
        for slots, gradient in zip(expected, gradients, strict=True):
            gradient = gradient + weight_decay * slots[0]
            slots[1:] = 0.8 * slots[1] + 0.2 * gradient, 0.99 * slots[2] + 0.01 * gradient**2
            slots[0] = slots[0] - 0.1 * slots[1] / (1 - 0.8**t) / (np.sqrt(slots[2] / (1 - 0.99**t)) + 1e-4)
    for weight, slots in zip(weights, expected, strict=True):
        np.testing.assert_allclose(weight.numpy(), slots[0], atol=1e-5)


def test_a_restored_optimiser_takes_the_same_next_step():
    rng = np.random.default_rng(0)
    first = Adam(variables(MIXED, rng))
    first.apply(list(map(tf.constant, random_gradients(MIXED, rng))), 0.1)
    second = Adam([keras.Variable(each.numpy()) for each in first.variables])
    second.set_state(first.get_state())
    gradients = list(map(tf.constant, random_gradients(MIXED, rng)))
    for adam in (first, second):
        adam.apply(gradients, 0.1)
    for one, other in zip(first.variables, second.variables, strict=True):
        np.testing.assert_array_equal(one.numpy(), other.numpy())


def test_a_weights_constraint_holds_after_a_step():
    layer = keras.layers.Dense(1, kernel_initializer="zeros", kernel_constraint="non_neg")
    layer.build((None, 2))
    Adam([layer.kernel]).apply([tf.constant([[1.0], [-1.0]])], 0.5)
    assert layer.kernel.numpy().ravel() == pytest.approx([0, 0.5])
