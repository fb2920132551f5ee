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

from tf2rl_offpolicy.envs._description import parameters_of

# Wrappers and attributes that change only what is shown or logged.
_COSMETIC_WRAPPERS = {
    *("Monitor", "Recorder", "RecordEpisodeStatistics", "RecordVideo", "HumanRendering", "RenderCollection"),
    *("OrderEnforcing", "PassiveEnvChecker"),
}
_SKIPPED = {
    *("render_mode", "metadata", "_metadata", "mujoco_renderer", "screen", "clock", "window", "viewer"),
    *("env", "envs", "venv", "spec", "_cached_spec", "_ezpickle_args", "_np_random", "_np_random_seed"),
    *("_recorded", "_fingerprint", "processes", "parent_pipes", "env_fns"),
}
# What a MuJoCo model's users change. The rest is mostly meshes and names.
_MUJOCO_FIELDS = (
    *("opt.gravity", "opt.timestep", "opt.wind", "opt.density", "opt.viscosity", "body_mass", "body_inertia"),
    *(
        "geom_size",
        "geom_friction",
        "dof_damping",
        "dof_armature",
        "jnt_range",
        "jnt_stiffness",
        "actuator_gear",
    ),
)
# Their code changes only with their version, which a checkpoint notes.
_LIBRARIES = {
    "gymnasium",
    "gymnasium_robotics",
    "ale_py",
    "tf2rl_offpolicy",
    "numpy",
    *sys.stdlib_module_names,
}
_DEEPEST = 4
_MOST_PARTS = 200  # An object with more is one setting, instead of one for each part.
_LARGE = 4096  # Items from which a value is read only once in a run.
_LONGEST_TEXT = 60
_DAY = 86_400


def _digest(data: Any, kind: str = "values") -> str:
    return f"<{kind} {zlib.crc32(data):08x}>"


def _is_users(thing: Any) -> bool:
    """Whether a class or a function is the user's own, or from a package whose version is not noted."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] not in _LIBRARIES


def _text(value: Any, depth: int = 0) -> str:
    """The same in every process for equal values. Of an object that cannot be looked into, it is the class."""
    if isinstance(value, (np.generic, enum.Enum)):
        value = value.item() if isinstance(value, np.generic) else value.name
    if isinstance(value, PurePath) or (isinstance(value, str) and value.startswith(os.sep)):
        path = PurePath(value)  # A project may be moved, and a temporary file has a new name each time.
        text = "<temporary>" if str(path.parent) == tempfile.gettempdir() else path.name
    elif value is None or isinstance(value, (bool, str, bytes, range, gym.Space)):
        text = repr(value)
    elif isinstance(value, (int, float)):
        is_of_process = (
            abs(value - time.time()) < _DAY if isinstance(value, float) else value == os.getpid() > 4096
        )
        text = "<of this process>" if is_of_process else repr(value).removesuffix(".0")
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
    return (
        text
        if len(text) <= _LONGEST_TEXT
        else _digest(text.encode(errors="replace"), "code" if "<code" in text else "values")
    )


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """``code``, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


@functools.lru_cache(maxsize=4096)
def _instructions(code: types.CodeType) -> list[tuple[str, str]]:
    """What a function does. Comments, docstrings and line numbers play no part."""
    steps = (step for each in _codes(code) for step in dis.get_instructions(each))
    return [
        (step.opname, "" if step.opcode in dis.hasjrel else _text(step.argval))
        for step in steps
        if step.opname not in ("NOP", "EXTENDED_ARG")
    ]


def _names_used(function: Any, *opnames: str) -> set[str]:
    return {name.strip("'") for opname, name in _instructions(function.__code__) if opname in opnames}


def _members(cls: type) -> dict[str, Any]:
    """The methods and class attributes that ``cls`` has from the user's own classes. Overridden ones count too."""
    members = {}
    for base in filter(_is_users, cls.__mro__):
        for name, member in vars(base).items():
            member = getattr(member, "fget", None) or getattr(member, "__func__", member)
            is_pythons = name.startswith(("__", "_abc_", "_is_protocol")) and not isinstance(
                member, types.FunctionType
            )
            if not is_pythons and name not in ("render", "close", "__repr__", *_SKIPPED):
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
    """All that ``value`` consists of or depends on, by name. Code goes by its own name, wherever it is used."""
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
        yield from _leaves(f"{name}.class", type(value), seen) if _is_users(type(value)) else ()
    elif isinstance(value, type):
        for key, member in _members(value).items():
            # A function from elsewhere has been patched in, as by a profiler. It is compared only with its like.
            is_patch = isinstance(member, types.FunctionType) and not member.__qualname__.endswith(key)
            yield from _leaves(f"code.{key}{' (patched)' if is_patch else ''}", member, seen)
    else:
        yield from _read_by(name, value, seen)


def _read_by(name: str, function: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The variables of enclosing functions and of its module that ``function`` reads."""
    for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if key != "__class__" and cell != types.CellType():
            yield from _leaves(f"{name}.{key}", cell.cell_contents, seen, _DEEPEST - 1)
    for key in sorted(_names_used(function, "LOAD_GLOBAL") & function.__globals__.keys()):
        value = function.__globals__[key]
        package = str(getattr(value, "__module__", function.__module__)).partition(".")[0]
        if package == function.__module__.partition(".")[0] or not callable(value):
            yield from _leaves(f"code.{key}", value, seen, _DEEPEST - 2)


def _assigned_in_play(layer: Any) -> set[str]:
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
        self._layers = {"": self._core}
        for wrapper in reversed(wrappers):
            if (name := type(wrapper).__name__) not in _COSMETIC_WRAPPERS:
                self._layers[f"{name}{len(self._layers) if f'{name}.' in self._layers else ''}."] = wrapper
        self._first: dict[str, str] = {}
        self._large: dict[int, tuple[Any, str]] = {}  # By id: a large value and its text.
        # The names that have turned out to be state. Each stands for its parts too.
        self.state = {
            prefix + name for prefix, each in self._layers.items() for name in _assigned_in_play(each)
        }

    def take(self) -> dict[str, str]:
        """The settings as they are now. ``look`` compares with these."""
        self._large = {}
        self._first = self._texts()
        return dict(self._first)

    def look(self) -> None:
        """Note what has changed since ``take`` as state."""
        texts = self._texts()
        self.state |= {name for name, text in self._first.items() if texts.get(name) != text}

    def reports(self, names: Iterable[Any]) -> None:
        """The env's ``get_state`` has these keys, so the attributes of those names are state."""
        own = {str(name) for name in names} - set(parameters_of(self._core))
        self.state |= {spelling for name in own for spelling in (name, f"_{name}")}

    def _texts(self) -> dict[str, str]:
        seen = set(map(id, self._layers.values()))
        leaves = [("wrappers", [type(each).__name__ for each in self._layers.values()][1:])]
        if spec := getattr(self._core, "spec", None):
            leaves += _leaves("kwargs", spec.kwargs, seen)
        for prefix, layer in self._layers.items():
            for key, value in list(vars(layer).items()):
                if key not in _SKIPPED and prefix + key not in self.state:
                    leaves += _leaves(prefix + key, value, seen)
            leaves += _leaves(f"{prefix}class", type(layer), seen)
            leaves.append((f"code.{prefix}methods", sorted(_members(type(layer)))))
        texts = {name: self._text_of(value) for name, value in leaves if name not in self.state}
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


def named(prefix: str, names: Mapping[str, str]) -> dict[str, str]:
    return {f"{prefix}.{name}": text for name, text in names.items()}


def env_name(index: int) -> str:
    """What the settings of one env of a vector env go under."""
    return f"env[{index}]" if index else "env"


def is_under(name: str, groups: Iterable[str]) -> bool:
    """Whether ``name`` is one of ``groups``, or a part of one."""
    return any(name == group or name.startswith((f"{group}.", f"{group}[")) for group in groups)
