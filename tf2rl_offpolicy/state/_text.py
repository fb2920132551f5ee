"""Text files that people open and save: their encodings, their numbers, and writing CSV."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_GROUPED = re.compile(r"([-+]?(?!0)\d{1,3}([.,'’\s])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d*)?")
_WINDOWS = "tf2rl_offpolicy.cp1252"


def _as_windows(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS, _as_windows)


def open_text(path: Path) -> TextIO:
    """A file in UTF-8, -16 or -32, with or without a byte-order mark. Other bytes count as Windows-1252."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors=_WINDOWS)


def ungrouped(number: str, thousands: str = "") -> tuple[str, str]:
    """``number`` with a plain minus sign and no thousands separators, and the separator that it had.

    The one mark of ``1,234`` or ``1.234`` may be decimal, so it stays unless it is ``thousands``.
    """
    number = number.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    if grouped := _GROUPED.fullmatch(number):
        whole, mark, fraction = grouped.groups("")
        if mark not in ".," or mark == thousands or fraction or whole.count(mark) > 1:
            return whole.replace(mark, "") + fraction, mark
    return number, ""


def cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which keeps it text."""
    is_number = isinstance(value, (int, float)) or getattr(value, "shape", None) == ()
    if (isinstance(value, str) or not is_number) and _FORMULA.match(str(value)):
        return f"'{value}"
    return value


def csv_lines(rows: Iterable[Iterable[Any]], *, escape: bool = True) -> str:
    """Rows as CSV. Turn ``escape`` off for rows read back from a file, where ``-1`` is a string too."""

    def line(row: Iterable[Any]) -> str:
        # Only with its own line ending does the writer quote both kinds of line break.
        csv.writer(text := io.StringIO()).writerow(map(cell, row) if escape else row)
        return text.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(line, rows))
