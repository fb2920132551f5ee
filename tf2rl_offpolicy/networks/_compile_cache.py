"""The compile cache: XLA's machine code for a training step, kept on disk for the next process.

TensorFlow can keep such code in a folder itself. But it would run a damaged file, or one from another CPU, and a full
disk would stop the run. So its folder is in memory, and this module carries checked entries to and from the disk.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import tensorflow as tf

from tf2rl_offpolicy.state._files import atomic_write, local

FOLDER_VARIABLE = "TF2RL_OFFPOLICY_CACHE"  # It names another folder, or is "off".

_IN_MEMORY = "ram://tf2rl_offpolicy-xla"
_FLAGS_VARIABLE = "TF_XLA_FLAGS"
_FLAGS = f"--tf_xla_persistent_cache_directory={_IN_MEMORY} --tf_xla_persistent_cache_device_types=CPU"
_CPU_FACTS = ("vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features")
_SUFFIX = ".xla"
_MOST_ENTRIES = 100
_CHECKSUM_BYTES = 32

_lock = threading.Lock()


@functools.cache
def start() -> None:
    """Have TensorFlow read its flags, with ours among them. Once an op has run this is too late, and does nothing."""
    own = os.environ.get(_FLAGS_VARIABLE)
    names_a_file = own and not own.lstrip().startswith("--")
    if names_a_file or "persistent_cache" in (own or "") or _folder() is None:
        return
    os.environ[_FLAGS_VARIABLE] = f"{own or ''} {_FLAGS}".strip()
    try:
        tf.config.list_physical_devices()
    finally:
        if own is None:
            del os.environ[_FLAGS_VARIABLE]
        else:
            os.environ[_FLAGS_VARIABLE] = own


@contextlib.contextmanager
def compiling(function: str) -> Iterator[bool]:
    """A context for the first call of the function that ``function`` identifies. It gives whether code was found."""
    folder = _folder()
    if folder is None:
        yield False
        return
    path = folder / (hashlib.sha256(repr((function, _circumstances())).encode()).hexdigest() + _SUFFIX)
    with _lock:
        others, found = _files_in_memory(), _read(path)
        if found:
            with tf.io.gfile.GFile(f"{_IN_MEMORY}/{found[0]}", "wb") as file:
                file.write(found[1])
        try:
            yield found is not None
            for name in _files_in_memory() - others - {found and found[0]}:
                with tf.io.gfile.GFile(f"{_IN_MEMORY}/{name}", "rb") as file:
                    _write(path, name, file.read())
        finally:
            for name in _files_in_memory() - others:
                tf.io.gfile.remove(f"{_IN_MEMORY}/{name}")


def _folder() -> Path | None:
    """The cache's folder. None if it is off, cannot be made, or is open to other users, who could plant code there."""
    chosen = os.environ.get(FOLDER_VARIABLE)
    if chosen == "off" or sys.platform != "linux":  # Only Linux says which CPU the code is for.
        return None
    folder = (local(chosen) if chosen else platformdirs.user_cache_path("tf2rl_offpolicy")) / "compiled"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        _this_cpu()
    except OSError:
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


@functools.cache
def _this_cpu() -> list[str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FACTS})


def _circumstances() -> tuple[object, ...]:
    """All that decides the machine code, besides the function."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("TF_", "XLA_")))
    threads = len(os.sched_getaffinity(0)), tf.config.threading.get_intra_op_parallelism_threads()
    return tf.version.VERSION, tf.version.GIT_VERSION, _this_cpu(), threads, variables


def _files_in_memory() -> set[str]:
    return {path.rpartition("/")[2] for path in tf.io.gfile.glob(f"{_IN_MEMORY}/*.pb")}


# An entry is a checksum, TensorFlow's name for the code, a line break, and the code.


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> tuple[str, bytes] | None:
    """The name and the code, or None if the entry is missing or damaged."""
    try:
        entry = path.read_bytes()
        os.utime(path)  # Entries that are in use are the last to go.
    except OSError:
        return None
    checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, content):
        return None
    name, _, code = content.partition(b"\n")
    return name.decode(), code


def _write(path: Path, name: str, code: bytes) -> None:
    content = name.encode() + b"\n" + code
    with contextlib.suppress(OSError):  # The next process compiles again, and nothing else is lost.
        with atomic_write(path) as file:
            file.write(_checksum(path, content) + content)
        entries = sorted(path.parent.glob(f"*{_SUFFIX}*"), key=lambda entry: entry.stat().st_mtime)
        for entry in entries[:-_MOST_ENTRIES]:
            entry.unlink()
