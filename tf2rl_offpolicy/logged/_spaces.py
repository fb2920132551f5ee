"""The spaces of logged values, where the user gives none."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Space, as_array, numeric_part
from tf2rl_offpolicy.replay import _minari, _transitions
from tf2rl_offpolicy.replay._csv import read_csv
from tf2rl_offpolicy.state import _table
from tf2rl_offpolicy.state._archive import blaming

# Actions that are all whole numbers are choices if they span no more values than this. That is the safe mistake: a
# valve that is taken for a choice still gets positions that it has had, but a mode of 1.4 means nothing.
_MOST_VALUES = 100
_COMPONENT = re.compile(r"((?:observation|action)(?:\.\S+?)?)(?:_(\d+))?")


def observation_space(values: Array) -> Space:
    """For ``values`` [rows, ...]."""
    if values.dtype == np.uint8 and values.ndim > 2:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, values.shape[1:], np.float32)


def action_space(values: Array) -> Space:
    """For ``values`` [rows, ...]. It reaches as far as they do."""
    low, high = values.min(0).astype(np.float64), values.max(0).astype(np.float64)
    if (high - low < _MOST_VALUES).all() and (values.dtype.kind != "f" or (values % 1 == 0).all()):
        return choices(high - low + 1, low)
    return box(low, high)


def choices(sizes: Array, starts: Array) -> Space:
    if np.ndim(sizes) == 0:
        return spaces.Discrete(int(sizes), start=int(starts))
    return spaces.MultiDiscrete(sizes.astype(np.int64), start=starts.astype(np.int64))


def box(low: Array, high: Array) -> Space:
    return spaces.Box(np.asarray(low, np.float32), np.asarray(high, np.float32), np.shape(low), np.float32)


def joined(parts: Mapping[str, Space]) -> Space:
    """One space from those of fields such as ``action.valve``, or of the one field ``action``."""
    by_key: dict[str, dict[str, Space]] = {}
    for name, space in parts.items():
        if "." not in name:
            return space
        by_key.setdefault(name.split(".")[1], {})[name.partition(".")[2]] = space
    return spaces.Dict({key: joined(children) for key, children in by_key.items()})


def spaces_of(source: Any) -> tuple[Space, Space]:
    """The observation space and the action space of any source of transitions."""
    if isinstance(source, (str, os.PathLike)):
        path = _transitions.find(source)
        with blaming(source):
            if path.is_dir():
                return spaces_of(_minari.open_folder(path))
            return spaces_of(_transitions.read_npz(path) if _transitions.is_npz(path) else _csv_fields(path))
    if hasattr(source, "observation_space"):
        return numeric_part(source.observation_space)[0], source.action_space
    _transitions.require_source(source)
    fields, found = _transitions.flatten(source, {}), []
    for kind, space_for in (("observation", observation_space), ("action", action_space)):
        arrays = {name: as_array(each) for name, each in fields.items() if name.partition(".")[0] == kind}
        if not arrays or not all(
            each.dtype.kind in "biuf" and each.ndim and len(each) and np.isfinite(each).all()
            for each in arrays.values()
        ):
            raise UsageError(
                f"The log's {kind} must be finite numbers, with one row per transition. Its fields are: "
                f"{', '.join(fields) or 'none'}."
            )
        found.append(joined({name: space_for(each) for name, each in arrays.items()}))
    return found[0], found[1]


def _csv_fields(path: Any) -> dict[str, Array]:
    """The observations and actions in a CSV file of transitions, in the shapes that its header shows."""
    for header in _table.possible_headers(path):
        found = [match.groups() for match in map(_COMPONENT.fullmatch, header.names) if match]
        if {name.partition(".")[0] for name, _ in found} == {"observation", "action"}:
            names = [name for name, _ in found]
            shapes = {name: () if index is None else (names.count(name),) for name, index in found}
            return read_csv(path, shapes)[0]
    raise UsageError(
        "It has no columns named observation and action. Say what its columns are with read_log, or on the command "
        "line with --columns and a YAML file."
    )
