"""Files of every released version still open, and give the values that were recorded with them."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from part_envs import Parts

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.serving._assets import MANIFEST, MANIFEST_VERSION
from tf2rl_offpolicy.state._archive import VERSIONS

FOLDERS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=FOLDERS, ids=lambda path: path.name)
def folder(request):
    return request.param


@pytest.fixture
def sac(folder):
    return json.loads((folder / "expected.json").read_text())["sac"]


@pytest.fixture
def dqn(folder):
    return json.loads((folder / "expected.json").read_text())["dqn"]


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=1e-4, atol=1e-5)


def assert_holds(buffer, expected):
    found = buffer.to_arrays()
    for name, values in expected.items():
        assert_close(found[name], values)


def test_every_format_that_this_release_writes_has_a_fixture():
    found = set()
    for path in (path for folder in FOLDERS for path in folder.rglob("*.zip")):
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        found.add((data["format"].removeprefix("tf2rl_offpolicy."), data["version"]))
    assert found >= VERSIONS.items()
    assert json.loads((FOLDERS[-1] / "export" / "1" / MANIFEST).read_text())["version"] == MANIFEST_VERSION


def test_no_fixture_names_a_place_on_the_machine_that_made_it(folder):
    places = re.compile(rb"/(home|Users|root|tmp|work|usr)/|site-packages|tests/formats")
    assert [path for path in folder.rglob("*") if path.is_file() and places.search(path.read_bytes())] == []


def test_a_model_acts_as_it_did_and_trains_on(folder, sac):
    model = rl.SAC.load(folder / "model.zip", "Pendulum-v1")
    assert (model.gamma, model.num_timesteps, model.n_updates) == (0.9, 40, 32)
    assert_close(model.alpha, sac["alpha"])
    assert_close(model.act(sac["raw"], stochastic=False), sac["actions"])
    assert_close(model.q_values(sac["normalized"]), sac["q_values"])
    assert model.learn(5, reset_num_timesteps=False).n_updates == 37


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda path: path.name)
def test_a_model_with_history_and_action_parts_takes_the_state_that_it_gave(folder):
    expected = json.loads((folder / "expected.json").read_text())["parts"]
    model = rl.SAC.load(folder / "parts.zip", Parts("dict"))
    for policy in (model, rl.ActWrapper.load(folder / "parts.zip")):
        assert_close(policy.predict([1.0], deterministic=True)[1], expected["state"])
        for key, part in policy.predict([0.0], expected["state"], deterministic=True)[0].items():
            assert_close(part, expected["action"][key])
    assert model.learn(5, reset_num_timesteps=False).n_updates == 37


def test_acting_functions_act_as_they_did(folder, sac, dqn):
    assert_close(rl.ActWrapper.load(folder / "model.zip")(sac["raw"], stochastic=False), sac["actions"])
    assert_close(
        rl.ActWrapper.load(folder / "act.zip")(dqn["observations"], stochastic=False), dqn["actions"]
    )


def test_replay_holds_what_it_did(folder, sac):
    model = rl.SAC.load(folder / "model.zip")
    model.load_replay_buffer(folder / "replay.zip")
    assert_holds(model.replay_buffer, sac["replay"])


def test_a_normaliser_scales_as_it_did(folder, sac):
    env = rl.VecNormalize.load(folder / "normalizer.zip", rl.make_vec_env("Pendulum-v1"))
    assert_close(env.normalize_obs(np.array(sac["raw"])), sac["normalized"])
    assert_close(env.normalize_reward(np.ones(1)), sac["reward_scale"])


# Other library versions, or a CPU that rounds the replayed episode otherwise, are reported and do no harm.
@pytest.mark.filterwarnings("ignore::tf2rl_offpolicy.InexactResumeWarning")
@pytest.mark.filterwarnings("error:.*Falling back")
def test_a_checkpoint_with_segments_is_restored_and_extended(folder, dqn, tmp_path):
    copy = shutil.copytree(folder / "checkpoints", tmp_path / "checkpoints")
    model, steps = rl.DQN("MlpPolicy", "CartPole-v1", **dqn["settings"]), []
    model.learn(41, lambda *_: steps.append(model.num_timesteps), checkpoint_path=copy)
    assert_close(model.q_values(dqn["observations"]), dqn["q_values"])
    assert_holds(
        model.replay_buffer, {name: dqn["replay"][name] for name in ("observation", "action", "reward")}
    )
    model.learn(44, lambda *_: steps.append(model.num_timesteps), checkpoint_path=copy)
    assert steps == [42, 43, 44]


def test_an_export_answers_as_it_did(folder, dqn):
    export = folder / "export" / "1"
    manifest = json.loads((export / "assets.extra" / "manifest.json").read_text())
    assert (manifest["format"], manifest["algorithm"]) == ("tf2rl_offpolicy.export", "DQN")
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(export)).signature_def[
            "serving_default"
        ]
        outputs = {name: each.name for name, each in signature.outputs.items()}
        found = session.run(outputs, {signature.inputs["observation"].name: dqn["observations"]})
    assert_close(found["action"], dqn["actions"])
    assert_close(found["q_values"], dqn["q_values"])


def test_a_goal_model_samples_as_it_did_and_trains_on(folder):
    expected = json.loads((folder / "expected.json").read_text())["goals"]
    model = rl.DDPG.load(folder / "goals.zip", "PointMaze-v0")
    assert model.ag_curiosity.cutoff == expected["cutoff"]
    assert_close(model.replay_buffer.sample(8).observations["desired_goal"], expected["goals"])
    assert model.learn(5, reset_num_timesteps=False).num_timesteps == 185
