import keras
import numpy as np
import pytest
import tensorflow as tf

from tf2rl_offpolicy.networks._random_layers import NoisyDense, RandomLayers, dropout


def test_noise_for_each_row_does_what_noise_for_the_batch_does():
    model = keras.Sequential([keras.Input((3,)), NoisyDense(4, 0.5, activation="tanh"), NoisyDense(2, 0.5)])
    layers, rng = RandomLayers(model), np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 3), np.float32), rng.standard_normal((2, 7 + 6), np.float32)
    plain = model(x).numpy()
    with layers.given(tf.constant(noise)):
        by_row = model(x).numpy()
    for i in range(2):
        with layers.given(tf.constant(noise[i])):
            assert model(x).numpy()[i] == pytest.approx(by_row[i], abs=1e-6)
    assert (abs(by_row - plain) > 1e-3).all()
    assert (model(x).numpy() == plain).all()


@pytest.mark.parametrize("rate", [0.01, 0.5])
def test_dropout_masks_are_unrelated_between_neighbours_and_between_draws(rate):
    ones, near = tf.ones((2, 256, 256)), np.nextafter(np.float32(0.3), np.float32(1))
    first, second = (dropout(ones, rate, tf.constant([seed])).numpy() for seed in (np.float32(0.3), near))
    assert np.unique(first) == pytest.approx([0, 1 / (1 - rate)])
    assert np.mean(first == 0) == pytest.approx(rate, rel=0.1)
    for other in (second, *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
