"""The state tree: what ``get_state()`` returns and ``set_state()`` takes.

It is made of dicts, lists, tuples, JSON scalars, NumPy arrays and scalars, and ``Table``s. ``encode`` splits
it into strict JSON and arrays; ``decode`` is the exact inverse.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2rl_offpolicy._errors import UsageError

State = dict[str, Any]

MAX_DEPTH = 64
ARRAY_KINDS = "biuf"


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of equal length, with the time at which each row was last written.

    ``stamps`` count writes and never run backwards, so a checkpoint can store just the rows that have
    changed since the one before. The arrays are views of live storage, not copies. Stamps can be compared
    only between tables with the same ``lineage``, a token that identifies their storage and is never saved.
    """

    columns: dict[str, NDArray[Any]]
    stamps: NDArray[np.int64]
    lineage: object = dataclasses.field(default_factory=object, compare=False, repr=False)
    # True for a table that was just read from a file. Its receiver may empty its arrays, to save memory.
    is_disposable: bool = False

    @property
    def row_bytes(self) -> int:
        return 8 + sum(column.itemsize * math.prod(column.shape[1:]) for column in self.columns.values())


PutArray = Callable[[str, NDArray[Any]], None]
PutTable = Callable[[str, Table], Any]


def encode(state: State, put_array: PutArray, put_table: PutTable | None = None) -> Any:
    """The JSON form of ``state``. Each array goes to ``put_array`` under a name of its own.

    ``put_table`` may store a table elsewhere and return a JSON reference to it, or return None to decline.
    """
    count = 0

    def visit(node: Any, where: str, depth: int) -> Any:
        nonlocal count
        if depth > MAX_DEPTH // 2 - 2:  # A tuple takes two levels of JSON.
            raise UsageError(f"The state at {where} is nested too deeply to be saved.")
        if isinstance(node, (np.ndarray, np.generic)) and node.dtype.kind in ARRAY_KINDS:
            count += 1
            name = f"arrays/{count}.npy"
            put_array(name, np.asarray(node))
            return {"$array" if isinstance(node, np.ndarray) else "$scalar": name}
        if isinstance(node, float) and not math.isfinite(node):
            return {"$float": str(node)}
        if node is None or isinstance(node, (bool, int, float, str)):
            return node
        if isinstance(node, (list, tuple)):
            items = [visit(item, f"{where}/{i}", depth + 1) for i, item in enumerate(node)]
            return items if isinstance(node, list) else {"$tuple": items}
        if isinstance(node, Table):
            reference = put_table(where, node) if put_table else None
            if reference is not None:
                return {"$segments": reference}
            return {"$table": visit({"columns": node.columns, "stamps": node.stamps}, where, depth + 1)}
        if isinstance(node, Mapping):
            if all(isinstance(key, str) and not key.startswith("$") for key in node):
                return {key: visit(value, f"{where}/{key}", depth + 1) for key, value in node.items()}
            return {"$items": visit([[key, value] for key, value in node.items()], where, depth + 1)}
        raise UsageError(
            f"The state at {where} is a {type(node).__name__}, which cannot be saved. "
            "State is made of dicts, lists, numbers, strings and NumPy arrays of numbers."
        )

    return visit(state, "", 0)


def decode(
    data: Any,
    get_array: Callable[[str], NDArray[Any]],
    get_table: Callable[[Any], Table | None] | None = None,
) -> Any:
    """The inverse of ``encode``. ``get_table`` resolves the references that ``put_table`` returned."""

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(item) for item in node]
        if not isinstance(node, dict):
            return node
        tag = next(iter(node), "")
        if not tag.startswith("$"):
            return {key: visit(value) for key, value in node.items()}
        return readers[tag](node[tag])

    readers: dict[str, Callable[[Any], Any]] = {
        "$array": get_array,
        "$scalar": lambda name: get_array(name)[()],
        "$float": float,
        "$tuple": lambda items: tuple(visit(items)),
        "$items": lambda items: dict(visit(items)),
        "$table": lambda fields: Table(**visit(fields), is_disposable=True),
    }
    if get_table:
        readers["$segments"] = get_table
    return visit(data)


def same_shape(name: str, saved: Any, like: Any) -> NDArray[Any]:
    """``saved`` as an array, once it is known to have the shape of ``like``."""
    array = np.asarray(saved)
    if array.shape != tuple(like.shape):
        raise UsageError(f"{name} has shape {array.shape}, but the model's has {tuple(like.shape)}.")
    return array
