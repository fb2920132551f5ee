"""The compile cache saves time, and changes nothing else."""

import os
import subprocess
import sys

import pytest
import tensorflow as tf

from tf2rl_offpolicy.networks import _compile_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cache is for Linux")

TRAIN = """
import hashlib, os
from tf2rl_offpolicy import SAC

settings = dict(learning_starts=8, train_freq=1, gradient_steps=2, batch_size=8, seed=0)
model = SAC("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [8]}, **settings).learn(20)
assert "TF_XLA_FLAGS" not in os.environ
print(hashlib.sha256(b"".join(each.tobytes() for each in model.get_parameters().values())).hexdigest())
"""


def trained_at_once(*folders):
    """The digest of the weights that a process with each of these caches ends on."""
    variables = [{**os.environ, "TF2RL_OFFPOLICY_CACHE": str(folder)} for folder in folders]
    command = [sys.executable, "-c", TRAIN]
    processes = [subprocess.Popen(command, env=each, stdout=subprocess.PIPE) for each in variables]
    digests = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(folders)
    return digests


def inodes(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_a_run_ends_on_the_same_weights_whatever_the_cache_holds(tmp_path):
    expected, *cold = trained_at_once("off", tmp_path, tmp_path)
    assert cold == [expected] * 2
    folder = tmp_path / "compiled"
    assert folder.stat().st_mode & 0o777 == 0o700
    written = inodes(folder)
    assert len(written) == 2  # One program acts, and one also updates.

    assert trained_at_once(tmp_path) == [expected]
    if tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 20):  # Before, each process compiles other code.
        assert inodes(folder) == written  # Nothing was compiled, so nothing was written.

    flipped, refused = sorted(folder.iterdir())
    entry = bytearray(flipped.read_bytes())
    entry[-100] ^= 1
    flipped.write_bytes(entry)
    name, code = _compile_cache._read(refused)
    _compile_cache._write(
        refused, name, code[: len(code) // 2]
    )  # Its checksum is right, but XLA cannot load it.
    assert trained_at_once(tmp_path) == [expected]
    assert _compile_cache._read(flipped) is not None
    assert len(_compile_cache._read(refused)[1]) > len(code) // 2


@pytest.mark.parametrize("damage", [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry + b"\0"])
def test_a_damaged_entry_is_not_read(tmp_path, damage):
    path = tmp_path / "a.xla"
    _compile_cache._write(path, "name", b"co\nde")
    assert _compile_cache._read(path) == ("name", b"co\nde")
    assert _compile_cache._read(path.rename(tmp_path / "b.xla")) is None
    path.write_bytes(damage((tmp_path / "b.xla").read_bytes()))
    assert _compile_cache._read(path) is None


def test_a_folder_that_others_can_open_or_that_cannot_be_made_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TF2RL_OFFPOLICY_CACHE", str(tmp_path))
    assert _compile_cache._folder() == tmp_path / "compiled"
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
        assert _compile_cache._folder() is None
    (tmp_path / "compiled").chmod(0o770)
    assert _compile_cache._folder() is None
    (tmp_path / "file").touch()
    monkeypatch.setenv("TF2RL_OFFPOLICY_CACHE", str(tmp_path / "file"))
    assert _compile_cache._folder() is None


def test_the_entries_that_were_used_last_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(_compile_cache, "_MOST_ENTRIES", 2)
    (tmp_path / "notes.txt").touch()
    for age, name in enumerate("ab"):
        _compile_cache._write(tmp_path / f"{name}.xla", name, b"")
        os.utime(tmp_path / f"{name}.xla", (age, age))
    _compile_cache._read(tmp_path / "a.xla")
    _compile_cache._write(tmp_path / "c.xla", "c", b"")
    assert inodes(tmp_path).keys() == {"a.xla", "c.xla", "notes.txt"}
