"""The state of a wrapper that does not report any: those of its plain attributes that change.

Attributes that never change are settings. They are left out, so that a checkpoint does not undo a change that
the user made to them between runs.
"""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import os
import random
import types
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._spaces import Observations
from tf2rl_offpolicy.state._tree import ARRAY_KINDS, State

_MOST_ITEMS = 4096
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": collections.deque}
_NOT_STATE = (gym.Space, gym.Env, gym.vector.VectorEnv, types.ModuleType, os.PathLike, np.dtype, Observations)
# Where an episode stands is never a setting, even if it has not changed since the recording began.
_EPISODE = ("_has_reset", "_elapsed_steps", "_running", "_return", "_length")


class _Opaque(Exception):
    pass


def reports_state(thing: Any) -> bool:
    """Whether it has ``get_state()`` and ``set_state(state)``. MuJoCo's ``set_state(qpos, qvel)`` is no such thing."""
    cls: Any = type(thing)
    return _can_call(cls, "get_state", 1) and _can_call(cls, "set_state", 2)


@functools.lru_cache(maxsize=1024)
def _can_call(cls: type, method: str, arguments: int) -> bool:
    try:
        inspect.signature(getattr(cls, method, None)).bind(*range(arguments))  # type: ignore[arg-type]
    except TypeError:
        return False
    except ValueError:  # It is written in C, and has no signature.
        pass
    return True


def _reported(thing: Any) -> Any:
    """The state of ``thing``, safe from later changes. Ours are safe as they come, and may be long."""
    state = thing.get_state()
    return state if type(thing).__module__.startswith("tf2rl_offpolicy.") else copy.deepcopy(state)


def _freeze(value: Any, depth: int = 0) -> Any:
    """A copy of ``value`` that can go into a state tree."""
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in ARRAY_KINDS:
        return value.copy()
    if isinstance(value, np.random.Generator):
        return {"generator": value.bit_generator.state}
    if isinstance(value, random.Random):
        return {"random": value.getstate()}
    if reports_state(value):  # np.random.RandomState is among these.
        return {"object": _reported(value)}
    if depth < 6:
        if type(value) in _SEQUENCES.values() and len(value) <= _MOST_ITEMS:
            return {type(value).__name__: [_freeze(item, depth + 1) for item in value]}
        if (
            isinstance(value, dict)
            and len(value) <= _MOST_ITEMS
            and all(isinstance(k, (str, int)) for k in value)
        ):
            return {"dict": {key: _freeze(item, depth + 1) for key, item in value.items()}}
        if isinstance(value, gym.wrappers.utils.RunningMeanStd):
            return {"fields": _freeze(vars(value), depth + 1)}
    raise _Opaque


def _thaw(frozen: Any, current: Any) -> Any:
    """The value that was frozen. Objects are restored in place, since others may hold them."""
    if not isinstance(frozen, dict):
        return frozen.copy() if isinstance(frozen, np.ndarray) else frozen
    ((kind, content),) = frozen.items()
    if kind in _SEQUENCES:
        old = list(current) if type(current) in _SEQUENCES.values() else []
        items = [_thaw(item, old[i] if i < len(old) else None) for i, item in enumerate(content)]
        if kind == "deque":
            return collections.deque(items, getattr(current, "maxlen", None))
        if kind == "list" and isinstance(current, list):
            current[:] = items
            return current
        return _SEQUENCES[kind](items)
    if kind == "dict":
        current = current if isinstance(current, dict) else {}  # In place, so a defaultdict stays one.
        pairs = [(key, _thaw(item, current.get(key))) for key, item in content.items()]
        current.clear()
        for key, item in pairs:
            current[key] = item
        return current
    if kind == "generator":
        current = current if isinstance(current, np.random.Generator) else np.random.default_rng()
        current.bit_generator.state = content
    elif kind == "random":
        current = current or random.Random()
        current.setstate(content)
    elif kind == "object":
        current.set_state(copy.deepcopy(content))
    else:
        _thaw(content, vars(current))
    return current


def equal(one: Any, other: Any) -> bool:
    """Whether two trees of plain values and arrays are the same."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(equal(one[key], other[key]) for key in one)
    if isinstance(one, (list, tuple)) and isinstance(other, (list, tuple)):
        return len(one) == len(other) and all(map(equal, one, other))
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    return bool(one == other)


class Attributes:
    """``get_state`` and ``set_state`` on behalf of ``owner``. Its own are used if it has them."""

    def __init__(self, owner: Any, *, ask_owner: bool = True, skip: tuple[str, ...] = ()) -> None:
        self._owner, self._skip = owner, skip
        self._ask_owner = ask_owner and reports_state(owner)
        self._trusted = type(owner).__module__.startswith(("gymnasium.", "tf2rl_offpolicy."))
        self._moving: set[str] = set(_EPISODE if self._trusted else ())
        self._first: State = {}
        self.problem: str | None = None
        self.start()

    def start(self) -> None:
        """Take the present values as the ones to compare with."""
        if not self._ask_owner:
            kept = {name: value for name, value in self._first.items() if name in self._moving}
            self._first = {**self._capture(), **kept}

    def _capture(self) -> State:
        values, self.problem = {}, None
        for name, value in vars(self._owner).items():
            if name in self._skip or isinstance(value, _NOT_STATE):
                continue
            if callable(value) and not reports_state(value):
                continue
            try:
                values[name] = _freeze(value)
            except _Opaque:
                if not self._trusted and name not in ("_cached_spec", "_saved_kwargs", "_metadata"):
                    owner = type(self._owner).__name__
                    self.problem = f"{owner}.{name} cannot be saved; give {owner} get_state and set_state"
            else:
                if reports_state(value):
                    self._moving.add(name)
        return values

    def get_state(self) -> State:
        if self._ask_owner:
            return {"own": _reported(self._owner)}
        values = self._capture()
        self._moving.update(
            name
            for name, value in values.items()
            if name not in self._moving and (name not in self._first or not equal(value, self._first[name]))
        )
        return {"attributes": {name: value for name, value in values.items() if name in self._moving}}

    def set_state(self, state: State) -> None:
        if self._ask_owner:
            self._owner.set_state(copy.deepcopy(state["own"]))
            return
        fields = vars(self._owner)
        # What had not yet moved when the state was taken goes back to where it began.
        unmoved = {name: value for name, value in self._first.items() if name in self._moving}
        for name, frozen in {**unmoved, **state["attributes"]}.items():
            fields[name] = _thaw(frozen, fields.get(name))
            self._moving.add(name)
