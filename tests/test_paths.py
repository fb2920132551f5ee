"""Paths as users type them, and files that are not ours."""

import errno
import os
import shutil
import stat
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from command_line import refusal, run, succeeds
from resumable_runs import TINY, contents, rows

import tf2rl_offpolicy as rl
from tf2rl_offpolicy import modular
from tf2rl_offpolicy.cli import _train

QUICK = ["train", "dqn", "CartPole-v1", "--preset=none", "--steps=30", "--set=eval_episodes=1"]
QUICK += ["--set=learning_starts=20", "--set=jit_compile=false", "--set=policy_kwargs.net_arch=[4]"]
POLES = np.linspace(-0.1, 0.1, 12, dtype=np.float32).reshape(3, 4)


def dqn(env="CartPole-v1", **settings):
    return rl.DQN("MlpPolicy", env, **{**TINY, **settings})


def command(*line):
    status, _, said = run(*line)
    if status:
        raise rl.UsageError(said)


def agent(place):
    modules = modular.standard_modules("Pendulum-v1", modular.TD3(), layers=[4])
    modular.config_to_agent({**modules, "parent_folder": place, "replay_size": 20_000})


def deepq(place):
    rl.DeepqLearner("CartPole-v1", rl.mlp([4]), {"max_timesteps": 2, "checkpoint_path": place}).run()


def evaluation(**places):
    dqn().learn(2, rl.EvalCallback(gym.make("CartPole-v1"), n_eval_episodes=1, eval_freq=1, **places))


WRITERS = {
    "checkpoint_path": lambda place: dqn().learn(2, checkpoint_path=place),
    "tensorboard_log": lambda place: dqn(tensorboard_log=place).learn(2),
    "save": lambda place: dqn().save(place),
    "save_replay_buffer": lambda place: dqn().save_replay_buffer(place),
    "act.save": lambda place: dqn().act.save(place),
    "export": lambda place: dqn().export(place),
    "configure": lambda place: rl.configure(place, ["csv"]),
    "Monitor": lambda place: rl.Monitor(gym.make("CartPole-v1"), place),
    "monitor_dir": lambda place: rl.make_vec_env("CartPole-v1", monitor_dir=place),
    "VecNormalize.save": lambda place: rl.VecNormalize(rl.make_vec_env("CartPole-v1")).save(place),
    "CheckpointCallback": lambda place: dqn().learn(2, rl.CheckpointCallback(1, place)),
    "best_model_save_path": lambda place: evaluation(best_model_save_path=place),
    "log_path": lambda place: evaluation(log_path=place),
    "DeepqLearner": deepq,
    "SACLearner": lambda place: rl.SACLearner("Pendulum-v1", place, max_steps=2, n_hidden_units=4).learn(),
    "Agent": agent,
    "train": lambda place: command(*QUICK, f"--run-dir={place}"),
}


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder. The home folder is beside it."""
    for name in ("home", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_url_is_refused_and_a_tilde_is_home(write, here):
    for url in ("ram://bucket/run", Path("ram://bucket/run"), "other+scheme://bucket/run"):
        with pytest.raises(rl.UsageError, match="is a URL, and only local paths work"):
            write(url)
    write("~/run")
    assert not any(here.iterdir())
    assert any(Path.home().glob("run*"))


def test_files_are_read_from_home_too(here):
    model = dqn()
    model.save("~/model")
    model.export("~/export")
    for loaded in (rl.DQN.load("~/model"), rl.ExportedPolicy.load("~/export")):
        assert np.array_equal(*(each.predict(POLES, deterministic=True)[0] for each in (loaded, model)))


def test_a_folder_may_have_any_name(here):
    folder = Path("runs", "net=[64,64] *?{a}")
    succeeds(*QUICK, "--run-dir", folder)
    moved = shutil.move(folder / "export", "moved [1]")
    found, expected = (rl.ExportedPolicy.load(moved), rl.DQN.load(folder / "model.zip"))
    assert np.array_equal(*(each.predict(POLES, deterministic=True)[0] for each in (found, expected)))


def test_a_run_that_fails_early_removes_only_what_it_wrote(here, monkeypatch):
    theirs = [Path("runs", name) for name in ("other/model.zip", "notes.txt", "tensorboard/other/events")]

    def fail(plan, model):
        for path in theirs:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("theirs")
        raise rl.UsageError("It failed.")

    monkeypatch.setattr(_train, "start_from_log", fail)
    assert "It failed." in refusal(*QUICK, "--run-dir=runs")
    assert {path for path in Path().rglob("*") if path.is_file()} == set(theirs)


@pytest.mark.parametrize("name", ["config.yaml", "progress.csv", "monitor.csv", "best_model.zip", "export"])
def test_a_run_does_not_start_over_someone_elses_file(here, name):
    Path(name).write_text("gamma: 0.9\n")
    assert f"holds {name}, which this run would write over" in refusal(*QUICK, "--run-dir=.")
    assert [(path.name, path.read_text()) for path in here.iterdir()] == [(name, "gamma: 0.9\n")]


def test_a_run_that_was_killed_before_its_first_checkpoint_starts_again(here, monkeypatch):
    start = _train.start_from_log
    with monkeypatch.context() as patch:  # The copy is the folder as a kill would leave it.
        patch.setattr(_train, "start_from_log", lambda *a: shutil.copytree("run", "killed") and start(*a))
        succeeds(*QUICK, "--run-dir=run")
    assert Path("killed/monitor.csv").exists()
    succeeds(*QUICK, "--run-dir=killed")
    assert {path.name for path in Path("killed").iterdir()} == {path.name for path in Path("run").iterdir()}


def test_a_new_run_sets_the_logs_of_earlier_ones_aside(tmp_path):
    names, runs = ("progress.csv", "progress.json", "log.txt", "monitor.csv"), []
    for seed in range(3):
        model = dqn(rl.Monitor(gym.make("CartPole-v1"), tmp_path), seed=seed, learning_starts=100)
        model.set_logger(rl.configure(tmp_path, ["csv", "json", "log"]))
        model.learn(80, log_interval=1)
        runs.append([(tmp_path / name).read_bytes() for name in names])
        assert len(rows(tmp_path / "progress.csv")) >= len(rows(tmp_path / "monitor.csv")) > 0
    for number in (1, 2):
        assert [(tmp_path / f"{name}.{number}").read_bytes() for name in names] == runs[number - 1]
    assert len(contents(tmp_path)) == 12


def test_a_file_system_that_cannot_flush_a_folder_still_saves(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    dqn().learn(3, checkpoint_path=tmp_path / "checkpoints").save(tmp_path / "model")
    assert rl.DQN.load(tmp_path / "model").num_timesteps == 3


@pytest.mark.parametrize(("command", "name"), [("sweep", "sweep.csv"), ("tune", "best.yaml")])
def test_a_sweep_or_a_study_writes_over_no_file_of_the_users(command, name, tmp_path):
    (tmp_path / name).write_text("mine")
    assert f"holds {name}" in refusal(command, "dqn", "CartPole-v1", "--run-dir", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
