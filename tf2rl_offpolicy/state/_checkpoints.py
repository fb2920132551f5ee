"""A folder of checkpoints that one process at a time may use."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import filelock

from tf2rl_offpolicy._errors import (
    FileFormatError,
    LostReplayError,
    MissingFileError,
    NewerFormatError,
    UsageError,
)
from tf2rl_offpolicy.state import _archive, _segments
from tf2rl_offpolicy.state._files import PARTIAL_SUFFIX, PathLike, local, naming
from tf2rl_offpolicy.state._tree import State, Table

_NAME = re.compile(r"checkpoint-(\d+)-step-\d+\.zip")
_KEEP = 2

_Tables = dict[str, tuple[_segments.Reference, object]]  # Reference and lineage, by path in the state.


def _files_of(tables: _Tables) -> set[str]:
    return {segment["file"] for reference, _ in tables.values() for segment in reference["segments"]}


def _read(path: Path, get_table: Callable[[_segments.Reference], Any]) -> State:
    with _archive.reading(path) as reader:
        return reader.state("checkpoint", get_table)


def find_model(file: _archive.File) -> _archive.File:
    """Where to load a model from: the path as given or with ``.zip``, or else the newest checkpoint in that folder."""
    file = _archive.find(file)
    if isinstance(file, (str, os.PathLike)) and local(file).is_dir():
        for folder in (local(file), local(file) / "checkpoints"):
            if found := Checkpoints(folder).head():
                return found[1]
    return file


def read_model(file: _archive.File, kinds: tuple[str, ...] = ("model",)) -> State:
    """A file of one of ``kinds``. A checkpoint is read as the model in it, for which no segment is needed."""
    with _archive.reading(file) as reader:
        kind = reader.data(None)["format"]
        state = reader.state(kind if kind in (*kinds, "checkpoint") else kinds[0], lambda reference: None)
        if kind != "checkpoint":
            return state
        core = state.get("core", state)  # A modular Agent's has the model one level down.
        if not core or not core.get("model"):
            raise UsageError(
                "it is a checkpoint that holds no model's settings. Resume its run, and save that."
            )
        model = {**core["model"], "format": "model", "written_by": state["written_by"]}
        model["saved"]["learner"] = core["learner"]
        return model


class FolderLock:
    """Holds a folder for this process. The system lets go when the process ends, however it ends."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = local(folder)
        self._lock = filelock.FileLock(self.folder / ".lock", timeout=0, thread_local=False)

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

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Checkpoints(FolderLock):
    """The two newest states of a run. A state is on the disk, whole, before an older one is removed."""

    def __init__(self, folder: PathLike) -> None:
        super().__init__(folder)
        self._segment_folder = self.folder / "replay"
        self._tables: _Tables | None = None  # Of the state last saved or loaded, if there is one.

    def _files(self) -> list[tuple[int, Path]]:
        """Oldest first. Order comes from a counter in the name, never from file times."""
        matches = ((_NAME.fullmatch(path.name), path) for path in self.folder.iterdir())
        return sorted((int(match[1]), path) for match, path in matches if match)

    def is_newest(self, file: Path) -> bool:
        return self.folder.is_dir() and [path for _, path in self._files()[-1:]] == [file]

    def load(self, make_room: Callable[[], None] | None = None) -> tuple[State, Path] | None:
        """The newest sound state and its file, or None if the folder has no checkpoint.

        ``make_room`` is called once a state is known to be sound, and before its large tables are read.
        """
        damaged: list[tuple[Path, FileFormatError]] = []
        self._tables = None
        for _, path in reversed(self._files()):
            tables: _Tables = {}
            try:
                if make_room:
                    _read(path, functools.partial(_segments.verify, self._segment_folder))
                    make_room()
                state = _read(path, functools.partial(self._load_table, tables, False))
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
            self._tables = tables
            return state, path
        if damaged:
            problems = " ".join(dict.fromkeys(str(error) for _, error in damaged))
            message = (
                f"No checkpoint in {self.folder} can be read. {problems} Nothing was changed: restore the "
                "files, or choose another folder to start anew."
            )
            if self.head():
                raise LostReplayError(
                    f"{message} Only replay is damaged, so load opens the folder as a model, and "
                    "resume_despite='lost_replay' goes on without the lost transitions."
                )
            raise FileFormatError(message)
        return None

    def salvage(self, path: Path) -> State:
        """The state in ``path``. In its tables, the rows of damaged segments have the stamp −1."""
        self._tables = None
        return _read(path, functools.partial(self._load_table, {}, True))

    def head(self) -> tuple[State, Path] | None:
        """The newest state that can be read, without its large tables, and its file. It needs no lock."""
        for _, path in reversed(self._files() if self.folder.is_dir() else []):
            # `load` reports a file that is damaged, or that a running process has just removed.
            with contextlib.suppress(FileFormatError, MissingFileError):
                try:
                    return _read(path, lambda reference: None), path
                except NewerFormatError:
                    return None
        return None

    def notes(self) -> State:
        """The ``notes`` of the newest checkpoint that can be read."""
        found = self.head()
        return found[0].get("notes", {}) if found else {}

    def _load_table(self, tables: _Tables, salvage: bool, reference: _segments.Reference) -> Table:
        # A repeated segment would let a small checkpoint fill the memory with copies.
        if reference["table"] in tables or _files_of(tables) & {s["file"] for s in reference["segments"]}:
            raise ValueError("it uses a segment twice")
        table = _segments.load(self._segment_folder, reference, salvage=salvage)
        tables[reference["table"]] = reference, table.lineage
        return table

    def save(self, state: State, step: int) -> Path:
        before = self._tables
        tables: _Tables = {}

        def put_table(where: str, table: Table) -> _segments.Reference | None:
            earlier, lineage = (before or {}).get(where, (None, None))
            reference = _segments.store(
                self._segment_folder, where, table, earlier if lineage is table.lineage else None
            )
            if reference:
                tables[where] = reference, table.lineage
            return reference

        number = max((number for number, _ in self._files()), default=0) + 1
        path = self.folder / f"checkpoint-{number:06d}-step-{step}.zip"
        with _archive.writing(path) as writer:
            writer.put_state("checkpoint", state, put_table)
        self._tables = tables
        # An earlier checkpoint that this process has not read may need any segment, so then none is removed.
        unknown = before is None and number > 1
        self._prune(None if unknown else _files_of(before or {}) | _files_of(tables))
        return path

    def _prune(self, needed: set[str] | None) -> None:
        """Remove old checkpoints, partial files, and the segments outside ``needed``. None keeps all segments."""
        stale = [path for _, path in self._files()[:-_KEEP]]
        stale += self.folder.glob(f".checkpoint-*{PARTIAL_SUFFIX}")
        stale += self._segment_folder.glob(f".segment-*{PARTIAL_SUFFIX}")
        if needed is not None:
            segments = (
                path for path in self._segment_folder.glob("*") if _segments.NAME.fullmatch(path.name)
            )
            stale += (path for path in segments if path.name not in needed)
        for path in stale:
            with naming(path):
                path.unlink()
