"""Numbers as spreadsheets and loggers write them, whatever their country.

Only one spelling has two meanings: ``1,234`` or ``1.234``. It is read as a fraction, and once the whole file
has been seen, its other numbers confirm that, overturn it, or leave it open, which is an error.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.state._text import ungrouped

_MARKS = {".": "point", ",": "comma"}
_DOUBTFUL = {
    mark: re.compile(rf"\n[^\S\n]*[-+]?(?!0)\d{{1,3}}[{mark}]\d{{3}}[^\S\n]*(?=\n)") for mark in _MARKS
}
# Excel writes truth values in its own language.
WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero", "verdadeiro", "vero"), "1"),
    **dict.fromkeys(("false", "f", "no", "n", "off", "falsch", "faux", "falso"), "0"),
}


class Numerals:
    """Converts the cells of one file. ``thousands`` is a mark that is known to group digits."""

    def __init__(self, thousands: str = "") -> None:
        self._thousands = thousands
        # By mark, the first cell that has it as a decimal mark, between thousands, or as either.
        self._decimal: dict[str, str] = {}
        self._grouping: dict[str, str] = {}
        self._doubtful: dict[str, str] = {}

    def convert(self, cells: Sequence[str], place: Callable[[int], str], *, words: bool) -> Array:
        """``place`` names a cell by its index. With ``words``, ``TRUE`` is 1 and ``no`` is 0."""

        def quote(index: int) -> str:
            return f"{cells[index].strip()[:40]!r} in {place(index)}"

        plain, text = cells, "\n".join(cells)
        values = None if self._thousands else _floats(cells, "," in text)
        if values is None:
            spellings: dict[str, str] = {}
            for index, cell in enumerate(cells):
                if cell not in spellings:
                    spellings[cell], mark = self._simplify(cell, words)
                    if mark and mark not in self._grouping:
                        self._grouping[mark] = quote(index)
            plain = [spellings[cell] for cell in cells]
            text, values = "\n".join(plain), _floats(plain, True)
        if values is None:
            index = next(i for i, cell in enumerate(plain) if _floats([cell], True) is None)
            if not cells[index].strip():
                raise UsageError(f"The cell in {place(index)} is empty. Fill it in, or delete the row.")
            raise UsageError(f"{quote(index)} is not a number. Correct it, or delete the row.")

        for mark in _MARKS:
            if mark in text and not (mark in self._decimal and mark in self._doubtful):
                self._note(mark, plain, text, quote)
        return values

    def _simplify(self, cell: str, words: bool) -> tuple[str, str]:
        text = cell.strip().removeprefix("'")
        if words and text.lower() in WORDS:
            return WORDS[text.lower()], ""
        return ungrouped(text, self._thousands)

    def _note(self, mark: str, cells: Sequence[str], text: str, quote: Callable[[int], str]) -> None:
        """Counts in the joined ``text``, so that ``cells`` are gone through only to find a first example."""
        pattern = _DOUBTFUL[mark]

        def first(doubtful: bool) -> str:
            hits = (mark in each and bool(pattern.match(f"\n{each}\n")) == doubtful for each in cells)
            return quote(next((i for i, hit in enumerate(hits) if hit), 0))

        count = len(pattern.findall(f"\n{text}\n"))
        if count and mark not in self._doubtful:
            self._doubtful[mark] = first(True)
        if count < text.count(mark) and mark not in self._decimal:
            self._decimal[mark] = first(False)

    def settle(self, delimiter: str) -> str:
        """The mark to read the file again with, as ``thousands``. Empty if the first reading holds."""
        fix = "Save the file with decimal points and without thousands separators"
        for mark, name in _MARKS.items():
            if mark in self._decimal and mark in self._grouping:
                raise UsageError(
                    f"The {name} is a decimal mark in {self._decimal[mark]}, but separates thousands in "
                    f"{self._grouping[mark]}. A spreadsheet may have misread the log. {fix}."
                )
        decimal = set(self._decimal) | {".,".replace(mark, "") for mark in self._grouping if mark in _MARKS}
        if not decimal and delimiter in ", ":  # Where the comma is a decimal mark, these are not used.
            decimal = {"."}
        thousands = ""
        for mark, example in self._doubtful.items():
            if mark in self._grouping and mark not in decimal:
                thousands = mark
            elif decimal != {mark}:
                raise UsageError(
                    f"{example} is ambiguous: its {_MARKS[mark]} may be a decimal mark or a thousands "
                    f"separator, and the file's other numbers do not settle that. {fix}, or with a fourth "
                    "decimal place."
                )
        return thousands


def _floats(cells: Sequence[str], commas: bool) -> Array | None:
    try:
        return np.array([cell.replace(",", ".") for cell in cells] if commas else cells, np.float64)
    except ValueError:
        return None
