"""A folder of checkpoints that one process at a time may use."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from types import TracebackType
from typing import Self

import filelock

from tf2rl_offpolicy._errors import FileFormatError, NewerFormatError, UsageError
from tf2rl_offpolicy.state import _archive, _segments
from tf2rl_offpolicy.state._files import PARTIAL_SUFFIX, PathLike, naming
from tf2rl_offpolicy.state._tree import State, Table

_NAME = re.compile(r"checkpoint-(\d+)-step-\d+\.zip")
_KEEP = 2


class FolderLock:
    """Holds a folder for this process. The system lets go when the process ends, however it ends."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._lock = filelock.FileLock(self.folder / ".lock", timeout=0)

    def __enter__(self) -> Self:
        if self.folder.is_file():
            raise UsageError(f"{self.folder} is a file. Name a folder instead.")
        with naming(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise UsageError(
                    f"{self.folder} is locked: another process is using it. Wait for that run to end, or "
                    "choose another folder."
                ) from None
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._lock.release()


class Checkpoints(FolderLock):
    """The two newest states of a run. A state is on the disk, whole, before an older one is removed."""

    def __init__(self, folder: PathLike) -> None:
        super().__init__(folder)
        self._segments = self.folder / "replay"
        self._tables: dict[str, _segments.Reference] = {}  # Of the state last saved or loaded.

    def _files(self) -> list[tuple[int, Path]]:
        """Oldest first. Order comes from a counter in the name, never from file times."""
        matches = ((_NAME.fullmatch(path.name), path) for path in self.folder.iterdir())
        return sorted((int(match[1]), path) for match, path in matches if match)

    def load(self) -> tuple[State, Path] | None:
        """The newest sound state and its file, or None if the folder has no checkpoint."""
        damaged: list[tuple[Path, FileFormatError]] = []
        for _, path in reversed(self._files()):
            self._tables = {}
            try:
                with _archive.reading(path) as reader:
                    state = reader.state("checkpoint", self._load_table)
            except NewerFormatError:
                raise
            except FileFormatError as error:
                damaged.append((path, error))
                continue
            for bad, problem in damaged:
                aside = bad.with_name(bad.name + ".damaged")
                warnings.warn(
                    f"{problem} Falling back to {path}; {bad.name} is now {aside.name}.", stacklevel=2
                )
                with naming(bad):
                    bad.replace(aside)
            return state, path
        if damaged:
            problems = " ".join(dict.fromkeys(str(error) for _, error in damaged))
            raise FileFormatError(
                f"No checkpoint in {self.folder} can be read. {problems} Nothing was changed: restore the "
                "files, or choose another folder to start anew."
            )
        return None

    def _load_table(self, reference: _segments.Reference) -> Table:
        self._tables[reference["table"]] = reference
        return _segments.load(self._segments, reference)

    def save(self, state: State, step: int) -> Path:
        tables: dict[str, _segments.Reference] = {}

        def put_table(where: str, table: Table) -> _segments.Reference | None:
            reference = _segments.store(self._segments, where, table, self._tables.get(where))
            if reference:
                tables[where] = reference
            return reference

        number = max((number for number, _ in self._files()), default=0) + 1
        path = self.folder / f"checkpoint-{number:06d}-step-{step}.zip"
        with _archive.writing(path) as writer:
            writer.put_state("checkpoint", state, put_table)
        before, self._tables = self._tables, tables
        self._prune([*before.values(), *tables.values()])
        return path

    def _prune(self, references: list[_segments.Reference]) -> None:
        needed = {segment["file"] for reference in references for segment in reference["segments"]}
        stale = [path for _, path in self._files()[:-_KEEP]]
        stale += self.folder.glob(f".checkpoint-*{PARTIAL_SUFFIX}")
        stale += self._segments.glob(f".segment-*{PARTIAL_SUFFIX}")
        stale += (
            p for p in self._segments.glob("*") if _segments.NAME.fullmatch(p.name) and p.name not in needed
        )
        for path in stale:
            with naming(path):
                path.unlink()
