"""Atari games: what the learner sees, what the logs see, what replay holds, and how a run resumes."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import resumable_runs as runs
from counting_envs import fingerprint, through_a_file

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.envs import DummyVecEnv, VecFrameStack, VecMonitor, make_atari_env
from tf2rl_offpolicy.envs._atari import AtariLives, make_game
from tf2rl_offpolicy.envs._make import is_atari, make_env

pytest.importorskip("ale_py")
pytest.importorskip("cv2")

BREAKOUT = (
    "ALE/Breakout-v5"  # Five lives, each begun with FIRE and soon lost. A quarter of its actions stick.
)
# Several lives, and ten points or more for each thing that is caught.
ASTERIX = "AsterixNoFrameskip-v4"


def play(env, start, stop):
    """Steps with actions that depend on the step's number alone."""
    for step in range(start, stop):
        yield env.step(np.random.default_rng(step).integers(env.action_space.n, size=env.num_envs))


def one_game(env):
    env.reset()
    steps = []
    for _, (reward,), (done,), (info,) in play(env, 0, 5000):
        steps.append((reward, done, info))
        if "episode" in info:
            return steps
    raise AssertionError("The game never ended.")


@pytest.mark.parametrize(
    ("env_id", "sticky"),
    [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0), ("Pong-v4", 0), ("ale_py:ALE/Pong-v5", 0.25)],
)
def test_a_step_is_four_frames_whatever_the_id(env_id, sticky):
    assert is_atari(env_id)
    env = make_atari_env(env_id)
    assert env.reset().shape == (1, 84, 84, 1)
    frames = [infos[0]["episode_frame_number"] for *_, infos in play(env, 0, 3)]
    assert np.diff(frames).tolist() == [4, 4]
    assert env.get_attr("ale")[0].getFloat("repeat_action_probability") == sticky


def test_wrapper_kwargs_take_effect():
    options = {"noop_max": 0, "frame_skip": 2, "screen_size": 42, "action_repeat_probability": 0.5}
    env = make_atari_env("PongNoFrameskip-v4", wrapper_kwargs=options)
    assert env.reset().shape == (1, 42, 42, 1)
    assert env.reset_infos[0]["episode_frame_number"] == 2  # One step, for FIRE.
    assert env.get_attr("ale")[0].getFloat("repeat_action_probability") == 0.5


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        ("CartPole-v1", {}, "CartPole-v1 is not an Atari game"),
        ("ALE/Pnog-v5", {}, "There is no env.*Pong"),
        (3, {}, "env_id must be"),
        (BREAKOUT, {"env_kwargs": {"frameskip": 4}}, "skipped twice"),
        (functools.partial(make_env, BREAKOUT), {}, "skipped twice"),
        (BREAKOUT, {"env_kwargs": {"obs_type": "ram"}}, "needs the screen"),
        (BREAKOUT, {"wrapper_kwargs": {"clip_rewards": False}}, "Did you mean 'clip_reward'"),
        (BREAKOUT, {"wrapper_kwargs": {"frame_skip": 0}}, "frame_skip must be"),
    ],
)
def test_mistakes_are_explained(env_id, arguments, message):
    with pytest.raises(rl.UsageError, match=message):
        make_atari_env(env_id, **arguments)


def test_the_learner_sees_lives_and_signs_and_the_logs_see_the_game(tmp_path):
    training = one_game(VecMonitor(make_atari_env(ASTERIX, seed=0, monitor_dir=tmp_path), tmp_path / "all"))
    env = DummyVecEnv([lambda: make_game(ASTERIX, training=False)])
    env.seed(0)
    evaluation = one_game(env)

    points = [reward for reward, _, _ in evaluation]
    assert max(points) >= 50
    assert [reward for reward, _, _ in training] == np.sign(points).tolist()
    assert [info["lives"] for _, done, info in training if done] == [2, 1, 0]
    assert [info["lives"] for _, done, info in evaluation if done] == [0]
    assert training[-1][2]["episode"]["r"] == sum(points)
    for name in ("0", "all"):
        assert [float(row["r"]) for row in runs.rows(tmp_path / f"{name}.monitor.csv")] == [sum(points)]


class Idle:
    def predict(self, observations, **_):
        return np.zeros(len(observations), int), None


@pytest.mark.parametrize("lives", [True, False])
def test_evaluation_plays_whole_games_and_never_waits_for_fire(lives):
    env = make_atari_env(
        BREAKOUT,
        seed=0,
        wrapper_kwargs={"terminal_on_life_loss": lives},
        env_kwargs={"max_num_frames_per_episode": 4000},
    )
    env.reset()
    assert min(infos[0]["lives"] for *_, infos in play(env, 0, 60)) < 5  # A game is under way.
    seen = []
    rl.evaluate_policy(Idle(), env, 1, callback=lambda names, _: seen.append(names["info"]["lives"]))
    assert list(dict.fromkeys(seen)) == [5, 4, 3, 2, 1, 0]


class Script(gym.Env):
    """Answers with the given lives, rewards and ends, and notes what it is asked."""

    observation_space, action_space = gym.spaces.Box(0, 255, (1,), np.uint8), gym.spaces.Discrete(3)

    def __init__(self, *answers, meanings=("NOOP", "FIRE", "UP")):
        self.answers, self.asked = list(answers), []
        self.get_action_meanings = lambda: list(meanings)

    def reset(self, *, seed=None, options=None):
        self.asked.append("reset")
        return np.zeros(1, np.uint8), {"lives": 3}

    def step(self, action):
        self.asked.append(action)
        lives, reward, over = self.answers.pop(0)
        return np.full(1, len(self.asked), np.uint8), reward, over, False, {"lives": lives}


def test_fire_after_a_lost_life_loses_neither_a_reward_nor_the_end_of_the_game():
    script = Script((3, 0, False), (2, 1, False), (2, 4, True), (3, 0, False))
    env = AtariLives(script, terminal=True)
    env.reset()
    assert env.step(2)[1:3] == (5, True)
    env.reset()
    assert script.asked == ["reset", 1, 2, 1, "reset", 1]


def test_a_game_without_fire_gets_none_and_a_seed_starts_a_new_game():
    script = Script((2, 0, False), (3, 0, False), (2, 0, False), meanings=("NOOP", "UP", "DOWN"))
    env = AtariLives(script, terminal=True)
    env.reset()
    assert env.step(2)[2]
    assert env.reset()[0] == [2]  # The game goes on.
    assert [env.step(0)[2], env.step(0)[2]] == [False, True]  # A life is won, and lost again.
    env.reset(seed=1)
    assert script.asked == ["reset", 2, 0, 0, "reset"]


def vector(**options):
    return VecFrameStack(make_atari_env(BREAKOUT, **options), 4)


def single():
    return DummyVecEnv([lambda: make_game(BREAKOUT, training=True)])


def trace(env, start, stop):
    return [
        fingerprint([arrays, info.get("terminal_observation"), info.get("episode", {}).get("r")])
        for *arrays, (info,) in play(env, start, stop)
    ]


@pytest.fixture(scope="module")
def unbroken():
    env = vector(seed=0)
    env.reset()
    return trace(env, 0, 400)


@pytest.mark.parametrize("make", [vector, single])
def test_a_game_resumes_in_any_life_of_any_game(make, unbroken):
    env, seen = make(), []
    env.seed(0)
    assert env.start_recording() == []
    env.reset()
    for stop in (10, 90, 300):
        seen += trace(env, len(seen), stop)
        state, env = through_a_file(env.snapshot_envs()), make()
        env.start_recording()
        assert env.restore_envs(state) == []
    assert seen + trace(env, len(seen), 400) == unbroken
    assert len(env.env_method("get_episode_rewards")[0]) >= 2
    calls = env.unwrapped.snapshot_envs()["envs"][0]["calls"]
    assert sum(isinstance(call, dict) for call in calls) <= 5  # Only the open game's lives are replayed.


def small_dqn(env, **settings):
    def encoder(shape):
        import keras

        return keras.Sequential([keras.Input(shape), keras.layers.Conv2D(2, 8, 8)])

    return rl.DQN("CnnPolicy", env, **{**runs.TINY, "policy_kwargs": {"encoder": encoder}, **settings})


@pytest.mark.parametrize("make", [vector, single])
def test_replay_holds_each_frame_once_and_gives_back_what_the_env_showed(make):
    model, shown = small_dqn(make(), buffer_size=400, learning_starts=10**6), []

    def note(names, _):
        (info,), (following,) = names["infos"], names["new_obs"]
        shown.append((following, info.get("terminal_observation", following), names["dones"][0], info))

    model.learn(600, note)
    storage = model.replay_buffer._storage
    first, second = (storage.observations.get(storage.slots[:, side])[0] for side in (0, 1))
    for step in range(200, 600):  # The ring has wrapped.
        np.testing.assert_array_equal(first[step % 400], shown[step - 1][0])
        np.testing.assert_array_equal(second[step % 400], shown[step][1])
    assert {"episode" in info for _, _, done, info in shown[200:] if done} == {
        True,
        False,
    }  # Games and lives.
    table = storage.get_state()["observations"]["frames"]["observation"]["slots"]
    assert table.columns["frame"].nbytes / 400 < 7400  # Under 100 bytes of a step are not its frame.


def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    def model(folder):
        made = small_dqn(
            vector(monitor_dir=folder), prioritized_replay=True, n_steps=3, exploration_fraction=1
        )
        made.set_logger(rl.configure(folder, ["csv"]))
        return made

    options = {"total": 320, "checkpoint_freq": 130, "strict_resume": True}
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected = runs.outcome(runs.learn(model(whole), whole, **options), whole)
    runs.killed_at(290, model(broken), broken, **options)
    assert runs.outcome(runs.learn(model(broken), broken, **options), broken) == expected
    assert expected["0.monitor.csv"]


def test_a_worker_process_plays_the_same_game(unbroken):
    env = vector(seed=0, vec_env_cls=rl.SubprocVecEnv)
    env.reset()
    assert trace(env, 0, 40) == unbroken[:40]
    env.close()
