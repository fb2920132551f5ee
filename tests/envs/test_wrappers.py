import json

import gymnasium as gym
import numpy as np
import pytest
from counting_envs import Counting, Keyed, Pictures, fingerprint
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from tf2rl_offpolicy._errors import FileFormatError, NonFiniteError, UsageError
from tf2rl_offpolicy.envs import (
    DummyVecEnv,
    Monitor,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    sync_envs_normalization,
)
from tf2rl_offpolicy.envs._normalize import RunningMeanStd

ZEROS = np.zeros(2, int)


def single(make=Counting):
    return DummyVecEnv([make])


def run(env, steps):
    env.reset()
    return [env.step(ZEROS[: env.num_envs]) for _ in range(steps)]


def moments(values):
    expected = RunningMeanStd()
    expected.update(np.array(values, float))
    return pytest.approx((expected.mean, expected.var, expected.count))


def figures(found):
    return found.mean.item(), found.var.item(), found.count


@pytest.mark.parametrize("batches", [[[1, 2, 3]], [[1], [2, 3]], [[3], [1], [2]]])
def test_moments_merge_exactly_however_they_are_batched(batches):
    env = VecNormalize(single())
    for batch in batches:
        env.obs_rms.update(np.array(batch, np.float32)[:, None])
    assert figures(env.obs_rms) == pytest.approx((1.999933, 0.666811, 3.0001), abs=1e-6)
    assert env.normalize_obs(np.array([[3], [1e6]])).ravel() == pytest.approx([1.224694, 10], abs=1e-6)
    assert env.unnormalize_obs(np.array([1.224694])) == pytest.approx([3], abs=1e-6)


def test_rewards_are_scaled_by_the_spread_of_returns_that_restart_with_each_episode():
    env = VecNormalize(single(), gamma=0.5)
    steps = run(env, 5)
    assert figures(env.ret_rms) == moments([1, 2.5, 4.25, 1, 2.5])
    assert figures(env.obs_rms) == moments([0, 1, 2, 0, 1, 2])
    assert steps[0][1].tolist() == [10]
    assert steps[4][1] == pytest.approx([2 / np.sqrt(env.ret_rms.var)])
    assert env.unnormalize_reward(steps[4][1]) == pytest.approx([2])
    assert (env.get_original_obs().tolist(), env.get_original_reward().tolist()) == ([[2]], [2])
    assert steps[2][3][0]["terminal_observation"] == pytest.approx([2.25 / np.std([0, 1, 2, 0])], rel=1e-4)


def test_a_step_that_only_resets_adds_no_return():
    env = VecNormalize(SyncVectorEnv([Counting]), gamma=0.5)
    run(env, 6)
    assert figures(env.ret_rms) == moments([1, 2.5, 4.25, 1, 2.5])


def test_statistics_stand_still_outside_training():
    env = VecNormalize(single(), training=False)
    assert run(env, 2)[1][0].tolist() == [[2]]
    assert env.is_fresh()


@pytest.mark.parametrize(("field", "at"), [("reward", 2), ("observation", 2), ("observation", 3)])
def test_a_nan_is_named_and_leaves_the_statistics_alone(field, at):
    def spoil(value):
        return value * np.nan if value == at else value

    wrappers = gym.wrappers
    inner = wrappers.TransformReward(Counting(), spoil)
    env = VecNormalize(inner if field == "reward" else wrappers.TransformObservation(Counting(), spoil, None))
    run(env, at - 1)
    before = fingerprint(env.describe())
    with pytest.raises(NonFiniteError, match=f"the {field} is nan"):
        env.step(ZEROS)
    assert fingerprint(env.describe()) == before


def test_only_the_boxes_of_a_dict_are_normalised():
    env = VecNormalize(single(Keyed))
    observations = run(env, 1)[0][0]
    assert list(env.obs_rms) == ["count"]
    assert (observations["count"].item(), observations["parity"].item()) == pytest.approx((1, 1), abs=1e-3)


def test_normalised_images_get_a_float_space():
    env = VecNormalize(single(Pictures), clip_obs=5)
    assert env.observation_space == spaces.Box(-5, 5, (16, 16, 1))
    assert env.observation_space.contains(run(env, 2)[1][0][0])


def test_statistics_and_settings_are_saved_loaded_and_copied(tmp_path):
    env, path = (
        VecNormalize(single(Keyed), clip_obs=np.inf, gamma=0.5, norm_obs_keys=["count"]),
        tmp_path / "n.pkl",
    )
    run(env, 4)
    env.training = False
    env.save(path)
    loaded, synced = VecNormalize.load(path, single(Keyed)), VecNormalize(single(Keyed))
    assert (fingerprint(loaded.describe()), loaded.training) == (fingerprint(env.describe()), False)
    sync_envs_normalization(env, VecMonitor(synced))
    assert figures(synced.obs_rms["count"]) == figures(env.obs_rms["count"])
    with pytest.raises(UsageError, match=r"n\.pkl"):
        VecNormalize.load(path, single())
    path.write_bytes(b"\x80\x04a pickle")
    with pytest.raises(FileFormatError, match=r"n\.pkl"):
        VecNormalize.load(path, single(Keyed))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VecNormalize(gym.make("FrozenLake-v1")), "norm_obs=False"),
        (lambda: VecNormalize(single(Keyed), norm_obs_keys=["cont"]), "Did you mean 'count'"),
        (lambda: VecNormalize(single(), norm_obs_keys=["count"]), "only for Dict"),
        (lambda: VecNormalize(single(), clip_obs=0), "clip_obs"),
        (lambda: sync_envs_normalization(VecNormalize(single()), single()), "eval_env is not"),
        (lambda: VecFrameStack(single(), 0), "n_stack"),
        (lambda: VecFrameStack(single(), 2, "middle"), "channels_order"),
        (lambda: VecFrameStack(single(), 2, {"image": "last"}), "'image'"),
        (lambda: VecFrameStack(single(Keyed), 2), r"observation\.parity"),
        (lambda: Monitor(Counting(), reset_keywords=["level"]).reset(), "'level'"),
        (lambda: run(VecMonitor(single(), info_keywords=["won"]), 3), "'won'"),
    ],
)
def test_a_bad_argument_is_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.parametrize(("kind", "filler"), [(DummyVecEnv, 0), (SyncVectorEnv, 1)])
def test_frames_are_stacked_oldest_first_and_never_across_episodes(kind, filler):
    def make():
        return gym.wrappers.TransformObservation(Counting(), lambda count: count + 1, None)

    steps = run(VecFrameStack(kind([make]), 3), 4 + filler)
    shown = [step[0][0].tolist() for step in steps]
    assert shown[:2] + shown[2 + filler :] == [[0, 1, 2], [1, 2, 3], [0, 0, 1], [0, 1, 2]]
    assert steps[2][3][0]["terminal_observation"].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("shape", "order", "stacked"),
    [((8, 8, 3), None, (8, 8, 6)), ((3, 8, 8), None, (6, 8, 8)), ((8, 8, 3), "first", (16, 8, 3))],
)
def test_images_are_stacked_along_their_channels(shape, order, stacked):
    env = VecFrameStack(single(lambda: Pictures(shape)), 2, order)
    assert env.observation_space == spaces.Box(0, 255, stacked, np.uint8)
    assert env.observation_space.contains(run(env, 1)[0][0][0])


def test_a_monitor_logs_each_episode_with_its_keywords(tmp_path):
    env = Monitor(Counting(), tmp_path, reset_keywords=["level"], info_keywords=["count"])
    for level in ("easy", "=1+1"):
        env.reset(options={"level": level})
        infos = [env.step(0)[4] for _ in range(3)]
    head, columns, *rows = (tmp_path / "monitor.csv").read_text().splitlines()
    first, second = env.get_episode_times()
    assert ["episode" in info for info in infos] == [False, False, True]
    assert infos[2]["episode"] == {"r": 6, "l": 3, "t": second, "level": "=1+1", "count": 3}
    assert (head[0], list(json.loads(head[1:])), columns) == ("#", ["t_start", "env_id"], "r,l,t,level,count")
    assert rows == [f"6.0,3,{first},easy,3", f"6.0,3,{second},'=1+1,3"]
    assert (env.get_episode_rewards(), env.get_episode_lengths(), env.get_total_steps()) == (
        [6, 6],
        [3, 3],
        6,
    )


@pytest.mark.parametrize(
    ("given", "name"),
    [("a", "a.monitor.csv"), ("a/", "a/monitor.csv"), ("a/b.monitor.csv", "a/b.monitor.csv")],
)
@pytest.mark.parametrize(("override", "rows"), [(True, 1), (False, 71)])
def test_a_monitor_replaces_or_extends_its_file(tmp_path, given, name, override, rows):
    for episodes in (70, 1):
        run(single(lambda: Monitor(Counting(1), f"{tmp_path}/{given}", override_existing=override)), episodes)
    assert len((tmp_path / name).read_text().splitlines()) == 2 + rows


def test_a_monitor_refuses_steps_and_resets_out_of_turn():
    env = Monitor(Counting(), allow_early_resets=False)
    with pytest.raises(RuntimeError, match="must be reset"):
        env.step(0)
    env.reset()
    with pytest.raises(RuntimeError, match="allow_early_resets"):
        env.reset()


def test_a_small_epsilon_lets_a_tiny_spread_be_standardised():
    env = VecNormalize(DummyVecEnv([Counting]), epsilon=1e-14)
    env.obs_rms.update(np.array([[-2e-6], [2e-6]] * 500))
    assert env.normalize_obs(np.array([2e-6])) == pytest.approx([1], abs=0.02)
