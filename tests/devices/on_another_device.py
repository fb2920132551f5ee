"""Tests that need XLA's CPU device, which has memory of its own as a GPU has. test_devices.py runs them."""

import numpy as np
import pytest
import tensorflow as tf

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.networks import _calls

OTHER = "xla_cpu"
# A bias in front of a batch norm can have a gradient of 0, up to rounding. Adam divides a gradient by its own
# size, so with the usual eps of 1e-8 it would turn that rounding, which differs by device, into whole steps.
ADAM = {"eps": 1e-4}
TINY = {
    "buffer_size": 64,
    "batch_size": 8,
    "learning_starts": 10,
    "policy_kwargs": {"net_arch": [8], "optimizer_kwargs": ADAM},
    "seed": 0,
}
BURSTS = {"train_freq": 4, "gradient_steps": 2}
MODELS = {
    "dqn": (rl.DQN, "CartPole-v1", {**BURSTS, "prioritized_replay": True, "target_update_interval": 7}),
    "dqn-parameter-noise": (rl.DQN, "CartPole-v1", {"param_noise": True}),
    "discrete-sac": (rl.SAC, "CartPole-v1", {}),
    "sac": (rl.SAC, "Pendulum-v1", {"scale_observations": True, "scale_rewards": True}),
    "tqc": (rl.TQC, "Pendulum-v1", {}),
    "crossq": (rl.CrossQ, "Pendulum-v1", {}),
    "td3": (rl.TD3, "Pendulum-v1", BURSTS),
    "ddpg": (rl.DDPG, "Pendulum-v1", {}),
}


def make(name, device):
    kind, env, settings = MODELS[name]
    return kind("MlpPolicy", env, device=device, jit_compile=False, learning_rate=0.01, **TINY, **settings)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_a_call_sees_each_new_input():
    device = _calls.resolve_device(OTHER)
    feed = _calls.Feed({"x": ((1,), np.float32)}, device)
    double, found = _calls.compile_function(lambda x: [2 * x], feed.specs, device), []
    for value in (1, 2, 3):
        feed.arrays["x"][:] = value
        found += double(feed.tensors())[0].tolist()
    assert found == [2, 4, 6]


@pytest.mark.parametrize("name", MODELS)
def test_training_acting_saving_and_export_match_the_cpus(name, tmp_path):
    on_cpu, model = make(name, "cpu"), make(name, OTHER)
    assert "XLA_CPU" in model.get_parameter_list()[0].value.device
    first = on_cpu.get_parameters()
    model.set_parameters(first)
    trained, found = on_cpu.learn(30).get_parameters(), model.learn(30).get_parameters()
    assert max(abs(trained[key] - first[key]).max() for key in first) > 0.02
    assert_close(model.replay_buffer.to_arrays()["action"], on_cpu.replay_buffer.to_arrays()["action"])
    for key in trained:
        assert_close(found[key], trained[key])

    observations = on_cpu.replay_buffer.to_arrays()["observation"]
    expected = on_cpu.predict(observations, deterministic=True)[0]
    assert_close([model.predict(each, deterministic=True)[0] for each in observations], expected)
    model.save(tmp_path / "model.zip")
    for loaded in (
        type(model).load(tmp_path / "model.zip", device="cpu"),
        rl.ExportedPolicy.load(model.export(tmp_path / "export")),
    ):
        assert_close(loaded.predict(observations, deterministic=True)[0], expected)
    assert_close(rl.ActWrapper.load(tmp_path / "model.zip", OTHER)(observations, stochastic=False), expected)


def test_a_loaded_acting_function_is_on_the_cpu_unless_it_is_asked_for_elsewhere(tmp_path, monkeypatch):
    make("dqn", OTHER).act.save(tmp_path / "act")
    others = tf.config.list_logical_devices("XLA_CPU")
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: others)  # As if it were a GPU.
    assert _calls.is_cpu(rl.ActWrapper.load(tmp_path / "act").acting.device)
    assert rl.ActWrapper.load(tmp_path / "act", "auto").acting.device == others[0].name


def test_an_exact_resume_is_not_promised_off_the_cpu(tmp_path):
    with pytest.raises(rl.UsageError, match="strict_resume needs device='cpu'"):
        make("dqn", OTHER).learn(5, checkpoint_path=tmp_path, strict_resume=True)
    make("dqn", OTHER).learn(5, checkpoint_path=tmp_path)
    with pytest.warns(rl.InexactResumeWarning, match="the device was XLA_CPU:0, and is now CPU:0"):
        assert make("dqn", "cpu").learn(8, checkpoint_path=tmp_path).num_timesteps == 8
