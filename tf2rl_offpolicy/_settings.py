"""Settings as frozen dataclasses whose fields carry their own check and description.

A check takes the value and returns it in normal form (``1e6`` becomes ``1000000``), or raises
``Expected`` with what it wanted. ``checked`` turns that into a message that names the setting.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np

from tf2rl_offpolicy._errors import UnknownSettingError, UsageError, suggest

Check = Callable[[Any], Any]

_RUN_LENGTH = re.compile(
    r"((n|num|total|max|train|training)_?)?(time_?steps|env_steps)|((num|total|max|train)_)?steps"
)


class Expected(Exception):
    """What a check wanted, as the end of the sentence "x must be ..."."""


def checked(name: str, value: Any, check: Check) -> Any:
    try:
        return check(value)
    except Expected as wanted:
        raise UsageError(f"{name} must be {wanted}, but is {value!r}.") from None


def refuse_unknown(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            raise UnknownSettingError(f"{owner} has no setting {name!r}. {_hint(name, known)}")


def _hint(name: str, known: list[str]) -> str:
    """Other libraries' names for a run's length are spelt most like ``n_steps``, which is something else."""
    if not _RUN_LENGTH.fullmatch(str(name)) or not {"n_steps", "max_steps"} & set(known):
        return suggest(name, known)
    for own in ("steps", "max_timesteps", "max_steps"):
        if own in known:
            return f"Did you mean {own!r}?"
    return "The number of steps to train for is the first argument of learn."


def no_effect(name: str, switch: str) -> UsageError:
    return UsageError(f"{name} has no effect unless {switch} is set. Set it, or leave {name} out.")


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # An integer that no float can hold.
        return False


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and _is_finite(value)


def integer(least: int = 0) -> Check:
    def check(value: Any) -> int:
        if not _is_real(value) or value != int(value) or value < least:
            raise Expected(f"a whole number of at least {least}")
        return int(value)

    return check


def number(least: float = -math.inf, most: float = math.inf, *, above: bool = False) -> Check:
    """A finite number from ``least`` (left out if ``above``) to ``most``."""
    limits = [f"{'above' if above else 'at least'} {least:g}"] if least > -math.inf else []
    if most < math.inf:
        limits.append(f"at most {most:g}")
    wanted = f"a number that is {' and '.join(limits)}" if limits else "a finite number"

    def check(value: Any) -> float:
        if not _is_real(value) or not least <= value <= most or (above and value == least):
            raise Expected(wanted)
        return float(value)

    return check


positive = number(0, above=True)
fraction = number(0, 1)


def flag(value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_, int)) or value not in (0, 1):
        raise Expected("True or False")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise Expected("a string")
    return value


def path(value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise Expected("a path")
    return str(os.fspath(value))


def function(value: Any) -> Any:
    if not callable(value):
        raise Expected("a function")
    return value


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise Expected("a dict")
    return dict(value)


def sizes(value: Any) -> tuple[int, ...]:
    try:
        if isinstance(value, (list, tuple, np.ndarray)):
            return tuple(map(integer(1), value))
    except Expected:
        pass
    raise Expected("a list of layer sizes, such as [64, 64]")


def one_of(*options: Any) -> Check:
    def check(value: Any) -> Any:
        if not any(type(value) is type(option) and value == option for option in options):
            raise Expected(" or ".join(map(repr, options)))
        return value

    return check


def either(*checks: Check) -> Check:
    def check(value: Any) -> Any:
        wanted = []
        for each in checks:
            try:
                return each(value)
            except Expected as problem:
                wanted.append(str(problem))
        raise Expected(", or ".join(wanted))

    return check


def optional(check: Check) -> Check:
    return either(check, one_of(None))


auto_or_flag = either(one_of("auto"), flag)


def setting(default: Any, check: Check, doc: str, *, fixed: bool = False, host: bool = False) -> Any:
    """A field of a ``Settings`` class.

    A ``fixed`` setting shapes the model, so it cannot change once that is built. A ``host`` setting is read by
    Python alone and by no compiled code, so it can change without a new trace.
    """
    metadata = {"check": check, "doc": doc, "fixed": fixed, "host": host}
    return dataclasses.field(default=default, metadata=metadata)


def with_default(parent: type[Settings], name: str, default: Any) -> Any:
    """The field ``name`` of ``parent``, with another default."""
    return dataclasses.field(default=default, metadata=parent.fields()[name].metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    def __post_init__(self) -> None:
        for name, field in self.fields().items():
            object.__setattr__(self, name, checked(name, getattr(self, name), field.metadata["check"]))

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def names_of(cls, kind: Literal["fixed", "host"]) -> set[str]:
        """The settings that ``setting`` has marked in that way."""
        return {name for name, field in cls.fields().items() if field.metadata[kind]}

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        """The settings that have no effect beside ``values``, each with the switch that would give it one."""
        return {}

    @classmethod
    def create(cls, owner: str, values: Mapping[str, Any]) -> Self:
        refuse_unknown(owner, values, cls.fields())
        return cls(**values)

    def changes_since(self, earlier: Self) -> dict[str, Any]:
        """The settings whose values are not those of ``earlier``."""
        before = earlier.as_dict()
        return {
            name: value
            for name, value in self.as_dict().items()
            if value is not before[name] and value != before[name]
        }

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    def refuse_unused(self, switch: str, *names: str, how: str = "") -> None:
        """Refuse changes to ``names``, which do nothing while ``switch`` is off. ``how`` turns it on."""
        for name in names:
            if not getattr(self, switch) and getattr(self, name) != self.fields()[name].default:
                raise no_effect(name, how or switch)
