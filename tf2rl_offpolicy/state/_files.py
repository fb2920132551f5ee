"""Writes that either happen whole or leave everything as it was."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Make an ``OSError`` name ``path``. A full disk, for one, reports no file by itself."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and isinstance(error.__cause__, OSError)):  # Named already.
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def partial_path(path: Path) -> Path:
    """A hidden name beside ``path`` to write under."""
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    if os.name == "posix":
        with naming(path):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the name ``path`` only once it is complete and on the disk."""
    partial = partial_path(path)
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise
        sync(path.parent)


def cut(path: Path, size: int) -> None:
    """Drop what a log gained after it was ``size`` bytes long."""
    with naming(path):
        if path.exists() and path.stat().st_size > size:
            os.truncate(path, size)
