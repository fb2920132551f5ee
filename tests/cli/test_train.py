import csv
import json
import subprocess
import sys
import warnings

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tf2rl_offpolicy import DQN, TD3, LinearDecay, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy.cli import main

QUICK = [
    *("--set", "policy_kwargs.net_arch=[8]", "--set", "batch_size=8", "--set", "jit_compile=false"),
    *("--set", "eval_freq=200", "--set", "eval_episodes=2", "--set", "checkpoint_freq=100"),
]


def run(*arguments):
    """The exit status of the command, run in this process."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit:
        patch.setattr(sys, "argv", ["tf2rl-offpolicy", *map(str, arguments)])
        patch.setattr(warnings, "formatwarning", warnings.formatwarning)  # So that it is put back.
        main()
    return exit.value.code


def cartpole(folder, *more):
    return run(
        "train", "dqn", "CartPole-v1", "--run-dir", folder, *QUICK, "--set", "schedule_timesteps=900", *more
    )


def rows(path):
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return [
        {k: v for k, v in row.items() if k not in ("t", "time/fps", "time/time_elapsed")}
        for row in csv.DictReader(lines)
    ]


def assert_same_run(one, other):
    for name, value in DQN.load(one / "model.zip").get_parameters().items():
        np.testing.assert_array_equal(DQN.load(other / "model.zip").get_parameters()[name], value)
    for name in ("progress.csv", "monitor.csv"):
        assert rows(one / name) == rows(other / name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "première course"
    assert cartpole(folder, "--steps", "6e2", "--seed", 3) == 0
    return folder


def test_a_run_folder_has_everything(folder):
    names = {path.name for path in folder.iterdir()} - {".lock"}
    assert names == {
        "config.yaml",
        "progress.csv",
        "monitor.csv",
        "tensorboard",
        "checkpoints",
        "model.zip",
        "best_model.zip",
        "export",
    }
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert (config["steps"], config["seed"], config["gamma"], config["policy_kwargs"]) == (
        600,
        3,
        0.99,
        {"net_arch": [8]},
    )
    assert "tensorflow" in config["versions"]
    assert json.loads((folder / "export/1/assets.extra/manifest.json").read_text())["steps"] == 600
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("eval/mean_reward")] == [200, 400, 600]
    assert {"rollout/ep_rew_mean", "train/loss", "time/fps"} <= set(events.Tags()["scalars"])


def test_the_saved_config_gives_the_same_run(folder, tmp_path):
    assert run("train", "dqn", "CartPole-v1", "--run-dir", tmp_path, "--config", folder / "config.yaml") == 0
    assert_same_run(folder, tmp_path)


def test_a_larger_total_extends_a_run_and_the_same_line_changes_nothing(folder, tmp_path):
    for steps in (350, 600, 600):
        assert cartpole(tmp_path, "--steps", steps, "--seed", 3) == 0
    assert_same_run(folder, tmp_path)
    assert sorted(path.name for path in (tmp_path / "export").iterdir()) == ["1", "2"]


def test_other_settings_are_refused_and_change_nothing(folder, capsys):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert cartpole(folder, "--steps", 600, "--seed", 3, "--set", "gamma=0.9") == 2
    assert "gamma: was 0.99, is now 0.9" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_factory_several_envs_and_settings_that_are_objects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "swing.py").write_text(
        "import gymnasium\ndef make(g): return gymnasium.make('Pendulum-v1', g=g)\n"
    )
    (tmp_path / "my.yaml").write_text(
        "env_kwargs: {g: 2}\nnormalize: yes\nlearning_rate: {start: 1e-3}\naction_noise: {sigma: 0.3, theta: 0.2}\n"
    )
    assert (
        run("train", "TD3", "swing:make", "--steps", 120, "--n-envs", 2, "--config", "my.yaml", *QUICK) == 0
    )
    model = TD3.load("runs/td3-swing_make-seed0/model.zip")
    assert isinstance(model.learning_rate, LinearDecay) and model.learning_rate(0.5) == 5e-4
    assert isinstance(model.action_noise, OrnsteinUhlenbeckActionNoise) and model.action_noise.theta == 0.2
    assert (model.n_updates, model.act._origin.about()["normalizes_observations"]) == (10, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dgn", "CartPole-v1"], "Did you mean 'dqn'?"),
        (["dqn", "CartPol-v1"], "CartPole"),
        (["dqn", "nowhere:make"], "'nowhere' cannot be imported"),
        (["dqn", "gymnasium:maek"], "maek"),
        (["dqn", "Pendulum-v1"], "Use SAC or TD3"),
        (["dqn", "CartPole-v1", "--set", "gama=0.9"], "Did you mean 'gamma'?"),
        (["dqn", "CartPole-v1", "--set", "eval_frequency=9"], "Did you mean 'eval_freq'?"),
        (["dqn", "CartPole-v1", "--set", "gamma=2"], "gamma must be"),
        (["dqn", "CartPole-v1", "--set", "gamma"], "KEY=VALUE"),
        (["dqn", "CartPole-v1", "--set", "env_kwargs.g=1"], "env_kwargs"),
        (["dqn", "CartPole-v1", "--steps", "many"], "steps must be"),
        (["dqn", "CartPole-v1", "--config", "absent.yaml"], "no file absent.yaml"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_leaves_no_folder(arguments, message, tmp_path, capsys):
    assert run("train", *arguments, "--run-dir", tmp_path / "run") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_help_does_not_load_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "tf2rl_offpolicy", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--run-dir" in result.stdout
    assert "tensorflow" not in result.stderr
