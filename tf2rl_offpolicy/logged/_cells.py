"""What the cells of a column stand for: readings, categories or truth values. A cell that is none of these is *bad*."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyarrow import compute

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.logged._tables import Column
from tf2rl_offpolicy.state._table import TRUTH_WORDS

# What historians and spreadsheets write in place of a value. These are never taken for a category's name.
_NO_VALUE = re.compile(
    r"|[-?*.]+|#.*|n/?a|nan|null|<na>|error|err|bad( .*)?|no (data|result|sample)|i/o timeout|timeout|comm fail"
    r"|scan off|intf shut|pt created|calc failed|not connect|(over|under) ?range|out of serv.*",
    re.IGNORECASE,
)
# The numbers that loggers write in place of a value. One counts as bad if it lies far from all other readings.
_MARKERS = (-999.0, -999.9, -999.25, -9999.0, -99999.0, 9999.0, 99999.0, -32768.0, -32767.0, 32767.0, 65535.0)
_FAR = 3  # Times the range of the other readings.
_LARGEST = 1e37  # Loggers also write the largest float32.
_MOST_CATEGORIES = 1000


class Values(NamedTuple):
    numbers: Array  # [rows] in float64. NaN for a bad cell, and 0, 1, 2, ... for categories.
    names: list[str] | None = None  # Of the categories.


def plain(text: str) -> str:
    """What the spellings of one name have in common: case, Unicode forms, padding and a final stop do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", " ").casefold().split()).removesuffix(
        "."
    )


def distinct_texts(column: Column) -> tuple[list[str], Array]:
    """The different texts in a column, and each row's index among them. That is −1 for a row with no text."""
    texts = compute.unique(column.texts).drop_null()
    return texts.to_pylist(), np.asarray(compute.index_in(column.texts, texts).fill_null(-1))


def _meaning(column: Column, texts: Sequence[str], codes: Array, numbers: dict[str, float]) -> Array:
    """The column's numbers, with each text replaced by the number that it stands for, however it is spelt."""
    by_code = np.array([*(numbers.get(plain(text), np.nan) for text in texts), np.nan])
    return np.where(codes >= 0, by_code[codes], column.numbers)


def readings(column: Column, limits: tuple[float, float] | None = None) -> Array:
    numbers = np.where(abs(column.numbers) < _LARGEST, column.numbers, np.nan)
    if limits:
        return np.where((numbers >= limits[0]) & (numbers <= limits[1]), numbers, np.nan)
    is_marker = np.isin(numbers, _MARKERS)
    if is_marker.any() and len(others := numbers[~is_marker & ~np.isnan(numbers)]):
        low, high = others.min(), others.max()
        numbers[is_marker & (abs(numbers - (low + high) / 2) > _FAR * (high - low))] = np.nan
    return numbers


def truth_values(column: Column) -> Array:
    """1, 0, or NaN for a bad cell. An empty cell is false, since people mark only the rows where something happened."""
    words = {word: float(digit) for digit, each in TRUTH_WORDS.items() for word in each}
    texts, codes = distinct_texts(column)
    numbers = _meaning(column, texts, codes, {**words, "": 0.0})
    numbers[(codes < 0) & np.isnan(numbers)] = 0
    return np.where((numbers == 0) | (numbers == 1), numbers, np.nan)


def values(
    name: str, column: Column, categories: Sequence[str] | None, limits: tuple[float, float] | None
) -> Values:
    """Without ``categories``, a column holds categories if it has more names than numbers."""
    if column.is_time:
        raise UsageError(f"The column {name!r} holds times. Pass it as time=, or make a number of it.")
    texts, codes = distinct_texts(column)
    if categories is None:
        counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
        named = [i for i, text in enumerate(texts) if not _NO_VALUE.fullmatch(text)]
        if limits or counts[named].sum() <= np.isfinite(column.numbers).sum():
            return Values(readings(column, limits))
        categories = _category_names(name, [texts[i] for i in named])
    indices = {plain(category): float(i) for i, category in enumerate(categories)}
    numbers = _meaning(column._replace(numbers=np.full(len(codes), np.nan)), texts, codes, indices)
    for category, index in indices.items():
        if re.fullmatch(r"-?\d+(\.\d+)?", category):
            numbers[column.numbers == float(category)] = index
    return Values(numbers, list(categories))


def _category_names(name: str, texts: list[str]) -> list[str]:
    """In alphabetical order, but a word for false comes before one for true."""
    names = sorted({plain(text): text for text in reversed(texts)}.values(), key=plain)
    is_numeric = [
        re.fullmatch(r"[-+$€£(]?\s*\d[\d.,:/ -]*\s*(%|°\w?|[$€£)])?|[-+]?\d+[.,]\d+ ?\S+", each)
        for each in names
    ]
    if len(names) > _MOST_CATEGORIES or all(is_numeric):
        raise UsageError(
            f"The column {name!r} holds text such as {texts[0][:40]!r}, and not plain numbers. Take the units or "
            "other marks out of its cells. If they do name categories, list them in categories=."
        )
    false, true = ([each for each in names if plain(each) in TRUTH_WORDS[digit]] for digit in "01")
    if len(false) + len(true) == len(names) and max(len(false), len(true)) == 1:
        return [*(false or ["false"]), *(true or ["true"])]
    return names
