"""Paths that users give, and writes that either happen whole or leave everything as it was."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import secrets
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tf2rl_offpolicy._errors import UsageError

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"

# A `Path` keeps only one of a URL's two slashes, so the usual schemes are recognised with one as well.
_URL = re.compile(
    r"[a-z][a-z0-9+.-]+://|(gcs|gs|s3a?|az|abfss?|hdfs|https?|s?ftp|file|ram|memory):[/\\]", re.I
)


def local(path: PathLike) -> Path:
    """A path that a user gave, with ``~`` as their home. A URL is refused, since it would become a folder."""
    if _URL.match(text := os.fspath(path)):
        raise UsageError(
            f"{text} is a URL, and only local paths work. Mount the storage as a folder, or use a local path "
            "and copy the files."
        )
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises for a name such as "~old".


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Make an ``OSError`` name ``path``. A full disk, for one, reports no file by itself."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and isinstance(error.__cause__, OSError)):
            raise  # It has no errno to rebuild it from, or an inner `naming` has named it.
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
            except OSError as error:  # Many network and FUSE file systems cannot flush a folder.
                if not path.is_dir() or error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                    raise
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


def set_aside(log: Path) -> None:
    """Rename an earlier run's ``log``, if there is one, to end in the first free one of .1, .2, and so on."""
    with naming(log):
        if log.is_file() and log.stat().st_size:
            names = (log.with_name(f"{log.name}.{number}") for number in itertools.count(1))
            log.rename(next(name for name in names if not name.exists()))


@contextlib.contextmanager
def unless_locked(log: Path) -> Iterator[None]:
    """Suppress the error of a write to ``log`` while another program locks it, as a spreadsheet on Windows does."""
    try:
        yield
    except OSError as error:
        is_refusal = isinstance(error, (PermissionError, BlockingIOError)) or error.errno == errno.EBUSY
        if not (is_refusal and log.exists()):
            raise


def keep_beside(log: Path, text: str) -> None:
    """Write ``text``, which a locked ``log`` could not take, to a file next to it."""
    beside = log.with_name(f"{log.name}.rest")
    with atomic_write(beside) as file:
        file.write(text.encode())
    warnings.warn(f"Another program has locked {log}, so its last rows are in {beside}.", stacklevel=2)


def cut(path: Path, size: int) -> None:
    """Drop what a log gained after it was ``size`` bytes long."""
    with naming(path):
        if path.exists() and path.stat().st_size > size:
            os.truncate(path, size)
