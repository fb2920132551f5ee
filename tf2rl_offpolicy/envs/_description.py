"""What an env is, as plain values: its name, and its wrappers with their arguments."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy.envs._gymnasium_private import ARGUMENTS
from tf2rl_offpolicy.envs._wrapper_statistics import NORMALIZERS, clip_of

# Wrappers that change no observation, action or reward.
HARMLESS_WRAPPERS = {
    *("Monitor", "VecMonitor", "Recorder", "RecordEpisodeStatistics", "VecVideoRecorder", "VecCheckNan"),
    *("OrderEnforcing", "PassiveEnvChecker", "TimeLimit"),
}
_LONGEST_LIST = 1024
_ABSENT = object()


class Wrapper(NamedTuple):
    name: str
    arguments: dict[str, Any]  # As JSON, with functions and classes by name.
    normalizes: bool = False  # Whether it is a `NormalizeObservation`, or clips the result of one.


def as_json(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)) and value.size <= _LONGEST_LIST:
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_json(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_json(each) for each in value]
    if isinstance(value, (float, np.dtype, gym.Space)):
        return value if isinstance(value, float) and math.isfinite(value) else str(value)
    if value is None or isinstance(value, (bool, int, str)):
        return json.loads(json.dumps(value))  # A subclass, such as an enum, becomes a plain value.
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"


def arguments_of(wrapper: object) -> dict[str, Any]:
    """The constructor's arguments as JSON: from Gymnasium's record, or else from attributes of the same names."""
    fields = vars(wrapper)
    if fields.get(ARGUMENTS) is not None and type(wrapper).__module__.startswith("gymnasium."):
        return as_json(fields[ARGUMENTS])
    found = {name: fields.get(name, fields.get(f"_{name}", _ABSENT)) for name in parameters_of(wrapper)}
    left_out = (_ABSENT, wrapper, fields.get("env", _ABSENT), fields.get("venv", _ABSENT))
    own = {name: value for name, value in found.items() if not any(value is each for each in left_out)}
    return as_json({**(fields.get(ARGUMENTS) or {}), **own})


def parameters_of(thing: object) -> list[str]:
    """The names of the arguments that the constructors of ``thing``'s class and its bases take."""
    codes = (getattr(vars(each).get("__init__"), "__code__", None) for each in type(thing).__mro__)
    return [
        name
        for code in codes
        if code
        for name in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    ]


def describe(layers: list[Any]) -> tuple[str | None, list[Wrapper]]:
    """The id or class of the last of ``layers``, and the others, which are its wrappers from the outside in."""
    *wrappers, core = layers
    normalizer_at = next(
        (number for number, each in enumerate(wrappers) if isinstance(each, NORMALIZERS)), -1
    )
    described = [
        Wrapper(
            type(each).__name__,
            arguments_of(each),
            number == normalizer_at or (number < normalizer_at and bool(clip_of(each))),
        )
        for number, each in enumerate(wrappers)
    ]
    return core.spec.id if core.spec else type(core).__name__, described
