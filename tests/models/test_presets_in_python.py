"""``preset=`` on the models, and resuming a run after the defaults or its preset have changed."""

import dataclasses
import io
import warnings

import gymnasium as gym
import numpy as np
import pytest
from command_line import refusal, succeeds
from serving_tools import Task, box, same_weights

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import _presets
from tf2rl_offpolicy._presets import _catalog
from tf2rl_offpolicy._registry import command_names
from tf2rl_offpolicy.cli import _config
from tf2rl_offpolicy.deepq._config import DeepqConfig

TINY = {"batch_size": 4, "learning_starts": 8, "jit_compile": False, "seed": 0}


@pytest.mark.parametrize("algo", sorted(command_names().keys() - {"iql", "cql"}))  # Those need no preset.
def test_auto_is_what_the_command_line_picks(algo):
    for env in ("CartPole-v1", "FrozenLake-v1") if algo == "dqn" else ("Pendulum-v1", "Reacher-v5"):
        plan = _config.plan(algo, env, None, [], {})
        model = getattr(rl, plan.model_name)("MlpPolicy", gym.make(env), preset="auto", seed=0)
        assert len(plan.model) > 1
        for name, value in plan.model_arguments().items():
            assert str(getattr(model, name)) == str(value) or getattr(model, name) == value, name


def test_names_pick_presets_and_keywords_win():
    model = rl.DQN(
        "MlpPolicy", "CartPole-v1", 0.5, preset=["lunarlander", "rainbow"], policy_kwargs={"layers": [3]}
    )
    assert (model.learning_rate, model.gamma, model.n_quantiles) == (0.5, 0.995, 25)
    assert model.policy_kwargs == {"net_arch": [3], "layer_norm": True}
    assert rl.DQN("MlpPolicy", "CartPole-v1", preset="none").learning_rate == 1e-4


def test_a_network_of_ones_own_replaces_the_presets():
    model = rl.DQN("MlpPolicy", "LunarLander-v3", preset="auto", policy_kwargs={"q_func": rl.mlp([3])})
    assert (model.policy.count_params(), model.gamma) == (8 * 3 + 3 + 3 * 4 + 4, 0.995)


def test_a_presets_normaliser_is_inside_the_model(tmp_path):
    model = rl.DQN("MlpPolicy", "MountainCar-v0", preset="auto", **TINY).learn(64)
    raw = model.replay_buffer.to_arrays()["observation"]
    assert model.get_vec_normalize_env() is None
    assert model.get_parameters()["scaling/0/mean"] == pytest.approx(raw.mean(0), abs=0.01)
    model.save(file := io.BytesIO())
    expected = rl.ExportedPolicy.load(model.export(tmp_path)).predict(raw, deterministic=True)[0]
    for each in (model, rl.DQN.load(file)):
        assert np.array_equal(each.predict(raw, deterministic=True)[0], expected)


def test_an_envs_own_preset_scales_once_a_wrapper_may_have_changed_the_units():
    plain = rl.SAC("MlpPolicy", "Pendulum-v1", preset="auto")
    wrapped = rl.SAC("MlpPolicy", gym.wrappers.TransformReward(gym.make("Pendulum-v1"), abs), preset="auto")
    assert (plain.scale_rewards, wrapped.scale_rewards, wrapped.tau) == (False, "auto", plain.tau)


def test_a_preset_for_many_envs_keeps_its_updates_per_transition():
    model = rl.DDPG("MlpPolicy", rl.make_vec_env("PointMaze-v0", 2), preset="auto")
    assert (model.train_freq, model.gradient_steps) == (8, 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preset": "cartpol"}, "There is no preset 'cartpol'"),
        ({"preset": "sac-v"}, "is for sac, not for dqn"),
        ({"preset": True}, "preset must be 'auto', the name of a preset"),
        ({"preset": "auto", "steps": 5}, "DQN has no setting 'steps'"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.DQN("MlpPolicy", "CartPole-v1", **arguments)


@pytest.mark.parametrize(
    ("space", "reward", "message"),
    [
        (box(2, low=290, high=300), 1, "observations are around 29"),
        (box(2, low=0, high=1e-3), 1, "observations are around 0.000"),
        (box(2), 5000, r"rewards are around 5e\+03"),
        (box(2), 1e-4, "rewards are around 0.0001"),
    ],
)
def test_without_a_preset_hopeless_units_get_a_pointer_to_it(space, reward, message):
    def learn(**settings):
        rl.DQN("MlpPolicy", Task(space, reward=lambda *_: reward), learning_starts=50, **settings).learn(20)

    with pytest.warns(UserWarning, match=f'{message}.*preset="auto"'):
        learn()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        learn(preset="auto")
        learn(scale_observations=False, scale_rewards=False)
        rl.DQN("MlpPolicy", "LunarLander-v3", learning_starts=2000).learn(300)


# A stored run keeps its defaults.


@pytest.fixture
def ship(monkeypatch):
    """Replaces the presets by one for any env, with these settings."""

    def replace(**settings):
        preset = _presets.Preset(name="any", description="", algos=["dqn"], envs=["*"], settings=settings)
        monkeypatch.setattr(_catalog, "shipped", lambda: {"any": preset})

    return replace


BEFORE = {
    "gamma": 0.5,
    "buffer_size": 50,
    "learning_rate": {"start": 0.1},
    "policy_kwargs": {"net_arch": [4]},
}
AFTER = {"tau": 0.5, "scale_rewards": "auto", "policy_kwargs": {"net_arch": [5], "layer_norm": True}}


@pytest.mark.parametrize("after", [AFTER, {**BEFORE, "gamma": 0.9}], ids=["another shape", "another number"])
def test_a_model_resumes_with_the_preset_that_it_began_with(ship, after, tmp_path):
    def learn(folder, callback=None, **settings):
        own = {"policy_kwargs": {"activation_fn": "tanh"}, **TINY, **settings}
        model = rl.DQN("MlpPolicy", "CartPole-v1", preset="auto", **own)
        return model.learn(40, callback, checkpoint_path=tmp_path / folder)

    ship(**BEFORE)
    unbroken = learn("a")
    learn("b", lambda known, _: known["self"].num_timesteps < 20)
    ship(**after)
    resumed = learn("b")
    assert same_weights(resumed.get_parameters(), unbroken.get_parameters())
    assert resumed.gamma == 0.5 != learn("c").gamma
    with pytest.raises(rl.UsageError, match=r"gamma: was 0\.5, is now 0\.7"):
        learn("b", gamma=0.7)


def test_a_setting_that_was_given_and_is_now_left_out_is_a_difference(tmp_path):
    rl.DQN("MlpPolicy", "CartPole-v1", gamma=0.5).learn(1, checkpoint_path=tmp_path)
    with pytest.raises(rl.UsageError, match=r"gamma: was 0\.5, is now 0\.99"):
        rl.DQN("MlpPolicy", "CartPole-v1").learn(1, checkpoint_path=tmp_path)


def test_deepq_resumes_with_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(DeepqConfig):
        buffer_size: int = dataclasses.field(default=7, metadata=DeepqConfig.fields()["buffer_size"].metadata)

    def make(folder, callback=None):
        config = {**TINY, "max_timesteps": 40, "checkpoint_path": tmp_path / folder}
        return rl.DeepqLearner("CartPole-v1", rl.mlp(), config, callback)

    (unbroken := make("a")).run()
    make("b", lambda known, _: known["t"] == 20).run()
    monkeypatch.setattr("tf2rl_offpolicy.deepq._learner.DeepqConfig", Later)
    (resumed := make("b")).run()
    assert same_weights(resumed.get_parameters(), unbroken.get_parameters())
    assert (resumed.config["buffer_size"], make("c").config["buffer_size"]) == (30_000, 7)


def test_a_command_resumes_with_the_preset_that_it_began_with(ship, tmp_path):
    line = ["train", "dqn", "CartPole-v1", "--run-dir", tmp_path, "--set=eval_episodes=0"]
    line += ["--set=jit_compile=false", "--set=policy_kwargs.activation_fn=tanh"]
    ship(**BEFORE, learning_starts=8)
    succeeds(*line, "--set=n_steps=2", "--steps=20")
    ship(**AFTER)
    assert "Resuming from step 20" in succeeds(*line, "--set=n_steps=2", "--steps=24").err
    model = rl.DQN.load(tmp_path / "model.zip")
    assert (model.gamma, model.tau, model.num_timesteps) == (0.5, 1, 24)
    assert model.policy_kwargs == {"net_arch": [4], "activation_fn": "tanh"}
    for more, message in [
        ([], "n_steps: was 2, is now 1"),
        (["--set=n_steps=2", "--preset=none"], "gamma: was"),
    ]:
        with pytest.raises(AssertionError, match=message):
            succeeds(*line, "--steps=24", *more)
    assert "given is not a setting" in refusal(*line, "--set=given=1")


def test_normalize_on_the_command_line_says_in_full_what_is_standardised():
    assert _config.plan("sac", "Reacher-v5", None, [], {}).model["scale_observations"] == "auto"
    assert "scale_observations" not in _config.plan("sac", "Reacher-v5", None, ["normalize=false"], {}).model
