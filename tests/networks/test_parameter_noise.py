import keras
import numpy as np
import pytest
import tensorflow as tf
from serving_tools import Task

from tf2rl_offpolicy import DeepqLearner, UsageError, cnn_to_mlp, mlp
from tf2rl_offpolicy.networks._calls import resolve_device
from tf2rl_offpolicy.networks._parameter_noise import ParameterNoise, perturbable, threshold_for

ROW = (np.zeros((1, 1), np.float32),)


def noise_on(variables, chosen):
    """Its "Q-values" and its "choices" are the weights themselves."""

    def q_values(weights, leaves):
        return tf.concat([tf.convert_to_tensor(each) for each in weights], 0)[None] + leaves[0]

    specs, rng = [tf.TensorSpec([None, 1])], np.random.default_rng(0)
    return ParameterNoise(q_values, variables, chosen, specs, resolve_device("cpu"), rng, choose=q_values)


def test_the_threshold_is_the_divergence_of_epsilon_greedy_from_greedy():
    assert threshold_for(0.1, 4) == pytest.approx(0.077962, abs=1e-6)


def test_dense_layers_are_perturbed_but_not_convolutions_or_layer_norm():
    model = cnn_to_mlp([(2, 2, 1)], [4], layer_norm=True)((3, 3, 1), 2)
    assert perturbable(model, None) == [False, False, True, True, False, False, True, True]
    assert perturbable(model, lambda weight: weight.name == "gamma") == [i == 4 for i in range(8)]


def test_the_copy_has_noise_of_the_scale_on_the_chosen_weights_and_is_held_until_forgotten():
    variables = [tf.Variable(tf.ones(4000)), tf.Variable(tf.ones(5))]
    noise = noise_on(variables, [True, False])
    (first,) = noise.choices(ROW)
    assert first[:4000].std() == pytest.approx(0.01, rel=0.05)
    assert first[:4000].mean() == pytest.approx(1, abs=1e-3)
    assert (first[4000:] == 1).all()
    assert (variables[0].numpy() == 1).all()
    variables[1].assign(tf.zeros(5))
    noise.adapt(ROW)
    assert np.array_equal(noise.choices(ROW)[0], first)
    noise.drop_copy()
    (second,) = noise.choices(ROW)
    assert (second[4000:] == 0).all()
    assert abs(np.corrcoef(first[:4000], second[:4000])[0, 1]) < 0.1


@pytest.mark.parametrize(("margin", "factor"), [(1.01, 1.01), (0.99, 1 / 1.01)])
def test_the_scale_grows_while_the_divergence_is_below_the_threshold(margin, factor):
    weights = np.float32([1, 0, -1])
    noise = noise_on([tf.Variable(weights)], [True])
    assert (noise.scale, noise.threshold) == (0.01, 0.05)
    noisy = weights + 2 * np.random.default_rng(0).standard_normal(3, np.float32)
    p, q = (np.exp(each) / np.exp(each).sum() for each in (weights, noisy))
    divergence = np.sum(p * np.log(p / q))
    noise.scale, noise.threshold = 2.0, margin * divergence
    assert noise.adapt(ROW) == pytest.approx(divergence, abs=1e-5)
    assert noise.scale == pytest.approx(2 * factor)


def test_training_acts_greedily_with_one_copy_for_each_episode():
    blind = keras.layers.Lambda(lambda x: 0 * x)
    network, env = keras.Sequential([keras.Input((3,)), blind, keras.layers.Dense(3)]), Task(length=10)
    config = {"max_timesteps": 300, "param_noise": True, "exploration_final_eps": 0.1, "seed": 0}
    learner = DeepqLearner(env, network, config)
    learner.run()
    episodes = np.reshape(env.actions, (30, 10))
    assert (episodes == episodes[:, :1]).all()
    assert set(episodes[:, 0]) == {0, 1, 2}
    assert learner._run.explorer.noise.threshold == pytest.approx(-np.log(1 - 0.1 + 0.1 / 3))


def test_a_filter_that_chooses_nothing_or_goes_unused_is_refused():
    with pytest.raises(UsageError, match="no weights to perturb"):
        DeepqLearner(Task(), mlp(), {"param_noise": True, "param_noise_filter_func": lambda weight: False})
    with pytest.raises(UsageError, match="no effect unless param_noise"):
        DeepqLearner(Task(), mlp(), {"param_noise_filter_func": lambda weight: True})
