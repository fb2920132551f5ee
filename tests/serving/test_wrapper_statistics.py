"""The statistics that a policy learned with stay with it, and an export folder keeps its contract."""

import json

import gymnasium as gym
import keras
import numpy as np
import pytest
from command_line import refusal, succeeds
from gymnasium import spaces, wrappers
from model_tasks import Sampled, idle, saved

import tf2rl_offpolicy as rl

RAW = np.float32([[0.6, 0.8, 3], [-1, 0, -7], [0, 1, 80]])


def normalized():
    return wrappers.NormalizeObservation(gym.make("Pendulum-v1"))


def clipped(env):
    return wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), env.observation_space)


def greedy(policy, observations):
    return policy.predict(observations, deterministic=True)[0]


def manifest_of(path):
    return json.loads((path / "assets.extra" / "manifest.json").read_text())


def by_hand(wrapper, bound=np.inf):
    return ((RAW - wrapper.obs_rms.mean) / np.sqrt(wrapper.obs_rms.var + 1e-8)).clip(-bound, bound)


@pytest.mark.parametrize("kind", ["plain", "clipped and scaled again", "vector"])
def test_under_normalize_observation_the_model_its_file_and_its_export_take_raw_observations(kind, tmp_path):
    wrapper = normalized()
    if kind == "vector":
        wrapper = wrappers.vector.NormalizeObservation(gym.make_vec("Pendulum-v1", 2))
    is_clipped = "clipped" in kind
    model = idle(clipped(wrapper) if is_clipped else wrapper, rl.SAC, scale_observations=is_clipped)
    act = model.learn(20).act
    expected = greedy(model.learn(200), by_hand(wrapper, 10 if is_clipped else np.inf))
    assert abs(expected - greedy(model, RAW)).max() > 0.01
    path, loaded = model.export(tmp_path), rl.SAC.load(saved(model))
    for policy in (act, rl.ActWrapper.load(saved(model)), loaded.act, rl.ExportedPolicy.load(path)):
        np.testing.assert_allclose(greedy(policy, RAW), expected, atol=1e-4)
    assert manifest_of(path)["wrappers_outside"] == []


def test_the_statistics_of_several_envs_are_pooled_and_go_into_a_new_env():
    env = rl.make_vec_env(normalized, 2, seed=0)
    model = idle(env, rl.SAC).learn(200)
    loaded = rl.SAC.load(saved(model), fresh := normalized())
    np.testing.assert_allclose(
        fresh.obs_rms.mean, np.mean([each.mean for each in env.get_attr("obs_rms")], 0), 1e-5
    )
    np.testing.assert_allclose(greedy(loaded, by_hand(fresh)), greedy(model.act, RAW), atol=1e-5)
    with pytest.raises(rl.UsageError, match="learned under Gymnasium's NormalizeObservation"):
        model.set_env("Pendulum-v1")


def test_evaluation_uses_the_models_statistics_in_any_env():
    model = idle(normalized(), rl.SAC).learn(200)
    scores = []
    for policy in (model, model.act):
        for make in (normalized, "Pendulum-v1"):
            env = rl.make_vec_env(
                make, seed=0, wrapper_class=lambda env: wrappers.TimeLimit(rl.Monitor(env), 200)
            )
            scores.append(rl.evaluate_policy(policy, env, 1)[0])
    np.testing.assert_allclose(scores, scores[0], rtol=1e-3)


def test_statistics_that_cannot_go_into_an_export_are_not_left_out_in_silence(tmp_path):
    model = idle(wrappers.FrameStackObservation(wrapper := normalized(), 2), rl.SAC).learn(20)
    with pytest.raises(rl.UsageError, match="with FrameStackObservation around that"):
        model.export(tmp_path)
    manifest = manifest_of(model.export(tmp_path, force=True))
    np.testing.assert_allclose(manifest["statistics_outside"]["mean"], wrapper.obs_rms.mean)


@pytest.mark.parametrize("wrap", [lambda env: env, rl.VecNormalize], ids=["bare", "fresh VecNormalize"])
def test_vec_normalizes_statistics_stay_with_the_policy_in_another_env(wrap):
    model = idle(rl.VecNormalize(rl.make_vec_env("Pendulum-v1")), rl.SAC).learn(200)
    expected = greedy(model.act, RAW)
    model.set_env(wrap(rl.make_vec_env("Pendulum-v1")))
    np.testing.assert_array_equal(greedy(rl.ActWrapper.load(saved(model)), RAW), expected)
    assert model.learn(10).get_vec_normalize_env().obs_rms.count > 210


class Offset(gym.ObservationWrapper):
    def __init__(self, env, by):
        super().__init__(env)
        self.by = by

    def observation(self, observation):
        return observation + self.by


def test_the_manifest_has_each_wrappers_arguments(tmp_path):
    env = rl.make_vec_env(lambda: Offset(wrappers.RescaleAction(gym.make("Pendulum-v1"), 0, 1), 0.5))
    manifest = manifest_of(idle(rl.VecFrameStack(env, 3), rl.SAC).export(tmp_path))
    assert manifest["wrappers"] == [
        {"name": "RescaleAction", "arguments": {"min_action": 0, "max_action": 1}},
        {"name": "Offset", "arguments": {"by": 0.5}},
        {"name": "VecFrameStack", "arguments": manifest["wrappers"][2]["arguments"] | {"n_stack": 3}},
    ]


def test_an_export_that_would_break_a_folders_clients_is_refused_unless_it_is_forced(tmp_path):
    served = tmp_path / "served"
    idle("CartPole-v1").export(served)
    assert idle("CartPole-v1", policy_kwargs={"net_arch": [3, 3]}).export(served).name == "2"
    for env, change in (
        ("Acrobot-v1", r"input observation was float32\[-1, 4\], and is now float32\[-1, 6\]"),
        (Sampled(spaces.Box(0, 1, (4,)), spaces.Discrete(3)), "output q_values"),
        (Offset(gym.make("CartPole-v1"), 1), "wrappers"),
    ):
        with pytest.raises(rl.UsageError, match=change):
            idle(env).export(served)
    assert sorted(path.name for path in served.iterdir()) == ["1", "2"]
    idle("Acrobot-v1").save(tmp_path / "model")
    assert "would break the clients" in refusal("export", tmp_path / "model.zip", served)
    succeeds("export", tmp_path / "model.zip", served, "--force")
    assert rl.ExportedPolicy.load(served).observation_space.shape == (6,)


@pytest.mark.parametrize("format", ["saved_model", "tflite"])
def test_a_network_in_half_precision_is_exported(format, tmp_path):
    layers = [keras.layers.Dense(size, "tanh", dtype="mixed_float16") for size in (64, 64, 2)]
    config = {
        "max_timesteps": 20,
        "learning_starts": 5,
        "batch_size": 4,
        "jit_compile": False,
        "keep_best": False,
    }
    learner = rl.DeepqLearner("CartPole-v1", keras.Sequential([keras.Input((4,)), *layers]), config)
    act, seen = learner.run(), np.random.default_rng(0).normal(size=(200, 4))
    clear = np.ptp(learner.debug["q_values"](seen), axis=1) > 0.02
    exported = rl.ExportedPolicy.load(learner.export(tmp_path, format))
    assert clear.sum() > 50
    np.testing.assert_array_equal(greedy(exported, seen)[clear], greedy(act, seen)[clear])


def test_dtypes_that_the_rest_api_lacks_are_widened(tmp_path):
    space = spaces.Dict(
        counts=spaces.Box(0, 60_000, (2,), np.uint16), level=spaces.Box(0, 1, (1,), np.float16)
    )
    model = idle(Sampled(space, spaces.Box(-1, 1, (1,), np.float16)), rl.SAC, policy="MultiInputPolicy")
    path, seen = model.export(tmp_path), space.sample()
    assert {name: each["dtype"] for name, each in manifest_of(path)["inputs"].items()} == {
        "counts": "int32",
        "level": "float32",
    }
    action = greedy(rl.ExportedPolicy.load(path), seen)
    assert model.action_space.contains(action) and action == pytest.approx(greedy(model, seen), abs=1e-3)
