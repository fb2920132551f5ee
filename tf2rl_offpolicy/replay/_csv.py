"""A CSV log as arrays. It is read in chunks, so only its numbers are ever in memory as a whole."""

from __future__ import annotations

import array
import csv
import functools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._csv_header import Header, Shapes, dialect, find_header
from tf2rl_offpolicy.replay._numerals import WORDS, Numerals
from tf2rl_offpolicy.state._memory import memory_limit
from tf2rl_offpolicy.state._text import open_text

Place = Callable[[str, int, int], str]  # Where a field's row and flat component are, for a message.

_MOST_BYTES = 2 << 30
_LONGEST_LINE = 1 << 20
_CHUNK_CELLS = 1 << 16
_BLANK = " \t\n\xa0\0\x1a\ufeff`"  # With what old loggers, `cat` and a copied code block leave behind.
_NUMERIC = re.compile(r"[-+−'.,]*\d[-+.,'’\s\deE]*")
_SUMMARY = re.compile(r"\s*(grand |sub)?(totals?|sum|mean|average)\W*", re.IGNORECASE)


def read_csv(path: Path, shapes: Shapes) -> tuple[dict[str, Array], Place]:
    """The fields that ``shapes`` names, in float64."""
    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(
            f"It is over {_MOST_BYTES >> 30} GiB, the limit for a CSV log. Split it, or use an .npz file."
        )
    numerals = Numerals()
    header, table, lines = _read_table(path, shapes, numerals)
    if thousands := numerals.settle(header.delimiter):
        del table
        header, table, lines = _read_table(path, shapes, Numerals(thousands))
    fields, starts, start = {}, {}, 0
    for name, shape in shapes.items():
        starts[name], start = start, start + math.prod(shape)
        fields[name] = table[:, starts[name] : start].reshape(len(table), *shape)
    return fields, lambda name, row, part: _cell(header, lines, starts[name] + part, row)


def _cell(header: Header, lines: Sequence[int], component: int, row: int) -> str:
    return f"line {lines[row]}, column {header.names[header.columns[component]]!r}"


def _read_table(path: Path, shapes: Shapes, numerals: Numerals) -> tuple[Header, Array, Sequence[int]]:
    """The header, the needed columns, and the line that each row starts in."""
    values, lines = array.array("d"), array.array("q")  # These grow in place.
    worded = [name != "reward" for name, shape in shapes.items() for _ in range(math.prod(shape))]
    width, memory = len(worded), memory_limit()
    with open_text(path) as file:
        text = _lines(file)
        header = find_header(text, shapes)
        for cells, numbers in _chunks(text, header):
            chunk = np.empty((len(numbers), width))
            for i in range(width):
                place = functools.partial(_cell, header, numbers, i)
                chunk[:, i] = numerals.convert(cells[i::width], place, words=worded[i])
            values.frombytes(chunk.tobytes())
            lines.extend(numbers)
            if len(values) * values.itemsize > memory / 3:  # Checks and replay need room for copies.
                raise UsageError(
                    f"By line {numbers[-1]:,} its numbers fill a third of this machine's memory. Split it."
                )
    if not lines:
        raise UsageError(f"There are no rows below the header in line {header.line}.")
    return header, np.frombuffer(values).reshape(-1, width), lines


def _lines(file: TextIO) -> Iterator[str]:
    number = 0
    while line := file.readline(_LONGEST_LINE + 1):
        number += 1
        if len(line) > _LONGEST_LINE:
            raise UsageError(f"Line {number} is over {_LONGEST_LINE:,} characters, the limit for a CSV log.")
        yield line


def _chunks(text: Iterator[str], header: Header) -> Iterator[tuple[list[str], list[int]]]:
    """The needed cells of some rows, in one flat list, and the lines of those rows."""
    # Without `strict`, a quote that is never closed would swallow the rest of the file.
    reader = csv.reader(text, strict=True, **dialect(header.delimiter))
    pick, probe, rows = operator.itemgetter(*header.columns), header.columns[0], _Rows(header)
    cells: list[str] = []
    numbers: list[int] = []
    line, usual, label = header.line + 1, -1, ""
    try:
        for row in reader:
            # Nearly every row is as wide as the header, and has a digit in its first needed cell.
            if (len(row) == usual and row[probe][-1:].isdigit() and row[probe] != rows.first_name) or (
                rows.holds_data(row, line)
            ):
                if len(cells) >= _CHUNK_CELLS:
                    yield cells, numbers
                    cells, numbers = [], []
                cells += pick(row)
                numbers.append(line)
                usual, label = rows.usual_width, row[0]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"The row in line {line} has a stray quote or a huge cell: {error}.") from None
    if _SUMMARY.fullmatch(label):
        raise UsageError(f"Line {numbers[-1]} is a row of {label.strip()!r}, not a transition. Delete it.")
    if numbers:
        yield cells, numbers


def _holds_units(cells: list[str]) -> bool:
    return not any(map(_NUMERIC.fullmatch, cells)) and any(
        cell.lower() not in (*WORDS, "", "nan") for cell in cells
    )


class _Rows:
    """Tells data from blank rows, comments, units and repeated headers, and refuses rows that may have slid."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self.first_name = header.names[header.columns[0]]
        self._named = max(i for i, name in enumerate(header.names) if name) + 1
        self._least, self._most = max(header.columns) + 1, len(header.names)
        self.usual_width = -1  # Set by the first row, if no cell can hide beyond the last name.
        self._is_first = True

    def _has_index(self, first_row: list[str]) -> bool:
        """A decimal comma would leave whole numbers only, and an index is a whole number or a label."""
        has_points = any("." in cell for cell in first_row[1:])
        return has_points or first_row[0] in ("0", "1") or not _NUMERIC.fullmatch(first_row[0])

    def holds_data(self, row: list[str], line: int) -> bool:
        header, filled = self._header, [cell.strip(_BLANK) for cell in row]
        while filled and not filled[-1]:
            filled.pop()
        if not filled:
            return False
        if filled[0].startswith("#") and (
            len(filled) == 1 or len(row) < self._least or header.delimiter == " "
        ):
            return False
        if [filled[0].removeprefix("# "), *filled[1:]] == header.names[: self._named]:
            return False
        if line == header.line + 1 and _holds_units([filled[i] for i in header.columns if i < len(filled)]):
            return False
        is_first = self._is_first
        if is_first:
            # A row may leave out a remark at its end, but a number that is missing could be any of them.
            numeric = [i + 1 for i, cell in enumerate(filled) if _NUMERIC.fullmatch(cell)]
            self._least, self._most = max([self._least, *numeric]), max(self._most, len(row))
            self.usual_width, self._is_first = len(row) if len(row) <= self._named else -1, False
        if len(filled) > self._named or (len(row) > self._most and header.delimiter != " "):
            cause = (
                "A decimal comma or a thousands separator splits its number in two. Save the file with "
                "semicolons, or with decimal points."
                if header.delimiter == ","
                else "Give every column a name, and put quotes around text that holds the delimiter."
            )
            if is_first and len(filled) == self._named + 1 and self._has_index(filled):
                cause = (
                    "The first cell seems to be an unnamed index column, as R's write.table writes. Give it a name "
                    "in the header, or save the file without it."
                )
            raise UsageError(f"Line {line} has {len(row)} cells, but the header names {self._named}. {cause}")
        if len(row) < self._least:
            raise UsageError(
                f"Line {line} ends before column {header.names[len(row)]!r}: it has {len(row)} of "
                f"{self._named} cells. Complete the row, or delete it."
            )
        return True
