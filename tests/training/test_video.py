import io

import gymnasium as gym
import numpy as np
import pytest
from counting_envs import through_a_file
from gymnasium import spaces
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.logs import _video


def frames_in(folder, tag):
    """Each frame's grey pixels, and the milliseconds of them all."""
    event = EventAccumulator(str(folder)).Reload().Images(tag)[-1]
    with Image.open(io.BytesIO(event.encoded_image_string)) as gif:
        pairs = [(np.array(each.convert("L")), each.info["duration"]) for each in ImageSequence.Iterator(gif)]
    return np.array([pixels for pixels, _ in pairs]), sum(duration for _, duration in pairs)


class Fading(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space, render_mode = spaces.Discrete(1), spaces.Discrete(2), "rgb_array"

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return 0, 0.0, self.count == 9, False, {}

    def render(self):
        return np.full((8, 640, 3), 20 * self.count, np.uint8)


def test_videos_in_stable_baselines_layout_play_side_by_side_even_after_a_resume(tmp_path):
    frames = np.array([[0, 0.2, 0.4], [1, 0.8, 0.6]]).reshape(2, 3, 1, 1, 1)
    logger = rl.configure(tmp_path, ["tensorboard"])
    logger.record("film", rl.Video(frames, fps=30))
    state, logger = through_a_file(logger.get_state()), rl.configure(tmp_path, ["tensorboard"])
    logger.set_state(state)
    logger.dump(1)
    pixels, milliseconds = frames_in(tmp_path, "film")
    assert (pixels.tolist(), milliseconds) == ([[[0, 255]], [[51, 204]], [[102, 153]]], 100)


def test_an_evaluation_logs_its_first_episode_small_and_at_its_true_pace(tmp_path, monkeypatch):
    monkeypatch.setattr(_video, "_MOST_FRAMES", 4)
    model = rl.DQN("MlpPolicy", Fading(), buffer_size=10, tensorboard_log=tmp_path, full_tensorboard_log=True)
    model.learn(5, rl.EvalCallback(rl.make_vec_env(Fading, 2), n_eval_episodes=3, eval_freq=5, video=True))
    pixels, milliseconds = frames_in(tmp_path / "DQN_1", "eval/video")
    assert (pixels[:, 0, 0].tolist(), pixels.shape[1:], milliseconds) == ([20, 60, 100, 140], (4, 320), 800)
    histograms = EventAccumulator(str(tmp_path / "DQN_1")).Reload().Tags()["histograms"]
    weights = {f"weights/{name}" for name in model.get_parameters() if "target" not in name}
    assert set(histograms) == {"rollout/actions", *weights}


def test_what_cannot_be_a_video_is_refused_at_once():
    with pytest.raises(rl.UsageError, match=r"have \(4, 8, 8\)"):
        rl.Video(np.zeros((4, 8, 8)))
    with pytest.raises(rl.UsageError, match="render_mode='rgb_array'"):
        rl.EvalCallback(gym.make("CartPole-v1"), video=True)
