"""The wrappers, render modes and checks of envs that scripts for Stable-Baselines3 use."""

import warnings

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces
from sb3_cases import CHOICE, VECTOR, Noise, picture

from tf2rl_offpolicy import sb3


class Drifts(gym.Env):
    """It leaves its bounds at step ``leaves_at``, and draws its step as a grey level."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 1, (1,)), CHOICE

    def __init__(self, leaves_at=99, value=2.0, render_mode=None):
        self.leaves_at, self.value, self.render_mode = leaves_at, value, render_mode

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.value if self.steps >= self.leaves_at else 0]), 0.0, False, False, {}

    def render(self):
        return np.full((16, 16, 3), 20 * self.steps, np.uint8)


class Blind(Drifts):
    def __init__(self):
        super().__init__()


gym.register("Drifts-v0", Drifts)
gym.register("Blind-v0", Blind)


def test_check_env_takes_flags_by_position_and_only_warns_of_a_late_misfit():
    with pytest.warns(UserWarning, match="from step 3 is .* outside its space"):
        sb3.check_env(Drifts(3), True, False)
    with warnings.catch_warnings(action="error"):
        sb3.check_env(Drifts(3), False)
    with pytest.raises(ValueError, match=r"from step 1 is .* outside its space"):
        sb3.check_env(Drifts(1), False)
    with pytest.raises(ValueError, match="from step 3 must be finite"):
        sb3.check_env(Drifts(3, np.nan), False)


def test_an_env_given_by_id_draws_pictures_if_it_can():
    env = sb3.VecNormalize(sb3.make_vec_env("Drifts-v0", 2))
    assert (env.render_mode, env.metadata["render_fps"]) == ("rgb_array", 10)
    env.reset()
    assert env.render().shape == (16, 32, 3)
    assert sb3.VecNormalize("Drifts-v0").render_mode == "rgb_array"
    assert sb3.make_vec_env("Drifts-v0", env_kwargs={"render_mode": None}).render_mode is None
    assert sb3.make_vec_env("Blind-v0").render_mode is None


def test_pictures_can_be_shown_in_a_window(monkeypatch):
    import pygame

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = sb3.make_vec_env("Drifts-v0")
    env.reset()
    env.step([0])
    assert env.render("human") is None
    assert pygame.display.get_surface().get_at((3, 3))[:3] == (20, 20, 20)
    pygame.display.quit()


def test_videos_start_at_their_trigger_and_the_last_is_written_on_closing(tmp_path):
    env = sb3.VecVideoRecorder(sb3.make_vec_env("Drifts-v0"), tmp_path, lambda step: step % 5 == 0, 3, "run")
    env.reset()
    for _ in range(6):
        env.step([0])
    env.close()
    steps = {}
    for path in tmp_path.iterdir():
        about, *frames = imageio_ffmpeg.read_frames(str(path))
        steps[path.name] = [round(frame[0] / 20) for frame in frames]
    assert steps == {"run-step-0-to-step-3.mp4": [0, 1, 2, 3], "run-step-5-to-step-8.mp4": [5, 6]}
    assert about["fps"] == 10
    with pytest.raises(sb3.UsageError, match="render_mode='rgb_array'"):
        sb3.VecVideoRecorder(Drifts(), tmp_path, bool)


def test_pictures_are_transposed_in_steps_and_at_an_episodes_end():
    space = spaces.Dict(camera=picture(5, 4, 2), speed=VECTOR)
    plain, turned = (
        sb3.DummyVecEnv([lambda: Noise(space, CHOICE)]),
        sb3.VecTransposeImage(Noise(space, CHOICE)),
    )
    assert turned.observation_space == spaces.Dict(camera=picture(2, 5, 4), speed=VECTOR)
    assert (turned.reset()["camera"][0, 1] == plain.reset()["camera"][0, ..., 1]).all()
    for _ in range(10):
        last = [env.step([0])[3][0].get("terminal_observation") for env in (plain, turned)]
    assert (last[1]["camera"][1] == last[0]["camera"][..., 1]).all() and (
        last[0]["speed"] == last[1]["speed"]
    ).all()
    assert sb3.VecTransposeImage(plain, skip=True).observation_space == space
    with pytest.raises(sb3.UsageError, match="needs uint8 pictures with their channels last"):
        sb3.VecTransposeImage(Drifts())


def test_a_model_stores_transposed_stacks_whole_and_is_evaluated_in_either_order():
    def stacked():
        return sb3.VecFrameStack(sb3.make_vec_env(lambda: Noise(picture(40, 40, 1), CHOICE)), 3)

    evaluation = sb3.EvalCallback(stacked(), n_eval_episodes=1, eval_freq=12, verbose=0)
    model = sb3.DQN(
        "MlpPolicy", sb3.VecTransposeImage(stacked()), buffer_size=20, policy_kwargs={"net_arch": []}
    )
    seen = []
    model.learn(12, [evaluation, lambda known, _: seen.append(known["new_obs"][0].copy())])
    assert (model.replay_buffer.to_arrays()["observation"][1:] == seen[:-1]).all()
    assert np.isfinite(evaluation.last_mean_reward)


def test_the_atari_wrapper_prepares_a_game_as_make_atari_env_does():
    ours = sb3.make_atari_env("PongNoFrameskip-v4", seed=0)
    wrapped = sb3.make_vec_env("PongNoFrameskip-v4", seed=0, wrapper_class=sb3.AtariWrapper)
    assert (ours.reset() == wrapped.reset()).all()
    for _ in range(20):
        frames = [env.step([2])[0] for env in (ours, wrapped)]
    assert frames[0].shape == (1, 84, 84, 1) and (frames[0] == frames[1]).all()
    sticky = sb3.AtariWrapper(gym.make("PongNoFrameskip-v4"), screen_size=40, action_repeat_probability=0.25)
    assert sticky.reset()[0].shape == (40, 40, 1)
    assert sb3.unwrap_wrapper(sticky, gym.wrappers.StickyAction).repeat_action_probability == 0.25


def test_a_nan_is_a_warning_once_or_an_error():
    env = sb3.VecCheckNan(Drifts(1, np.inf))
    env.reset()
    with pytest.warns(UserWarning, match="in the observations") as caught:
        env.step([0]), env.step([0])
    assert len(caught) == 1
    with pytest.raises(ValueError, match="in the actions"):
        sb3.VecCheckNan(Noise(VECTOR, VECTOR), raise_exception=True).step(np.full((1, 3), np.nan))


def test_a_key_is_extracted_and_wrappers_are_found():
    inner = sb3.VecNormalize(sb3.make_vec_env(lambda: Noise(spaces.Dict(a=VECTOR, b=CHOICE), CHOICE)))
    env = sb3.VecExtractDictObs(inner, "a")
    assert env.reset().shape == (1, 3) and env.observation_space == VECTOR
    assert [env.step([0]) for _ in range(10)][-1][3][0]["terminal_observation"].shape == (3,)
    assert sb3.unwrap_vec_normalize(env) is inner and not sb3.is_vecenv_wrapped(env, sb3.VecFrameStack)
    assert sb3.is_wrapped(env.envs[0], sb3.Monitor) and not sb3.is_wrapped(
        env.envs[0], gym.wrappers.TimeLimit
    )


@pytest.mark.parametrize("continuous", [False, True])
def test_bits_are_flipped_until_all_are_set(continuous):
    sb3.check_env(env := sb3.BitFlippingEnv(3, continuous))
    env.reset()
    env.state[:] = 0, 1, 0
    rewards = [env.step(np.eye(3)[bit] - 0.5 if continuous else bit)[1:3] for bit in (0, 2)]
    assert rewards == [(-1, False), (0, True)]
