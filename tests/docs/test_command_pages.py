"""The code and the command lines of cli.md, tutorial.md, logged-data.md and pixels.md."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer
from command_line import as_json, succeeds
from gymnasium import spaces

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.cli import _config, _train
from tf2rl_offpolicy.cli._app import app

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(page):
    return (ROOT / "docs" / f"{page}.md").read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def lines(page):
    return [shlex.split(line) for line in re.findall(r"(?m)^(?:\$ )?tf2rl-offpolicy (.*)", text(page))]


@pytest.mark.parametrize(
    ("page", "env", "count"), [("tutorial", "tank:Tank", 10), ("pixels", "ALE/Pong-v5", 1)]
)
def test_every_line_of_a_page_is_one_that_its_command_takes(page, env, count):
    parsed = [COMMANDS[name].make_context(name, arguments).params for name, *arguments in lines(page)]
    assert len(parsed) == count and {each.get("env") or env for each in parsed} == {env}


def test_the_lines_of_the_manual_run_one_after_another():
    train, evaluate, record, export, plot = lines("cli")
    Path("short.yaml").write_text(
        "{steps: 12, learning_starts: 8, batch_size: 4, eval_episodes: 1, jit_compile: false, "
        "policy_kwargs: {net_arch: [4]}, env_kwargs: {max_episode_steps: 3}}"
    )
    assert as_json(*train, "--config", "short.yaml")["steps"] == 12
    scored = as_json(*evaluate)
    assert (len(scored["returns"]), scored["mean_length"]) == (100, 3)
    assert as_json(*record)["frames"] == 3
    assert Path(as_json(*export)["path"]) == Path("models/pendulum/1/model.tflite")
    assert [(each["metric"], each["steps"]) for each in as_json(*plot)["curves"]] == [
        ("eval/mean_reward", 12),
        ("return", 12),
    ]


def test_the_yaml_of_the_manual_gives_its_objects():
    (block,) = blocks("cli", "yaml")
    Path("my.yaml").write_text(block.replace("pressure, demand", "observation"))
    plan = _config.plan("td3", "PointMaze-v0", Path("my.yaml"), [], {"buffer_size": 100}, ["none"])
    model = _train.make_model(plan, plan.maker.vector())
    assert (model.learning_rate(0.5), model.action_noise.sigma) == (3.65e-4, 0.1)
    assert (model.replay_buffer.n_sampled_goal, plan.run.eval_maker(plan.env).kwargs) == (4, {"test": True})
    assert list(model.get_vec_normalize_env().obs_rms) == ["observation"]


def test_the_tutorial_shows_what_its_first_steps_print_and_its_log_serves_the_next_guide(monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / "tutorial", "tutorial"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "argv", ["write_log.py"])
    runpy.run_path("write_log.py")
    printed = capsys.readouterr().out + succeeds(*lines("tutorial")[0]).out
    (code,) = blocks("logged-data", "python")
    exec(code.replace("4_000", "2").replace("learning_starts=0", "jit_compile=False"), names := {})
    assert len(names["model"].replay_buffer) == 6002
    del sys.modules["tank"]
    shown = [line for block in blocks("tutorial", "console")[:2] for line in block.splitlines()[1:]]
    assert set(shown) - set(printed.splitlines()) == {"..."}


class Plant:
    observation_space = spaces.Dict(level=spaces.Box(0, 9, (1,)), pumps=spaces.MultiBinary(2))
    action_space = spaces.Box(0, 100, (1,))


def test_the_csv_of_the_logged_data_page_is_read():
    Path("controller.csv").write_text(*blocks("logged-data", "csv"))
    buffer = rl.ReplayBuffer(9, Plant.observation_space, Plant.action_space)
    buffer.prefill("controller.csv")
    held = buffer.to_arrays()
    assert (held["reward"].tolist(), held["next_observation.pumps"].tolist()) == (
        [-0.25, -0.5],
        [[1, 1], [0, 1]],
    )


def test_the_code_of_the_pixels_page_plays_breakout(capsys):
    (block,) = blocks("pixels", "python")
    layers = re.search(r"`(policy_kwargs=.*?)`", text("pixels"))[1]
    block = re.sub(r"\d+(_000)+\b", "20", block).replace(
        "env, buffer", f"env, {layers}, jit_compile=False, buffer"
    )
    short = "env_kwargs={'max_num_frames_per_episode': 40}, wrapper_kwargs={'screen_size': 12, 'noop_max': 1}"
    exec(block.replace("seed=", f"{short}, seed="), names := {})
    assert (names["model"].num_timesteps, names["env"].observation_space.shape) == (20, (12, 12, 4))
    assert len(list(Path("checkpoints").glob("checkpoint-*-step-20.zip"))) == 1
    assert capsys.readouterr().out == "(0.0, 0.0)\n"  # No ball reaches a brick in 40 frames.
