"""What `prefill` and `pretrain` make of a log, on a plant whose numbers are of very different sizes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from model_tasks import assert_same, idle

from tf2rl_offpolicy import DQN, SAC, TD3, TQC, CrossQ, DummyVecEnv, UsageError, VecNormalize

LOW, HIGH = np.float32([0, -0.001]), np.float32([2000, 0.003])
SIGNALS = np.random.default_rng(0).uniform(-1, 1, (256, 2))
SEEN = {"pressure": 1e7 + SIGNALS[:, :1], "strain": 0.002 * SIGNALS[:, 1:]}
GENTLE = (LOW + HIGH) / 2 + 0.6 * SIGNALS * (HIGH - LOW) / 2


class Plant(gym.Env):
    def __init__(self, action_space=None, **more):
        wide = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = spaces.Dict(pressure=wide, strain=wide, **more)
        self.action_space = action_space or spaces.Box(LOW, HIGH)


def model_of(cls=TD3, plant=Plant, normalize=None, **settings):
    env = VecNormalize(DummyVecEnv([plant]), **(normalize or {}))
    return idle(env, cls, policy="MultiInputPolicy", **settings)


def log(pressures, rewards):
    seen = {"pressure": pressures, "strain": [0.5] * 4}
    flags = {"terminated": [0, 1, 0, 0], "truncated": [0] * 4}
    return {"observation": seen, "next_observation": seen, "action": [LOW] * 4, "reward": rewards, **flags}


LOG = log(1e7 + np.array([-3, -1, 1, 3]), [2, 1, 4, 2])


def test_prefill_starts_fresh_statistics_from_the_log_and_then_leaves_them_alone():
    model = model_of(normalize={"gamma": 0.5})
    assert model.prefill(LOG) == model.prefill(log([0] * 4, [9] * 4)) == 4
    env = model.get_vec_normalize_env()
    scaled = env.normalize_obs({"pressure": np.array([1e7 + 5**0.5]), "strain": np.array([0.5])})
    assert [scaled["pressure"][0], scaled["strain"][0]] == pytest.approx([1, 0], abs=1e-3)
    assert env.ret_rms.var == pytest.approx(1, rel=1e-3)  # Of the running sums 2, 2, 4, 4.
    assert model.replay_buffer.to_arrays()["observation.pressure"][0] == 1e7 - 3


@pytest.mark.parametrize("method", ["prefill", "pretrain"])
def test_an_outlier_in_a_log_is_clipped_before_it_reaches_the_statistics(method):
    model = model_of(normalize={"clip_raw_obs": 5})
    getattr(model, method)(log([1e9, 1, 3, 3], [0] * 4))
    moments = model.get_vec_normalize_env().obs_rms["pressure"]
    assert (moments.mean.item(), moments.var.item()) == pytest.approx((3, 2), rel=1e-3)


def test_frozen_statistics_stay_frozen_and_a_bad_log_moves_none():
    frozen, refused = model_of(normalize={"training": False}), model_of()
    frozen.prefill(LOG)
    with pytest.raises(UsageError, match="reward is not finite"):
        refused.prefill({**LOG, "reward": [0, 0, 0, np.nan]})
    assert frozen.get_vec_normalize_env().is_fresh() and refused.get_vec_normalize_env().is_fresh()


def test_a_log_that_outgrows_replay_keeps_its_end_with_a_warning():
    model = model_of(buffer_size=3)
    with pytest.warns(UserWarning, match="4 transitions, and replay keeps only the last 3"):
        model.prefill(LOG)
    assert model.replay_buffer.to_arrays()["reward"].tolist() == [1, 4, 2]


@pytest.mark.parametrize(
    ("cls", "settings"), [(TD3, {}), (SAC, {}), (SAC, {"use_sde": True}), (TQC, {}), (CrossQ, {})]
)
def test_pretraining_fits_a_narrow_action_as_well_as_a_wide_one(cls, settings):
    model = model_of(cls, policy_kwargs={"net_arch": [32]}, **settings)
    model.pretrain({"observation": SEEN, "action": GENTLE}, 100, 1e-2, val_interval=1000)
    errors = (model.act(SEEN, stochastic=False) - GENTLE) / (HIGH - LOW)
    assert (np.sqrt(np.mean(errors**2, 0)) < 0.03).all()  # The middle of the range would miss by 0.17.


@pytest.mark.parametrize(
    ("cls", "settings"), [(DQN, {}), (DQN, {"dueling": True, "noisy": True, "n_quantiles": 4}), (SAC, {})]
)
def test_pretraining_learns_discrete_choices(cls, settings):
    model = model_of(cls, lambda: Plant(spaces.Discrete(2, start=5)), **settings)
    chosen = 5 + (SIGNALS.sum(1) > 0)
    model.pretrain({"observation": SEEN, "action": chosen}, 30, 2e-2, val_interval=1000)
    assert np.mean(model.act(SEEN, stochastic=False) == chosen) > 0.95


def test_pretraining_refuses_a_masked_action_and_learns_nothing_from_a_forced_one():
    model = model_of(
        DQN, lambda: Plant(spaces.Discrete(2), legal=spaces.Box(0, 1, (2,))), action_mask_key="legal"
    )
    seen, before = {**SEEN, "legal": np.tile([1, 0], (256, 1))}, model.get_parameters()
    with pytest.raises(UsageError, match=r"row 7 .*mask forbids"):
        model.pretrain({"observation": seen, "action": np.arange(256) == 7})
    model.pretrain({"observation": seen, "action": np.zeros(256)}, 1)
    assert_same(before, model.get_parameters())


def test_pretraining_on_a_csv_of_only_observations_and_actions_is_that_on_its_arrays(tmp_path):
    header = "observation.pressure,observation.strain,action_0,action_1"
    np.savetxt(tmp_path / "log.csv", np.hstack([*SEEN.values(), GENTLE]), delimiter=",", header=header)
    one, other = (
        model_of().pretrain(source, 1).get_parameters()
        for source in (tmp_path / "log.csv", {"observation": SEEN, "action": GENTLE})
    )
    assert_same(one, other)
    with pytest.raises(UsageError, match="no rows"):
        model_of().pretrain({"observation": {"pressure": [], "strain": []}, "action": np.zeros((0, 2))})
