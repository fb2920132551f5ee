"""A log that another program has locked ends no run and loses no row, and a new run erases no old log."""

import pathlib

import pytest
from model_tasks import NEVER
from resumable_runs import At, dqn, killed_at, learn, rows

import tf2rl_offpolicy as rl

LOGS = ("progress.csv", "progress.json", "0.monitor.csv")


@pytest.fixture
def locked(monkeypatch):
    """The names of files that can be neither written nor replaced, as on Windows while Excel shows them."""
    names, real_open, real_replace = set(), pathlib.Path.open, pathlib.Path.replace

    def refuse(path):
        if path.name in names:
            raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(pathlib.Path, "open", lambda path, *a, **k: refuse(path) or real_open(path, *a, **k))
    monkeypatch.setattr(
        pathlib.Path, "replace", lambda path, target: refuse(target) or real_replace(path, target)
    )
    return names


def logging(folder):
    model = dqn(folder, learning_starts=100)  # So that columns are added while the file is locked.
    model.set_logger(rl.configure(folder, ["csv", "json"]))
    return model


def logs(folder):
    lines = (folder / "progress.json").read_text().splitlines()
    return rows(folder / "progress.csv"), rows(folder / "0.monitor.csv"), len(lines)


def test_rows_wait_until_the_lock_is_gone_also_through_a_kill(locked, tmp_path):
    learn(logging(tmp_path / "free"), tmp_path / "free")
    folder = tmp_path / "locked"
    learn(logging(folder), folder, [At(60, lambda: locked.update(LOGS)), At(140, locked.clear)])
    assert logs(folder) == logs(tmp_path / "free")

    folder = tmp_path / "killed"
    with pytest.warns(UserWarning, match="its last rows are in"):
        killed_at(120, logging(folder), folder, [At(60, lambda: locked.update(LOGS))])
    locked.clear()
    assert rows(folder / "progress.csv.rest")[0] in [
        {key: row.get(key, "") for key in rows(folder / "progress.csv.rest")[0]}
        for row in logs(tmp_path / "free")[0]
    ]
    learn(logging(folder), folder)
    assert logs(folder) == logs(tmp_path / "free")


def test_an_old_monitor_file_outlasts_a_new_run_that_is_killed_before_its_first_episode(tmp_path):
    dqn(tmp_path, learning_starts=NEVER).learn(100)
    old = (tmp_path / "0.monitor.csv").read_text()
    killed_at(3, dqn(tmp_path, learning_starts=NEVER), tmp_path)
    learn(dqn(tmp_path, learning_starts=NEVER), tmp_path)
    assert (tmp_path / "0.monitor.csv.1").read_text() == old
