"""Text files that people open and save: decoding them, and writing CSV."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_SAMPLE_BYTES = 1 << 20


def open_text(path: Path) -> TextIO:
    """A file in Unicode, or else in Windows-1252, as judged by its start. Bytes that do not fit become U+FFFD."""
    from bs4.dammit import UnicodeDammit

    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
        while sample[-1:] >= b"\x80" and (more := file.read(4)):  # Do not end inside a character.
            sample += more
    found = UnicodeDammit(sample, [json.detect_encoding(sample)], user_encodings=["cp1252", "latin-1"])
    return path.open(encoding=found.original_encoding or "utf-8", errors="replace")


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
