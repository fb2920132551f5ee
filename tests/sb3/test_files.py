"""Files that Stable-Baselines3 2.9 saved. `benchmarks/sb3_files.py --fixtures` wrote them, with the peer's answers."""

import base64
import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command_line import succeeds
from gymnasium import spaces
from sb3_cases import CASES, FIXTURES, Noise, batch_of, load, picture, update_once_more

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.sb3_files import _pickles, _torch

FILES = Path(__file__).parent / "files"
pytestmark = pytest.mark.filterwarnings("ignore:.*(another optimiser|can act, but not train)")


def close(found, expected):
    np.testing.assert_allclose(found, expected, 0, 1e-5)


def answers(name):
    return np.load(FILES / f"{name}.npz")


def env_of(name, observations=None):
    return Noise(observations or CASES[name].observations, CASES[name].actions)


def edited(name, members=(), **attributes):
    """A fixture with other members, or other attributes. Bytes stand for a pickle, and None for no member."""
    with zipfile.ZipFile(FILES / f"{name}.zip") as archive:
        contents = {each: archive.read(each) for each in archive.namelist()}
    data = json.loads(contents["data"])
    for key, value in attributes.items():
        data[key] = {":serialized:": base64.b64encode(value).decode()} if isinstance(value, bytes) else value
    file = io.BytesIO()
    file.name = "edited.zip"
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in {**contents, "data": json.dumps(data), **dict(members)}.items():
            if content is not None:
                archive.writestr(member, content)
    return file


def named(module, name):
    """The pickle of a class, without its end."""
    return f"c{module}\n{name}\n".encode()


def with_key(key, value):
    """The pickle of a dict with one item."""
    return f"}}V{key}\n".encode() + value + b"s."


@pytest.mark.parametrize("name", FIXTURES)
def test_a_model_acts_and_values_as_it_did(name):
    model, seen = load(FILES, name), batch_of(CASES[name].observations, 32)
    if normalizer := model.get_vec_normalize_env():
        seen = normalizer.normalize_obs(seen)
    close(model.predict(seen, deterministic=True)[0], answers(name)["actions"])
    close(model.q_values(seen), answers(name)["values"])
    assert model.num_timesteps == answers(name)["steps"]
    assert np.ptp(answers(name)["values"], 0).min() > 1e-3


@pytest.mark.parametrize("name", ["dqn-small", "ddpg"])
def test_training_goes_on_with_the_targets_and_adams_moments(name):
    update_once_more(model := load(FILES, name), CASES[name])
    close(model.q_values(batch_of(CASES[name].observations, 32)), answers(name)["later values"])
    assert abs(answers(name)["later values"] - answers(name)["values"]).max() > 1e-3


def test_the_settings_come_over():
    dqn, sac, ddpg, tqc, her = (
        load(FILES, name)
        for name in ("dqn-small", "sac-normalized", "ddpg", "tqc-sde-parts", "sac-hindsight")
    )
    assert (dqn.learning_rate, dqn.gamma, dqn.train_freq, dqn.n_updates) == (0.01, 0.9, 4, 10)
    assert dqn.exploration_rate == 0.05
    assert [sac.learning_rate(each) for each in (1, 0.75, 0.25)] == pytest.approx([1e-2, 5.5e-3, 1e-3])
    assert (sac.ent_coef, sac.target_entropy) == ("auto_0.2", -2) and 0.15 < sac.alpha < 0.2
    assert ddpg.action_noise.sigma.tolist() == [0.1, 0.3] and ddpg.action_noise.theta == 0.15
    assert (tqc.use_sde, tqc.sde_sample_freq, tqc.get_vec_normalize_env().norm_reward) == (True, 4, False)
    assert her.replay_buffer.goal_selection_strategy == "final"


def test_a_normalised_model_exports_with_its_statistics_trains_on_and_saves(tmp_path):
    model, raw = load(FILES, "sac-normalized"), batch_of(CASES["sac-normalized"].observations, 32)
    normalizer = model.get_vec_normalize_env()
    assert (normalizer.clip_obs, normalizer.gamma, round(normalizer.obs_rms.count)) == (1.5, 0.9, 61)
    exported = rl.ExportedPolicy.load(model.export(tmp_path / "served"))
    close(exported.predict(raw, deterministic=True)[0], answers("sac-normalized")["actions"])
    assert exported.manifest["imported_from"].startswith("Stable-Baselines3 2.9")
    model.jit_compile = False
    model.learn(5, reset_num_timesteps=False).save(tmp_path / "ours")
    assert rl.SAC.load(tmp_path / "ours").n_updates == 45


def test_the_command_exports_and_says_that_it_cannot_know_of_statistics(tmp_path):
    with pytest.warns(UserWarning, match="does not say whether its policy learned under VecNormalize"):
        succeeds("export", FILES / "ddpg.zip", tmp_path)
    found, _ = rl.ExportedPolicy.load(tmp_path).predict(
        batch_of(CASES["ddpg"].observations, 32), deterministic=True
    )
    close(found, answers("ddpg")["actions"])


def test_pictures_take_the_order_of_the_env_and_predict_takes_either():
    name = "dqn-flat-picture"
    last = batch_of(picture(5, 4, 3), 32)
    usual, turned = rl.DQN.load(FILES / name), rl.DQN.load(FILES / name, env_of(name, picture(3, 5, 4)))
    assert (usual.observation_space.shape, turned.observation_space.shape) == ((5, 4, 3), (3, 5, 4))
    for model in (usual, turned):
        for observations in (last, np.moveaxis(last, -1, 1)):
            close(model.q_values(observations), answers(name)["values"])
    with pytest.raises(rl.UsageError, match="takes the order of the env that load is given"):
        usual.set_env(env_of(name, picture(3, 5, 4)))


def test_weights_go_into_a_model_that_is_there():
    settings = {"policy_kwargs": {"net_arch": {"pi": [8], "qf": [6, 5]}, "n_critics": 1}, "buffer_size": 10}
    model = rl.TD3("MlpPolicy", env_of("ddpg"), action_noise=rl.NormalActionNoise(0, 0.1), **settings)
    model.set_parameters(FILES / "ddpg")
    close(model.predict(batch_of(CASES["ddpg"].observations, 32))[0], answers("ddpg")["actions"])
    assert rl.TD3.load(FILES / "ddpg").policy_delay == 1


def test_a_lambda_is_named_and_can_be_supplied():
    with pytest.warns(UserWarning, match="can act, but not train: its learning_rate is your own code"):
        model = load(FILES, "dqn-flat-picture")
    with pytest.raises(rl.UsageError, match="learning_rate"):
        model.learn(1)
    supplied = rl.DQN.load(
        FILES / "dqn-flat-picture", custom_objects={"learning_rate": 0.5, "lr_schedule": None}
    )
    assert supplied.learning_rate == 0.5 and not supplied.trainer.missing


def test_another_optimiser_is_named():
    with pytest.warns(UserWarning, match="sac-hindsight.zip was trained by another optimiser"):
        load(FILES, "sac-hindsight")


def test_no_code_that_a_file_names_is_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.warns(UserWarning, match=r"your own code \(_?io.open\)"):
        rl.DQN.load(edited("dqn-small", learning_rate=pickle.dumps(Touches())))
    with pytest.raises(rl.UsageError, match="and not Stable-Baselines3's VecNormalize"):
        rl.VecNormalize.load(io.BytesIO(pickle.dumps(Touches())), env_of("dqn-small"))
    assert not list(tmp_path.iterdir())


REFUSED = {
    "its policy is stable_baselines3.common.policies.ActorCriticPolicy": {
        "policy_class": named("stable_baselines3.common.policies", "ActorCriticPolicy") + b"."
    },
    "its features_extractor_class is mine.Lidar": {
        "policy_kwargs": with_key("features_extractor_class", named("mine", "Lidar"))
    },
    "its activation_fn is torch.nn.PReLU": {
        "policy_kwargs": with_key("activation_fn", named("torch.nn", "PReLU"))
    },
    "a space of the class gymnasium.spaces.text.Text": {"observation_space": pickle.dumps(spaces.Text(3))},
    "Stable-Baselines3 1.8.0 saved it": {"members": {"_stable_baselines3_version": "1.8.0"}},
    "takes 3 numbers, but its spaces give 4": {"observation_space": pickle.dumps(spaces.Box(0, 1, (4,)))},
    "more than 67,108,864 elements": {"observation_space": pickle.dumps(spaces.Discrete(10**12))},
    "it lacks 'policy'": {"members": {"policy.pth": None}},
    "not a zip file": {"members": {"policy.pth": b"PK"}},
    "claims to expand to over 100 times": {"members": {"policy.pth": bytes(30 << 20)}},
    "expected 1099511627776 bytes": {"train_freq": b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little") + b"."},
    "over 100,000 parts": {"train_freq": b"Nr\xff\xff\xff\x7f."},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_come_over_is_refused_by_name(cause):
    with pytest.raises(rl.UsageError, match=f"edited.zip .*{cause}"):
        rl.DQN.load(edited("dqn-small", **REFUSED[cause]))


@pytest.mark.parametrize("name", ["dqn-small.zip", "sac-normalized.pkl"])
def test_a_file_that_is_cut_off_is_refused_by_name(name, tmp_path):
    (tmp_path / name).write_bytes((FILES / name).read_bytes()[:-40])
    with pytest.raises(rl.FileFormatError, match=f"{name} is cut off"):
        rl.DQN.load(tmp_path / name) if "zip" in name else rl.VecNormalize.load(
            tmp_path / name, env_of("ddpg")
        )


def test_a_changed_byte_is_noticed(tmp_path):
    content = bytearray((FILES / "dqn-small.zip").read_bytes())
    with zipfile.ZipFile(FILES / "dqn-small.zip") as archive:
        content[archive.getinfo("policy.pth").header_offset + 1000] ^= 1
    (tmp_path / "model.zip").write_bytes(content)
    with pytest.raises(rl.FileFormatError, match=r"model\.zip is cut off, altered"):
        rl.DQN.load(tmp_path / "model.zip")


def test_files_in_the_wrong_place_say_where_they_belong():
    with pytest.raises(rl.UsageError, match=r"holds a DQN model\. Load it with DQN\.load"):
        rl.SAC.load(FILES / "dqn-small")
    with pytest.raises(rl.UsageError, match="Open it with its class"):
        rl.ActWrapper.load(FILES / "dqn-small")
    with pytest.raises(rl.UsageError, match="Its replay buffers cannot come over"):
        load(FILES, "dqn-small").load_replay_buffer(FILES / "sac-normalized.pkl")
    with pytest.raises(rl.UsageError, match=r"sac-normalized\.pkl cannot be loaded: .*\(2,\)"):
        rl.VecNormalize.load(FILES / "sac-normalized.pkl", env_of("ddpg"))
    with pytest.raises(rl.UsageError, match=r"statistics are for the keys \['speed'\]"):
        rl.VecNormalize.load(FILES / "tqc-sde-parts.pkl", env_of("ddpg"))


@pytest.mark.parametrize(("shape", "stride"), [(10**9, 0), (3, 1)])
def test_a_tensor_cannot_be_larger_than_its_numbers(shape, stride):
    storage = b"(Vstorage\n" + named("torch", "FloatStorage") + b"V0\nVcpu\nI2\ntQ"
    tensor = (
        named("torch._utils", "_rebuild_tensor_v2")
        + b"("
        + storage
        + f"I0\n(I{shape}\nt(I{stride}\nttR.".encode()
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", tensor)
        archive.writestr("archive/data/0", bytes(8))
    with pytest.raises((ValueError, TypeError), match=r"larger than their file|buffer"):
        _torch.load(file.getvalue())


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    "array", [np.float32(1.5), np.arange(6, dtype=">i2").reshape(2, 3).T, np.eye(2)[:, :1]]
)
def test_arrays_are_read_however_numpy_pickled_them(array, protocol):
    assert _pickles.as_array(_pickles.unpickle(pickle.dumps(array, protocol))).tolist() == array.tolist()
