import random

import numpy as np

from tf2rl_offpolicy.networks._layers import Style, building, placeholders


def test_weights_do_not_depend_on_other_draws_from_pythons_generator():
    def weights(draws):
        with building(7, "float32"):
            for _ in range(draws):
                random.random()  # As another thread might.
            return Style().linear(placeholders((3,)), 2)._keras_history.operation.get_weights()[0]

    assert np.array_equal(weights(0), weights(5))
