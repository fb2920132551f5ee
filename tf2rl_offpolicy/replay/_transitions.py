"""Logged transitions: reading them, and checking them against a model's spaces."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, UsageError
from tf2rl_offpolicy._spaces import Actions, Array, Leaf, Leaves, Observations
from tf2rl_offpolicy.state._archive import blaming
from tf2rl_offpolicy.state._memory import memory_limit


class Transitions(NamedTuple):
    observation: Leaves
    action: Array  # In model units.
    reward: Array
    next_observation: Leaves
    terminated: Array
    truncated: Array


def read_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    if not Path(path).is_file():
        raise MissingFileError(f"There is no file {os.fspath(path)}.")
    with blaming(path):
        with zipfile.ZipFile(path) as archive:
            size, limit = sum(member.file_size for member in archive.infolist()), memory_limit()
        if limit is not None and size > limit:
            raise FileFormatError(
                f"{os.fspath(path)} holds {size / 1e9:,.1f} GB, more than this machine's memory."
            )
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
        except MemoryError:
            raise ValueError("an array claims to be larger than the file") from None


def read(
    source: str | os.PathLike[str] | Mapping[str, Any], codec: Observations, actions: Actions
) -> Transitions:
    if isinstance(source, Mapping):
        return _check(_flatten(source), codec, actions)
    arrays = read_npz(source)
    with blaming(source):
        return _check(arrays, codec, actions)


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in fields.items():
        flat.update(
            _flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
        )
    return flat


def _check(fields: Mapping[str, Any], codec: Observations, actions: Actions) -> Transitions:
    observed = [prefix + leaf.field for prefix in ("", "next_") for leaf in codec.leaves]
    needed = [*observed, "action", "reward", "terminated", "truncated"]
    if missing := [name for name in needed if name not in fields]:
        raise UsageError(
            f"The transitions lack {', '.join(missing)}. They have {', '.join(fields) or 'nothing'}."
        )
    arrays = {name: _numbers(name, fields[name]) for name in needed}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} {len(array)}" for name, array in arrays.items())
        raise UsageError(f"Every field needs one entry per transition, but the lengths are: {lengths}.")

    first, second = (
        tuple(check_leaf(prefix + leaf.field, arrays[prefix + leaf.field], leaf) for leaf in codec.leaves)
        for prefix in ("", "next_")
    )
    flags = [_rows_of(name, arrays[name], ()) for name in ("terminated", "truncated")]
    for name, flag in zip(("terminated", "truncated"), flags, strict=True):
        _refuse_rows(name, flag, (flag != 0) & (flag != 1), "is neither true nor false")
    action = actions.from_env(_rows_of("action", arrays["action"], actions.space.shape))
    reward = _rows_of("reward", arrays["reward"], ())
    _refuse_rows("reward", reward, abs(reward) > np.finfo(np.float32).max, "is too large for float32")
    return Transitions(first, action, reward, second, flags[0] != 0, flags[1] != 0)


def _numbers(name: str, values: Any) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError(f"The rows of {name} have different shapes.") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise UsageError(f"{name} must be an array of numbers, with one row per transition.")
    _refuse_rows(name, array, ~np.isfinite(array), "is not finite")
    return array


def _rows_of(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise UsageError(f"The rows of {name} have shape {array.shape[1:]}, but the model needs {shape}.")
    return array.reshape(len(array), *shape)


def check_leaf(name: str, values: Any, leaf: Leaf) -> Array:
    """Logged values of one leaf, in its shape and dtype."""
    array = _rows_of(name, _numbers(name, values), leaf.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(leaf.dtype, copy=False)
    bad = ~np.isfinite(converted) if leaf.dtype.kind == "f" else converted != array
    if hasattr(leaf.space, "start"):
        count = leaf.space.nvec if hasattr(leaf.space, "nvec") else leaf.space.n
        bad |= (array < leaf.space.start) | (array >= leaf.space.start + count)
    _refuse_rows(name, array, bad, f"does not fit {leaf.space}")
    return converted


def _refuse_rows(name: str, array: Array, bad: Array, problem: str) -> None:
    if bad.any():
        index = np.unravel_index(np.argmax(bad), bad.shape)
        raise UsageError(f"{name} {problem} in row {index[0]} (counting from 0): {array[index]}.")
