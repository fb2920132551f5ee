"""Optional columns beside the ring's own: the goal that a step pursued, and the numbers in its info."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._slots import allocate, lengthened, restore
from tf2rl_offpolicy.state._tree import State, Table


class SideColumn:
    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._adopt(allocate({"values": (shape, dtype), "present": ((), np.bool_)}, capacity))
        self._stamps = np.zeros(capacity, np.int64)
        self._lineage = object()

    def _adopt(self, columns: dict[str, Array]) -> None:
        self._columns, self.values, self.present = columns, columns["values"], columns["present"]

    def put(self, row: int, value: Any, stamp: int) -> None:
        """None marks the row as having no value."""
        self.present[row], self._stamps[row] = value is not None, stamp
        if value is not None:
            self.values[row] = value

    def table(self, size: int) -> Table:
        columns = {name: column[:size] for name, column in self._columns.items()}
        return Table(columns, self._stamps[:size], self._lineage)

    @classmethod
    def from_table(cls, table: Table, capacity: int) -> SideColumn:
        values = table.columns["values"]
        column = cls(capacity, values.shape[1:], values.dtype)
        column._adopt(restore(column._columns, table, capacity))
        column._stamps, column._lineage = lengthened(table.stamps, capacity), table.lineage
        return column


class Infos:
    """The numbers and arrays in each row's info. A key keeps the shape that it first had."""

    def __init__(self, capacity: int, saved: Mapping[str, Table] | None = None) -> None:
        self._capacity = capacity
        self._columns = {key: SideColumn.from_table(table, capacity) for key, table in (saved or {}).items()}

    def put(self, row: int, info: Mapping[str, Any], stamp: int) -> None:
        arrays = {key: np.asarray(value) for key, value in info.items() if is_numeric(key, value)}
        for key in [key for key in arrays if key not in self._columns]:
            # Integers are stored as floats, since a cost that is 0 at first may be 0.5 later.
            dtype = np.bool_ if arrays[key].dtype == np.bool_ else np.float64
            self._columns[key] = SideColumn(self._capacity, arrays[key].shape, dtype)
        for key, column in self._columns.items():
            fits = key in arrays and arrays[key].shape == column.values.shape[1:]
            column.put(row, arrays[key] if fits else None, stamp)

    def get(self, rows: Array) -> Array:
        infos = blank_infos(len(rows))
        for key, column in self._columns.items():
            present = column.present.take(rows)
            for info, value in zip(infos[present], column.values.take(rows[present], axis=0), strict=True):
                info[key] = value
        return infos

    def get_state(self, size: int) -> State:
        return {key: column.table(size) for key, column in self._columns.items()}


def blank_infos(count: int) -> Array:
    """An array of empty dicts, which is what Stable-Baselines3 hands to ``compute_reward``."""
    infos = np.empty(count, object)
    infos[:] = [{} for _ in range(count)]
    return infos


def is_numeric(key: Any, value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return isinstance(key, str) and key != "terminal_observation" and value.dtype.kind in "biuf"
    return isinstance(key, str) and isinstance(value, (bool, int, float))
