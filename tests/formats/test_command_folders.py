"""The folders that `train`, `sweep` and `tune` of every released version have left still open and go on."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import optuna
import pytest
from command_line import as_json, refusal, run, succeeds
from resumable_runs import contents, rows

from tf2rl_offpolicy import IQL, ExportedPolicy
from tf2rl_offpolicy.cli import _config, _folder, _tune
from tf2rl_offpolicy.state import _yaml

FOLDERS = sorted(Path(__file__).parent.glob("v[0-9]*"))
SWEPT = "sweep/policy_kwargs.net_arch=*/seed3"

pytestmark = [
    # Other library versions, or a CPU that rounds the replayed episode otherwise, are reported and do no harm.
    pytest.mark.filterwarnings("ignore::tf2rl_offpolicy.InexactResumeWarning"),
    pytest.mark.filterwarnings("error:.*Falling back"),
]


@pytest.fixture(params=FOLDERS, ids=lambda path: path.name)
def recorded(request, tmp_path, monkeypatch):
    """What each command printed. The test runs in a copy of the folders, each named after its command."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    found = json.loads(Path("expected.json").read_text())["commands"]
    for name in ("train", "sweep", "tune"):
        found[name]["line"] += ["--run-dir", name]
    return found


def study_in(path):
    return optuna.load_study(study_name="tune", storage=f"sqlite:///{path}/study.db")


def test_the_newest_fixtures_have_the_versions_that_this_release_writes(tmp_path):
    for folder in (FOLDERS[-1] / "train", *FOLDERS[-1].glob(SWEPT)):
        assert _folder.read_config(folder)["versions"]["format"] == _folder.VERSION
    study = study_in(shutil.copytree(FOLDERS[-1] / "tune", tmp_path / "tune"))
    assert study.user_attrs["versions"]["format"] == _tune.VERSION


def test_a_run_is_scored_and_plotted_as_it_was(recorded):
    for model in ("train", "train/export/1"):
        found = as_json("eval", model, "--episodes=2")
        assert found["returns"] == pytest.approx(recorded["eval"]["returns"], rel=1e-4)
    (curve,) = as_json("plot", "train", "--out", "curve.svg")["curves"]
    assert (curve["steps"], curve["iqm"]) == (41, pytest.approx(recorded["train"]["mean_return"]))


def test_a_run_is_resumed_by_its_line_and_extended_from_its_config(recorded):
    before, episodes = recorded["train"], rows(Path("train/monitor.csv"))
    again = as_json(*before["line"])
    for name in ("steps", "mean_return", "best_return"):
        assert again[name] == pytest.approx(before[name], rel=1e-4)
    assert Path(again["export"]) == Path("train/export/1")

    _, _, said = succeeds(*before["line"][:3], "--run-dir=train", "--config=train/config.yaml", "--steps=60")
    assert "Resuming from step 41 of 60" in said and Path("train/export/2").is_dir()
    assert len(episodes) == 2 and rows(Path("train/monitor.csv"))[:2] == episodes
    evaluations = [row for row in rows(Path("train/progress.csv")) if row["eval/mean_reward"]]
    assert [row["time/total_timesteps"] for row in evaluations] == ["20", "40", "60"]


def test_a_fit_opens_with_its_estimate_and_is_extended(recorded):
    if not (before := recorded.get("fit")):
        assert not Path("fit").exists()  # Version 1 had no such command.
        return
    model = IQL.load("fit/model.zip")
    assert model.trainer.about()["estimate"]["value"] == before["estimate"]["value"]
    for policy in (model, ExportedPolicy.load("fit/export")):
        action = policy.predict([0.5], deterministic=True)[0]
        assert (action["mode"], action["valve"]) == (
            before["action"]["mode"],
            pytest.approx(before["action"]["valve"], 1e-4),
        )
    assert "Resuming from step 10 of 15" in succeeds(*before["line"], "--updates=15").err


def test_a_sweep_finds_its_finished_runs(recorded):
    table = Path("sweep/sweep.csv").read_text()
    _, out, said = succeeds(*recorded["sweep"]["line"], "--json")
    assert "of which 1 are finished" in said
    assert json.loads(out)["runs"] == recorded["sweep"]["runs"]
    assert Path("sweep/sweep.csv").read_text() == table


def test_a_study_gives_its_trials_and_its_best_settings(recorded):
    trials = recorded["tune"]["trials"]
    assert [each["state"] for each in trials] == ["complete"] * 2
    settings = _config.plan("dqn", "CartPole-v1", Path("tune/best.yaml"), [], {}).settings()
    assert (
        settings.items() >= {"steps": 41, **max(trials, key=lambda each: each["score"])["settings"]}.items()
    )
    assert as_json(*recorded["tune"]["line"])["trials"] == trials


def test_a_run_setting_that_an_earlier_release_lacked_counts_as_its_default():
    plan = _config.plan("dqn", "CartPole-v1", None, [], {"n_envs": 2}, ["none"])
    record = {name: value for name, value in plan.record().items() if name not in ("eval_freq", "n_envs")}
    assert plan.differences(record) == ["n_envs: was 1, is now 2"]


def test_the_folders_of_a_later_release_are_refused_and_left_alone(recorded):
    versions = {"format": 99, "tf2rl_offpolicy": "77.0"}
    for file in (Path("train/config.yaml"), *Path().glob(f"{SWEPT}/config.yaml")):
        file.write_text(_yaml.dump({**_yaml.read(file), "versions": versions}))
    study_in("tune").set_user_attr("versions", versions)
    before = contents(Path())
    for line in (
        *(recorded[name]["line"] for name in ("train", "sweep", "tune")),
        ["train", "td3", "Pendulum-v1", "--config=train/config.yaml"],
        ["eval", "train"],
        ["plot", "train", "--out=curve.svg"],
    ):
        message = refusal(*line)
        assert "has format version 99" in message and "77.0 or newer" in message
    assert contents(Path()) == before


def test_a_study_of_an_older_optuna_gets_the_command_that_upgrades_it(recorded):
    with contextlib.closing(sqlite3.connect("tune/study.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'v3.0.0.d'")
    status, _, said = run(*recorded["tune"]["line"])
    assert status == 2 and "optuna storage upgrade --storage sqlite:///tune/study.db" in said
