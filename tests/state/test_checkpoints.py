import contextlib
import errno
import io
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from counting_envs import fingerprint

from tf2rl_offpolicy._errors import FileFormatError, NewerFormatError, UsageError
from tf2rl_offpolicy.replay import PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.state import _archive, _segments
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._tree import Table


@pytest.fixture(autouse=True)
def every_table_in_segments(monkeypatch):
    monkeypatch.setattr(_segments, "INLINE_BYTES", 0)


def fill(buffer, start, stop, episode=10, width=2):
    for t in range(start, stop):
        first, second = (np.full(width, each, np.float32) for each in (t, t + 1))
        buffer.add(first, 0, t, second, (t + 1) % episode == 0)
    return buffer


def save(folder, buffer, step):
    return folder.save({"replay": buffer.get_state()}, step)


def loaded(path):
    return fingerprint(Checkpoints(path).load()[0]["replay"])


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def segments(path):
    return {file: file.stat().st_size for file in (path / "replay").iterdir()}


def mutations(data, count, rng):
    """Flipped bits, overwritten runs, cuts, and sound zips with changed, swapped or missing members."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def flipped(raw):
        at = rng.integers(len(raw))
        return raw[:at] + bytes([raw[at] ^ 1 << int(rng.integers(8))]) + raw[at + 1 :]

    for _ in range(count):
        kind, at = rng.integers(8), rng.integers(len(data))
        if kind < 5:
            noisy = data[:at] + rng.bytes(4) + data[at + 4 :]
            yield flipped(data) if kind < 3 else noisy if kind == 3 else data[:at]
            continue
        one, other = map(str, rng.choice(list(members), 2, replace=False))
        changes = [{one: flipped(members[one])}, {one: members[other], other: members[one]}, {one: None}]
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, raw in {**members, **changes[kind - 5]}.items():
                if raw is not None:
                    archive.writestr(name, raw)
        yield file.getvalue()


@pytest.mark.parametrize(("target", "count"), [("archive", 1500), ("checkpoint", 500), ("segment", 500)])
def test_a_mutated_file_loads_the_same_values_or_is_named(tmp_path, target, count):
    state = {
        "a": np.arange(5.0),
        "b": np.ones(5),
        "rate": 0.25,
        "rows": Table({"x": np.eye(3)}, np.arange(3)),
    }
    if target == "archive":
        _archive.write(path := tmp_path / "model.zip", "model", state)
    else:
        path = Checkpoints(tmp_path).save(state, 1)
    if target == "segment":
        (path,) = segments(tmp_path)

    def read():
        return fingerprint(_archive.read(path, "model") if target == "archive" else folder.load()[0])

    folder = Checkpoints(tmp_path)
    expected, errors = read(), []
    with path.open("r+b", buffering=0) as file:
        for data in mutations(path.read_bytes(), count, np.random.default_rng(0)):
            file.seek(0)
            file.truncate(file.write(data))
            try:
                assert read() == expected
            except FileFormatError as error:
                errors.append(str(error))
    assert len(errors) > count / 2
    assert [error for error in errors if str(path) not in error] == []


def test_the_two_newest_checkpoints_are_kept_and_the_newest_is_loaded(tmp_path):
    with Checkpoints(tmp_path / "run") as folder:
        assert folder.load() is None
        (folder.folder / ".checkpoint-000001-step-1.zip.abcd.partial").write_text("left by a kill")
        (folder.folder / "notes.txt").write_text("the user's")
        paths = [folder.save({"step": step}, step) for step in (900, 1000, 20)]
        state, path = folder.load()
    assert (state["step"], path) == (20, paths[2])
    names = {file.name for file in folder.folder.iterdir()} - {".lock"}
    assert names == {paths[1].name, paths[2].name, "notes.txt"}


def test_every_checkpoint_of_a_run_that_keeps_resuming_holds_the_whole_buffer(tmp_path):
    folder, buffer = Checkpoints(tmp_path), PrioritizedReplayBuffer(40, seed=0)
    for step in range(0, 170, 17):
        save(folder, fill(buffer, step, step + 17, episode=7), step)
        assert loaded(tmp_path) == fingerprint(buffer.get_state())
        if step % 2:
            folder, buffer = Checkpoints(tmp_path), PrioritizedReplayBuffer(40)
            buffer.set_state(folder.load()[0]["replay"])


@pytest.mark.parametrize("resumed", [False, True])
def test_a_checkpoint_writes_only_what_changed(tmp_path, resumed):
    folder, buffer = Checkpoints(tmp_path), fill(ReplayBuffer(500), 0, 500, width=256)
    save(folder, buffer, 500)
    if resumed:
        folder, buffer = Checkpoints(tmp_path), ReplayBuffer(500)
        buffer.set_state(folder.load()[0]["replay"])
    first = segments(tmp_path)
    save(folder, buffer, 500)
    assert segments(tmp_path) == first
    save(folder, fill(buffer, 500, 510, width=256), 510)
    assert sum(first.values()) > 500 * 1024
    assert 10 * 1024 < sum(segments(tmp_path).values()) - sum(first.values()) < 16 * 1024


def test_old_segments_go_even_when_episodes_get_longer_and_slots_fall_free(tmp_path):
    folder, buffer = Checkpoints(tmp_path), ReplayBuffer(40)
    for step in range(0, 200, 20):
        save(folder, fill(buffer, step, step + 20, episode=2 if step < 40 else 1000), step)
        if step == 40:
            early = set(segments(tmp_path))
    assert not early & set(segments(tmp_path))
    assert loaded(tmp_path) == fingerprint(buffer.get_state())


def test_a_buffer_that_was_swapped_for_another_is_written_whole(tmp_path):
    folder, other = Checkpoints(tmp_path), fill(ReplayBuffer(40), 100, 130)
    save(folder, fill(ReplayBuffer(40), 0, 20), 1)
    save(folder, other, 2)
    assert loaded(tmp_path) == fingerprint(other.get_state())


def test_saving_without_loading_keeps_the_previous_checkpoint_whole(tmp_path):
    first = fill(ReplayBuffer(40), 0, 20)
    save(Checkpoints(tmp_path), first, 1)
    save(Checkpoints(tmp_path), fill(ReplayBuffer(40), 50, 60), 2).unlink()
    assert loaded(tmp_path) == fingerprint(first.get_state())


@pytest.mark.parametrize("damage", ["checkpoint", "segment", "missing segment"])
def test_a_damaged_newest_checkpoint_falls_back_and_nothing_good_is_lost(tmp_path, damage):
    folder, buffer = Checkpoints(tmp_path), fill(ReplayBuffer(40), 0, 20)
    good, expected, old = save(folder, buffer, 20), fingerprint(buffer.get_state()), contents(tmp_path)
    newest = save(folder, fill(buffer, 20, 30), 30)
    victim = newest if damage == "checkpoint" else min(segments(tmp_path).keys() - old.keys())
    if damage == "missing segment":
        victim.unlink()
    else:
        victim.write_bytes(victim.read_bytes()[:-30])

    folder, buffer = Checkpoints(tmp_path), ReplayBuffer(40)
    with pytest.warns(UserWarning, match=f"{victim.name}.*Falling back to .*{good.name}"):
        state, path = folder.load()
    assert (path, fingerprint(state["replay"])) == (good, expected)
    buffer.set_state(state["replay"])
    save(folder, fill(buffer, 20, 70), 70)
    assert old.items() <= contents(tmp_path).items()
    assert newest.with_name(newest.name + ".damaged").exists()
    assert loaded(tmp_path) == fingerprint(buffer.get_state())


def test_nothing_is_changed_if_every_checkpoint_is_damaged(tmp_path):
    paths = [Checkpoints(tmp_path).save({"step": step}, step) for step in (1, 2)]
    for path in paths:
        path.write_text("cut")
    with pytest.raises(FileFormatError, match=f"{paths[1].name}.*{paths[0].name}"):
        Checkpoints(tmp_path).load()
    assert contents(tmp_path) == dict.fromkeys(paths, b"cut")


@pytest.mark.parametrize("kind", ["checkpoint", "segment"])
def test_a_newer_format_is_not_mistaken_for_damage(tmp_path, monkeypatch, kind):
    folder, buffer = Checkpoints(tmp_path), fill(ReplayBuffer(40), 0, 5)
    save(folder, buffer, 5)
    with monkeypatch.context() as patch:
        patch.setitem(_archive.VERSIONS, kind, 99)
        save(folder, fill(buffer, 5, 9), 9)
    before = contents(tmp_path)
    with pytest.raises(NewerFormatError, match=f"{kind}-.*version 99"):
        Checkpoints(tmp_path).load()
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"segments": [{"file": "../segment-0123456789abcdef.zip", "until": 2}]}, "not one of its own"),
        ({"length": 10**12}, "too short"),
        ({"length": 4}, "leave rows"),
        ({"columns": {"x": ["O", []]}}, "other than numbers"),
        ({}, "twice"),
    ],
)
def test_a_forged_reference_to_segments_is_refused(tmp_path, change, reason):
    table, path = Table({"x": np.ones(3)}, np.arange(3)), tmp_path / "checkpoint-000001-step-1.zip"
    reference = {**_segments.store(tmp_path / "replay", "/a", table, None), **change}
    with _archive.writing(path) as writer:
        writer.put_state("checkpoint", {"a": table, "b": table}, lambda *_: reference)
    with pytest.raises(FileFormatError, match=f"{path.name}.*{reason}"):
        Checkpoints(tmp_path).load()


@pytest.mark.parametrize("kind", ["checkpoint", "segment"])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_names_the_file_and_loses_nothing(tmp_path, monkeypatch, kind, code):
    class Full(io.FileIO):
        def write(self, data):
            if self.tell() > 200:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    def failing(path, mode, opener=Path.open):
        if not path.name.startswith(f".{kind}"):
            return opener(path, mode)
        if code == errno.EROFS:
            raise OSError(code, "Read-only file system", str(path))
        return Full(path, mode)

    folder, buffer = Checkpoints(tmp_path), fill(ReplayBuffer(40), 0, 20)
    save(folder, buffer, 20)
    expected = fingerprint(buffer.get_state())
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing)
        with pytest.raises(OSError, match=rf"{re.escape(str(tmp_path))}.*/{kind}-[\w-]+\.zip'") as caught:
            save(folder, fill(buffer, 20, 30), 30)
    assert caught.value.errno == code
    assert loaded(tmp_path) == expected
    assert not list(tmp_path.rglob("*.partial"))
    save(folder, fill(buffer, 30, 35), 35)
    assert loaded(tmp_path) == fingerprint(buffer.get_state())


def test_a_folder_is_refused_while_another_process_has_it_and_free_once_that_is_killed(tmp_path):
    script = (
        "import sys; from tf2rl_offpolicy.state._checkpoints import Checkpoints\n"
        "with Checkpoints(sys.argv[1]): print('held', flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"held"
        with pytest.raises(UsageError, match=f"{re.escape(str(tmp_path))} is locked"), Checkpoints(tmp_path):
            pass
        holder.kill()
    with Checkpoints(tmp_path) as folder:
        assert folder.load() is None


def test_a_file_is_refused_as_a_folder(tmp_path):
    (tmp_path / "run").write_text("")
    with contextlib.ExitStack() as stack, pytest.raises(UsageError, match="run is a file"):
        stack.enter_context(Checkpoints(tmp_path / "run"))
