"""DeepqLearner on a Keras model of your own. The saved act function needs neither the env nor the model."""

import sys

import keras
import numpy as np

from tf2rl_offpolicy import ActWrapper, DeepqLearner

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000


def q_func(input_shape, num_actions):
    hidden = [
        keras.layers.Dense(128, "gelu"),
        keras.layers.LayerNormalization(),
        keras.layers.Dense(64, "gelu"),
    ]
    return keras.Sequential([keras.Input(input_shape), *hidden, keras.layers.Dense(num_actions)])


def solved(known, _):
    return (known["self"].calc_mean_100ep_reward() or 0) >= 195


learner = DeepqLearner("CartPole-v1", q_func, {"max_timesteps": steps, "n_steps": 3, "seed": 0}, solved)
learner.run().save("models/cartpole.zip")

print("Actions:", ActWrapper.load("models/cartpole.zip")(np.zeros((3, 4)), stochastic=False))
