"""``ExportedPolicy``, which opens an export of any format."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from serving_tools import batch_of, box

from tf2rl_offpolicy import (
    TD3,
    FileFormatError,
    NormalActionNoise,
    UsageError,
    VecNormalize,
    evaluate_policy,
    make_vec_env,
    sync_envs_normalization,
)
from tf2rl_offpolicy.serving import FORMATS, ExportedPolicy

OBSERVATIONS = batch_of(box(3), 5)
MANIFEST = Path("assets.extra", "manifest.json")


@pytest.fixture(scope="module")
def model():
    env = VecNormalize(make_vec_env("Pendulum-v1", env_kwargs={"max_episode_steps": 10}))
    small = {"buffer_size": 32, "policy_kwargs": {"net_arch": [8]}, "jit_compile": False, "seed": 0}
    return TD3("MlpPolicy", env, action_noise=NormalActionNoise(0, 0.1), **small).learn(20)


@pytest.fixture(scope="module")
def paths(model, tmp_path_factory):
    root = tmp_path_factory.mktemp("pendule été")
    return {format: model.export(root, format) for format in FORMATS}


def copy_of(path, tmp_path):
    """The same path in a copy of its version folder."""
    copy = shutil.copytree(path if path.is_dir() else path.parent, tmp_path / "copy")
    return copy if path.is_dir() else copy / path.name


@pytest.mark.parametrize("format", FORMATS)
def test_it_acts_and_scores_like_the_model(model, paths, format, capfd):
    policy = ExportedPolicy.load(str(paths[format]))
    assert (policy.format, policy.path, policy.env_id) == (format, paths[format], "Pendulum-v1")
    assert (policy.observation_space, policy.action_space) == (
        model.act.observation_space,
        model.action_space,
    )
    expected = model.act(OBSERVATIONS, stochastic=False)
    for rows in (slice(None), 0, slice(2), slice(0)):
        found, state = policy.predict(OBSERVATIONS[rows].tolist() or OBSERVATIONS[rows], deterministic=True)
        np.testing.assert_allclose(found, expected[rows], atol=1e-5, strict=True)
        assert state is None
    short = {"seed": 1, "env_kwargs": {"max_episode_steps": 10}}
    one, other = (evaluate_policy(each, make_vec_env("Pendulum-v1", **short), 2) for each in (policy, model))
    assert one == pytest.approx(other, abs=1e-3)
    with pytest.raises(UsageError, match=r"shape \(4,\)"):
        policy.predict(np.zeros(4))
    assert capfd.readouterr() == ("", "")


def test_under_vec_normalize_a_policy_of_raw_observations_scores_like_the_model(model, paths):
    def score(policy):
        env = VecNormalize(make_vec_env("Pendulum-v1", seed=1, env_kwargs={"max_episode_steps": 10}))
        sync_envs_normalization(model.get_env(), env)
        return evaluate_policy(policy, env, 2)

    for policy in (model.act, ExportedPolicy.load(paths["onnx"])):
        assert score(policy) == pytest.approx(score(model), abs=1e-3)


def test_deterministic_in_the_place_of_state_is_refused(model, paths):
    for policy in (model.act, ExportedPolicy.load(paths["onnx"])):
        with pytest.raises(UsageError, match="by keyword"):
            policy.predict(OBSERVATIONS, True)


def test_a_seed_explores_in_the_same_way_in_every_format(model, paths):
    first, *others = (ExportedPolicy.load(path, seed=3).predict(OBSERVATIONS)[0] for path in paths.values())
    np.testing.assert_allclose(others, [first] * 2, atol=1e-5)
    assert abs(first - model.act(OBSERVATIONS, stochastic=False)).max() > 0.05


def test_a_folder_opens_as_it_was_exported_and_a_file_as_what_it_is(paths):
    root = paths["saved_model"].parent
    assert ExportedPolicy.load(root).path == paths["onnx"]
    assert ExportedPolicy.load(root / "2").path == paths["tflite"]
    assert ExportedPolicy.load(root / "2" / "sample.tflite").path == paths["tflite"]
    assert ExportedPolicy.load(root / "2" / "saved_model.pb").path == root / "2"
    assert [ExportedPolicy.find(each) for each in (root / "1" / "variables", root / "1" / MANIFEST)] == [
        None
    ] * 2


def test_an_export_of_the_first_release_opens():
    folder = Path(__file__).parents[1] / "formats" / "v1"
    expected = json.loads((folder / "expected.json").read_text())["dqn"]
    actions, _ = ExportedPolicy.load(folder / "export").predict(expected["observations"], deterministic=True)
    assert actions.tolist() == expected["actions"]


def test_what_is_missing_is_named(paths, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"no export at .*nowhere"):
        ExportedPolicy.load(tmp_path / "nowhere")
    with pytest.raises(UsageError, match="is not an export"):
        ExportedPolicy.load(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"manifest\.json\. Copy an export's version folder whole"):
        ExportedPolicy.load(shutil.copy(paths["onnx"], tmp_path))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"tf2rl_offpolicy\[onnx\]"):
        ExportedPolicy.load(paths["onnx"])


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_off_file_is_named(paths, format, tmp_path):
    path = copy_of(paths[format], tmp_path)
    file = path / "saved_model.pb" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(FileFormatError, match=f"{path.name} is cut off"):
        ExportedPolicy.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "has format version 99"),
        ({"format": "x"}, "was not written"),
        ({"action_space": 1}, "is cut"),
    ],
)
def test_a_newer_or_altered_manifest_is_named(paths, change, message, tmp_path):
    file = copy_of(paths["saved_model"], tmp_path) / MANIFEST
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(FileFormatError, match=rf"manifest\.json {message}"):
        ExportedPolicy.load(file.parents[1])


@pytest.mark.parametrize("format", FORMATS)
def test_threads_may_share_one(paths, format):
    policy = ExportedPolicy.load(paths[format])
    batches = [OBSERVATIONS[: 1 + i % 5] * (1 - i / 400) for i in range(400)]

    def act(batch):
        return policy.predict(batch, deterministic=True)[0]

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(act, batches))
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(list(map(act, batches))), atol=1e-6)
