"""Text files that people open and save: decoding them, and writing CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_SAMPLE_BYTES = 1 << 20
# The only code page here is Windows-1252: code pages are told apart by letter frequencies, and logs have few letters.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def open_text(path: Path) -> TextIO:
    """A file in Unicode or Windows-1252, as chardet judges by its start. Bytes that do not fit become U+FFFD."""
    import chardet

    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    found = chardet.detect(
        sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, prefer_superset=True
    )
    return path.open(encoding=found["encoding"], errors="replace")


def cell(value: Any) -> Any:
    """``value`` for a CSV cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_number = isinstance(value, (int, float)) or getattr(value, "shape", None) == ()
    if (isinstance(value, str) or not is_number) and _FORMULA.match(str(value)):
        return f"'{value}"
    return value


def csv_lines(rows: Iterable[Iterable[Any]], *, escape: bool = True) -> str:
    """Rows as CSV. Turn ``escape`` off for rows read back from a file, where ``-1`` is a string too."""

    def line(row: Iterable[Any]) -> str:
        # The writer keeps its default line ending, CR LF, because with LF it would not quote a CR in a cell.
        csv.writer(text := io.StringIO()).writerow(map(cell, row) if escape else row)
        return text.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(line, rows))
