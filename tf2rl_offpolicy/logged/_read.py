"""``read_log``: from a table with one row per time step to transitions."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError, counted, suggest
from tf2rl_offpolicy._settings import (
    Expected,
    checked,
    either,
    function,
    integer,
    mapping,
    number,
    one_of,
    optional,
    text,
)
from tf2rl_offpolicy._spaces import Array, Space, as_array
from tf2rl_offpolicy.logged import _cells, _rows, _spaces
from tf2rl_offpolicy.logged._log import Log
from tf2rl_offpolicy.logged._tables import Table, read_table
from tf2rl_offpolicy.state._archive import blaming

Columns = str | Sequence[str] | Mapping[str, str | Sequence[str]]
# By field, such as "action.valve": one column's name, or a list of names.
Layout = dict[str, str | list[str]]

_MOST_LISTED = 20


def read_log(
    source: Any,
    *,
    observation: Columns,
    action: Columns,
    reward: str | Callable[[Any, Any, Any], Any],
    time: str | None = None,
    episode: str | None = None,
    terminated: str | None = None,
    action_probability: str | None = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
    limits: Mapping[str, Sequence[float]] | None = None,
    bad_rows: str = "refuse",
    verbose: int = 1,
) -> Log:
    """Read a CSV file, a Parquet file or a DataFrame, whose rows each have an observation and the action taken on it.

    ``observation`` and ``action`` are a column, a list of columns, or a dict of those. ``reward`` is the column of
    what that action earned, or a function ``reward(observation, action, next_observation)`` of whole arrays.
    A gap in ``time``, a change of ``episode`` and a true ``terminated`` each end an episode.
    By column, ``categories`` lists the names that stand for 0, 1, 2, ..., and ``limits`` gives ``(low, high)``.
    ``bad_rows="cut"`` leaves out the rows that have a bad cell, which are otherwise refused.
    """
    layout = {
        **_fields("observation", checked("observation", observation, _columns)),
        **_fields("action", checked("action", action, _columns)),
    }
    reward = checked("reward", reward, either(text, function))
    roles = {
        "time": time,
        "episode": episode,
        "terminated": terminated,
        "action_probability": action_probability,
    }
    roles = {role: checked(role, name, optional(text)) for role, name in roles.items()}
    roles["reward"] = reward if isinstance(reward, str) else None
    valued = list(dict.fromkeys(name for columns in layout.values() for name in _listed(columns)))
    names = list(dict.fromkeys([*valued, *filter(None, roles.values())]))
    if episode in (*valued, time or ()):
        raise UsageError(f"The column {episode!r} names the episodes, so it cannot be anything else as well.")
    known_categories = _by_column("categories", categories, _names, valued)
    known_limits = _by_column("limits", limits, _range, names)
    cuts = checked("bad_rows", bad_rows, one_of("refuse", "cut")) == "cut"
    verbose = checked("verbose", verbose, integer())

    with blaming(source) if isinstance(source, (str, os.PathLike)) else contextlib.nullcontext():
        table = read_table(source, names, [episode] if episode else [])
        reading = _Reading(table, layout, roles, known_categories, known_limits)
        reading.find_transitions(cuts)
    log = reading.log(reward if callable(reward) else None)
    if verbose:
        print(log)
    return log


def _listed(columns: str | list[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else columns


def _columns(value: Any) -> Any:
    def part(value: Any) -> str | list[str]:
        if isinstance(value, str):
            return value
        if hasattr(value, "__len__") and not isinstance(value, (Mapping, set)) and len(value):
            return [text(each) for each in value]
        raise Expected

    try:
        if isinstance(value, Mapping) and value and not any("." in text(key) for key in value):
            return {key: part(each) for key, each in value.items()}
        return part(value)
    except Expected:
        raise Expected(
            "a column's name, a list of names, or a dict of those whose keys have no dot"
        ) from None


def _fields(kind: str, columns: Any) -> Layout:
    return (
        {f"{kind}.{key}": each for key, each in columns.items()}
        if isinstance(columns, dict)
        else {kind: columns}
    )


def _names(value: Any) -> list[str]:
    names = [str(each) for each in value] if isinstance(value, (list, tuple)) else []
    if not names or len({_cells.plain(name) for name in names}) < len(names):
        raise Expected("a list of different names")
    return names


def _range(value: Any) -> tuple[float, float]:
    with contextlib.suppress(Expected, TypeError, ValueError):
        low, high = map(number(), value)
        if low < high:
            return low, high
    raise Expected("(low, high) with low < high")


def _by_column(argument: str, given: Any, check: Callable[[Any], Any], columns: list[str]) -> dict[str, Any]:
    given = checked(argument, given, optional(mapping)) or {}
    for name in given.keys() - {*columns}:
        raise UsageError(
            f"{argument} has {name!r}, which is not a column that it applies to. {suggest(name, columns)}"
        )
    return {name: checked(f"{argument}[{name!r}]", value, check) for name, value in given.items()}


class _Reading:
    """Its arrays have an entry for each row, episode by episode."""

    def __init__(
        self,
        table: Table,
        layout: Layout,
        roles: dict[str, str | None],
        categories: dict[str, list[str]],
        limits: dict[str, tuple[float, float]],
    ) -> None:
        self._table, self._layout, self._limits = table, layout, limits
        self._sequence = _rows.sequence_of(table, roles["episode"], roles["time"])
        self._categories: dict[str, list[str]] = {}
        # By column of the observation or the action. NaN for a bad cell.
        self._numbers: dict[str, Array] = {}
        order = self._sequence.order
        for name in dict.fromkeys(name for columns in layout.values() for name in _listed(columns)):
            found = _cells.values(name, table.columns[name], categories.get(name), limits.get(name))
            self._numbers[name] = found.numbers[order]
            if found.names:
                self._categories[name] = found.names
        self._others: dict[str, tuple[str, Array]] = {}  # The column and the numbers of each further field.
        if column := roles["reward"]:
            self._others["reward"] = column, _cells.readings(table.columns[column], limits.get(column))[order]
        if column := roles["terminated"]:
            self._others["terminated"] = column, _cells.truth_values(table.columns[column])[order]
        if column := roles["action_probability"]:
            chances = _cells.readings(table.columns[column])[order]
            self._others["action_probability"] = column, np.where(chances > 0, chances, np.nan)

    def _columns_of(self, kind: str) -> list[str]:
        return [
            name for field, each in self._layout.items() if field.startswith(kind) for name in _listed(each)
        ]

    def find_transitions(self, cuts: bool) -> None:
        """A transition goes from a row to the next one. A row whose action ended its episode needs no next one."""
        ends = (
            self._others["terminated"][1] == 1
            if "terminated" in self._others
            else np.zeros(self._table.rows, bool)
        )
        self._begins = begins = self._sequence.begins | np.append(False, ends[:-1])
        goes_on = np.append(~begins[1:], False)
        # A row that ends an episode may show only the last observation. Then the action before it has ended it.
        is_last_sight = ends & np.all(
            [np.isnan(self._numbers[name]) for name in self._columns_of("action")], 0
        )
        ends_itself = ends & ~is_last_sight
        is_good = self._good_rows(goes_on | ends_itself, cuts)
        self._rows = rows = np.flatnonzero(
            is_good & (ends_itself | (goes_on & np.append(is_good[1:], False)))
        )
        if not len(rows):
            raise UsageError(
                f"The log has no transition: no two good rows follow each other in an episode. It has "
                f"{counted(self._table.rows, 'row')}, {self._bad_rows:,} of them bad.{self._listing}"
            )
        self._next_rows = rows + ~ends_itself[rows]
        self._terminated = ends_itself[rows] | is_last_sight[self._next_rows]

    def _good_rows(self, acts: Array, cuts: bool) -> Array:
        """A row that ``acts`` needs all its cells. Any other needs no action and no reward."""
        bad = dict(self._sequence.bad)
        needs: list[tuple[str, Array, Array | bool]] = [
            (name, self._numbers[name], True) for name in self._columns_of("observation")
        ]
        needs += [(name, self._numbers[name], acts) for name in self._columns_of("action")]
        needs += [(*each, True if field == "terminated" else acts) for field, each in self._others.items()]
        for name, numbers, is_needed in needs:
            bad[name] = bad.get(name, False) | (np.isnan(numbers) & is_needed)
        self._bad_cells = {name: int(each.sum()) for name, each in bad.items() if each.any()}
        is_bad = np.any(list(bad.values()), 0)
        self._bad_rows, self._listing = int(is_bad.sum()), self._list(bad, is_bad)
        if self._bad_rows and not cuts:
            raise UsageError(
                f"The log has {counted(sum(self._bad_cells.values()), 'bad cell')}. Correct the file, or pass "
                f"bad_rows='cut' to leave such rows out.{self._listing}"
            )
        return ~is_bad

    def _list(self, bad: dict[str, Array], is_bad: Array) -> str:
        table, order, lines = self._table, self._sequence.order, []
        for position in np.flatnonzero(is_bad)[:_MOST_LISTED]:
            for name in (name for name, each in bad.items() if each[position]):
                row, column = int(order[position]), table.columns[name]
                why = "" if np.isnan(column.numbers[row]) else ", which is out of range"
                why = f", which is not among {self._categories[name]}" if name in self._categories else why
                lines.append(f"\n  {table.place(row)}, column {name!r}: {column.shown(row)}{why}")
        more = sum(self._bad_cells.values()) > len(lines := lines[:_MOST_LISTED])
        return "".join(lines) + (f"\n  ... In all: {self._bad_by_column()}." if more else "")

    def _bad_by_column(self) -> str:
        return ", ".join(f"{count:,} in {name!r}" for name, count in self._bad_cells.items())

    def _gathered(self, columns: str | list[str], rows: Array) -> Array:
        is_named = all(name in self._categories for name in _listed(columns))
        array = np.empty((len(rows), len(_listed(columns))), np.int64 if is_named else np.float64)
        for i, name in enumerate(_listed(columns)):
            array[:, i] = self._numbers[name][rows]
        return array[:, 0] if isinstance(columns, str) else array

    def _space(self, field: str, values: Array) -> Space:
        names, shape = _listed(self._layout[field]), values.shape[1:]
        if values.dtype.kind == "i":
            sizes = np.reshape([len(self._categories[name]) for name in names], shape)
            return _spaces.choices(sizes, 0 * sizes)
        if field.startswith("observation"):
            return _spaces.observation_space(values)
        if named := [name for name in names if name in self._categories]:
            raise UsageError(
                f"The {field} mixes numbers with the categories in {named[0]!r}. Make it a dict with a part for each."
            )
        if not self._limits.keys() & {*names}:
            return _spaces.action_space(values)
        seen = zip(values.min(0).ravel(), values.max(0).ravel(), strict=True)
        low, high = np.transpose(
            [self._limits.get(name, each) for name, each in zip(names, seen, strict=True)]
        )
        return _spaces.box(low.reshape(shape), high.reshape(shape))

    def log(self, reward: Callable[[Any, Any, Any], Any] | None) -> Log:
        rows, fields, spaces = self._rows, {}, {}
        for field, columns in self._layout.items():
            fields[field] = self._gathered(columns, rows)
            spaces[field] = self._space(field, fields[field])
            if field.startswith("observation"):
                fields[f"next_{field}"] = self._gathered(columns, self._next_rows)
            elif np.dtype(spaces[field].dtype).kind == "i":
                fields[field] = fields[field].astype(np.int64)
        fields |= {field: numbers[rows] for field, (_, numbers) in self._others.items()}
        fields["terminated"] = self._terminated
        fields["truncated"] = ~self._terminated & np.append(rows[1:] != self._next_rows[:-1], True)
        fields["episode_start"] = self._begins[rows]
        if reward:
            fields["reward"] = self._computed(reward, fields)
        counts = {
            "rows": self._table.rows,
            "transitions": len(rows),
            "episodes": int((fields["terminated"] | fields["truncated"]).sum()),
            "gaps": self._sequence.gaps,
            "bad_rows": self._bad_rows,
            "bad_cells": sum(self._bad_cells.values()),
        }
        observation_space, action_space = (
            _spaces.joined({field: space for field, space in spaces.items() if field.startswith(kind)})
            for kind in ("observation", "action")
        )
        columns_by_field = {field: _listed(columns) for field, columns in self._layout.items()}
        report = self._report(fields, spaces, counts)
        return Log(
            fields, observation_space, action_space, columns_by_field, self._categories, counts, report
        )

    def _computed(self, reward: Callable[[Any, Any, Any], Any], fields: dict[str, Array]) -> Array:
        def argument(kind: str) -> Any:
            """A copy, since the function may change it."""
            parts = {
                name.partition(".")[2]: each.copy()
                for name, each in fields.items()
                if name.split(".")[0] == kind
            }
            return parts.get("", parts)

        count = len(self._rows)
        found = as_array(reward(argument("observation"), argument("action"), argument("next_observation")))
        if found.dtype.kind not in "biuf" or found.shape not in ((count,), (count, 1)):
            raise UsageError(
                f"The reward function must return one number for each of the {count:,} transitions, but returned "
                f"{found.dtype} of shape {found.shape}. It gets whole arrays, so a vector's first column is [:, 0]."
            )
        if (bad := ~np.isfinite(found.ravel())).any():
            row = int(self._sequence.order[self._rows[bad.argmax()]])
            raise UsageError(
                f"The reward function gives {found.ravel()[bad][0]} for {self._table.place(row)}."
            )
        return found.ravel().astype(np.float64)

    def _report(self, fields: dict[str, Array], spaces: dict[str, Space], counts: dict[str, int]) -> str:
        sequence, rewards = self._sequence, fields["reward"]
        lines = [
            f"Read {counted(counts['rows'], 'row')}: {counted(counts['transitions'], 'transition')} in "
            f"{counted(counts['episodes'], 'episode')}, of which {fields['terminated'].sum():,} terminated."
        ]
        if sequence.step is not None and np.isfinite(sequence.step):
            short = (
                f" It has {counted(sequence.short_steps, 'step')} of under half that."
                if sequence.short_steps
                else ""
            )
            step = (
                datetime.timedelta(seconds=round(sequence.step, 3))
                if sequence.has_dates
                else f"{sequence.step:.6g}"
            )
            lines.append(
                f"The usual step is {step}, and the log is cut at {counted(sequence.gaps, 'gap')}.{short}"
            )
        if self._bad_rows:
            lines.append(f"Cut {counted(self._bad_rows, 'row')} with bad cells: {self._bad_by_column()}.")
        for field, columns in self._layout.items():
            kind = "continuous" if np.dtype(spaces[field].dtype).kind == "f" else "discrete"
            lines.append(f"{field} ({kind}):")
            for name, values in zip(_listed(columns), fields[field].reshape(len(rewards), -1).T, strict=True):
                named = ", ".join(f"{i} = {each}" for i, each in enumerate(self._categories.get(name, ())))
                lines.append(f"  {name}: {named or _span(values)}")
        return "\n".join([*lines, f"reward: {_span(rewards)}"])


def _span(values: Array) -> str:
    return f"{values.min():.6g} to {values.max():.6g}, mean {values.mean():.6g}"
