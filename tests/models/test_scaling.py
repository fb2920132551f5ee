"""Observations and rewards are scaled inside the policy, and all that a user sees stays in the env's units."""

import io

import keras
import numpy as np
import pytest
from gymnasium import spaces
from hand_made import linear
from serving_tools import Task, batch_of, box, same_weights

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.networks._scaling import FeatureScale, ValueScale

SCALED = {"scale_observations": "auto", "scale_rewards": "auto"}
TINY = {"batch_size": 8, "learning_starts": 10, "buffer_size": 100, "jit_compile": False, "seed": 0}
DEEPQ = {**TINY, "max_timesteps": 60, "print_freq": None}
PLAIN = batch_of(box(3, dtype=np.float64), 20)


class InUnits(Task):
    """Pays the observation that the action picks, or follows. It shows ``x * factor + shift``."""

    def __init__(self, factor=1.0, shift=0.0, reward_factor=1.0, action_space=None, dtype=np.float64):
        def reward(observation, action):
            x = (observation - shift) / factor
            return reward_factor * (3 + (x[action] if np.ndim(action) == 0 else x[0] * action[0]))

        super().__init__(box(3, low=shift - factor, high=shift + factor, dtype=dtype), action_space, reward)


def odd_units(action_space=None, dtype=np.float64):
    return InUnits(0.5, 4000, 250, action_space, dtype)


ODD = 4000 + 0.5 * PLAIN


def test_features_get_the_moments_of_all_rows_and_a_constant_becomes_zero():
    rows = np.random.default_rng(0).normal([1e9, 0, 7], [1e-3, 1e-12, 0], (50, 3))
    scale = FeatureScale((3,))
    assert np.array_equal(scale(rows[:1]), rows[:1].astype(np.float32))
    for part in np.split(rows, [1, 8]):
        scale.add(part)
    np.testing.assert_allclose(scale(rows).mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(scale(rows).std(0), [1, 1, 0], atol=1e-3)
    assert scale(np.array([[0, 1, 8]])).tolist() == [[-10, 10, 0]]


def test_values_are_centred_on_the_average_state_and_stay_a_solution_of_bellmans_equation():
    reward, discount = np.array([1.0, 1, 1, 5]), np.array([0.5, 0.5, 0, 0])
    scale = ValueScale()
    scale.add(reward, discount)
    assert scale.offset == pytest.approx(8 / 3)
    scaled = scale.rewards(reward, discount)
    assert scaled.mean() == pytest.approx(0)
    assert scale.to_env(scaled + discount * 0.7) == pytest.approx(reward + discount * scale.to_env(0.7))


@pytest.mark.parametrize(
    "units", [(1024, 0, 1), (1 / 128, 0, 1), (1, 1e5, 1), (1, 0, 1024), (1, 0, 1 / 1024)]
)
@pytest.mark.parametrize("kind", ["deepq", "sac"])
def test_other_units_give_the_same_policy_and_values_in_those_units(kind, units):
    def values(factor, shift, reward_factor):
        if kind == "deepq":
            learner = rl.DeepqLearner(InUnits(factor, shift, reward_factor), rl.mlp([8]), DEEPQ)
            learner.run()
            return learner.debug["q_values"](PLAIN * factor + shift) / reward_factor
        env = InUnits(factor, shift, reward_factor, box(1))
        model = rl.SAC("MlpPolicy", env, preset="auto", policy_kwargs={"net_arch": [8]}, **TINY).learn(32)
        return model.q_values(PLAIN * factor + shift) / reward_factor

    if kind not in USUAL:
        USUAL[kind] = values(1, 0, 1)
    np.testing.assert_allclose(values(*units), USUAL[kind], rtol=1e-3, atol=1e-3)


USUAL = {}


def test_the_true_values_are_learned_and_reported_in_the_envs_units():
    config = {**DEEPQ, "max_timesteps": 3000, "buffer_size": 3000, "batch_size": 64, "gamma": 0.0}
    learner = rl.DeepqLearner(
        odd_units(), rl.mlp(), {**config, "lr": 0.03, "lr_decay": True, "keep_best": False}
    )
    learner.run()
    true = 250 * (3 + PLAIN)
    np.testing.assert_allclose(learner.debug["q_values"](ODD), true, atol=10)
    errors = learner.train(ODD, [0] * 20, true[:, 0] + 500, ODD, [True] * 20)
    np.testing.assert_allclose(errors, -500, atol=10)


@pytest.fixture(scope="module")
def dqn():
    return rl.DQN("MlpPolicy", odd_units(), policy_kwargs={"net_arch": [8]}, **TINY, **SCALED).learn(60)


@pytest.mark.parametrize("format", ["saved_model", "tflite", "onnx"])
def test_an_export_takes_raw_observations_and_gives_raw_values(dqn, format, tmp_path):
    from tf2rl_offpolicy.serving import _formats

    served = _formats.runner(dqn.export(tmp_path, format), format, "serving_default")({"observation": ODD})
    np.testing.assert_allclose(served["q_values"], dqn.q_values(ODD), rtol=1e-3)
    assert np.array_equal(served["action"], dqn.predict(ODD, deterministic=True)[0])
    assert len(set(served["action"])) > 1


def test_files_and_parameters_carry_the_scales(dqn):
    dqn.save(file := io.BytesIO())
    other = rl.DQN("MlpPolicy", odd_units(), policy_kwargs={"net_arch": [8]}, **TINY, **SCALED)
    other.set_parameters(dqn.get_parameters())
    for model in (rl.DQN.load(file), other):
        assert np.array_equal(model.q_values(ODD), dqn.q_values(ODD))
    assert np.array_equal(rl.load(file)(ODD, stochastic=False), dqn.q_values(ODD).argmax(1))
    assert np.array_equal(dqn.action_probability(ODD).argmax(1), dqn.q_values(ODD).argmax(1))
    assert other.learn(8).get_parameters()["scaling/0/count"] > dqn.get_parameters()["scaling/0/count"]


def test_weights_keep_the_units_that_they_were_learned_in(dqn):
    raw, scaled = (
        rl.DQN("MlpPolicy", odd_units(), policy_kwargs={"net_arch": [8]}, **TINY, **more)
        for more in ({}, SCALED)
    )
    with pytest.raises(rl.UsageError, match="learned on scaled observations"):
        raw.set_parameters(dqn.get_parameters())
    scaled.learn(8).set_parameters(raw.get_parameters())
    assert np.array_equal(scaled.learn(8).q_values(ODD), raw.q_values(ODD))


def test_a_log_sets_the_scales_for_prefill_and_for_pretrain():
    log = {"observation": ODD, "action": PLAIN.argmax(1), "reward": 250 * PLAIN.max(1)}
    log.update(next_observation=ODD, terminated=np.ones(20, bool), truncated=np.zeros(20, bool))
    filled, cloned = (rl.DQN("MlpPolicy", odd_units(), **TINY, **SCALED) for _ in range(2))
    filled.prefill(log)
    np.testing.assert_allclose(filled.get_parameters()["scaling/0/mean"], ODD.mean(0))
    assert filled.get_parameters()["scaling/values/offset"] == pytest.approx(log["reward"].mean())
    cloned.pretrain(log, 60, 0.01)
    assert (cloned.predict(ODD, deterministic=True)[0] == log["action"]).mean() > 0.8


def test_what_the_envs_normaliser_scales_is_not_scaled_again():
    def weights(**settings):
        env = rl.VecNormalize(rl.DummyVecEnv([odd_units]))
        found = rl.DQN("MlpPolicy", env, **TINY, **settings).learn(30).get_parameters()
        return {name: value for name, value in found.items() if name.startswith("q_net")}

    assert same_weights(weights(**SCALED), weights())


def test_only_readings_are_scaled():
    space = spaces.Dict(
        a_reading=box(2, low=0, high=900, dtype=np.int32),
        category=spaces.Discrete(3),
        flags=box(2, low=0, high=1, dtype=np.int8),
        grey=box(4, 4, low=0, high=255, dtype=np.uint8),
        grid=box(4, 4, 2),
        mask=box(3, low=0, high=1),
    )
    model = rl.DQN("MlpPolicy", Task(space), action_mask_key="mask", **TINY, **SCALED)
    assert {name.split("/")[1] for name in model.get_parameters() if "scaling" in name} == {"0", "values"}


@pytest.mark.parametrize("fixing", [{"ent_coef": 0.2}, {"reward_scale": 5}, {"target_clip": (-9, 0)}])
def test_a_setting_in_the_rewards_units_keeps_them(fixing):
    settings = {**TINY, **fixing, "policy_kwargs": {"net_arch": []}}
    found = rl.SAC("MlpPolicy", odd_units(box(1)), **settings, **SCALED).learn(9).get_parameters()
    assert (found["scaling/values/offset"], found["scaling/values/unit"]) == (0, 1)
    with pytest.raises(rl.UsageError, match=f"scale_rewards=True cannot go with .*{next(iter(fixing))}"):
        rl.SAC("MlpPolicy", odd_units(box(1)), scale_rewards=True, **settings)


# Networks of the user's own.


def chain(*middle, last=None):
    return keras.Sequential([keras.Input((3,)), *middle, keras.layers.Dense(3, last)])


def embedding_first_column(*_):
    inputs = keras.Input((3,))
    ids = keras.layers.Embedding(4001, 2)(keras.ops.cast(inputs[:, 0], "int32"))
    return keras.Model(inputs, keras.layers.Dense(3)(keras.ops.concatenate([ids, inputs[:, 1:]], 1)))


def pretrained(*_):
    model = chain(keras.layers.Dense(4))
    model.set_weights([each + 0.01 for each in model.get_weights()])
    return model


class Subclassed(keras.Model):
    def __init__(self, *_):
        super().__init__()
        self.head = keras.layers.Dense(3)

    def call(self, x):
        return self.head(x)


@pytest.mark.parametrize(
    ("q_func", "raw_features", "raw_values"),
    [
        (rl.build_q_func("mlp", [4], layer_norm=True), [0, 0, 0], False),
        (lambda *_: Subclassed(), [0, 0, 0], False),
        (embedding_first_column, [1, 0, 0], False),
        (lambda *_: chain(keras.layers.Rescaling(2.0, -8000.0)), [1, 1, 1], False),
        (lambda *_: chain(last="tanh"), [0, 0, 0], True),
        (lambda *_: chain(keras.layers.Dense(4, trainable=False)), [1, 1, 1], True),
        (pretrained, [1, 1, 1], True),
    ],
)
def test_what_a_network_counts_on_being_raw_stays_raw(q_func, raw_features, raw_values):
    learner = rl.DeepqLearner(odd_units(), q_func, {**DEEPQ, "learning_starts": 100})
    learner.run()
    found = learner.get_parameters()
    assert (found["scaling/0/raw"].tolist(), found["scaling/values/raw"]) == (raw_features, raw_values)


def test_a_pretrained_model_gives_the_values_that_it_came_with():
    model = pretrained()
    learner = rl.DeepqLearner(odd_units(), model, {**DEEPQ, "lr": 0.0})
    expected = model(ODD).numpy()
    learner.run()
    # A small value is a sum of large terms, and has their rounding.
    np.testing.assert_allclose(learner.debug["q_values"](ODD), expected, atol=1e-6 * abs(expected).max())


def seeded(functional):
    layers = [
        keras.layers.Dense(units, activation, kernel_initializer=keras.initializers.GlorotUniform(seed=units))
        for units, activation in ((8, "relu"), (3, None))
    ]
    inputs = keras.Input((3,))
    return keras.Model(inputs, layers[1](layers[0](inputs))) if functional else keras.Sequential(layers)


@pytest.mark.parametrize("functional", [False, True])
def test_a_built_model_learns_scaled_and_is_handed_back_in_raw_units(functional):
    learner = rl.DeepqLearner(odd_units(dtype=np.float32), held := seeded(functional), DEEPQ)
    twin = rl.DeepqLearner(odd_units(dtype=np.float32), lambda *_: seeded(functional), DEEPQ)
    learner.run()
    twin.run()
    expected = twin.debug["q_values"](ODD)
    assert expected.mean() > 500
    for found in (held(ODD), learner.debug["q_values"](ODD)):
        np.testing.assert_allclose(found, expected, atol=2e-3 * abs(expected).max())


def test_a_built_model_that_cannot_take_the_scales_over_stays_raw_and_says_so():
    learner = rl.DeepqLearner(odd_units(), held := Subclassed(), DEEPQ)
    with pytest.warns(UserWarning, match="observations are around 4e.03.*Pass a function that builds it"):
        learner.run()
    np.testing.assert_allclose(held(ODD), learner.debug["q_values"](ODD), rtol=1e-5)


# Importance weights.


@pytest.mark.parametrize(("divisor", "weight"), [("batch_mean", 1), ("buffer_max", 1e-3)])
def test_one_transition_of_low_priority_does_not_shrink_the_loss(divisor, weight):
    prioritized = {"prioritized_replay_alpha": 1, "prioritized_replay_beta0": 1, "batch_size": 2}
    model = linear(
        rl.DQN, spaces.Discrete(2), prioritized_replay=True, prioritized_replay_weights=divisor, **prioritized
    )
    for _ in range(3):
        model.observe([0.0], 0, 3, [0.0], True, False)
    model.replay_buffer.update_priorities([0, 1, 2], [1, 1, 1e-3])
    found = model.train(1)
    assert found == pytest.approx({"loss": 2.5 * weight, "q_mean": 0, "grad_norm": weight, "td_error": 3})
