"""Saving and restoring the state of one wrapper.

Our own wrappers declare their state, under keys that are part of the checkpoint format: see ``saved_as``. Any
other wrapper, and a user's subclass of ours, is asked by ``get_state`` if it has that method. Otherwise its state
is those of its plain attributes that change. Attributes that never change are settings, and are left out so that
a checkpoint does not undo a change that the user made to them between runs.
"""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import os
import random
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import FileFormatError
from tf2rl_offpolicy._spaces import Observations
from tf2rl_offpolicy.envs._gymnasium_private import DESCRIPTIVE_ATTRIBUTES, EPISODE_ATTRIBUTES
from tf2rl_offpolicy.state._env_migrations import upgrade_wrapper_1
from tf2rl_offpolicy.state._tree import ARRAY_KINDS, State

_MOST_ITEMS = 4096
_DEEPEST = 6
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "deque": collections.deque}
_NOT_STATE = (gym.Space, gym.Env, gym.vector.VectorEnv, types.ModuleType, os.PathLike, np.dtype, Observations)

_Class = TypeVar("_Class", bound=type)


class _Format(NamedTuple):
    name: str
    state: Mapping[str, str]
    settings: Mapping[str, str]


_FORMATS: dict[type, _Format] = {object: _Format("", {}, {})}


def saved_as(
    name: str, state: Mapping[str, str] = {}, settings: Mapping[str, str] = {}
) -> Callable[[_Class], _Class]:
    """Declare how a checkpoint holds one of our classes. Changing ``name`` or a key takes a migration.

    ``state`` and ``settings`` map keys in the file to attributes. State is always saved, and a setting only once
    it has changed during the run. A setting that is a public attribute needs no entry, since its name is stable.
    """

    def declare(cls: _Class) -> _Class:
        _FORMATS[cls] = _Format(name, state, settings)
        return cls

    return declare


def saved_name(layer: object) -> str:
    """The name of an env or a wrapper in a checkpoint: the declared one, or else that of its class."""
    cls = type(layer)
    return _FORMATS[cls].name if cls in _FORMATS else cls.__name__


class _CannotSave(Exception):
    pass


def reports_state(thing: object) -> bool:
    """Whether ``thing`` has ``get_state()`` and ``set_state(state)``. MuJoCo's ``set_state(qpos, qvel)`` is not it."""
    cls: Any = type(thing)
    return _can_call(cls, "get_state", 1) and _can_call(cls, "set_state", 2)


@functools.lru_cache(maxsize=1024)
def _can_call(cls: type, method: str, arguments: int) -> bool:
    try:
        inspect.signature(getattr(cls, method, None)).bind(*range(arguments))  # type: ignore[arg-type]
    except TypeError:
        return False
    except ValueError:  # A method that is written in C has no signature.
        pass
    return True


def _reported_state(thing: Any) -> Any:
    """The state of ``thing``, safe from later changes. Our own classes' states need no copy, and may be large."""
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
        return {"object": _reported_state(value)}
    if depth < _DEEPEST:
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
    raise _CannotSave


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


class WrapperState:
    """``get_state`` and ``set_state`` on behalf of ``wrapper``, less its attributes in ``skip``.

    The saved form has ``state``, with what our class declares, and either ``own``, from the wrapper's ``get_state``,
    or ``attributes``. ``problem`` names an attribute that cannot be saved, if there is one.
    """

    def __init__(self, wrapper: Any, skip: tuple[str, ...] = ()) -> None:
        self._wrapper, self._skip = wrapper, skip
        self._format = next(_FORMATS[cls] for cls in type(wrapper).__mro__ if cls in _FORMATS)
        self._declared = {**self._format.state, **self._format.settings}
        self._reports_state = reports_state(wrapper)
        # Gymnasium's wrappers and ours are known to keep no state in attributes that cannot be saved.
        self._trusted = type(wrapper).__module__.startswith(("gymnasium.", "tf2rl_offpolicy."))
        # The attributes to save: those known to be state from the start, and those seen to change.
        self._saved_names = {*self._format.state.values(), *(EPISODE_ATTRIBUTES if self._trusted else ())}
        self._initial: State = {}
        self.problem: str | None = None
        self.start()

    def start(self) -> None:
        """Take the present values of the settings as the ones to compare with."""
        self._initial = {**self._capture(), **self._to_save(self._initial)}

    def _to_save(self, values: State) -> State:
        return {name: value for name, value in values.items() if name in self._saved_names}

    def _capture(self) -> State:
        """Frozen copies of the attributes that may be state."""
        values, self.problem = {}, None
        for name, value in vars(self._wrapper).items():
            if self._reports_state and name not in self._declared.values():
                continue
            if name in self._skip or isinstance(value, _NOT_STATE):
                continue
            if reports_state(value):
                self._saved_names.add(name)
            elif callable(value):
                continue
            try:
                values[name] = _freeze(value)
            except _CannotSave:
                if not (self._trusted or self._reports_state or name in DESCRIPTIVE_ATTRIBUTES):
                    owner = type(self._wrapper).__name__
                    self.problem = f"{owner}.{name} cannot be saved; give {owner} get_state and set_state"
        return values

    def get_state(self) -> State:
        values = self._capture()
        for name in values.keys() - self._saved_names:
            if name not in self._initial or not equal(values[name], self._initial[name]):
                self._saved_names.add(name)
        values = self._to_save(values)
        state = {key: values.pop(name) for key, name in self._declared.items() if name in values}
        if self._reports_state:
            return {"state": state, "own": _reported_state(self._wrapper)}
        return {"state": state, "attributes": values}

    def set_state(self, saved: State) -> None:
        if saved["state"] is None:
            upgrade_wrapper_1(saved, self._format.name)
        unclaimed = sorted(saved["state"].keys() - self._declared.keys())
        if self._reports_state != ("own" in saved):  # The wrapper has gained or lost its `get_state`.
            unclaimed.append("what get_state returned" if "own" in saved else "its attributes")
        if unclaimed:
            raise FileFormatError(
                f"The checkpoint has state that {type(self._wrapper).__name__} does not take: "
                f"{', '.join(unclaimed)}. Resume with the wrapper's code as it was, or start anew in another folder."
            )
        values = {
            **self._to_save(self._initial),  # An attribute that changed only after the save goes back too.
            **{self._declared[key]: frozen for key, frozen in saved["state"].items()},
            **saved.get("attributes", {}),
        }
        fields = vars(self._wrapper)
        for name, frozen in values.items():
            fields[name] = _thaw(frozen, fields.get(name))
        self._saved_names.update(values)
        if self._reports_state:
            self._wrapper.set_state(copy.deepcopy(saved["own"]))


def holds_state(saved: State) -> bool:
    """Whether a result of ``WrapperState.get_state`` has anything to restore."""
    return bool("own" in saved or saved["state"] or saved["attributes"])
