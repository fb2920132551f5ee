"""CSV files as arrays of numbers.

PyArrow splits the rows into cells and converts them, a block at a time, so the text is never in memory as a whole.
This module adds the line number of every row, for messages, and the decimal mark. PyArrow is imported on first use.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.state._text import open_text

MOST_COLUMNS = 16_384
MOST_LEADING_LINES = 1000  # The lines that are searched for a header.
_MOST_LINES_IN_ROW = 1000
_LONGEST_ROW = 1 << 20  # Characters.
_BLOCK_CHARACTERS = 1 << 18

_BLANK = " \t\n\xa0\0\x1a\ufeff"  # Spaces, and what loggers and `cat` leave between rows.
_SUMMARY = re.compile(r'"?(grand |sub)?(totals?|sum|mean|average)\W*', re.IGNORECASE)
# Truth values. Excel writes them in its own language.
TRUTH_WORDS = {
    "1": ["true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero", "verdadeiro", "vero"],
    "0": ["false", "f", "no", "n", "off", "falsch", "faux", "falso"],
}
_THOUSANDS = {".": ",", ",": "."}  # The thousands separator that goes with each decimal mark.
_SPACERS = "'’ \xa0\u202f"  # Thousands separators that go with either mark.
_FIRST_GROUP = r"[-+]?[1-9]\d{0,2}"  # The digits before the first thousands separator.


class Header(NamedTuple):
    """A line of column names, as it stands in the file and as split at ``delimiter``."""

    line: int  # From 1.
    text: str
    delimiter: str
    names: list[str]


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a text file, each with its number from 1."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_ROW + 1), ""), 1):
            if len(line) > _LONGEST_ROW:
                raise UsageError(f"Line {number} is over {_LONGEST_ROW:,} characters, the limit for CSV.")
            yield number, line


def possible_headers(path: Path) -> Iterator[Header]:
    """Each of the file's first lines, once for every delimiter that occurs in the line."""
    characters = 0
    for number, line in itertools.islice(numbered_lines(path), MOST_LEADING_LINES):
        if (characters := characters + len(line)) > _LONGEST_ROW:
            return
        for delimiter in (each for each in ",;\t| " if each in line):
            text = " ".join(line.split()) if delimiter == " " else line
            if text.count(delimiter) >= MOST_COLUMNS:
                raise UsageError(f"Line {number} has over {MOST_COLUMNS:,} columns, the limit for CSV.")
            text = text.removeprefix("# ").rstrip(_BLANK + delimiter)  # NumPy's savetxt writes the "# ".
            with contextlib.suppress(ValueError):  # A title may have a quote that is never closed.
                yield Header(number, line, delimiter, _split(text, delimiter))


def _parse(text: str, delimiter: str, width: int = 0) -> tuple[Any, list[Any]]:
    """A PyArrow table of the rows that have ``width`` cells, as text, and PyArrow's records of the other rows.

    With no ``width``, the first row becomes the table's column names.
    """
    from pyarrow import csv

    def skip(row: Any) -> str:
        misfits.append(row)
        return "skip"

    misfits: list[Any] = []
    names, data = [str(i) for i in range(width)], text.encode()
    return csv.read_csv(
        io.BytesIO(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=skip),
        csv.ConvertOptions(column_types=dict.fromkeys(names, "string")),
    ), misfits


def _split(row: str, delimiter: str) -> list[str]:
    """The cells of one row."""
    return [cell.strip() for cell in _parse(row + "\n", delimiter)[0].column_names]


def _matches(cells: Any, pattern: str) -> NDArray[np.bool_]:
    """For each cell of a PyArrow array, whether all of the cell matches ``pattern``, in any case."""
    from pyarrow import compute

    return np.asarray(compute.match_substring_regex(cells, f"(?i)^(?:{pattern})$"))


def ungrouped_number(mark: str) -> str:
    """The pattern of a number with the decimal mark ``mark`` and no thousands separators."""
    return rf"[-+]?((\d+([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|nan|inf|infinity)"


def _number(mark: str) -> str:
    """The pattern of any number with the decimal mark ``mark``."""
    groups = "|".join(rf"([{separator}]\d{{3}})+" for separator in _THOUSANDS[mark] + _SPACERS)
    return rf"{ungrouped_number(mark)}|{_FIRST_GROUP}({groups})([{mark}]\d*)?"


@dataclasses.dataclass
class Columns:
    """Some columns of the table below ``header``."""

    path: Path
    header: Header
    indices: list[int]  # The needed columns, from 0.
    truth_values: list[int]  # The needed columns in which words such as TRUE count as 1 or 0.
    has_gaps: bool = False  # Whether missing cells count as NaN, and a half-written last row is left out.

    def place(self, line: int, position: int) -> str:
        """Where a cell is, for a message. ``position`` counts among ``indices``."""
        return f"line {line}, column {self.header.names[self.indices[position]]!r}"

    def blocks(self) -> Iterator[tuple[NDArray[np.float64], list[int]]]:
        """Blocks of rows: their numbers, of shape (rows, needed columns), and the first line of each row."""
        return ((self._numbers(cells, lines), lines) for cells, lines in self._cells())

    def mixed_blocks(self, as_text: list[int]) -> Iterator[tuple[NDArray[np.float64], Any, list[int]]]:
        """As ``blocks``, but a cell that is no number is NaN, and so is each cell of the columns ``as_text``.

        The second result has those cells, row after row in one PyArrow array that is null for the others.
        """
        from pyarrow import compute

        for cells, lines in self._cells():
            is_number = _matches(cells, f"{_number('.')}|{_number(',')}")
            is_number = is_number & np.tile(~np.isin(self.indices, as_text), len(lines))
            numbers = self._numbers(compute.if_else(is_number, cells, "0"), lines)
            texts = compute.if_else(is_number, None, cells)
            yield np.where(is_number.reshape(numbers.shape), numbers, np.nan), texts, lines

    def _rows(self) -> Iterator[tuple[int, str]]:
        """The first line and the text of each row. Blank rows, comments and repeated headers are left out."""
        delimiter, last_needed = self.header.delimiter, max(self.indices)
        blank = f'{_BLANK}{delimiter}"'
        no_data = ("", self.header.text.strip(blank))
        # PyArrow lets a stray quote swallow the rows after it, so quotes are checked here.
        cell = rf'(?:"(?:[^"]++|"")*+" *|(?!")[^{delimiter}\n]*+)'
        is_complete = re.compile(rf"{cell}(?:[{delimiter}]{cell})*\n?").fullmatch
        lines, last_number, last_row = (
            itertools.islice(numbered_lines(self.path), self.header.line, None),
            0,
            "",
        )
        for number, row in lines:
            content = row.strip(blank)
            is_comment = row.lstrip().startswith("#") and (
                delimiter == " " or delimiter not in content or row.count(delimiter) < last_needed
            )
            if is_comment or content in no_data:
                continue
            if self.has_gaps and row[-1] != "\n" and row.count(delimiter) < len(self.header.names) - 1:
                break
            if delimiter == " ":
                row = " ".join(row.split()) + "\n"
            while '"' in row and not is_complete(row):  # A quoted cell may go on in the next line.
                next_number, next_line = next(lines, (0, ""))
                if not next_line or next_number - number >= _MOST_LINES_IN_ROW or len(row) > _LONGEST_ROW:
                    raise UsageError(f"The row in line {number} has a stray quote or a huge cell.")
                row += next_line
            last_number, last_row = number, row.rstrip(" \n")
            yield last_number, last_row
        if _SUMMARY.fullmatch(label := last_row.partition(delimiter)[0].strip()):
            raise UsageError(f"Line {last_number} is a row of {label!r}, not of data. Delete it.")

    def _cells(self) -> Iterator[tuple[Any, list[int]]]:
        """Blocks of rows: their needed cells, row after row in one PyArrow array, and their lines."""
        from pyarrow import compute, concat_arrays

        delimiter, width, rows = self.header.delimiter, len(self.header.names), self._rows()
        first_row: list[str] = []
        for start in rows:
            first_row = first_row or _split(start[1], delimiter)
            padding = delimiter * (len(first_row) - width)  # Empty cells beyond the last name.
            lines, texts, characters = [], [], 0
            for number, row in itertools.chain([start], rows):
                lines.append(number)
                # Spreadsheets in some languages, such as Swedish, write a typographic minus.
                texts.append(row.removesuffix(padding).replace("\N{MINUS SIGN}", "-"))
                if (characters := characters + len(row)) > _BLOCK_CHARACTERS:
                    break
            table, misfits = _parse("\n".join(texts), delimiter, width)
            if misfits:
                fewest = self._fewest_cells(first_row)
                for misfit in misfits:
                    self._check_width(misfit, lines[misfit.number - 1], fewest)
                    texts[misfit.number - 1] += delimiter * (width - misfit.actual_columns)
                table, _ = _parse("\n".join(texts), delimiter, width)
            cells = concat_arrays([table[i].combine_chunks() for i in self.indices])
            cells = cells.take(np.arange(len(cells)).reshape(-1, len(lines)).T.ravel())
            yield compute.utf8_trim_whitespace(cells), lines

    def _fewest_cells(self, first_row: list[str]) -> int:
        """The length of the shortest valid row. A row may lack a remark at its end, but never a number."""
        is_number = re.compile(f"{_number('.')}|{_number(',')}", re.IGNORECASE).fullmatch
        numeric = [i for i, cell in enumerate(first_row) if is_number(cell)]
        return 1 if self.has_gaps else max(self.indices + numeric) + 1

    def _check_width(self, misfit: Any, line: int, fewest: int) -> None:
        """Refuse a row, given as PyArrow's record of it, that is longer than the header or shorter than ``fewest``."""
        names, count = self.header.names, misfit.actual_columns
        if count > len(names):
            raise UsageError(
                f"Line {line} has {count} cells, but the header names {len(names)}. A decimal comma or a delimiter "
                "outside quotes splits its cell in two, and R's write.table writes an unnamed index column. "
                "Give every column a name, and save the file with semicolons or with decimal points."
            )
        if count < min(fewest, len(names)):
            raise UsageError(
                f"Line {line} ends before column {names[count]!r}: it has {count} of {len(names)} cells, "
                f"and begins with {misfit.text[:40]!r}. Complete the row, or delete it."
            )

    @functools.cached_property
    def _decimal_mark(self) -> str:
        """The decimal mark of the first number that has only one reading. Empty if the file does not tell."""
        for cells, _ in self._cells():
            point, comma = _matches(cells, _number(".")), _matches(cells, _number(","))
            if (point != comma).any():
                return "." if point[point != comma][0] else ","
        # No tool writes decimal commas in a file that is delimited by commas or spaces.
        return "." if self.header.delimiter in ", " else ""

    @functools.cached_property
    def _groups_thousands(self) -> bool:
        """Whether some number has a thousands separator beyond doubt, as ``1,234.5`` and ``1,234,567`` do."""
        pattern = rf"{_FIRST_GROUP}[.,]\d{{3}}[.,].*"
        return any(_matches(cells, pattern).any() for cells, _ in self._cells())

    def _numbers(self, cells: Any, lines: list[int]) -> NDArray[np.float64]:
        """The values of one block from ``_cells``."""
        from pyarrow import array, compute

        if self.truth_values:
            takes_words = np.tile(np.isin(self.indices, self.truth_values), len(lines))
            lowered = compute.ascii_lower(cells)
            for digit, words in TRUTH_WORDS.items():
                is_word = compute.and_(compute.is_in(lowered, array(words)), takes_words)
                cells = compute.if_else(is_word, digit, cells)
        if self.has_gaps:
            cells = compute.if_else(_matches(cells, ""), "nan", cells)
        if not _matches(cells, r"-?\d+").all():  # Whole numbers need no search for the decimal mark.
            if not self._decimal_mark or not _matches(cells, ungrouped_number(self._decimal_mark)).all():
                cells = self._ungrouped(cells, lines)
            if self._decimal_mark == ",":
                cells = compute.replace_substring(cells, ",", ".")
        return np.asarray(cells.cast("float64")).reshape(len(lines), -1)

    def _ungrouped(self, cells: Any, lines: list[int]) -> Any:
        """``cells`` without thousands separators. A cell that is no number, or has two readings, is refused."""
        from pyarrow import compute

        def refuse(bad: NDArray[np.bool_], problem: str) -> NoReturn:
            index = int(bad.argmax())
            row, position = divmod(index, len(self.indices))
            text = cells[index].as_py()[:40]
            raise UsageError(
                f"{repr(text) if text else 'The cell'} in {self.place(lines[row], position)} {problem}."
            )

        mark, fix = self._decimal_mark or ".", "Save the file with decimal points and no thousands separators"
        if (bad := ~_matches(cells, _number(mark))).any():
            if _matches(cells, "")[bad][0]:
                refuse(bad, "is empty. Fill it in, or delete the row")
            if _matches(cells, _number(_THOUSANDS[mark]))[bad][0]:
                refuse(bad, f"lacks the decimal mark {mark!r} of the numbers before it. {fix}")
            refuse(bad, "is not a number. Correct it, or delete the row")
        doubtful = _matches(cells, rf"{_FIRST_GROUP}[{_THOUSANDS.get(self._decimal_mark, '.,')}]\d{{3}}")
        if doubtful.any() and not self._groups_thousands:
            problem = "is ambiguous: its mark may be a decimal mark or a thousands separator"
            refuse(doubtful, f"{problem}. {fix}, or with a fourth decimal place")
        return compute.replace_substring_regex(cells, f"[{_THOUSANDS[mark]}{_SPACERS}]", "")
