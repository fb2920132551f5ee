"""``eval``, ``record`` and ``export``."""

import sys

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from command_line import as_json, refusal, run, succeeds
from gymnasium import spaces
from PIL import Image, ImageSequence

from tf2rl_offpolicy import DQN


class Lamp(gym.Env):
    """Pays the episode's number on each of its steps, wins the even ones, and gets brighter as it goes."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.episode = length, 0

    def reset(self, *, seed=None, options=None):
        self.count, self.episode = 0, 1 if seed is not None else self.episode + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        info = {"is_success": self.episode % 2 == 0}
        return np.zeros(1, np.float32), self.episode, self.count == self.length, False, info

    def render(self):
        return np.full((15, 21, 3), 100 * self.count, np.uint8)


class Dark(Lamp):
    metadata = {"render_modes": []}  # noqa: RUF012


LAMP = ("--env", f"{__name__}:Lamp")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mes modèles")
    for name, env in {"lamp": Lamp(), "pole": "CartPole-v1"}.items():
        model = DQN("MlpPolicy", env, seed=0, buffer_size=10, policy_kwargs={"net_arch": [4]})
        model.exploration_rate = 1
        model.save(folder / name)
    return folder


def test_eval_reports_returns_and_successes_and_holds_a_bar(models):
    assert as_json("eval", models / "lamp", *LAMP, "--episodes", 3) == {
        **{"env": LAMP[1], "episodes": 3, "returns": [3, 6, 9], "mean_return": 6, "mean_length": 3},
        **{"std_return": pytest.approx(6**0.5), "success_rate": 1 / 3},
    }
    statuses = [
        run("eval", models / "lamp", *LAMP, "--episodes", 3, "--min-return", x).status for x in (6, 6.1)
    ]
    assert statuses == [0, 1]


def test_a_model_file_and_its_export_know_their_env_and_a_seed_fixes_the_episodes(models, tmp_path):
    paths = [as_json("export", models / "pole.zip", tmp_path, "--format", "SavedModel")["path"] for _ in "12"]
    assert paths == [str(tmp_path / "1"), str(tmp_path / "2")]
    first, exported, other, explored = (
        as_json("eval", *arguments)
        for arguments in (
            [models / "pole.zip"],
            [tmp_path],
            [models / "pole.zip", "--seed", 1],
            [models / "pole.zip", "--stochastic"],
        )
    )
    assert first == exported and first["env"] == "CartPole-v1" and "success_rate" not in first
    assert other["returns"] != first["returns"] != explored["returns"]
    assert "an export already" in refusal("export", tmp_path / "1", tmp_path)


def test_an_episode_without_end_is_cut_with_a_warning(models, tmp_path):
    (tmp_path / "model.zip").write_bytes((models / "lamp.zip").read_bytes())
    settings = "algo: dqn\nversions: {}\nenv_kwargs: {length: 0}\neval_max_steps: 7\n"
    (tmp_path / "config.yaml").write_text(f"env: {LAMP[1]}\n{settings}")
    with pytest.warns(UserWarning, match="cut after 7 steps"):
        assert as_json("eval", tmp_path, "--episodes", 1)["returns"] == [7]


@pytest.mark.parametrize("function", ["pathlib:Path", "numpy:zeros", "gymnasium:make"])
def test_a_runs_config_cannot_call_an_installed_function(function, models, tmp_path):
    (tmp_path / "model.zip").write_bytes((models / "lamp.zip").read_bytes())
    (tmp_path / "config.yaml").write_text(f"env: {function}\nalgo: dqn\nversions: {{}}\n")
    assert f"To call it, pass --env {function}" in refusal("eval", tmp_path)


def test_a_gif_and_an_mp4_show_every_step_at_the_envs_pace(models, tmp_path):
    made = as_json("record", models / "lamp", *LAMP, "--episodes", 2, "--out", tmp_path / "vidéo 1.gif")
    assert (made["frames"], made["returns"]) == (6, [3, 6])
    with Image.open(tmp_path / "vidéo 1.gif") as gif:
        shown = [
            (each.convert("L").getpixel((0, 0)), each.info["duration"])
            for each in ImageSequence.Iterator(gif)
        ]
    assert shown == [(0, 200), (100, 200), (200, 200)] * 2

    succeeds("record", models / "lamp", *LAMP, "--fps", 10, "--out", tmp_path / "new" / "vidéo 1.mp4")
    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "new" / "vidéo 1.mp4"))
    assert (about["size"], about["fps"]) == ((22, 16), 10)
    assert [frame[0] for frame in frames] == pytest.approx([0, 100, 200], abs=3)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["vidéo 1.mp4"]


def test_mistakes(models, tmp_path, monkeypatch):
    lamp, video = models / "lamp.zip", ("--out", tmp_path / "a.mp4")
    assert "Did you mean 'lamp.zip'?" in refusal("eval", models / "lamb.zip")
    assert "holds no model.zip and no export" in refusal("eval", tmp_path)
    assert "Pass --env" in refusal("eval", lamp)
    assert "observation space is" in refusal("eval", lamp, "--env", "CartPole-v1")
    assert "Did you mean 'tflite'?" in refusal("export", lamp, tmp_path, "--format", "lite")
    assert ".mp4 or .gif" in refusal("record", lamp, "--out", tmp_path / "a.avi")
    assert "render_mode='rgb_array'" in refusal("record", lamp, "--env", f"{__name__}:Dark", *video)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert "tf2rl_offpolicy[video]" in refusal("record", lamp, *LAMP, *video)
    assert not list(tmp_path.iterdir())
    (tmp_path / "config.yaml").write_text("env: CartPole-v1\nalgo: dqn\nversions: {}\n")
    assert "has not finished" in refusal("eval", tmp_path)
