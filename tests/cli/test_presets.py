from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from command_line import as_json, refusal, succeeds
from gymnasium import spaces

from tf2rl_offpolicy import _presets, _registry
from tf2rl_offpolicy._presets import _catalog
from tf2rl_offpolicy.cli import _config, _preset_list
from tf2rl_offpolicy.state import _yaml

VECTOR = spaces.Box(-1e6, 1e6, (3,), np.float64)
PICTURE = spaces.Box(0, 255, (64, 64, 3), np.uint8)


def plan(algo, env, *presets, assignments=(), file=None, **flags):
    return _config.plan(algo, env, file, assignments, flags, presets)


@pytest.mark.parametrize("name", _presets.shipped())
def test_every_preset_has_settings_that_its_algorithms_take(name):
    preset = _presets.shipped()[name]
    for algo in preset.algos:
        _, model = _config._split(preset.settings)
        arguments = {key: _presets.as_object(key, value) for key, value in model.items()}
        _registry.algorithm_class(_registry.command_names()[algo]).config_class.create(algo, arguments)
    for score in preset.scores:
        assert score.keys() - {"mean_return", "success_rate"} == {"algo", "env", "steps", "seeds"}
        assert len(score) > 4 and score["algo"] in preset.algos


@pytest.mark.parametrize(
    "algo", [name.lower() for name, each in _registry.ALGORITHMS.items() if not each.is_offline]
)
def test_no_two_presets_fit_an_env_equally_well(algo):
    presets = [each for each in _presets.shipped().values() if algo in each.algos]
    for env in gym.registry:
        fits = sorted(each.fit(env) for each in presets)
        assert fits[-1] >= 0 and fits[-1] > fits[-2], env


@pytest.mark.parametrize(
    ("algo", "env", "named", "chosen"),
    [
        ("dqn", "CartPole-v1", [], ["dqn-cartpole"]),
        ("dqn", "Taxi-v3", [], ["dqn-default"]),
        ("ddpg", "Pendulum-v1", [], ["td3-pendulum"]),
        ("sac", "Hopper-v5", [], ["sac-mujoco"]),
        ("tqc", "Hopper-v5", [], ["tqc-hopper"]),
        ("sac", "BipedalWalkerHardcore-v3", [], ["sac-default"]),
        ("sac", "Pendulum-v1", ["SAC_V"], ["sac-pendulum", "sac-v"]),
        ("sac", "Pendulum-v1", ["sac-v", "mujoco"], ["sac-mujoco", "sac-v"]),
        ("sac", "Pendulum-v1", ["none", "sac-v"], ["sac-v"]),
        ("sac", "Pendulum-v1", ["none"], []),
    ],
)
def test_which_presets_a_run_gets(algo, env, named, chosen):
    assert [each.name for each in _presets.choose(algo, env, named)] == chosen


@pytest.fixture
def swing(monkeypatch):
    """In place of the shipped presets, one for Pendulum and a variant."""
    own = {"steps": 50, "learning_starts": 30, "gamma": 0.5, "batch_size": 1, "value_network": False}
    own["policy_kwargs"] = {"log_std_init": -3, "net_arch": [9]}
    common, variant = {"description": "", "algos": ["sac"]}, {"value_network": True, "batch_size": 2}
    presets = [
        _presets.Preset(name="swing", envs=["Pendulum-v*"], settings=own, **common),
        _presets.Preset(name="other", settings=variant, **common),
    ]
    monkeypatch.setattr(_catalog, "shipped", lambda: {each.name: each for each in presets})


def test_each_layer_wins_over_the_one_before(swing, tmp_path):
    (file := tmp_path / "my.yaml").write_text("preset: other\nbatch_size: 7\ntau: 0.5\nseed: 1\n")
    assignments = ["Tau=0.25", "seed=2", "policy_kwargs.layers=[3]"]
    made = plan("sac", "Pendulum-v1", assignments=assignments, file=file, seed=3)
    expected = {"gamma": 0.5, "value_network": True, "batch_size": 7, "tau": 0.25, "seed": 3}
    assert expected.items() <= made.model.items()
    assert made.model["policy_kwargs"] == {"log_std_init": -3, "layers": [3]}
    assert (made.run.steps, made.default_folder().name) == (50, "sac-Pendulum-v1-other-seed3")


def test_a_log_replaces_the_warm_up(swing):
    assert plan("sac", "Pendulum-v1").model["learning_starts"] == 30
    assert plan("sac", "Pendulum-v1", prefill="log.csv").model["learning_starts"] == 0
    assert plan("sac", "Pendulum-v1", prefill="log.csv", learning_starts=5).model["learning_starts"] == 5


def test_a_preset_inherits():
    pong, atari = (_presets.find(name).settings for name in ("dqn-pong", "dqn-atari"))
    own = _yaml.read(Path(_presets.__file__).parent / "dqn-pong.yaml")["settings"]
    assert pong == {**atari, **own} != own


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (VECTOR, {}),
        (spaces.Discrete(3), {}),
        (PICTURE, {"buffer_size": 100_000}),
        (spaces.Dict(a=VECTOR, b=PICTURE), {"buffer_size": 100_000}),
        (
            spaces.Dict(observation=VECTOR, achieved_goal=VECTOR, desired_goal=VECTOR),
            {"replay_buffer_class": "HerReplayBuffer"},
        ),
    ],
)
def test_an_unknown_env_gets_what_its_observations_call_for(space, expected):
    found = _presets.settings_of([_presets.find("sac-default")], space, {})
    assert {key: found[key] for key in ("buffer_size", "replay_buffer_class") if key in found} == expected
    tuned = _presets.find("sac-pendulum")
    assert _presets.settings_of([tuned], space, {}) == tuned.settings


def default_settings(algo, space=VECTOR, **given):
    return _presets.settings_of([_presets.find(f"{algo}-default")], space, given)


def test_a_default_presets_network_is_narrow_only_for_few_features():
    def widths(space):
        return default_settings("sac", space).get("policy_kwargs", {}).get("net_arch")

    assert widths(spaces.Box(-1, 1, (16,))) == [64, 64]
    assert widths(spaces.Dict(a=spaces.Box(-1, 1, (4, 4)), b=spaces.Discrete(3))) == [256, 256]
    assert widths(spaces.Dict(achieved_goal=VECTOR, desired_goal=VECTOR)) == [256, 256]
    assert widths(PICTURE) is None
    assert not default_settings("dqn", PICTURE).keys() & {"train_freq", "gradient_steps", "n_steps"}


@pytest.mark.parametrize("given", ["train_freq", "gradient_steps"])
def test_half_of_a_burst_is_not_joined_to_the_presets_other_half(given):
    assert default_settings("sac").keys() >= {"train_freq", "gradient_steps"}
    assert not default_settings("sac", **{given: 1}).keys() & {"train_freq", "gradient_steps"}


def test_a_log_is_not_put_into_a_default_presets_small_buffer():
    assert default_settings("dqn")["buffer_size"] == 30_000
    assert "buffer_size" not in default_settings("dqn", prefill="log.csv")


def test_the_listing_tells_measured_from_unmeasured(monkeypatch):
    common = {"description": "", "algos": ["sac"], "settings": {}}
    score = {"algo": "sac", "env": "A-v0", "steps": 20_000, "seeds": 5, "mean_return": -1.5}
    scores = [score, {**score, "env": "A-v1", "seeds": 1}]
    presets = [
        _presets.Preset(name="a", envs=["A-v*"], scores=scores, **common),
        _presets.Preset(name="b", **common),
    ]
    monkeypatch.setattr(_preset_list, "shipped", lambda: {each.name: each for each in presets})
    assert [" ".join(line.split()) for line in succeeds("presets").out.splitlines()[1:4]] == [
        "a sac A-v* -1.5 (sac on A-v0, 20,000 steps, 5 seeds)",
        "-1.5 (sac on A-v1, 20,000 steps, a single run)",
        "b sac only by --preset unmeasured",
    ]
    assert [each["scores"] for each in as_json("presets")] == [scores, []]


def test_a_shown_preset_is_a_config_file():
    for name, preset in _presets.shipped().items():
        assert _yaml.parse(_preset_list.as_config(preset), name) == preset.settings
    assert "value_network: true" in succeeds("presets", "sac-v").out
    assert "Did you mean 'sac-v'?" in refusal("presets", "sacv")
