"""Large tables in checkpoints, stored as the rows that changed.

A segment file holds the rows of one table whose stamps lie in a range. A checkpoint lists the segments that
still hold a current row; applied in order, they give the table. Replay overwrites its oldest rows first, so
old segments drop off the list by themselves and nothing needs compacting.
"""

from __future__ import annotations

import contextlib
import math
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2rl_offpolicy._errors import FileFormatError
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._memory import memory_limit
from tf2rl_offpolicy.state._tree import ARRAY_KINDS, Table

# A smaller table goes into the checkpoint file itself, which then depends on no other file.
INLINE_BYTES = 8 << 20

NAME = re.compile(r"segment-[0-9a-f]{16}\.zip")

# What a checkpoint holds in a table's place: its path in the state, its length, its columns and its segments.
Reference = dict[str, Any]
_BLOCK = 1 << 16  # Rows.


def store(folder: Path, where: str, table: Table, earlier: Reference | None) -> Reference | None:
    """Write the rows of ``table`` that ``earlier`` lacks. Returns its reference, or None if it is small."""
    if len(table.stamps) * table.row_bytes <= INLINE_BYTES:
        return None
    columns = {name: [column.dtype.str, list(column.shape[1:])] for name, column in table.columns.items()}
    newest = int(table.stamps.max())
    segments = earlier["segments"] if earlier and earlier["columns"] == columns else []
    if segments and segments[-1]["until"] > newest:
        segments = []

    ends = np.array([segment["until"] for segment in segments], np.int64)
    counts = np.zeros(len(segments) + 1, np.int64)  # Current rows by segment, and last the changed rows.
    changed = []
    for start in range(0, len(table.stamps), _BLOCK):  # In blocks, to take little memory.
        segment_of_row = np.searchsorted(ends, table.stamps[start : start + _BLOCK])
        counts += np.bincount(segment_of_row, minlength=len(counts))
        changed.append((np.flatnonzero(segment_of_row == len(segments)) + start).astype(np.uint32))
    segments = [segment for segment, count in zip(segments, counts, strict=False) if count]

    if counts[-1]:
        name = f"segment-{secrets.token_hex(8)}.zip"
        with _archive.writing(folder / name) as writer:
            writer.put_chunks("rows.npy", np.dtype(np.uint32), (int(counts[-1]),), changed)
            for index, column in enumerate([table.stamps, *table.columns.values()]):
                chunks = (
                    _select(column, piece) for rows in changed for piece in _archive.pieces(rows, column)
                )
                writer.put_chunks(f"{index}.npy", column.dtype, (int(counts[-1]), *column.shape[1:]), chunks)
            writer.put_state("segment", {"name": name})
        segments.append({"file": name, "until": newest})
    return {"table": where, "length": len(table.stamps), "columns": columns, "segments": segments}


def _select(column: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """``column[rows]`` for ascending ``rows``, without a copy if they are consecutive."""
    first, last = int(rows[0]), int(rows[-1])
    return column[first : last + 1] if last - first + 1 == len(rows) else column.take(rows, axis=0)


def _paths(folder: Path, reference: Reference) -> list[Path]:
    files = [segment["file"] for segment in reference["segments"]]
    if not all(NAME.fullmatch(file) for file in files) or len(set(files)) != len(files):
        raise ValueError("it names a segment that is not one of its own")
    return [folder / file for file in files]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[_archive.Reader]:
    if not path.is_file():
        raise FileFormatError(f"{path} is missing.")
    with _archive.reading(path) as reader:
        if reader.data("segment")["name"] != path.name:
            raise ValueError("it is another segment under this one's name")
        yield reader


def verify(folder: Path, reference: Reference) -> None:
    for path in _paths(folder, reference):
        with _reading(path) as reader:
            reader.verify()


def load(folder: Path, reference: Reference, *, salvage: bool = False) -> Table:
    """With ``salvage``, the rows of a damaged segment get the stamp −1, instead of being an error."""
    paths, length = _paths(folder, reference), reference["length"]
    layout = {name: (np.dtype(dtype), tuple(shape)) for name, (dtype, shape) in reference["columns"].items()}
    if any(dtype.kind not in ARRAY_KINDS for dtype, _ in layout.values()):
        raise ValueError("a table holds something other than numbers")
    row_bytes = 8 + sum(dtype.itemsize * math.prod(shape) for dtype, shape in layout.values())
    if not salvage:
        for path in paths:
            with _reading(path):  # Names a missing or damaged segment, before the check of sizes below.
                pass
    if length * row_bytes > (memory_limit() if salvage else sum(path.stat().st_size for path in paths)):
        raise ValueError("its segments are too short for their table")

    columns = {name: np.zeros((length, *shape), dtype) for name, (dtype, shape) in layout.items()}
    table = Table(columns, np.full(length, -1, np.int64), is_disposable=True)
    for path in paths:
        # The rows that are lost if this segment is damaged. While its list of rows is unread, that is all of them.
        rows: Any = slice(None)
        try:
            with _reading(path) as reader:
                rows = reader.array("rows.npy")
                for index, column in enumerate([table.stamps, *columns.values()]):
                    reader.scatter(f"{index}.npy", column, rows)
        except FileFormatError:
            if not salvage:
                raise
            table.stamps[rows] = -1
            for column in columns.values():
                column[rows] = 0
    if not salvage and table.stamps.min(initial=0) < 0:
        raise ValueError("its segments leave rows of a table out")
    return table
