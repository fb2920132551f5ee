"""Logged transitions: reading them from any source, and checking them against a model's spaces."""

from __future__ import annotations

import contextlib
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, UsageError
from tf2rl_offpolicy._spaces import Array, Leaf, Leaves, Observations
from tf2rl_offpolicy.replay import _minari
from tf2rl_offpolicy.replay._csv import Place, read_csv
from tf2rl_offpolicy.replay._csv_header import Shapes
from tf2rl_offpolicy.state._archive import blaming
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.state._memory import memory_limit

_OPTIONAL = ("action_probability", "episode_start")
_OTHER_TABLES = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".mat", ".npy", ".pkl", ".gz", ".zip")


class Transitions(NamedTuple):
    observation: Leaves
    action: Array  # In model units.
    reward: Array
    next_observation: Leaves
    terminated: Array
    truncated: Array
    action_probability: Array | None = None  # The chance that the logging policy had of taking each action.
    # Whether a row begins an episode, and does not just follow one that was cut out.
    episode_start: Array | None = None

    def take(self, rows: Array) -> Transitions:
        def taken(field: Any) -> Any:
            if isinstance(field, tuple):
                return tuple(map(taken, field))
            return None if field is None else field[rows]

        return Transitions._make(map(taken, self))

    def checksum(self) -> int:
        columns = (
            *self.observation,
            self.action,
            self.reward,
            *self.next_observation,
            self.terminated,
            self.truncated,
        )
        return zlib.crc32(repr([zlib.crc32(np.ascontiguousarray(each).data) for each in columns]).encode())

    def previous_rows(self) -> Array:
        """The row before each in its episode, or −1. As in replay, a row must begin where that one ended."""
        goes_on = ~(self.terminated | self.truncated)[:-1]
        for before, after in zip(self.next_observation, self.observation, strict=True):
            goes_on &= (before[:-1] == after[1:]).all(tuple(range(1, after.ndim)))
        return np.append(-1, np.where(goes_on, np.arange(len(goes_on)), -1))


def read(source: Any, codec: Observations, actions: Actions) -> Transitions:
    """``source`` is a dict, an ``.npz`` or CSV file, or a Minari data set, its folder or its id."""
    if isinstance(source, Transitions):
        return source
    shapes = {
        **_shapes(codec, actions),
        **{f"next_{leaf.field}": leaf.shape for leaf in codec.leaves},
        **dict.fromkeys(("reward", "terminated", "truncated"), ()),
    }
    with _opened(source, shapes, codec, actions) as log:
        reward = log.arrays["reward"]
        log.refuse("reward", abs(reward) > np.finfo(np.float32).max, "is too large for float32")
        observation, next_observation = log.leaves("", codec), log.leaves("next_", codec)
        flags = log.flag("terminated"), log.flag("truncated")
        if (chances := log.arrays.get("action_probability")) is not None and not actions.box_size:
            log.refuse(
                "action_probability", (chances <= 0) | (chances > 1 + 1e-6), "is not above 0 and at most 1"
            )
        starts = log.flag("episode_start") if "episode_start" in log.arrays else None
        return Transitions(
            observation, log.actions(actions), reward, next_observation, *flags, chances, starts
        )


def read_decisions(source: Any, codec: Observations, actions: Actions) -> tuple[Leaves, Array]:
    """The observations and actions of ``source``, which needs no other fields."""
    with _opened(source, _shapes(codec, actions), codec, actions) as log:
        return log.leaves("", codec), log.actions(actions)


def _shapes(codec: Observations, actions: Actions) -> Shapes:
    return {
        **{leaf.field: leaf.shape for leaf in codec.leaves},
        **{part.name: part.leaf.shape for part in actions.parts},
    }


@contextlib.contextmanager
def _opened(source: Any, shapes: Shapes, codec: Observations, actions: Actions) -> Iterator[_Log]:
    """``source`` as a ``_Log``. Errors inside the block name the file."""
    require_source(source)
    if isinstance(source, Mapping):
        yield _Log(shapes, flatten(source, shapes))
    elif _minari.is_dataset(source):
        yield _Log(shapes, *_minari.read_dataset(source, codec, actions))
    else:
        path = find(source)
        with blaming(source):
            if path.is_dir():
                yield _Log(shapes, *_minari.read_dataset(_minari.open_folder(path), codec, actions))
            elif is_npz(path):
                yield _Log(shapes, read_npz(path))
            else:
                yield _Log(shapes, *read_csv(path, shapes, _OPTIONAL if "reward" in shapes else ()))


def require_source(source: Any) -> None:
    if not (isinstance(source, (Mapping, str, os.PathLike)) or _minari.is_dataset(source)):
        raise UsageError(
            "Logged data must be a dict of arrays, the path of a CSV or .npz file, a Minari data set, or what "
            f"read_log returns, but is a {type(source).__name__}."
        )


def find(source: str | os.PathLike[str]) -> Path:
    """The file or the Minari folder that ``source`` names."""
    path = local(source)
    if not path.exists() and _minari.is_id(path.as_posix()):
        path = _minari.folder_of(path.as_posix())
    if not path.is_file() and not path.is_dir():
        raise MissingFileError(f"There is no file {os.fspath(source)}.")
    return path


def is_npz(path: Path) -> bool:
    """Whether a file of transitions is that, and not CSV. Any other kind is refused."""
    if path.suffix.lower() in _OTHER_TABLES:
        raise UsageError(
            f"{path.suffix} files are not read. Save the log as CSV or .npz. A CSV or Parquet table with one row per "
            "time step is read by read_log, or on the command line with --columns."
        )
    return path.suffix.lower() == ".npz" or zipfile.is_zipfile(path)


def read_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    if not Path(path).is_file():
        raise MissingFileError(f"There is no file {os.fspath(path)}.")
    with blaming(path):
        with zipfile.ZipFile(path) as archive:
            size, limit = sum(member.file_size for member in archive.infolist()), memory_limit()
        if size > limit:
            raise FileFormatError(
                f"{os.fspath(path)} holds {size / 1e9:,.1f} GB, more than this machine's memory."
            )
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        except MemoryError:
            raise ValueError("an array claims to be larger than the file") from None


def flatten(fields: Mapping[Any, Any], wanted: Shapes, prefix: str = "") -> dict[str, Any]:
    """Nested fields under dotted names. A tuple is nested if the space is a Tuple there."""
    flat = {}
    for name, value in fields.items():
        key = f"{prefix}{name}"
        is_tuple_of_parts = isinstance(value, tuple) and any(each.startswith(f"{key}.0") for each in wanted)
        if is_tuple_of_parts:
            value = dict(enumerate(value))
        flat.update(flatten(value, wanted, f"{key}.") if isinstance(value, Mapping) else {key: value})
    return flat


def _by_index(name: str, row: int, part: int) -> str:
    return f"row {row} (counting from 0)"


class _Log:
    """The fields that ``shapes`` names, as finite numbers of those shapes and of one length."""

    def __init__(self, shapes: Shapes, fields: Mapping[str, Any], place: Place = _by_index) -> None:
        if missing := [name for name in shapes if name not in fields]:
            raise UsageError(
                f"The transitions lack {', '.join(missing)}. They have {', '.join(fields) or 'nothing'}."
            )
        if "reward" in shapes:
            shapes = {**shapes, **{name: () for name in _OPTIONAL if name in fields}}
        self.arrays = {name: _rows_of(name, fields[name], shape) for name, shape in shapes.items()}
        self._place = place
        if len({len(array) for array in self.arrays.values()}) > 1:
            lengths = ", ".join(f"{name} {len(array)}" for name, array in self.arrays.items())
            raise UsageError(f"Every field needs one entry per transition, but the lengths are: {lengths}.")
        for name, array in self.arrays.items():
            if array.dtype.kind == "f":
                self.refuse(name, ~np.isfinite(array), "is not finite")

    def refuse(self, name: str, bad: Array, problem: str) -> None:
        if bad.any():
            row, part = divmod(int(np.argmax(bad)), bad[0].size)
            value = self.arrays[name][row].flat[part]
            raise UsageError(f"{name} {problem} in {self._place(name, row, part)}: {value}.")

    def leaves(self, prefix: str, codec: Observations) -> Leaves:
        return tuple(self._leaf(prefix + leaf.field, leaf) for leaf in codec.leaves)

    def _leaf(self, name: str, leaf: Leaf) -> Array:
        array = self.arrays[name]
        with np.errstate(over="ignore", invalid="ignore"):
            converted = array.astype(leaf.dtype, copy=False)
        bad = ~np.isfinite(converted) if leaf.dtype.kind == "f" else converted != array
        if leaf.count is not None:
            bad |= (array < leaf.space.start) | (array >= leaf.space.start + leaf.count)
        elif isinstance(leaf.space, spaces.MultiBinary):
            bad |= (array < 0) | (array > 1)
        self.refuse(name, bad, f"does not fit {leaf.space}")
        if array.dtype == np.float64 and leaf.dtype.kind != "f":
            self.refuse(name, abs(array) >= 2**53, "has more digits than float64 keeps")
        return converted

    def flag(self, name: str) -> Array:
        array = self.arrays[name]
        self.refuse(name, (array != 0) & (array != 1), "is neither true nor false")
        return array != 0

    def actions(self, actions: Actions) -> Array:
        for part in actions.parts:
            values = self.arrays[part.name].reshape(-1, math.prod(part.leaf.shape))
            self.refuse(
                part.name, actions.outside(part, values), f"is outside the action space {part.leaf.space}"
            )
        return actions.from_env(actions.join([self.arrays[part.name] for part in actions.parts]))


def _rows_of(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError(f"The rows of {name} have different shapes.") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise UsageError(f"{name} must be an array of numbers, with one row per transition.")
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise UsageError(
            f"The rows of {name} have shape {array.shape[1:]}, which does not fit the model's {shape}."
        )
    return array.reshape(len(array), *shape)
