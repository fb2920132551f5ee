"""The logger's text formats.

A file is left alone until the first dump or checkpoint, so a resumed run finds it whole. If it is another run's,
it is then set aside.
"""

from __future__ import annotations

import abc
import csv
import itertools
import json
import math
import numbers
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from tf2rl_offpolicy.state._files import (
    PARTIAL_SUFFIX,
    PathLike,
    atomic_write,
    cut,
    keep_beside,
    local,
    naming,
    set_aside,
    sync,
    unless_locked,
)
from tf2rl_offpolicy.state._text import csv_lines
from tf2rl_offpolicy.state._tree import State


def scalar(value: Any) -> int | float | None:
    """``value`` as a Python number, if it is one number."""
    if isinstance(value, (int, float)) and not isinstance(value, np.generic):
        return +value
    if isinstance(value, (numbers.Real, np.bool_)) or getattr(value, "shape", None) == ():
        number = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
        if number.dtype.name == "bfloat16":
            return float(number)
        return +number.item() if number.dtype.kind in "biuf" else None
    return None


def _printable(values: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: value if isinstance(value, str) else scalar(value) for key, value in values.items()}
    return {key: value for key, value in found.items() if value is not None}


def _warn_of_gap(path: Path) -> None:
    warnings.warn(f"{path} has lost rows since the checkpoint, so its curve will have a gap.", stacklevel=2)


class KVWriter:
    """The base of an output format of your own, for ``Logger(folder, output_formats)``."""

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        """Write a dump. ``key_excluded`` has, for each key, the names of the formats that are not to show it."""
        raise NotImplementedError

    def close(self) -> None: ...


class SeqWriter:
    """The base of an output format that takes the lines of ``Logger.log``."""

    def write_sequence(self, sequence: list[str]) -> None:
        """Write the words of one line."""
        raise NotImplementedError


class Writer(KVWriter, abc.ABC):
    """A format of ours. It has a name, and a state from which a resumed run takes its file back."""

    format: str

    def write(
        self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0
    ) -> None:
        if shown := {k: v for k, v in key_values.items() if self.format not in (key_excluded.get(k) or ())}:
            self.write_values(shown, step)

    @abc.abstractmethod
    def write_values(self, values: Mapping[str, Any], step: int) -> None: ...

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None: ...


def table(values: Mapping[str, Any], longest: int | None = None) -> str:
    """Keys such as ``time/fps`` are grouped under their first part."""
    rows, group = [], ""
    for key, value in sorted(_printable(values).items(), key=lambda item: item[0] if "/" in item[0] else ""):
        head, _, name = key.partition("/")
        if name and head != group:
            rows.append((f"{(group := head)}/", ""))
        text = f"{value:.4g}" if isinstance(value, float) else str(value)
        rows.append((f"    {name[:longest]}" if name else key[:longest], text[:longest]))
    if not rows:
        return ""
    left, right = (max(map(len, column)) for column in zip(*rows, strict=True))
    rule = "-" * (left + right + 7)
    return "\n".join([rule, *(f"| {key:<{left}} | {text:<{right}} |" for key, text in rows), rule])


class Appender:
    """A text file that grows, and that a resumed run can cut back."""

    def __init__(self, path: Path) -> None:
        self.path, self._size = path, 0
        self._waiting = ""  # What could not be written yet, because another program has locked the file.

    def append(self, text: str) -> None:
        self._waiting += text
        with unless_locked(self.path):
            if not self._size:
                set_aside(self.path)
            with naming(self.path), self.path.open("ab") as file:
                self._size += file.write(self._waiting.encode())
            self._waiting = ""

    def close(self) -> None:
        if self._waiting:
            self.append("")
        if self._waiting:
            keep_beside(self.path, self._waiting)

    def get_state(self) -> State:
        with unless_locked(self.path):
            if not self._size:
                set_aside(self.path)
            elif self.path.exists():
                sync(self.path)
        return {"size": self._size, "waiting": self._waiting}

    def set_state(self, state: State) -> None:
        self._waiting = state.get("waiting", "")
        cut(self.path, state["size"])
        self._size = self.path.stat().st_size if self.path.exists() else 0
        if 0 < self._size < state["size"]:
            _warn_of_gap(self.path)


class HumanOutputFormat(Writer, SeqWriter):
    """Tables and lines of text: the format ``log`` in a named file, or ``stdout`` on an open one.

    None is whatever ``sys.stdout`` is at the time. Keys and values are cut to ``max_length`` if that is given.
    """

    def __init__(
        self, filename_or_file: PathLike | TextIO | None = None, max_length: int | None = None
    ) -> None:
        target, self.max_length = filename_or_file, max_length
        self._file = Appender(local(target)) if isinstance(target, (str, os.PathLike)) else None
        self._stream: Any = None if self._file else target
        self.format = "log" if self._file else "stdout"

    def write_values(self, values: Mapping[str, Any], step: int) -> None:
        if text := table(values, self.max_length):
            self.write_sequence([text])

    def write_sequence(self, sequence: list[str]) -> None:
        if self._file:
            self._file.append(" ".join(sequence) + "\n")
        else:
            print(*sequence, file=self._stream, flush=True)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def get_state(self) -> State:
        return self._file.get_state() if self._file else {}

    def set_state(self, state: State) -> None:
        if self._file:
            self._file.set_state(state)


class JSONOutputFormat(Appender, Writer):
    """The format ``json``: a line for each dump."""

    format = "json"

    def __init__(self, filename: PathLike) -> None:
        super().__init__(local(filename))

    def write_values(self, values: Mapping[str, Any], step: int) -> None:
        plain = {
            k: None if isinstance(v, float) and not math.isfinite(v) else v
            for k, v in _printable(values).items()
        }
        self.append(json.dumps(plain) + "\n")


class CSVOutputFormat(Writer):
    """The format ``csv``: a row for each dump. A new key adds a column, and the file is then written anew."""

    format = "csv"

    def __init__(self, filename: PathLike) -> None:
        self.path = local(filename)
        self._keys: list[str] = []
        self._rows = 0
        # Rows that wait because another program has locked the file.
        self._waiting: list[dict[str, Any]] = []

    def _rewrite(self, keys: list[str]) -> None:
        rows: list[list[str]] = []
        if self._rows and self.path.exists():
            with naming(self.path), self.path.open(encoding="utf-8", errors="replace", newline="") as file:
                rows = list(itertools.islice(csv.reader(file), 1, self._rows + 1))
            if len(rows) < self._rows:
                _warn_of_gap(self.path)
        width = len(keys)
        with atomic_write(self.path) as out:
            out.write(csv_lines([keys] if width else []).encode())
            out.write(csv_lines(((row + [""] * width)[:width] for row in rows), escape=False).encode())
        self._keys, self._rows = keys, len(rows)

    def write_values(self, values: Mapping[str, Any], step: int) -> None:
        if values := _printable(values):
            self._waiting.append(values)
            self._flush()

    def _table(self) -> tuple[list[str], str]:
        """All keys, and the waiting rows under them."""
        keys = list(dict.fromkeys(itertools.chain(self._keys, *self._waiting)))
        return keys, csv_lines([row.get(key, "") for key in keys] for row in self._waiting)

    def _flush(self) -> None:
        keys, lines = self._table()
        with unless_locked(self.path):
            if not self._keys:
                set_aside(self.path)
            if keys != self._keys:
                self._rewrite(keys)
            with naming(self.path), self.path.open("ab") as file:
                file.write(lines.encode())
            self._rows, self._waiting = self._rows + len(self._waiting), []

    def close(self) -> None:
        if self._waiting:
            self._flush()
        if self._waiting:
            keys, lines = self._table()
            keep_beside(self.path, csv_lines([keys]) + lines)

    def get_state(self) -> State:
        with unless_locked(self.path):
            if not self._keys:
                set_aside(self.path)
            elif self.path.exists():
                sync(self.path)
        return {"keys": list(self._keys), "rows": self._rows, "waiting": list(self._waiting)}

    def set_state(self, state: State) -> None:
        self._rows, self._waiting = state["rows"], list(state.get("waiting", ()))
        self._rewrite(list(state["keys"]))
        for stale in self.path.parent.glob(f".{self.path.name}.*{PARTIAL_SUFFIX}"):
            stale.unlink()
