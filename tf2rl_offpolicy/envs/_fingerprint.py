"""The settings of an env as short texts by name, so that two runs can tell whether they have the same env.

They are the attributes of the env and its wrappers, the arguments that ``gym.make`` was given, and the user's own
code with the constants that it reads. An attribute that changes as the env is played is state, and no setting.
"""

from __future__ import annotations

import dis
import enum
import functools
import os
import sys
import tempfile
import time
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy.envs._attributes import saved_name
from tf2rl_offpolicy.envs._description import parameters_of
from tf2rl_offpolicy.envs._gymnasium_private import BOOKKEEPING_ATTRIBUTES

# Wrappers that change only what is shown or logged.
COSMETIC_WRAPPERS = {
    *("Monitor", "Recorder", "RecordEpisodeStatistics", "RecordVideo", "HumanRendering", "RenderCollection"),
    *("OrderEnforcing", "PassiveEnvChecker"),
}
# Attributes that are no settings: rendering, links to inner envs, and bookkeeping.
_SKIPPED = {
    *("render_mode", "metadata", "mujoco_renderer", "screen", "clock", "window", "viewer"),
    *("env", "envs", "venv", "spec", "_recorded", "_fingerprint", "processes", "parent_pipes", "env_fns"),
    *BOOKKEEPING_ATTRIBUTES,
}
# The fields of a MuJoCo model that users change. The rest is mostly meshes and names.
_MUJOCO_FIELDS = (
    *("opt.gravity", "opt.timestep", "opt.wind", "opt.density", "opt.viscosity", "body_mass", "body_inertia"),
    *("geom_size", "geom_friction", "dof_damping", "dof_armature"),
    *("jnt_range", "jnt_stiffness", "actuator_gear"),
)
# Packages whose code is not compared, because a checkpoint notes their versions.
_LIBRARIES = {"gymnasium", "gymnasium_robotics", "ale_py", "tf2rl_offpolicy", "numpy"}
_LIBRARIES |= sys.stdlib_module_names
_DEEPEST = 4
_MOST_PARTS = 200  # An object with more parts is one setting, instead of one for each part.
_LARGE = 4096  # A value with more items is read only once in a run.
_LONGEST_TEXT = 60
_DAY = 86_400


def _digest(data: Any, kind: str = "values") -> str:
    return f"<{kind} {zlib.crc32(data):08x}>"


def _is_users(thing: object) -> bool:
    """Whether a class or a function is the user's own, or from a package whose version is not noted."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] not in _LIBRARIES


def _text(value: Any, depth: int = 0) -> str:
    """A short text that is the same for equal values in every process. An opaque object gives its class's name."""
    if isinstance(value, (np.generic, enum.Enum)):
        value = value.item() if isinstance(value, np.generic) else value.name
    if isinstance(value, PurePath) or (isinstance(value, str) and value.startswith(os.sep)):
        path = PurePath(value)  # A project may be moved, and a temporary file has a new name each time.
        text = "<temporary>" if str(path.parent) == tempfile.gettempdir() else path.name
    elif value is None or isinstance(value, (bool, str, bytes, range, gym.Space)):
        text = repr(value)
    elif isinstance(value, (int, float)):
        # A clock reading or the process id. A small id, as in a container, may equal a real setting by chance.
        differs_by_process = (
            abs(value - time.time()) < _DAY if isinstance(value, float) else value == os.getpid() > 4096
        )
        text = "<of this process>" if differs_by_process else repr(value).removesuffix(".0")
    elif depth > _DEEPEST:
        text = "..."
    elif isinstance(value, Mapping):
        text = "{" + ", ".join(sorted(f"{_text(k)}: {_text(v, depth + 1)}" for k, v in value.items())) + "}"
    elif isinstance(value, (list, tuple, set, frozenset)):
        parts = [_text(each, depth + 1) for each in value]
        text = "[" + ", ".join(parts if isinstance(value, (list, tuple)) else sorted(parts)) + "]"
    elif hasattr(type(value), "__array__") and hasattr(value, "shape"):
        array = np.asarray(value)
        is_short = array.dtype.kind == "O" or array.size <= 16
        text = _text(array.tolist(), 1) if is_short else _digest(np.ascontiguousarray(array).view(np.uint8))
    elif isinstance(value, functools.partial):
        text = _text([value.func, value.args, value.keywords], depth + 1)
    elif isinstance(value, (types.FunctionType, types.MethodType)) and _is_users(value):
        text = _digest(
            repr([_instructions(value.__code__), _text(value.__defaults__, depth + 1)]).encode(), "code"
        )
    else:
        text = f"<{getattr(value, '__name__', type(value).__name__)}>"
    if len(text) <= _LONGEST_TEXT:
        return text
    return _digest(text.encode(errors="replace"), "code" if "<code" in text else "values")


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """``code``, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=4096)
def _instructions(code: types.CodeType) -> list[tuple[str, str]]:
    """The bytecode as pairs of operation and argument. Comments, docstrings and line numbers play no part."""
    steps = (step for each in _codes(code) for step in dis.get_instructions(each))
    return [
        (step.opname, "" if step.opcode in dis.hasjrel else _text(step.argval))
        for step in steps
        if step.opname not in ("NOP", "EXTENDED_ARG")
    ]


def _names_used(function: types.FunctionType, *opnames: str) -> set[str]:
    return {name.strip("'") for opname, name in _instructions(function.__code__) if opname in opnames}


def _members(cls: type) -> dict[str, Any]:
    """The methods and class attributes that ``cls`` has from the user's own classes. Overridden ones count too."""
    members = {}
    for base in filter(_is_users, cls.__mro__):
        for name, member in vars(base).items():
            member = getattr(member, "fget", None) or getattr(member, "__func__", member)
            is_builtin = name.startswith(("__", "_abc_", "_is_protocol")) and not isinstance(
                member, types.FunctionType
            )
            if not is_builtin and name not in ("render", "close", "__repr__", *_SKIPPED):
                members[f"{base.__name__}.{name}"] = member
    return members


def _parts(value: Any) -> Mapping[str, Any] | None:
    """The named parts of a value that is to be compared part by part."""
    if type(value).__name__ == "MjModel":
        return {name: functools.reduce(getattr, name.split("."), value) for name in _MUJOCO_FIELDS}
    if isinstance(value, Mapping):
        return value if len(value) <= _MOST_PARTS and all(isinstance(key, str) for key in value) else None
    is_record = isinstance(value, (types.SimpleNamespace, gym.Env)) or type(value).__name__ == "Namespace"
    is_opaque = callable(value) or isinstance(value, enum.Enum) or hasattr(type(value), "__array__")
    if (is_record or _is_users(type(value))) and not is_opaque and hasattr(value, "__dict__"):
        return vars(value) if len(vars(value)) <= _MOST_PARTS else None
    return None


def _leaves(name: str, value: Any, seen: set[int], depth: int = 0) -> Iterator[tuple[str, Any]]:
    """All that ``value`` consists of or depends on, by name. Classes and globals are named ``code.*``."""
    parts = _parts(value) if depth < _DEEPEST else None
    is_code = isinstance(value, (type, types.FunctionType)) and _is_users(value)
    if parts is None:
        yield name, value
    if (parts is None and not is_code) or id(value) in seen:
        return
    seen.add(id(value))
    if parts is not None:
        for key, part in list(parts.items()):
            if key not in _SKIPPED:
                yield from _leaves(f"{name}.{key}", part, seen, depth + 1)
        if _is_users(type(value)):
            yield from _leaves(f"{name}.class", type(value), seen)
    elif isinstance(value, type):
        for key, member in _members(value).items():
            # A function that was patched in, as by a profiler, gets another name, and is not compared with the method.
            is_patch = isinstance(member, types.FunctionType) and not member.__qualname__.endswith(key)
            yield from _leaves(f"code.{key}{' (patched)' if is_patch else ''}", member, seen)
    else:
        yield from _variables_read_by(name, value, seen)


def _variables_read_by(name: str, function: types.FunctionType, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The variables of enclosing functions and of its module that ``function`` reads."""
    for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if key != "__class__" and cell != types.CellType():
            yield from _leaves(f"{name}.{key}", cell.cell_contents, seen, _DEEPEST - 1)
    for key in sorted(_names_used(function, "LOAD_GLOBAL") & function.__globals__.keys()):
        value = function.__globals__[key]
        package = str(getattr(value, "__module__", function.__module__)).partition(".")[0]
        if package == function.__module__.partition(".")[0] or not callable(value):
            yield from _leaves(f"code.{key}", value, seen, _DEEPEST - 2)


def _assigned_in_play(layer: object) -> set[str]:
    """The attributes that ``step`` and ``reset``, or the methods which they call, assign to."""
    assigned: set[str] = set()
    called, waiting = set(), ["step", "step_wait", "reset"]
    while waiting:
        called.add(name := waiting.pop())
        for base in type(layer).__mro__:
            if isinstance(method := vars(base).get(name), types.FunctionType):
                assigned |= _names_used(method, "STORE_ATTR")
                waiting += _names_used(method, "LOAD_ATTR", "LOAD_METHOD") - called - {"__init__"}
    return assigned - {spelling for name in parameters_of(layer) for spelling in (name, f"_{name}")}


class Fingerprint:
    """Follows the settings of ``layers``: an env's wrappers from the outside in, and last the env itself."""

    def __init__(self, layers: Sequence[Any]) -> None:
        *wrappers, self._core = layers
        self._layers = {"": self._core}  # By the prefix of their settings' names.
        for wrapper in reversed(wrappers):
            if (name := saved_name(wrapper)) not in COSMETIC_WRAPPERS:
                self._layers[f"{name}{len(self._layers) if f'{name}.' in self._layers else ''}."] = wrapper
        self._taken: dict[str, str] = {}
        self._large: dict[int, tuple[Any, str]] = {}  # By id: a large value and its text.
        # The names that have turned out to be state. Each stands for its parts too.
        self._state = {
            prefix + name for prefix, each in self._layers.items() for name in _assigned_in_play(each)
        }

    def take(self, prefix: str) -> dict[str, str]:
        """The present settings, named ``prefix.name``. Later values are compared with these."""
        self._large = {}
        self._taken = self._texts()
        return {f"{prefix}.{name}": text for name, text in self._taken.items()}

    def state_names(self, prefix: str) -> list[str]:
        """The names, as ``take`` gives them, that have turned out to be state."""
        self.note_changes()
        return [f"{prefix}.{name}" for name in sorted(self._state)]

    def note_changes(self) -> None:
        """Note what has changed since ``take`` as state."""
        texts = self._texts()
        self._state |= {name for name, text in self._taken.items() if texts.get(name) != text}

    def note_reported(self, names: Iterable[Any]) -> None:
        """Note as state the attributes that are named like the keys of the env's ``get_state``."""
        own = {str(name) for name in names} - set(parameters_of(self._core))
        self._state |= {spelling for name in own for spelling in (name, f"_{name}")}

    def _texts(self) -> dict[str, str]:
        seen = set(map(id, self._layers.values()))
        leaves = [("wrappers", [saved_name(each) for each in self._layers.values()][1:])]
        if spec := getattr(self._core, "spec", None):
            leaves += _leaves("kwargs", spec.kwargs, seen)
        for prefix, layer in self._layers.items():
            for key, value in list(vars(layer).items()):
                if key not in _SKIPPED and prefix + key not in self._state:
                    leaves += _leaves(prefix + key, value, seen)
            leaves += _leaves(f"{prefix}class", type(layer), seen)
            leaves.append((f"code.{prefix}methods", sorted(_members(type(layer)))))
        texts = {name: self._text_of(value) for name, value in leaves if name not in self._state}
        texts["wrappers"] = " in ".join(leaves[0][1]) or "none"
        return texts

    def _text_of(self, value: Any) -> str:
        size = len(value) if isinstance(value, (list, tuple, dict, set)) else getattr(type(value), "size", 0)
        if (size if isinstance(size, int) else np.size(value) if hasattr(value, "shape") else 0) <= _LARGE:
            return _text(value)
        if id(value) not in self._large:
            self._large[id(value)] = value, _text(value)
        return self._large[id(value)][1]


def code_in(name: str, value: Any) -> dict[str, str]:
    """A text for each of the user's own functions in ``value``, which may be a dict, or an object of their class."""
    leaves = _leaves(name, value, set(), _DEEPEST - 2)
    return {
        key: _text(each) for key, each in leaves if isinstance(each, types.FunctionType) and _is_users(each)
    }


def env_name(index: int) -> str:
    """The prefix for the settings of one env of a vector env."""
    return f"env[{index}]" if index else "env"


def is_under(name: str, groups: Iterable[str]) -> bool:
    """Whether ``name`` is one of ``groups``, or a part of one."""
    return any(name == group or name.startswith((f"{group}.", f"{group}[")) for group in groups)
