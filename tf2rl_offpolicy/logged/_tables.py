"""The named columns of a CSV file, a Parquet file or a DataFrame, each as its numbers and its other cells."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from tf2rl_offpolicy._errors import MissingFileError, UsageError, suggest
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._csv_header import loose
from tf2rl_offpolicy.state import _table
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.state._memory import memory_limit

_PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".numbers", ".mat", ".npy", ".npz", ".pkl", ".gz", ".zip")
_SHARE_OF_MEMORY = 1 / 6  # For the numbers as they are read. The transitions and replay hold them again.


class Column(NamedTuple):
    numbers: Array  # [rows] in float64. NaN where a cell is no number.
    texts: Any  # A PyArrow array of those cells as text. It is null for numbers, and where nothing stands.
    is_time: bool = False  # Whether the numbers are seconds that came from a type for dates and times.

    def shown(self, row: int) -> str:
        """A cell, for a message."""
        if text := self.texts[row].as_py():
            return repr(text[:40])
        if np.isnan(number := self.numbers[row]):
            return "empty or NaN"
        return str(np.datetime64(round(number), "s")) if self.is_time else f"{number:.15g}"


class Table(NamedTuple):
    columns: dict[str, Column]  # By the names that were asked for.
    rows: int
    place: Callable[[int], str]  # Where a row is, for a message.


def read_table(source: Any, names: Sequence[str], as_text: Collection[str] = ()) -> Table:
    """The columns in ``as_text`` are ids, of which every character counts."""
    if not isinstance(source, (str, os.PathLike)):
        return _from_arrays(_arrays_of(source, names), as_text)
    path = local(source)
    if not path.is_file():
        raise MissingFileError(f"There is no file {os.fspath(source)}.")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(f"read_log does not read {path.suffix} files. Save the table as CSV or Parquet.")
    if path.suffix.lower() not in _PARQUET:
        return _read_csv(path, names, as_text)
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        known = file.schema_arrow.names
        _require_room(file.metadata.num_rows, len(names))
        found = [known[i] for i in _positions(known, names)]
        table = file.read(found)
    return _from_arrays({name: table[own] for name, own in zip(names, found, strict=True)}, as_text)


def _require_room(rows: int, columns: int) -> None:
    if 8 * rows * columns > _SHARE_OF_MEMORY * memory_limit():
        raise UsageError(
            f"{rows:,} rows of {columns} columns are too many for this machine's memory. Split the log."
        )


def _positions(known: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each of ``names`` is. An exact name wins over one that differs in case, punctuation or a unit."""
    exact, near = collections.defaultdict(list), collections.defaultdict(list)
    for position, name in enumerate(known):
        exact[name].append(position)
        if name not in names:
            near[loose(name)].append(position)
    # A unit that the caller has written must be the file's: "level (m)" is not "level (cm)".
    found = [exact[name] or ([] if name.endswith((")", "]")) else near[loose(name)]) for name in names]
    if missing := [name for name, positions in zip(names, found, strict=True) if not positions]:
        hint = suggest(missing[0], filter(None, known[:50]))
        raise UsageError(f"The log has no column {', '.join(map(repr, missing))}. {hint}")
    for name, positions in zip(names, found, strict=True):
        if len(positions) > 1:
            both = " and ".join(f"{i + 1} ({known[i]!r})" for i in positions[:2])
            raise UsageError(f"{name!r} could be either of the columns {both}. Give each a name of its own.")
        if found.count(positions) > 1:
            raise UsageError(f"{name!r} and another name both stand for the column {known[positions[0]]!r}.")
    return [positions[0] for positions in found]


def _find_header(path: Path, names: Sequence[str]) -> tuple[_table.Header, list[int]]:
    """The first line that has all the names. Otherwise the error is that of the likeliest line."""
    wanted, best = set(map(loose, names)), None
    for header in _table.possible_headers(path):
        score = len(wanted.intersection(map(loose, header.names))), len(header.names)
        if score[0] or not best or score > best[0]:
            try:
                return header, _positions(header.names, names)
            except UsageError as error:
                best = (score, error) if not best or score > best[0] else best
    if best:
        raise best[1]
    raise UsageError(f"The log is empty: it has no header with the columns {', '.join(names)}.")


def _read_csv(path: Path, names: Sequence[str], as_text: Collection[str]) -> Table:
    header, positions = _find_header(path, names)
    ids = [position for name, position in zip(names, positions, strict=True) if name in as_text]
    numbers: list[list[Array]] = [[] for _ in names]  # Each column's blocks.
    texts: list[list[Any]] = [[] for _ in names]
    lines, rows = [], 0
    for block, cells, block_lines in _table.Columns(path, header, positions, []).mixed_blocks(ids):
        for i in range(len(names)):
            numbers[i].append(block[:, i].copy())
            texts[i].append(cells.take(np.arange(i, len(cells), len(names))))
        lines.append(np.array(block_lines, np.uint32))
        _require_room(rows := rows + len(block_lines), len(names))
    if not rows:
        raise UsageError(f"The log is empty: there are no rows below the header in line {header.line}.")
    columns = {name: Column(np.concatenate(numbers.pop(0)), pa.chunked_array(texts.pop(0))) for name in names}
    line_of = np.concatenate(lines)
    return Table(columns, rows, lambda row: f"line {line_of[row]}")


def _arrays_of(frame: Any, names: Sequence[str]) -> dict[str, Any]:
    """From a DataFrame of pandas or Polars, a PyArrow table, or a dict of columns."""
    if hasattr(frame, "reset_index") and set(frame.index.names) - {None, *frame.columns}:
        frame = frame.reset_index()  # pandas often has the time as its index.
    keys = (
        frame
        if isinstance(frame, Mapping)
        else getattr(frame, "column_names", getattr(frame, "columns", None))
    )
    if keys is None:
        raise UsageError(
            f"The log must be the path of a CSV or Parquet file, or a DataFrame, but is a {type(frame).__name__}."
        )
    keys = list(keys)
    positions = _positions([str(key) for key in keys], names)
    return {name: _as_arrow(frame[keys[i]]) for name, i in zip(names, positions, strict=True)}


def _as_arrow(values: Any) -> Any:
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return values
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Numbers and words in one column.
        return pa.array([None if each is None else str(each) for each in values])


def _from_arrays(arrays: Mapping[str, Any], as_text: Collection[str]) -> Table:
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise UsageError(f"The columns have different lengths: {lengths}.")
    if not (rows := max(lengths.values())):
        raise UsageError("The log is empty: it has no rows.")
    columns = {name: _column(name, array, name in as_text) for name, array in arrays.items()}
    return Table(columns, rows, lambda row: f"row {row} (counting from 0)")


def _column(name: str, array: Any, is_id: bool) -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    kind, no_texts = array.type, pa.nulls(len(array), pa.string())
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        raise UsageError(f"The column {name!r} holds {kind}. Give each number a column of its own.")
    if is_id:
        return Column(np.full(len(array), np.nan), array.cast(pa.string()))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind):
        unit = pa.duration("us") if pa.types.is_duration(kind) else pa.timestamp("us")
        microseconds = array.cast(unit, safe=False).cast(pa.int64())
        return Column(_floats(microseconds) / 1e6, no_texts, True)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return Column(_floats(array), no_texts)
    cells = compute.utf8_trim_whitespace(array.cast(pa.string()))
    is_number = compute.match_substring_regex(cells, f"(?i)^(?:{_table.ungrouped_number('.')})$")
    return Column(_floats(compute.if_else(is_number, cells, None)), compute.if_else(is_number, None, cells))


def _floats(array: Any) -> Array:
    return np.array(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
