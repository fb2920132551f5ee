"""``save``, ``load``, and parameters and replay in and out."""

import copy
import io
import json
import pickle
import threading
import zipfile

import keras
import numpy as np
import pytest
from model_tasks import CUES, Cue, Ticks, assert_same, box_ticks, differ, idle, saved, small

from tf2rl_offpolicy import (
    DQN,
    SAC,
    TD3,
    DummyVecEnv,
    LinearDecay,
    OrnsteinUhlenbeckActionNoise,
    VecNormalize,
)


@pytest.fixture(scope="module")
def sac():
    settings = {"gradient_steps": 2, "target_update_interval": 3, "train_freq": (1, "episode"), "gamma": 0.9}
    return small(SAC, Cue(), learning_rate=1e-2, prioritized_replay=True, **settings).learn(30)


@pytest.fixture(scope="module")
def file(sac):
    return saved(sac)


def data_of(file):
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("data"))


def test_a_path_without_an_extension_gets_zip(sac, tmp_path):
    for name in ("new/model", "model.v2"):
        sac.save(tmp_path / name)
        assert SAC.load(load_path=str(tmp_path / name)).num_timesteps == 30
    assert {each.name for each in tmp_path.rglob("*.*")} == {"model.zip", "model.v2"}


def test_saving_twice_gives_the_same_bytes():
    model = idle(Ticks()).learn(3)
    assert saved(model).getvalue() == saved(model).getvalue()


def test_the_data_member_is_json_with_settings_spaces_and_counters(file):
    data = data_of(file)
    assert (data["gamma"], data["num_timesteps"], data["action_space"]["high"]) == (0.9, 30, 10)
    assert not data.keys() & {"policy", "device", "env", "eval_env", "replay_buffer", "_vec_normalize_env"}


def test_a_loaded_model_has_the_settings_but_no_env_and_no_buffer(file, capsys):
    model = SAC.load(file, print_system_info=True)
    assert "tensorflow 2." in capsys.readouterr().out
    assert (model.gradient_steps, model.target_update_interval, model.train_freq) == (2, 3, (1, "episode"))
    assert model.predict(CUES)[0].shape == (2, 1)
    assert (model.get_env(), model.trainer.run.replay.has_buffer) == (None, False)
    with pytest.raises(ValueError, match="set_env"):
        model.learn(1)


def test_a_learned_alpha_is_kept_and_moves_on(sac, file):
    model = SAC.load(file, Cue())
    assert model.alpha == sac.alpha == pytest.approx(np.exp(model.log_ent_coef.numpy()))
    assert model.learn(5, reset_num_timesteps=False).alpha < sac.alpha < 1
    assert (model.num_timesteps, model.n_updates) == (35, sac.n_updates + 10)


def test_a_fixed_alpha_stays_and_overrides_take_effect(file):
    fixed = SAC.load(file, Cue(), ent_coef=0.2, gradient_steps=1, buffer_size=20)
    assert fixed.learn(30).alpha == pytest.approx(0.2)
    assert (fixed.log_ent_coef, fixed.replay_buffer.size(), fixed.n_updates) == (None, 20, 60)
    again = saved(fixed)
    assert SAC.load(again).alpha == pytest.approx(0.2)
    assert SAC.load(again, custom_objects={"ent_coef": "auto_0.5"}).alpha == pytest.approx(0.5)


def test_load_names_what_is_wrong(sac, file, tmp_path):
    (tmp_path / "text.zip").write_text("hello")
    for load, message in [
        (lambda: SAC.load(tmp_path / "none"), "none"),
        (lambda: SAC.load(tmp_path / "text"), "text.zip"),
        (lambda: SAC.load(saved(sac, exclude=["observation_space"])), "observation_space"),
        (lambda: SAC.load(file, box_ticks()), "observation space"),
        (lambda: SAC.load(file, policy_kwargs={"net_arch": [9]}), "policy_kwargs"),
        (lambda: SAC.load(file, policy_kwargs={}), "policy_kwargs"),
        (lambda: SAC.load(file, gama=0.5), "Did you mean 'gamma'"),
        (lambda: TD3.load(file), "SAC.load"),
    ]:
        with pytest.raises(ValueError, match=message):
            load()
    assert SAC.load(file, policy_kwargs={"layers": (8,)}).policy_kwargs == {"net_arch": [8]}


def test_load_can_create_the_eval_env():
    model = DQN.load(saved(idle("CartPole-v1")), "CartPole-v1", create_eval_env=True)
    assert model.create_eval_env
    assert model.eval_env is not model.env
    assert model.eval_env.observation_space == model.observation_space


def test_exclude_adds_include_wins_and_neither_list_changes(sac):
    exclude, include = ["gamma", "gradient_steps", "policy_kwargs"], ["gradient_steps", "device"]
    file = saved(sac, exclude=exclude, include=include)
    assert (exclude, include) == (["gamma", "gradient_steps", "policy_kwargs"], ["gradient_steps", "device"])
    assert data_of(file).keys() & {*exclude, *include} == {"gradient_steps", "device"}
    model = SAC.load(file, policy_kwargs={"net_arch": [8]})
    assert (model.gamma, model.gradient_steps) == (0.99, 2)
    with pytest.raises(ValueError, match="Did you mean 'gamma'"):
        saved(sac, exclude=["gama"])


def test_a_scripts_own_attributes_come_back_as_they_were():
    model = idle(Ticks(), learning_rate=lambda progress: 0.5)
    model.notes, model._mine = {"learning_rate": 3, "shape": (2, 3), 4: None}, 7
    model.things, model.lock = [{1}, 2], threading.Lock()
    with pytest.raises(ValueError, match="lock cannot be pickled"):
        saved(model, cloudpickle=True)
    loaded = DQN.load(saved(model, exclude=["lock"], include=["_mine"], cloudpickle=True), trusted=True)
    assert (loaded.notes, loaded._mine, loaded.things) == (model.notes, 7, [{1}, 2])
    assert (loaded.learning_rate(1), hasattr(loaded, "lock")) == (0.5, False)


def test_the_env_can_be_included_only_as_a_pickle():
    model = idle(Ticks(3))
    with pytest.raises(ValueError, match="cloudpickle=True"):
        saved(model, include=["env"])
    loaded = DQN.load(saved(model, include=["env"], cloudpickle=True), trusted=True)
    assert loaded.get_env().get_attr("length") == [3]


def test_no_pickle_runs_unless_trusted_and_an_error_names_the_missing_code(monkeypatch):
    file = saved(idle(Ticks(), learning_rate=lambda progress: progress / 8), cloudpickle=True)
    assert DQN.load(file, trusted=True).lr_schedule(0.5) == 1 / 16
    for name in ("loads", "load"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("unpickled"))
    with pytest.warns(UserWarning, match="can act, but not train"):
        model = DQN.load(file, Ticks())
    with pytest.raises(ValueError, match=r"custom_objects=\{'learning_rate'"):
        model.learn(1)
    model.learning_rate = 0.1
    assert model.learn(1).num_timesteps == 1
    assert DQN.load(file, custom_objects={"learning_rate": 0.25, "clip_range": 0}).learning_rate == 0.25


def test_built_in_noise_and_schedules_need_no_pickle():
    noise = OrnsteinUhlenbeckActionNoise([0], [0.3], theta=0.2)
    model = TD3.load(saved(idle(box_ticks(), TD3, action_noise=noise, learning_rate=LinearDecay(0.1))))
    assert (repr(model.action_noise), model.lr_schedule(0.5)) == (repr(noise), 0.05)


class Twice(keras.layers.Layer):
    def call(self, inputs):
        return 2 * inputs


def test_an_encoder_comes_back_from_its_config_given_its_custom_layers():
    def encoder(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Dense(3), Twice()])

    model = idle(Ticks(), policy_kwargs={"encoder": encoder})
    file = saved(model)
    with pytest.raises(ValueError, match="Twice"):
        DQN.load(file)
    for custom_objects in ({"Twice": Twice}, {"encoder": encoder}):
        loaded = DQN.load(file, custom_objects=custom_objects)
        np.testing.assert_array_equal(loaded.q_values(CUES), model.q_values(CUES))


def test_a_subclass_builds_saves_and_leaves_out_its_own_parts():
    class Mine(DQN):
        def _setup_model(self):
            super()._setup_model()
            self.extra = keras.Sequential([keras.Input((1,)), keras.layers.Dense(4)])
            self.scratch = self.kept = "built"

        def _excluded_save_params(self):
            return [*super()._excluded_save_params(), "scratch"]

        def stateful_save_params(self):
            return ["extra"]

    model = idle(Ticks(), Mine)
    model.scratch = model.kept = "changed"
    loaded = Mine.load(saved(model), Ticks()).learn(1)
    assert (type(loaded), loaded.scratch, loaded.kept) == (Mine, "built", "changed")
    np.testing.assert_array_equal(loaded.extra.get_weights()[0], model.extra.get_weights()[0])


def test_a_subclass_with_a_constructor_of_its_own_loads():
    class Wide(DQN):
        def __init__(self, policy, env, width=2, **settings):
            self.width = width
            super().__init__(policy, env, gamma=0.5, **settings)

        def _setup_model(self):
            super()._setup_model()
            self._built_with = self.width

    class Bare(DQN):
        def __init__(self, policy, env):
            super().__init__(policy, env, tau=0.5)

    class Needy(DQN):
        def __init__(self, policy, env, extra):
            super().__init__(policy, env)

    file = saved(idle(Ticks(), Wide, width=3))
    wide, bare = Wide.load(file, gamma=0.25), Bare.load(file)
    assert (wide._built_with, wide.gamma, bare.gamma, bare.tau) == (3, 0.25, 0.5, 1.0)
    with pytest.raises(ValueError, match="extra"):
        Needy.load(file)


def test_copying_a_model_points_to_save(sac):
    with pytest.raises(TypeError, match=r"save and SAC\.load"):
        copy.deepcopy(sac)


def test_a_loaded_model_gives_its_statistics_to_an_env_that_has_none():
    model = idle(VecNormalize(DummyVecEnv([Ticks]), clip_obs=3)).learn(12)
    file, mean = saved(model), model.get_env().obs_rms.mean
    for env in (Ticks(), VecNormalize(DummyVecEnv([Ticks]), clip_obs=3)):
        normalizer = DQN.load(file, env).get_vec_normalize_env()
        assert (normalizer.obs_rms.mean, normalizer.clip_obs) == (mean, 3)


def test_parameters_go_in_from_a_dict_or_a_file_all_or_none(sac, file):
    model, parameters = idle(Cue(), SAC, seed=1), sac.get_parameters()
    fresh = model.get_parameters()
    assert differ(fresh, parameters)
    assert any("target" in name for name in parameters)
    for wrong, message in [
        ({"log_ent_coef": 1.0}, "exact_match=False"),
        ({**parameters, "log_ent_coef": [1, 2]}, "shape"),
        ({**parameters, "other": 1}, "no parameter 'other'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.load_parameters(wrong)
    model.load_parameters({"log_ent_coef": -1.0}, exact_match=False)
    assert_same(model.get_parameters(), {**fresh, "log_ent_coef": -1.0})
    for source in (parameters, file):
        model.set_parameters(fresh)
        model.set_parameters(source)
        assert_same(model.get_parameters(), parameters)
    np.testing.assert_array_equal(*(each.predict(CUES, deterministic=True)[0] for each in (model, sac)))


def test_the_parameter_list_has_a_live_variable_for_each_parameter():
    model = idle(Ticks())
    variables = dict(zip(model.get_parameters(), model.get_parameter_list(), strict=True))
    for number, variable in enumerate(variables.values()):
        variable.assign(np.full(variable.shape, number, np.float32))
    assert [value.max() for value in model.get_parameters().values()] == list(range(8))
    assert_same(model.get_parameters(), {name: each.numpy() for name, each in variables.items()})


def test_replay_comes_back_from_the_same_path_or_a_file_object(tmp_path):
    model, stream = idle(Ticks(), buffer_size=6).learn(8), io.BytesIO()
    for place in (tmp_path / "replay", stream):
        model.save_replay_buffer(place)
        other = idle(Ticks())
        other.load_replay_buffer(place)
        assert_same(other.replay_buffer.to_arrays(), model.replay_buffer.to_arrays())
        assert other.buffer_size == 6
    with pytest.raises(ValueError, match="action_space"):
        idle(box_ticks(), SAC).load_replay_buffer(stream)
    with pytest.raises(ValueError, match="replay"):
        model.load_replay_buffer(saved(model))
    with pytest.raises(ValueError, match="is a folder"):
        model.save_replay_buffer(tmp_path)
    with pytest.raises(ValueError, match="buffer_size"):
        DQN.load(saved(model, include=["replay_buffer"]), buffer_size=9)
