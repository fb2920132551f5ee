import json
import subprocess
import sys

import numpy as np
import pytest
from command_line import as_json, refusal, run, succeeds
from resumable_runs import rows
from ruamel.yaml import YAML
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from tf2rl_offpolicy import DQN, TD3, LinearDecay, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy.cli import _config, _folder, _process, _train

SMALL = ["policy_kwargs.net_arch=[8]", "batch_size=8", "jit_compile=false"]
SMALL += ["eval_freq=200", "eval_episodes=2", "checkpoint_freq=100"]
QUICK = ["--preset", "none", *(word for setting in SMALL for word in ("--set", setting))]


def cartpole(folder, *more):
    fixed = ("--set", "schedule_timesteps=900", "--seed", 3)
    return run("train", "dqn", "CartPole-v1", "--run-dir", folder, *QUICK, *fixed, *more)


def logged(folder, key):
    return [float(row[key]) for row in rows(folder / "progress.csv") if row[key]]


def assert_same_run(one, other):
    np.testing.assert_equal(*(DQN.load(each / "model.zip").get_parameters() for each in (one, other)))
    for name in ("progress.csv", "monitor.csv"):
        assert rows(one / name) == rows(other / name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "première course"
    assert cartpole(folder, "--steps", "6e2").status == 0
    return folder


def test_a_run_folder_has_everything(folder):
    assert {path.name for path in folder.iterdir()} - {".lock"} == {
        *("config.yaml", "progress.csv", "monitor.csv", "tensorboard", "checkpoints"),
        *("model.zip", "best_model.zip", "export"),
    }
    config = YAML(typ="safe").load((folder / "config.yaml").read_text())
    expected = {
        "steps": 600,
        "seed": 3,
        "gamma": 0.99,
        "policy_kwargs": {"net_arch": [8]},
        "preset": ["none"],
    }
    assert expected.items() <= config.items()
    assert "tensorflow" in config["versions"]
    assert json.loads((folder / "export/1/assets.extra/manifest.json").read_text())["steps"] == 600
    events = EventAccumulator(str(folder / "tensorboard"), {"histograms": 0}).Reload()
    assert [event.step for event in events.Scalars("eval/mean_reward")] == [200, 400, 600]
    assert {"rollout/ep_rew_mean", "train/loss", "time/fps"} <= set(events.Tags()["scalars"])
    last = {tag: events.Histograms(tag)[-1].histogram_value.sum for tag in events.Tags()["histograms"]}
    weights = DQN.load(folder / "model.zip").get_parameters()
    sums = {f"weights/{name}": value.sum() for name, value in weights.items() if "target" not in name}
    del last["rollout/actions"]
    assert last == pytest.approx(sums, abs=1e-5)


def test_the_hparams_tab_has_the_runs_settings_too_and_names_a_run_by_its_folder(folder):
    (content,) = EventAccumulator(str(folder / "tensorboard")).Reload().PluginTagToContent("hparams").values()
    start = metadata.parse_session_start_info_plugin_data(content)
    assert [start.hparams[name].number_value for name in ("batch_size", "eval_freq")] == [8, 200]
    assert start.group_name == ""


def test_the_saved_config_gives_the_same_run_though_the_env_has_a_preset(folder, tmp_path):
    found = as_json("train", "dqn", "CartPole-v1", "--run-dir", tmp_path, "--config", folder / "config.yaml")
    assert_same_run(folder, tmp_path)
    assert (folder / "config.yaml").read_text() == (tmp_path / "config.yaml").read_text()
    scores = logged(tmp_path, "eval/mean_reward")
    assert (found["steps"], found["mean_return"], found["best_return"]) == (600, scores[-1], max(scores))


def test_a_larger_total_extends_a_run_and_the_same_line_changes_nothing(folder, tmp_path):
    for steps in (400, 600, 600):  # The first ends just where an evaluation is due.
        assert cartpole(tmp_path, "--steps", steps).status == 0
    assert_same_run(folder, tmp_path)
    assert sorted(path.name for path in (tmp_path / "export").iterdir()) == ["1", "2"]


def test_other_settings_are_refused_and_change_nothing(folder):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    status, _, err = cartpole(folder, "--steps", 600, "--set", "gamma=0.9")
    assert (status, "gamma: was 0.99, is now 0.9" in err) == (2, True)
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_listener_stops_a_quiet_run_whose_evaluations_all_start_alike(tmp_path, capsys):
    plan = _config.plan("dqn", "CartPole-v1", None, [*SMALL, "learning_starts=900"], {"steps": 999}, ["none"])
    heard = []

    def listen(*evaluation):
        heard.append(evaluation)
        return len(heard) < 4

    result = _train.train(plan, tmp_path, quiet=True, on_evaluation=listen)
    assert heard == [(step, result.mean_return, None) for step in (200, 400, 600, 800)]
    assert (result.steps, result.stopped, result.export) == (800, True, None)
    assert (_folder.finished(plan, tmp_path), *capsys.readouterr()) == (None, "", "")


def test_a_run_counts_as_finished_only_for_its_own_settings(folder):
    def finished(**flags):
        assignments, flags = [*SMALL, "schedule_timesteps=900"], {"seed": 3, "steps": 600, **flags}
        return _folder.finished(
            _config.plan("dqn", "CartPole-v1", None, assignments, flags, ["none"]), folder
        )

    assert (finished().steps, finished().export) == (600, folder / "export" / "1")
    assert finished(steps=700) is finished(gamma=0.9) is None


def test_a_factory_several_envs_and_settings_that_are_objects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "swing.py").write_text(
        "import gymnasium\ndef make(g): return gymnasium.make('Pendulum-v1', g=g, max_episode_steps=10 * g)\n"
    )
    (tmp_path / "my.yaml").write_text(
        "env_kwargs: {g: 2}\neval_env_kwargs: {g: 3}\nnormalize: yes\nlearning_rate: {start: 1e-3}\n"
        "action_noise: {sigma: 0.3, theta: 0.2}\n"
    )
    succeeds("train", "TD3", "swing:make", "--steps", 120, "--n-envs", 2, "--config", "my.yaml", *QUICK)
    folder = tmp_path / "runs/td3-swing_make-none-seed0"
    model = TD3.load(folder / "model.zip")
    assert isinstance(model.learning_rate, LinearDecay) and model.learning_rate(0.5) == 5e-4
    assert isinstance(model.action_noise, OrnsteinUhlenbeckActionNoise) and model.action_noise.theta == 0.2
    assert (model.n_updates, model.act.origin.about()["normalizes_observations"]) == (10, True)
    assert {row["l"] for row in rows(folder / "monitor.csv")} == {"20"}
    assert logged(folder, "eval/mean_ep_length") == [30]
    assert as_json("eval", folder, "--episodes", 1)["mean_length"] == 30
    assert as_json("eval", folder, "--episodes", 1, "--env-kwargs", "g: 4")["mean_length"] == 40


def test_a_goal_env_gets_hindsight_and_a_success_rate_and_a_short_run_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="Nothing will be learned: the run has 60 steps"):
        found = as_json(
            *("train", "sac", "tf2rl_offpolicy:PointMaze-v0", "--run-dir", tmp_path, "--steps", 60, *QUICK),
            *(
                "--set",
                "replay_buffer_class=HerReplayBuffer",
                "--set",
                "replay_buffer_kwargs.n_sampled_goal=2",
            ),
        )
    assert (found["success_rate"], logged(tmp_path, "eval/success_rate")) == (0, [0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("dgn CartPole-v1", "Did you mean 'dqn'?"),
        ("dqn CartPol-v1", "CartPole"),
        ("dqn a/b/c", "'a/b/c' cannot be made"),
        ("dqn nowhere:make", "'nowhere' cannot be imported"),
        ("dqn nowhere.py:make", "no file nowhere.py"),
        ("dqn nowhere.py", "nowhere.py:make"),
        ("dqn gymnasium:maek", "Did you mean 'make'?"),
        ("dqn Pendulum-v1", "Use SAC or TD3"),
        ("dqn CartPole-v1 --preset dqn-cartpol", "Did you mean 'dqn-cartpole'?"),
        ("dqn CartPole-v1 --preset sac-v", "is for sac, not for dqn"),
        ("dqn CartPole-v1 --set gama=0.9", "Did you mean 'gamma'?"),
        ("dqn CartPole-v1 --set eval_frequency=9", "Did you mean 'eval_freq'?"),
        ("dqn CartPole-v1 --set gamma=2", "gamma must be"),
        ("dqn CartPole-v1 --set gamma", "KEY=VALUE"),
        ("dqn CartPole-v1 --set env=Acrobot-v1", "env is not a setting for --set"),
        ("dqn CartPole-v1 --set env_kwargs.g=1", "env_kwargs"),
        ("dqn CartPole-v1 --set eval_env_kwargs.g=1", "{'g': 1} do not fit"),
        ("dqn CartPole-v1 --set replay_buffer_class=HER_Buffer", "Did you mean 'HerReplayBuffer'?"),
        ("dqn CartPole-v1 --set pretrain_epochs=2", "no effect unless prefill"),
        ("dqn FrozenLake-v1 --set normalize=true", "Set normalize=false"),
        ("dqn CartPole-v1 --scheduler tcp://127.0.0.1:1", "without --actors"),
        ("dqn CartPole-v1 --steps many", "steps must be"),
        ("dqn CartPole-v1 --config absent.yaml", "no file absent.yaml"),
        ("dqn CartPole-v1 --prefill absent.csv", "absent.csv"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_leaves_no_folder(arguments, message, tmp_path):
    assert message in refusal("train", *arguments.split(), "--run-dir", tmp_path / "new" / "run")
    assert not list(tmp_path.iterdir())


def test_pretraining_gives_the_policy_the_logs_actions(tmp_path):
    seen = np.random.default_rng(0).normal(size=(640, 4))
    log = {"observation": seen, "next_observation": seen, "action": (seen[:, 2] > 0) * 1}
    np.savez(
        tmp_path / "log.npz", **log, **dict.fromkeys(("reward", "terminated", "truncated"), np.ones(640))
    )
    settings = ("--set", "pretrain_epochs=100", "--set", "learning_rate=0", "--steps", 1)
    assert cartpole(tmp_path / "run", "--prefill", tmp_path / "log.npz", *settings).status == 0
    actions, _ = DQN.load(tmp_path / "run" / "model.zip").predict(seen, deterministic=True)
    assert (actions == log["action"]).mean() > 0.95


def test_a_model_whose_checkpoints_are_gone_is_not_overwritten(tmp_path):
    (tmp_path / "model.zip").write_text("mine")
    assert "holds model.zip, which this run would write over" in refusal(
        "train", "dqn", "CartPole-v1", "--run-dir", tmp_path
    )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model.zip": "mine"}


def test_a_mistake_leaves_a_folder_of_other_files_as_it_was(tmp_path):
    (tmp_path / "notes.csv").write_text("mine")
    assert "absent.csv" in refusal(
        "train", "dqn", "CartPole-v1", "--prefill", "absent.csv", "--run-dir", tmp_path
    )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"notes.csv": "mine"}
    assert "notes.csv" in refusal("train", "dqn", "CartPole-v1", "--run-dir", tmp_path / "notes.csv" / "run")


@pytest.mark.parametrize(
    ("algo", "env", "setting", "alone", "single"),
    [
        ("dqn", "CartPole-v1", "seed=0", True, ["INTRAOP", "INTEROP"]),
        ("sac", "Pendulum-v1", "seed=0", True, []),
        ("sac", "Pendulum-v1", "seed=0", False, ["INTRAOP", "INTEROP"]),
        ("sac", "Pendulum-v1", "policy_kwargs.layers=[64,64]", True, ["INTRAOP", "INTEROP"]),
        ("dqn", "CarRacing-v3", "env_kwargs.continuous=false", True, ["INTRAOP"]),
    ],
)
def test_threads_follow_from_the_settings(algo, env, setting, alone, single):
    plan = _config.plan(algo, env, None, [setting], {}, ["none"])
    assert _process.single_threaded(plan, alone) == [f"TF_NUM_{kind}_THREADS" for kind in single]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tf2rl_offpolicy", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--run-dir" in result.stdout
    assert "typer" in loaded
    assert not loaded & {"tensorflow", "matplotlib", "distributed", "optuna", "rich", "ruamel", "pyarrow"}


def test_history_and_action_parts_go_from_train_to_a_scored_export(tmp_path):
    small = [
        "--set=policy_kwargs.net_arch=[8]",
        "--set=jit_compile=false",
        "--set=eval_episodes=4",
        "--steps=120",
    ]
    succeeds("train", "sac", "part_envs:Parts", "--history", 3, "--run-dir", tmp_path / "run", *small)
    succeeds("export", tmp_path / "run", tmp_path / "served", "--format=onnx")
    manifest = json.loads((tmp_path / "served" / "1" / "assets.extra" / "manifest.json").read_bytes())
    assert manifest["outputs"] == ["action.valve", "action.mode", "next_state"]
    scores = [
        as_json("eval", tmp_path / each, "--env=part_envs:Parts")["mean_return"] for each in ("run", "served")
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
