import copy
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from serving_tools import Task, box, same_weights

from tf2rl_offpolicy import DQN, TD3, UsageError

IMAGES = box(36, 36, 1, low=0, high=255, dtype=np.uint8)


def make(kind=DQN, policy="MlpPolicy", space=None, seed=0, **policy_kwargs):
    env = Task(space, None if kind is DQN else box(2))
    return kind(policy, env, buffer_size=8, policy_kwargs=policy_kwargs, seed=seed)


def kernels(network):
    return [weight.numpy() for weight in network.weights if weight.name == "kernel"]


def shapes(network):
    return sorted(kernel.shape for kernel in kernels(network))


def encoder(shape):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(5)])


def test_actor_and_critics_get_their_own_sizes_and_twins_start_apart():
    model = make(TD3, net_arch={"pi": [4], "qf": [6]}, n_critics=3)
    assert shapes(model.actor) == [(3, 4), (4, 2)]
    assert shapes(model.critic) == [(3, 5, 6), (3, 6, 1)]
    assert len({each.tobytes() for stack in kernels(model.critic) for each in stack}) == 6


@pytest.mark.parametrize("given", ["tanh", tf.nn.tanh, keras.activations.tanh, lambda x: tf.tanh(x)])
def test_an_activation_may_be_a_name_or_a_function_under_either_spelling(given):
    model, x = make(layers=[4], act_fun=given), np.float32([[1, -2, 3]])
    first, last = kernels(model.q_net)
    np.testing.assert_allclose(model.q_values(x), np.tanh(x @ first) @ last, atol=1e-6)


def test_the_ln_policy_is_the_layer_norm_option():
    by_name, by_option = make(policy="LnMlpPolicy"), make(layer_norm=True)
    assert same_weights(by_name.get_parameters(), by_option.get_parameters())
    assert sum(name.endswith("gamma") for name in by_name.get_parameters()) == 4


def test_the_initializers_are_orthogonal_or_bounded_by_the_fan_in():
    kernel = kernels(make(net_arch=[16], initializer="orthogonal").q_net)[0]
    np.testing.assert_allclose(kernel @ kernel.T, np.eye(3), atol=1e-5)
    kernel = kernels(make(net_arch=[100, 100], initializer="fan_in").q_net)[1]
    assert 0.099 < abs(kernel).max() <= 0.1


def test_only_large_enough_images_of_a_dict_get_the_nature_network():
    space = spaces.Dict(
        {"camera": IMAGES, "icon": box(2, 2, 1, low=0, high=255, dtype=np.uint8), "v": box(3)}
    )
    model = make(DQN, "MultiInputPolicy", space, net_arch=[], features_extractor_kwargs={"cnn_output_dim": 9})
    assert shapes(model.q_net) == [(3, 3, 64, 64), (4, 4, 32, 64), (8, 8, 1, 32), (9 + 4 + 3, 3), (64, 9)]


def test_other_convolutions_fit_smaller_images():
    extractor = {"convolutions": [(4, 3, 1)], "features_dim": 7}
    model = make(DQN, "CnnPolicy", box(5, 5, 2), features_extractor_kwargs=extractor)
    assert shapes(model.q_net) == [(3, 3, 2, 4), (7, 3), (3 * 3 * 4, 7)]
    with pytest.raises(UsageError, match="need 36 pixels each way"):
        make(DQN, "CnnPolicy", box(35, 35, 1))


def test_networks_read_only_the_observation_keys():
    space = spaces.Dict(a=box(2), b=box(3), c=spaces.Dict(d=box(4)))
    model = make(TD3, "MultiInputPolicy", space, net_arch=[], observation_keys=["c", "a"])
    assert (shapes(model.actor), shapes(model.critic)) == ([(6, 2)], [(2, 8, 1)])
    observation = {"a": [1, 0], "b": [1, 1, 1], "c": {"d": [0, 0, 0, 1]}}
    kernel, bias = model.actor.get_weights()
    assert model.predict(observation)[0] == pytest.approx(np.tanh(kernel[0] + kernel[5] + bias), abs=1e-6)


@pytest.mark.parametrize("shared", [False, True])
def test_each_network_gets_its_own_encoder_unless_it_is_shared(shared):
    model = make(TD3, encoder=encoder, net_arch=[], share_features_extractor=shared)
    assert shapes(model.actor) == [(3, 5), (5, 2)]
    assert (model.actor.weights[0] is model.critic.weights[0]) == shared


def test_the_seed_fixes_the_users_own_layers_and_leaves_the_process_alone():
    arguments, state = {"encoder": encoder, "layers": [4]}, random.getstate()
    given = copy.deepcopy(arguments)
    first, again, other = (make(seed=seed, **given).get_parameters() for seed in (1, 1, 2))
    DQN("MlpPolicy", Task(), buffer_size=8, policy_kwargs=given, precision="bfloat16")
    assert same_weights(first, again)
    assert not np.array_equal(first["q_net/0/kernel"], other["q_net/0/kernel"])
    assert (given, random.getstate(), keras.config.dtype_policy().name) == (arguments, state, "float32")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "MLPPolicy"}, "Did you mean 'MlpPolicy'"),
        ({"net_ach": [4]}, "Did you mean 'net_arch'"),
        ({"net_arch": 64}, "net_arch must be a list of layer sizes"),
        ({"net_arch": {"pi": [4], "vf": [4]}}, r"dict\(pi=\[...\], qf=\[...\]\)"),
        ({"net_arch": {"pi": [4], "qf": [4]}}, "DQN has one network"),
        ({"net_arch": [4], "layers": [4]}, "Give one"),
        ({"activation_fn": "rleu"}, "activation_fn must be a Keras activation"),
        ({"observation_keys": ["a"]}, "needs Dict observations"),
        ({"observation_keys": "goal"}, "must be a list of keys"),
        ({"observation_keys": ["gaol"], "space": spaces.Dict(goal=box(1))}, "Did you mean 'goal'"),
        ({"n_critics": 2}, "no setting 'n_critics'"),
        ({"features_extractor_class": object}, "Pass encoder=f"),
        ({"features_extractor_kwargs": {"features_dim": 8}}, "which this policy does not use"),
        ({"optimizer_kwargs": {"momentum": 0.9}}, "keys among eps, betas, weight_decay"),
        ({"optimizer_kwargs": {"eps": 0}}, "eps must be a number that is above 0"),
        ({"encoder": keras.Sequential()}, "makes a new keras.Model"),
        ({"encoder": lambda shape: None}, "encoder must return a keras.Model"),
        ({"encoder": lambda: None}, r"encoder\(input_shape\)"),
        ({"encoder": lambda shape: encoder((7,))}, r"must take inputs of shape \(3,\)"),
        ({"policy": "CnnPolicy"}, "needs images"),
        ({"policy": "CnnPolicy", "space": spaces.Dict({"a": IMAGES})}, "use 'MultiInputPolicy'"),
    ],
)
def test_mistaken_policy_kwargs_are_explained(arguments, message):
    with pytest.raises(UsageError, match=message):
        make(**arguments)


def test_fourier_features_replace_the_observation(tmp_path):
    model = make(space=box(1), net_arch=[], fourier_frequencies=[1, 2])
    kernel, bias = model.q_net.get_weights()
    expected = np.array([np.sin(0.5), np.sin(1.0), np.cos(0.5), np.cos(1.0)]) @ kernel + bias
    model.save(tmp_path / "model")
    assert DQN.load(tmp_path / "model").q_values([0.5]) == pytest.approx(expected, abs=1e-6)
    assert model.predict([0.5], deterministic=True)[0] == expected.argmax()
    with pytest.raises(UsageError, match="a list of frequencies"):
        make(fourier_frequencies=3)
