"""Each kind of observation and of policy."""

import keras
import numpy as np
import pytest
from gymnasium import spaces
from model_tasks import CUES, Cue, Sampled, assert_same, idle, saved, small

from tf2rl_offpolicy import DQN, SAC, TD3, NormalActionNoise, VecFrameStack, VecNormalize, make_vec_env

IMAGE = spaces.Box(0, 255, (36, 36, 2), np.uint8)
NARROW = {"features_extractor_kwargs": {"features_dim": 8}}


def batch_of(space, observations):
    if isinstance(space, spaces.Dict):
        return {key: batch_of(space[key], [each[key] for each in observations]) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(batch_of(part, [each[i] for each in observations]) for i, part in enumerate(space))
    return np.array(observations)


@pytest.mark.parametrize(
    ("policy", "space", "policy_kwargs"),
    [
        ("MlpPolicy", spaces.Box(-1, 1, ()), {}),
        ("MlpPolicy", spaces.Box(-np.inf, np.inf, (2, 3), np.float64), {}),
        ("MlpPolicy", spaces.Box(-5, 5, (2,), np.int16), {}),
        ("MlpPolicy", spaces.Box(0, 1, (2,), bool), {}),
        ("LnMlpPolicy", spaces.Box(0, 1, (2,), np.float16), {}),
        ("MlpPolicy", spaces.Discrete(3), {}),
        ("MlpPolicy", spaces.MultiDiscrete([[2, 3], [4, 2]]), {}),
        ("MlpPolicy", spaces.MultiBinary([2, 2]), {}),
        ("MlpPolicy", spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]), {}),
        ("LnCnnPolicy", spaces.Box(0, 255, (2, 36, 36), np.uint8), NARROW),
        ("MultiInputPolicy", spaces.Dict(eye=IMAGE, body=spaces.Dict(on=spaces.MultiBinary(2))), {}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_observation_trains_and_predicts(policy, space, policy_kwargs):
    model = small(DQN, Sampled(space), policy, policy_kwargs=policy_kwargs, buffer_size=20).learn(16)
    assert model.n_updates == 2
    observations = [space.sample() for _ in range(3)]
    values = model.q_values(batch_of(space, observations))
    np.testing.assert_allclose([model.q_values(each) for each in observations], values, atol=1e-5)
    assert (
        model.predict(batch_of(space, observations), deterministic=True)[0].tolist()
        == values.argmax(1).tolist()
    )
    assert model.predict(observations[0], deterministic=True)[0].shape == ()


def test_images_are_divided_by_255_with_channels_first_or_last():
    last, first, plain = (
        idle(Sampled(space), policy="CnnPolicy", policy_kwargs=NARROW, buffer_size=9)
        for space in (IMAGE, spaces.Box(0, 255, (2, 36, 36), np.uint8), spaces.Box(0, 1, (36, 36, 2)))
    )
    image = np.random.default_rng(0).integers(256, size=IMAGE.shape, dtype=np.uint8)
    expected = plain.q_values(image / 255)
    assert expected.any()
    np.testing.assert_allclose(last.q_values(image), expected, atol=1e-6)
    np.testing.assert_allclose(first.q_values(image.transpose(2, 0, 1)), expected, atol=1e-6)


def test_discrete_observations_are_one_hot():
    model = idle(Sampled(spaces.MultiDiscrete([2, 3], start=[0, 5])), policy_kwargs={"net_arch": []})
    model.policy.set_weights([np.arange(10.0).reshape(5, 2), np.zeros(2)])
    assert model.q_values([1, 7]).tolist() == [2 + 8, 3 + 9]


def test_stacked_and_normalised_frames_train_and_load():
    def env():
        return VecNormalize(
            VecFrameStack(make_vec_env(lambda: Sampled(spaces.Box(0, 9, (2,), np.uint8)), 2), 3)
        )

    model = small(DQN, env()).learn(24)
    loaded, observation = DQN.load(saved(model), env()), model.get_env().reset()
    np.testing.assert_array_equal(loaded.q_values(observation), model.q_values(observation))
    assert model.replay_buffer.to_arrays()["observation"].dtype == np.uint8


def test_a_policy_that_does_not_fit_the_observations_is_refused():
    with pytest.raises(ValueError, match="MlpPolicy"):
        idle(Cue(discrete=True), policy="CnnPolicy")
    with pytest.raises(ValueError, match="MultiInputPolicy"):
        idle(Cue(discrete=True, keyed=True), policy="CnnPolicy")


def test_layer_norm_comes_before_each_activation():
    plain, normed = (idle(Cue(True), policy=name) for name in ("MlpPolicy", "LnMlpPolicy"))
    kernel, bias, _, _, head, offset = normed.policy.get_weights()
    hidden = CUES @ kernel + bias
    hidden = (hidden - hidden.mean(1, keepdims=True)) / np.sqrt(hidden.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(normed.q_values(CUES), np.maximum(hidden, 0) @ head + offset, atol=1e-5)
    assert len(plain.policy.weights) == 4


def encoder(shape):
    layers = keras.layers
    parts = [layers.Dense(16), layers.BatchNormalization(momentum=0.9), layers.ReLU(), layers.Dropout(0.1)]
    return keras.Sequential([keras.Input(shape), *parts])


@pytest.mark.parametrize("cls", [DQN, SAC])
def test_an_encoder_with_batch_norm_and_dropout_learns_acts_without_noise_and_loads(cls):
    settings = {"learning_rate": 3e-3, "batch_size": 32, "learning_starts": 200, "train_freq": 1}
    settings.update({"ent_coef": 0.02} if cls is SAC else {})
    model = small(cls, Cue(cls is DQN), **settings, policy_kwargs={"encoder": encoder, "net_arch": [32]})
    before = model.get_parameters()
    after = model.learn(900).get_parameters()
    moving = [name for name in after if "moving_variance" in name and "target" not in name]
    assert moving
    assert all((after[name] != before[name]).any() for name in moving)
    actions = model.predict(np.tile(CUES, (5, 1)), deterministic=True)[0].reshape(5, 2)
    np.testing.assert_allclose(actions, [[0, 2] if cls is DQN else [2.5, 7.5]] * 5, atol=0.99)
    np.testing.assert_allclose(actions, actions[[0] * 5], atol=1e-5)
    assert_same(model.get_parameters(), after)
    np.testing.assert_array_equal(cls.load(saved(model)).q_values(CUES), model.q_values(CUES))


@pytest.mark.parametrize("shared", [True, False])
def test_actor_and_critic_share_the_encoder_only_if_asked(shared):
    made = []

    def trunk(shape):
        made.append(keras.Sequential([keras.Input(shape), keras.layers.Dense(4)]))
        return made[-1]

    options = {"encoder": trunk, "share_features_extractor": shared}
    model = small(TD3, Cue(), action_noise=NormalActionNoise([0], [0.1]), policy_kwargs=options)
    before = [each.get_weights()[0] for each in made]
    model.learn(14)
    assert len(made) == (1 if shared else 2)
    assert all((each.get_weights()[0] != first).any() for each, first in zip(made, before, strict=True))
    assert any(weight is made[0].weights[0] for weight in model.critic.weights) == shared


@pytest.mark.parametrize("cls", [DQN, SAC])
def test_bfloat16_learns_with_float32_weights_and_leaves_keras_as_it_was(cls):
    settings = {"learning_rate": 3e-3, "batch_size": 32, "learning_starts": 200, "train_freq": 1}
    settings.update({"ent_coef": 0.02} if cls is SAC else {}, policy_kwargs={"net_arch": [32, 32]})
    model = small(cls, Cue(cls is DQN), **settings, precision="bfloat16", jit_compile=cls is DQN).learn(1000)
    actions = model.predict(CUES, deterministic=True)[0]
    np.testing.assert_allclose(actions.ravel(), [0, 2] if cls is DQN else [2.5, 7.5], atol=0.99)
    assert {value.dtype.name for value in model.get_parameters().values()} == {"float32"}
    assert "bfloat16" in {layer.compute_dtype for layer in model.policy.layers}
    assert keras.config.dtype_policy().name == "float32"
    np.testing.assert_array_equal(cls.load(saved(model)).predict(CUES, deterministic=True)[0], actions)
