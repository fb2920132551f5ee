"""Finding the header of a CSV log, its delimiter, and the column of every number that a model needs."""

from __future__ import annotations

import collections
import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._errors import UsageError

Shapes = Mapping[str, tuple[int, ...]]

MOST_COLUMNS = 16_384
_MOST_LINES = 1000  # Above the header.
_MOST_CHARACTERS = 1 << 20
_DELIMITERS = ",;\t| "
_UNIT = re.compile(r"(?<=\w|\])\s*(\((?!\d+([,_ ]+\d+)*\))[^()]*\)|\[(?!\d+([,_ ]+\d+)*\])[^\[\]]*\])\s*$")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


class Header(NamedTuple):
    line: int  # From 1.
    delimiter: str
    names: list[str]
    columns: list[int]  # Of each component, field after field.


def _loose(name: str) -> str:
    """What ``next_observation_0`` has in common with ``Next Observation [0] (m/s)``."""
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", _UNIT.sub("", name[:200])).casefold())
    return "".join(f"_{int(token)}" if token.isdecimal() else token for token in tokens)


def _spellings(shapes: Shapes) -> Iterator[tuple[str, ...]]:
    """The names that each component may have, the usual one first."""
    for field, shape in shapes.items():
        for flat, index in enumerate(np.ndindex(shape)):
            names = [field] if math.prod(shape) == 1 else []
            yield *names, f"{field}_{flat}", "_".join([field, *map(str, index)])


def find_header(lines: Iterator[str], shapes: Shapes) -> Header:
    """Consumes ``lines`` up to and including the header."""
    if (count := sum(map(math.prod, shapes.values()))) > MOST_COLUMNS:
        raise UsageError(
            f"A row would need {count:,} columns, and a CSV log may have {MOST_COLUMNS:,}. Use an .npz file."
        )
    wanted = list(_spellings(shapes))
    known = {_loose(name) for names in wanted for name in names} | set(map(_loose, shapes))
    delimiters, characters, first = _DELIMITERS, 0, ""
    best: tuple[int, UsageError | None] = (0, None)
    for number, line in enumerate(lines, 1):
        characters += len(line)
        if number > _MOST_LINES or characters > _MOST_CHARACTERS:
            break
        first = first or line.strip()
        if declared := re.match(r'"?sep=(.)"?\W*$', line, re.IGNORECASE):
            delimiters = declared[1].strip('"') + _DELIMITERS
        for delimiter in filter(line.__contains__, delimiters):
            text = line.removeprefix("# ")  # As NumPy's savetxt writes a header.
            try:
                names = [name.strip() for name in next(csv.reader([text], **dialect(delimiter)))]
            except csv.Error:
                continue
            if len(names) > MOST_COLUMNS:
                raise UsageError(f"Line {number} has over {MOST_COLUMNS:,} columns, the limit for a CSV log.")
            keys = list(map(_loose, names))
            if score := len(known.intersection(keys)):
                try:
                    return Header(number, delimiter, names, _match(number, names, keys, wanted, shapes))
                except UsageError as error:
                    best = max(best, (score, error), key=lambda each: each[0])
    if best[1]:
        raise best[1]
    if not characters:
        raise UsageError("The file is empty.")
    raise UsageError(
        f"No header in its first {_MOST_LINES:,} lines names the columns {_some([each[0] for each in wanted])}. "
        + (f"It begins with {first[:80]!r}." if first.replace("\t", " ").isprintable() else "Save it as CSV.")
    )


def dialect(delimiter: str) -> dict[str, Any]:
    return {"delimiter": delimiter, "skipinitialspace": True}


def _match(
    line: int, names: list[str], keys: list[str], wanted: list[tuple[str, ...]], shapes: Shapes
) -> list[int]:
    """A name that is spelt exactly wins over one that differs in case, punctuation or a unit."""
    by_name, by_key = collections.defaultdict(set), collections.defaultdict(set)
    for column, (name, key) in enumerate(zip(names, keys, strict=True)):
        by_name[name].add(column)
        by_key[key].add(column)
    exact = [_first(by_name, spellings) for spellings in wanted]
    taken = set().union(*exact)
    found = [
        sorted(columns or _first(by_key, map(_loose, spellings)) - taken)
        for columns, spellings in zip(exact, wanted, strict=True)
    ]
    header = f"The header in line {line}"
    if missing := [spellings[0] for spellings, columns in zip(wanted, found, strict=True) if not columns]:
        used = {column for columns in found for column in columns}
        others = [repr(name[:40]) for column, name in enumerate(names) if name and column not in used]
        hint = " Each component of a vector has its own column, from _0." * any(
            n.endswith("_0") for n in missing
        )
        if {"terminated", "truncated"}.intersection(missing):
            hint += " terminated marks a true end, and truncated a time limit or a gap in the log."
        raise UsageError(f"{header} lacks {_some(missing)}.{hint} Unused columns: {_some(others) or 'none'}.")
    owners: dict[int, str] = {}
    for (name, *_), columns in zip(wanted, found, strict=True):
        if len(columns) > 1:
            raise UsageError(f"{header} has {name} twice, in columns {columns[0] + 1} and {columns[1] + 1}.")
        if columns[0] in owners:
            raise UsageError(
                f"{header} has {names[columns[0]]!r}, which may be {owners[columns[0]]} or another field's "
                f"{name}. Spell both exactly, or use an .npz file."
            )
        owners[columns[0]] = name
    if sum(bool(_NUMBER.fullmatch(name)) for name in names) > len(wanted) // 2:
        raise UsageError(f"{header} has numbers among its names. Put the first row on a line of its own.")
    for field, shape in shapes.items():
        extra = by_key[_loose(f"{field}_{math.prod(shape)}")] - owners.keys()
        if extra and not by_key[_loose(field)]:
            raise UsageError(
                f"{header} has {names[min(extra)]!r}, but the model's {field} has shape {shape}. "
                "Is this the log of another env?"
            )
    return list(owners)


def _first(columns: Mapping[str, set[int]], names: Iterable[str]) -> set[int]:
    return next(filter(None, map(columns.get, names)), set())


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
