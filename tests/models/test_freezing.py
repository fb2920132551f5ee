"""Freezing and unfreezing take effect, and whatever is frozen or shared, a saved model loads and trains alike."""

import keras
import numpy as np
import pytest
from model_tasks import Cue, assert_same, one_of_each, saved, small
from resumable_runs import At, dqn, killed_at, learn, outcome

import tf2rl_offpolicy as rl


def encoder(shape, trainable=True):
    layers = [keras.layers.Dense(6, "tanh"), keras.layers.BatchNormalization()]
    return keras.Sequential([keras.Input(shape), *layers], trainable=trainable)


def moves(model, layer):
    """Whether a few updates move ``layer``."""
    before = layer.get_weights()
    model.train(4)
    return not all(map(np.array_equal, before, layer.get_weights()))


def first_layer(network):
    return next(layer for layer in network.layers if layer.weights)


def assert_trains_alike(model, **options):
    loaded = type(model).load(saved(model, include=["replay_buffer"]), **options)
    for each in (model, loaded):
        each.train(3)
    assert_same(loaded.get_parameters(), model.get_parameters())
    return loaded


@pytest.mark.parametrize(("name", "network"), [("DQN", "q_net"), ("TD3", "actor"), ("CrossQ", "critic")])
def test_a_layer_stops_and_starts_again(name, network):
    model = one_of_each(name, Cue(discrete=name == "DQN")).learn(14)
    layer, last = first_layer(getattr(model, network)), getattr(model, network).layers[-1]
    layer.trainable = False
    assert not moves(model, layer) and moves(model, getattr(model, network) if not last.weights else last)
    assert not first_layer(getattr(assert_trains_alike(model), network)).trainable
    layer.trainable = True
    assert moves(model, layer)


def test_an_encoder_that_starts_frozen_can_be_thawed_and_frozen_again():
    model = small(rl.DQN, Cue(discrete=True), policy_kwargs={"encoder": lambda shape: encoder(shape, False)})
    trunk = first_layer(model.learn(12).q_net)
    assert not moves(model, trunk)
    trunk.trainable = True
    assert moves(model, trunk.layers[0])
    trunk.layers[0].trainable = False
    assert_trains_alike(model, custom_objects={"encoder": encoder})


def test_a_whole_actor_may_be_frozen_but_not_a_whole_model():
    model = one_of_each("DDPG", Cue()).learn(12)
    model.actor.trainable = False
    assert not moves(model, model.actor) and moves(model, model.critic)
    model.critic.trainable = False
    with pytest.raises(rl.UsageError, match="every layer is frozen"):
        rl.DDPG.load(saved(model, include=["replay_buffer"])).train(1)


@pytest.mark.parametrize("how", ["by the setting", "one model", "one layer"])
def test_a_shared_trunk_is_still_shared_after_loading(how):
    trunk, layer = encoder((1,)), keras.layers.Dense(5)
    options = {
        "by the setting": {"encoder": encoder, "share_features_extractor": True},
        "one model": {"encoder": lambda shape: trunk},
        "one layer": {
            "encoder": lambda shape: keras.Sequential([keras.Input(shape), layer, keras.layers.Dense(4)])
        },
    }
    assert_trains_alike(one_of_each("DDPG", Cue(), policy_kwargs=options[how]).learn(12))


def test_a_callback_may_freeze_a_layer_and_a_resumed_run_keeps_that(tmp_path):
    def start(folder):
        model = dqn(folder)
        return model, [At(70, lambda: setattr(first_layer(model.q_net), "trainable", False))]

    model, callbacks = start(tmp_path / "a")
    frozen = At(71, lambda: kept.extend(first_layer(model.q_net).get_weights()))
    kept = []
    expected = outcome(learn(model, tmp_path / "a", [*callbacks, frozen]), tmp_path / "a")
    np.testing.assert_array_equal(first_layer(model.q_net).get_weights()[0], kept[0])
    model, callbacks = start(tmp_path / "b")
    killed_at(130, model, tmp_path / "b", callbacks)
    model, callbacks = start(tmp_path / "b")
    assert outcome(learn(model, tmp_path / "b", callbacks), tmp_path / "b") == expected

    model = dqn(tmp_path / "b")
    model.q_net.layers[-1].trainable = False
    with pytest.raises(rl.UsageError, match="frozen: was"):
        learn(model, tmp_path / "b")


def test_a_deepq_learner_leaves_the_frozen_layer_of_a_built_model_alone():
    network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(2)])
    config = {
        "max_timesteps": 70,
        "learning_starts": 10,
        "batch_size": 4,
        "jit_compile": False,
        "keep_best": False,
    }
    learner, before = rl.DeepqLearner("CartPole-v1", network, config), network.get_weights()
    network.layers[0].trainable = False
    learner.run()
    assert list(map(np.array_equal, before, network.get_weights())) == [True, True, False, False]
    np.testing.assert_allclose(
        network(np.ones((1, 4))), learner.debug["q_values"](np.ones((1, 4))), atol=1e-5
    )
