"""Disks that refuse, files that are damaged, and folders that are taken."""

import collections
import contextlib
import errno
import io
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from counting_envs import fingerprint
from resumable_runs import (
    TINY,
    TOTAL,
    At,
    checkpoint_steps,
    checkpoints,
    contents,
    dqn,
    fail,
    killed_at,
    learn,
    outcome,
)

import tf2rl_offpolicy as rl
from tf2rl_offpolicy.state import _archive


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return outcome(dqn(folder).learn(TOTAL, log_interval=1), folder)


@contextlib.contextmanager
def files_up_to(size):
    """The system then refuses writes as a full disk does: part-way, and without naming the file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_names_the_checkpoint_and_loses_nothing(tmp_path, unbroken):
    before = {}
    with pytest.raises(OSError, match=r"checkpoint-\d+-step-100\.zip"), contextlib.ExitStack() as stack:

        def fill():
            before.update(contents(tmp_path / "checkpoints"))
            stack.enter_context(files_up_to(12_000))

        learn(dqn(tmp_path), tmp_path, At(99, fill))
    assert contents(tmp_path / "checkpoints") == before
    assert outcome(learn(dqn(tmp_path), tmp_path), tmp_path) == unbroken


@pytest.mark.parametrize(("name", "writer"), [("progress.csv", 0), ("events.out.tfevents", 1)])
def test_a_log_that_cannot_grow_is_named_and_has_no_gap_after_a_resume(
    tmp_path, unbroken, monkeypatch, name, writer
):
    model = dqn(tmp_path)
    target = model.logger.output_formats[writer]
    write = target.write_values

    def cramped(values, step):
        size = next(tmp_path.glob(f"{name}*")).stat().st_size if step > 100 else 1 << 30
        with files_up_to(size + 20):
            write(values, step)

    monkeypatch.setattr(target, "write_values", cramped)
    with pytest.raises(OSError, match=re.escape(str(tmp_path / name))):
        learn(model, tmp_path)
    assert outcome(learn(dqn(tmp_path), tmp_path), tmp_path) == unbroken


def test_a_full_disk_does_not_hide_the_exception_that_ended_the_run(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_and_fail():
        monkeypatch.setattr(os, "fsync", full)
        fail()

    with pytest.raises(RuntimeError, match="on fire") as caught:
        learn(dqn(tmp_path), tmp_path, At(3, fill_and_fail))
    assert re.search(r"No checkpoint.*No space.*step-3\.zip", caught.value.__notes__[0])


def test_a_log_that_cannot_be_flushed_is_named(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(OSError, match=r"No space.*progress\.csv"):
        learn(dqn(tmp_path), tmp_path, At(100, lambda: monkeypatch.setattr(os, "fsync", full)))
    assert checkpoint_steps(tmp_path) == [0, 50]


@contextlib.contextmanager
def bound_by_permissions():
    """Root may write anywhere, so it takes on an unprivileged id meanwhile."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_folder_is_named_before_the_first_step(tmp_path):
    model, watcher = dqn(tmp_path), At()
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o555)
        with pytest.raises(PermissionError, match=re.escape(name)), bound_by_permissions():
            model.learn(10, watcher, checkpoint_path=name)
    assert watcher.seen == []


def flip(path):
    data = bytearray(path.read_bytes())
    data[data.rindex(b"\x93NUMPY") + 128] ^= 1
    path.write_bytes(data)


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip, halve])
def test_a_damaged_newest_checkpoint_falls_back_and_the_run_is_still_exact(tmp_path, unbroken, damage):
    killed_at(170, dqn(tmp_path), tmp_path)
    damage(newest := checkpoints(tmp_path)[-1])
    with pytest.warns(UserWarning, match=re.escape(str(newest)) + ".*Falling back.*step-100"):
        model = learn(dqn(tmp_path), tmp_path, watcher := At())
    assert watcher.seen[0] == 101
    assert outcome(model, tmp_path) == unbroken


def test_a_folder_with_no_sound_checkpoint_is_not_started_anew(tmp_path):
    model = learn(dqn(tmp_path), tmp_path, total=10)
    for path, damage in zip(checkpoints(tmp_path), (flip, halve), strict=True):
        damage(path)
    before = contents(tmp_path)
    with pytest.raises(rl.FileFormatError, match=r"step-10\.zip.*step-0\.zip"):
        learn(model, tmp_path, total=10)
    assert contents(tmp_path) == before


def test_a_log_that_has_lost_rows_is_reported(tmp_path):
    killed_at(170, dqn(tmp_path), tmp_path)
    log = tmp_path / "progress.csv"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:2]))
    with pytest.warns(UserWarning, match=r"progress\.csv has lost rows"):
        learn(dqn(tmp_path), tmp_path)


def test_a_folder_that_was_moved_resumes(tmp_path, unbroken):
    killed_at(120, dqn(tmp_path / "here"), tmp_path / "here")
    there = Path(shutil.move(tmp_path / "here", tmp_path / "there"))
    assert outcome(learn(dqn(there), there), there) == unbroken


HOLDER = """
import sys
from tf2rl_offpolicy.state._checkpoints import Checkpoints
with Checkpoints(sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_second_process_is_refused_and_touches_nothing(tmp_path):
    killed_at(70, dqn(tmp_path), tmp_path)
    before, pipes = contents(tmp_path), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path / "checkpoints"], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(rl.UsageError, match="checkpoints is locked: another process"):
            learn(model := dqn(tmp_path), tmp_path)
        assert contents(tmp_path) == before
        holder.kill()
    assert learn(model, tmp_path).num_timesteps == TOTAL


def mutate(data, rng):
    """Bytes flipped, cut, dropped, added or zeroed; or a sound zip with one member changed or gone."""
    start, length, kind = int(rng.integers(len(data))), int(rng.integers(1, 64)), rng.integers(7)
    if kind < 5:
        head, tail = data[:start], data[start:]
        return [
            head + bytes([tail[0] ^ 1 << int(rng.integers(8))]) + tail[1:],
            head,
            head + tail[length:],
            head + rng.bytes(length) + tail,
            head + bytes(length) + tail[length:],
        ][kind]
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(out := io.BytesIO(), "w") as target:
        victim = "data" if rng.random() < 0.5 else rng.choice(source.namelist())
        for name in source.namelist():
            content = bytearray(source.read(name))
            if name == victim:
                content[rng.integers(len(content))] = rng.choice(list(b'0123456789-"[]{}, '))
            if name != victim or kind == 5:
                target.writestr(name, bytes(content))
    return out.getvalue()


@pytest.mark.parametrize(("algorithm", "env"), [("DQN", "CartPole-v1"), ("TD3", "Pendulum-v1")])
def test_a_thousand_mutated_model_files_each_load_the_same_or_are_named(tmp_path, algorithm, env):
    cls, path = getattr(rl, algorithm), tmp_path / "model.zip"
    noise = {"action_noise": rl.NormalActionNoise(0, 0.1)} if algorithm == "TD3" else {}
    model = cls("MlpPolicy", rl.VecNormalize(rl.make_vec_env(env)), **TINY, **noise).learn(30)
    model.save(path, include=["replay_buffer"])

    def summary(each):
        return fingerprint(
            [each.get_parameters(), each.replay_buffer.to_arrays(), each.gamma, each.num_timesteps]
        )

    sound, expected = path.read_bytes(), summary(cls.load(path))
    rng, results = np.random.default_rng(0), collections.Counter()
    for _ in range(1000):
        path.write_bytes(mutate(sound, rng))
        try:
            loaded = cls.load(path)
        except rl.FileFormatError as error:
            assert str(path) in str(error)
            results["refused"] += 1
        else:
            assert summary(loaded) == expected
            results["loaded"] += 1
    assert results["refused"] > results["loaded"] > 0


def test_state_that_no_hook_claims_is_refused_and_not_dropped(tmp_path):
    learn(dqn(tmp_path), tmp_path, total=30)
    newest = checkpoints(tmp_path)[-1]
    state = _archive.read(newest, "checkpoint")
    _archive.write(newest, "checkpoint", {**state, "hooks": {**state["hooks"], "unheard_of": {"count": 1}}})
    with pytest.raises(rl.FileFormatError, match=r"no part of a run claims.*unheard_of"):
        learn(dqn(tmp_path), tmp_path, total=60)


def test_a_resume_without_a_callback_that_had_state_is_not_exact(tmp_path):
    learn(dqn(tmp_path), tmp_path, rl.EvalCallback("CartPole-v1", n_eval_episodes=1, eval_freq=20), total=30)
    with pytest.warns(rl.InexactResumeWarning, match="EvalCallback"):
        learn(dqn(tmp_path), tmp_path, total=60)
