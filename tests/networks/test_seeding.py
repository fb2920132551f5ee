import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import keras

from tf2rl_offpolicy.networks._layers import building


def weights(seed, meanwhile=lambda: None):
    with building(seed, "float32"):
        meanwhile()
        layer = keras.layers.Dense(2)
        layer.build((None, 3))
        return layer.kernel.numpy().tolist()


def test_weights_do_not_depend_on_other_draws_from_pythons_generator():
    assert weights(7) == weights(7, random.random) != weights(8)


def test_threads_that_build_at_once_each_get_their_own_seed():
    state = random.getstate()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda seed: weights(seed, lambda: time.sleep(0.05)), range(4)))
    assert found == [weights(seed) for seed in range(4)]
    assert random.getstate() == state
    assert sys.modules["keras.src.random.seed_generator"].python_random is random


def test_the_weights_are_the_same_if_keras_moves_its_generator(monkeypatch):
    expected = weights(7)
    monkeypatch.delitem(sys.modules, "keras.src.random.seed_generator")
    assert weights(7) == expected
