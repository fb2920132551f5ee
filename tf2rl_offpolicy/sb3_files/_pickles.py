"""Pickles as inert data.

Unpickling normally imports and calls whatever a file names. Here every name becomes a ``Record`` class, which only
notes its arguments. The functions below then make arrays and spaces of the few records that they know.
"""

from __future__ import annotations

import io
import math
import pickle
import pickletools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Space, space_from_json

_MOST_INSTRUCTIONS = 100_000  # A model's pickles have a few thousand.


class Record:
    """What a pickle says of an object: its class's or function's name, its arguments, its state and its items."""

    module: ClassVar[str]
    name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any) -> Record:
        record = super().__new__(cls)
        record.arguments, record.state, record.items = arguments, None, {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def __call__(self, *arguments: Any) -> Record:
        """cloudpickle builds functions by calling the results of other calls."""
        return type(self)(*arguments)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, outside: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._outside = outside

    def find_class(self, module: str, name: str) -> type[Record]:
        return type("Record", (Record,), {"module": module, "name": name})

    def persistent_load(self, key: Any) -> Any:
        return self._outside(key)


def unpickle(data: bytes, outside: Callable[[Any], Any] = str) -> Any:
    """Plain values and records. ``outside`` fetches what the pickle only refers to, such as a tensor's numbers."""
    # This first pass takes no memory for the sizes that the pickle claims, as the unpickler would.
    for count, (instruction, argument, _) in enumerate(pickletools.genops(data)):
        if count > _MOST_INSTRUCTIONS or (instruction.name.endswith("PUT") and argument > count):  # type: ignore[operator]
            raise ValueError(f"a pickle in it has over {_MOST_INSTRUCTIONS:,} parts")
    return _Unpickler(data, outside).load()


def name_of(value: Any, *packages: str) -> str | None:
    """The name of a pickled class, or of a pickled object's class, if it comes from one of ``packages``."""
    is_record = isinstance(value, Record) or (isinstance(value, type) and issubclass(value, Record))
    return value.name if is_record and value.module.partition(".")[0] in packages else None


def described(value: Any) -> str:
    """A pickled class or function, for a message."""
    if name_of(value, "cloudpickle") or not hasattr(value, "module"):
        return "a class or function of the script that saved it"
    return f"{value.module}.{value.name}"


def as_dict(value: Any) -> dict[Any, Any]:
    """A ``dict`` or an ``OrderedDict``."""
    return dict(value.items if isinstance(value, Record) else value)


def as_dtype(value: Any) -> np.dtype[Any]:
    dtype = np.dtype(value.arguments[0])
    if dtype.kind not in "biuf":
        raise ValueError(f"an array in it holds {dtype}, and not numbers")
    return dtype.newbyteorder(value.state[1])


def as_array(value: Any) -> Array:
    """A number, or an array in any of the three ways in which NumPy pickles one."""
    kind = name_of(value, "numpy")
    if kind == "_frombuffer":
        data, dtype, shape, order = value.arguments
    elif kind == "_reconstruct":
        _, shape, dtype, is_fortran, data = value.state
        order = "F" if is_fortran else "C"
    elif kind == "scalar":
        (dtype, data), shape, order = value.arguments, (), "C"
    else:
        return np.array(value, float)
    array = np.frombuffer(data, as_dtype(dtype)).reshape(shape, order=order)
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def as_plain(value: Any) -> Any:
    """A setting, with NumPy's numbers and arrays as Python's."""
    if isinstance(value, (list, tuple)):
        return [as_plain(each) for each in value]
    return as_array(value).tolist() if name_of(value, "numpy") else value


def as_space(value: Any) -> Space:
    return space_from_json(_space_as_json(value))


def _space_as_json(value: Any) -> dict[str, Any]:
    kind = name_of(value, "gymnasium")
    if kind not in ("Dict", "Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise UsageError(f"it has a space of the class {described(value)}, which cannot come over.")
    state = value.state
    if kind == "Dict":
        parts = as_dict(state["spaces"]).items()
        return {"type": kind, "spaces": [[key, _space_as_json(part)] for key, part in parts]}
    space = {"type": kind, "dtype": as_dtype(state["dtype"]).name}
    if kind == "Box":
        low, high = as_array(state["low"]), as_array(state["high"])
        return {**space, "shape": low.shape, "low": low.ravel(), "high": high.reshape(math.prod(low.shape))}
    sizes = {name: as_plain(state[name]) for name in ("n", "nvec") if name in state}
    return {**space, **sizes, "start": as_plain(state.get("start"))}
