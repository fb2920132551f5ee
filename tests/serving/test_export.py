"""Version folders, the export's check of itself, and actions in env units."""

import errno
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from serving_tools import Task, batch_of, box, run_in_c

from tf2rl_offpolicy import DQN, TD3, ActWrapper, DeepqLearner, ExportError, UsageError, mlp
from tf2rl_offpolicy.serving import _assets, _saved_model
from tf2rl_offpolicy.serving._verification import Verifier


def serve(folder, observations):
    signature = tf.saved_model.load(str(folder)).signatures["serving_default"]
    return signature(observation=tf.constant(observations))["action"].numpy()


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def model():
    return DQN("MlpPolicy", Task(), buffer_size=8, policy_kwargs={"net_arch": [4]}, seed=0)


def test_each_export_gets_the_number_after_the_highest(model, tmp_path):
    root = tmp_path / "models" / "task"
    assert model.export(str(root)) == root / "1"
    for name in ("9", "10", "notes"):
        (root / name).mkdir()
    assert model.export(root) == root / "11"
    assert names(root) == ["1", "10", "11", "9", "notes"]
    assert names(root / "11" / "assets.extra") == [
        *("example_request.json", "manifest.json", "tf_serving_warmup_requests")
    ]


def test_a_version_appears_only_after_its_check_and_never_over_another(model, tmp_path, monkeypatch):
    seen, verify = [], Verifier.check

    def watch(*arguments):
        verify(*arguments)
        seen.extend(names(tmp_path))
        (tmp_path / "1" / "from another process").mkdir(parents=True)

    monkeypatch.setattr(Verifier, "check", watch)
    assert model.export(tmp_path) == tmp_path / "2"
    assert [name[0] for name in seen] == ["."]
    assert names(tmp_path / "1") == ["from another process"]


@pytest.mark.parametrize("kind", [DQN, TD3])
def test_an_export_with_wrong_weights_is_caught_and_leaves_nothing(kind, tmp_path, monkeypatch):
    env = Task(action_space=None if kind is DQN else box(1))
    model, save = kind("MlpPolicy", env, buffer_size=8, policy_kwargs={"net_arch": [4]}), tf.saved_model.save

    def spoil(module, *arguments):
        module.weights[-1].assign_add(tf.fill(module.weights[-1].shape, 0.01))
        save(module, *arguments)

    monkeypatch.setattr(tf.saved_model, "save", spoil)
    with pytest.raises(ExportError, match="differs from the policy's"):
        model.export(tmp_path / "models")
    assert names(tmp_path) == []


def test_an_export_that_a_session_cannot_restore_is_caught(model, tmp_path, monkeypatch):
    write = _saved_model.write

    def lose_weights(acting, exploration, folder):
        write(acting, exploration, folder)
        (folder / "variables" / "variables.index").unlink()

    monkeypatch.setattr(_saved_model, "write", lose_weights)
    with pytest.raises(ExportError, match="nothing was written"):
        model.export(tmp_path)
    assert names(tmp_path) == []


def test_a_full_disk_names_the_folder_and_leaves_nothing(model, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(_assets, "write", full)
    with pytest.raises(OSError, match=tmp_path.name):
        model.export(tmp_path)
    assert names(tmp_path) == []


def test_a_policy_that_is_not_finite_is_not_exported(tmp_path):
    model = DQN("MlpPolicy", Task(), buffer_size=8, policy_kwargs={"net_arch": []})
    model.q_net.weights[-1].assign([0, np.nan, 0])
    with pytest.raises(ExportError, match="not finite"):
        model.export(tmp_path)
    assert names(tmp_path) == []


def test_mistaken_arguments_are_named(model, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="is a file"):
        model.export(tmp_path / "file")
    with pytest.raises(UsageError, match=r"format must be .*'saved_model'.*'onnx'"):
        model.export(tmp_path, format="pickle")
    with pytest.raises(UsageError, match="directory must be a path"):
        model.export(None)
    with pytest.raises(UsageError, match="not 'seed'"):
        DQN("MultiInputPolicy", Task(spaces.Dict({"seed": box(1)})), buffer_size=8).export(tmp_path)
    assert names(tmp_path) == ["file"]


@pytest.mark.parametrize("policy", ["MlpPolicy", "LnMlpPolicy"])
def test_rounding_on_large_unscaled_observations_does_not_fail_the_check(policy, tmp_path):
    def encoder(shape):
        return keras.Sequential(
            [keras.Input(shape), keras.layers.Dense(32), keras.layers.BatchNormalization()]
        )

    env = Task(box(16, low=-3000, high=3000), box(64))
    network = {"net_arch": [64], "encoder": encoder}
    model = TD3(policy, env, buffer_size=8, policy_kwargs=network, seed=0)
    assert model.export(tmp_path) == tmp_path / "1"


def test_actions_and_observations_that_do_not_start_at_zero_are_learned_and_served(tmp_path):
    env = Task(spaces.Discrete(2, start=5), spaces.Discrete(3, start=-1), lambda _, a: float(a == -1), 1)
    config = {"max_timesteps": 300, "learning_starts": 50, "lr": 0.05, "exploration_final_eps": 0.5}
    learner = DeepqLearner(env, mlp(), {**config, "seed": 0, "print_freq": None, "jit_compile": False})
    learner.run().save(tmp_path / "act")
    assert set(map(int, env.actions)) == {-1, 0, 1}
    loaded = ActWrapper.load(tmp_path / "act")
    assert learner.act([5, 6], stochastic=False).tolist() == [-1, -1]
    assert set(loaded([5] * 200, update_eps=1)) == {-1, 0, 1}
    assert serve(learner.export(tmp_path / "models"), np.int64([5, 6])).tolist() == [-1, -1]


def test_squashed_actions_reach_each_dimensions_own_bounds(tmp_path):
    bounds = spaces.Box(np.float32([0, -3, 2]), np.float32([10, -1, 2]))
    model = TD3("MlpPolicy", Task(box(1), bounds), buffer_size=8, policy_kwargs={"net_arch": []})
    model.actor.set_weights([np.full((1, 3), 50.0), np.zeros(3)])
    observations, expected = np.float32([[-1], [0], [1]]), [[0, -3, 2], [5, -2, 2], [10, -1, 2]]
    assert model.act(observations, stochastic=False).tolist() == expected
    assert serve(model.export(tmp_path), observations).tolist() == expected


def test_a_loaded_wrapper_with_half_an_epsilon_is_greedy_when_told_and_so_is_its_export(model, tmp_path):
    observation = batch_of(box(3), 1)
    model.act(observation, update_eps=0.5)
    model.act.save(tmp_path / "act")
    loaded = ActWrapper.load(tmp_path / "act")
    greedy = {int(loaded(observation, stochastic=False)[0]) for _ in range(1000)}
    assert (loaded.eps, len(greedy)) == (0.5, 1)
    assert set(serve(loaded.export(tmp_path / "models"), observation.repeat(1000, 0))) == greedy


@pytest.mark.skipif(sys.platform != "linux", reason="The names of TensorFlow's libraries are those on Linux.")
def test_the_c_loader_rejects_a_model_that_only_python_can_run(tmp_path):
    """This is what makes that loader a test: the same folder passes ``tf.saved_model.load``."""
    module = tf.Module()
    module.network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    function = tf.function(lambda observation: {"action": module.network(observation)}, autograph=False)
    tf.saved_model.save(module, str(tmp_path), function.get_concrete_function(tf.TensorSpec([None, 3])))
    observations = batch_of(box(3), 2)
    np.testing.assert_allclose(serve(tmp_path, observations), module.network(observations), atol=1e-6)
    with pytest.raises(AssertionError, match="Could not find variable"):
        run_in_c({"": (tmp_path, "serving_default", {"observation": observations})})
