"""Finding the header of a CSV log, and the column of every number that a model needs."""

from __future__ import annotations

import collections
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.state import _table

Shapes = Mapping[str, tuple[int, ...]]

# A unit in brackets at the end of a name. Brackets that hold only digits are an index.
_UNIT = re.compile(r"(?<=\w|\])\s*(\((?!\d+([,_ ]+\d+)*\))[^()]*\)|\[(?!\d+([,_ ]+\d+)*\])[^\[\]]*\])\s*$")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


def loose(name: str) -> str:
    """``name`` without case, punctuation or unit: the same for ``action_0`` and ``Action [0] (m/s)``."""
    tokens = _TOKEN.findall(unicodedata.normalize("NFKC", _UNIT.sub("", name[:200])).casefold())
    return "".join(f"_{int(token)}" if token.isdecimal() else token for token in tokens)


def _spellings(shapes: Shapes) -> Iterator[tuple[str, ...]]:
    """The names that each component may have, the usual one first."""
    for field, shape in shapes.items():
        for flat, index in enumerate(np.ndindex(shape)):
            names = [field] if math.prod(shape) == 1 else []
            yield *names, f"{field}_{flat}", "_".join([field, *map(str, index)])


def find_header(path: Path, shapes: Shapes) -> tuple[_table.Header, list[int]]:
    """The first line that names every field, and the column of each component, field after field."""
    if (count := sum(map(math.prod, shapes.values()))) > _table.MOST_COLUMNS:
        raise UsageError(f"A row would need {count:,} columns, too many for a CSV log. Use an .npz file.")
    wanted = list(_spellings(shapes))
    known = {loose(name) for names in wanted for name in names} | set(map(loose, shapes))
    best_score, best_error = 0, None  # Of the line that has the most of the wanted names.
    for header in _table.possible_headers(path):
        if score := len(known.intersection(map(loose, header.names))):
            try:
                return header, _match(header.line, header.names, wanted, shapes)
            except UsageError as error:
                if score > best_score:
                    best_score, best_error = score, error
    if best_error:
        raise best_error
    start = next((line.strip() for _, line in _table.numbered_lines(path) if line.strip()), "")
    if not start:
        raise UsageError("The file is empty.")
    is_text = start.replace("\t", " ").isprintable()
    raise UsageError(
        f"No header in its first {_table.MOST_LEADING_LINES:,} lines names the columns "
        f"{_listed([each[0] for each in wanted])}. "
        + (f"It begins with {start[:80]!r}." if is_text else "Save it as CSV in UTF-8.")
    )


def _match(line: int, names: list[str], wanted: list[tuple[str, ...]], shapes: Shapes) -> list[int]:
    """The column of each wanted component. An exact name wins over one that differs in case, punctuation or a unit."""
    by_name, by_key = collections.defaultdict(set), collections.defaultdict(set)
    for column, name in enumerate(names):
        by_name[name].add(column)
        by_key[loose(name)].add(column)
    exact = [_columns_of(by_name, spellings) for spellings in wanted]
    taken = set().union(*exact)
    found = [
        sorted(columns or _columns_of(by_key, map(loose, spellings)) - taken)
        for columns, spellings in zip(exact, wanted, strict=True)
    ]
    header = f"The header in line {line}"
    if missing := [spellings[0] for spellings, columns in zip(wanted, found, strict=True) if not columns]:
        used = {column for columns in found for column in columns}
        others = [repr(name[:40]) for column, name in enumerate(names) if name and column not in used]
        hint = ""
        if any(name.endswith("_0") for name in missing):
            hint += " Each component of a vector has its own column, from _0."
        if {"terminated", "truncated"}.intersection(missing):
            hint += " terminated marks a true end, and truncated a time limit or a gap in the log."
        raise UsageError(
            f"{header} lacks {_listed(missing)}.{hint} Unused columns: {_listed(others) or 'none'}."
        )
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
        extra = by_key[loose(f"{field}_{math.prod(shape)}")] - owners.keys()
        if extra and not by_key[loose(field)]:
            raise UsageError(
                f"{header} has {names[min(extra)]!r}, but the model's {field} has shape {shape}. "
                "Is this the log of another env?"
            )
    return list(owners)


def _columns_of(columns: Mapping[str, set[int]], names: Iterable[str]) -> set[int]:
    """The columns of the first of ``names`` that has any."""
    return next(filter(None, map(columns.get, names)), set())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
