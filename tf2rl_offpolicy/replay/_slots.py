"""Numbered places for arrays, reused as they are given back."""

from __future__ import annotations

import collections
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.state._tree import State, Table

Layout = Mapping[str, tuple[tuple[int, ...], DTypeLike]]  # Shape and dtype of one row, by column.

_PIECE_BYTES = 1 << 20  # How much `lengthened` moves at a time.


def allocate(layout: Layout, length: int) -> dict[str, Array]:
    """Zeroed columns. The system backs them with memory only as they are written."""
    return {name: np.zeros((length, *shape), dtype) for name, (shape, dtype) in layout.items()}


def restore(columns: dict[str, Array], table: Table, length: int) -> dict[str, Array]:
    """New columns like ``columns``, of ``length`` rows, that start with those of ``table``."""
    restored = {}
    for name, column in columns.items():
        saved = table.columns[name]
        if saved.dtype != column.dtype or saved.shape != (len(table.stamps), *column.shape[1:]):
            raise UsageError(
                f"the saved {name} rows are {saved.dtype}{saved.shape[1:]}, "
                f"but this buffer's are {column.dtype}{column.shape[1:]}."
            )
        restored[name] = lengthened(saved, length, emptying=table.is_disposable)
    return restored


def lengthened(array: Array, length: int, *, emptying: bool = False) -> Array:
    """``array`` with zeros after it. ``emptying`` frees it piece by piece, so that its rows are never held twice."""
    if len(array) == length and array.flags.owndata:
        return array
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    piece = max(1, _PIECE_BYTES // max(1, array[:1].nbytes))
    while emptying and array.flags.owndata and len(array) > piece:
        rest = len(array) - piece
        longer[rest : rest + piece] = array[rest:]
        array.resize((rest, *array.shape[1:]), refcheck=False)
    longer[: len(array)] = array
    return longer


class Slots:
    def __init__(self, layout: Layout, expected: int) -> None:
        self.columns = allocate(layout, expected)
        self.used = 0  # Every slot below this has been taken at some time.
        self._stamps = np.zeros(expected, np.int64)
        # First in, first out: a slot that lay unused would keep its old checkpoint segment on the disk.
        self._free: collections.deque[int] = collections.deque()
        self._writes, self._lineage = 0, object()  # For the stamps and the lineage of `Table`.

    def __len__(self) -> int:
        return len(self._stamps)

    def take(self) -> int:
        """A slot for the caller to write to at once."""
        if self._free:
            slot = self._free.popleft()
        else:
            slot = self.used
            if slot == len(self._stamps):
                self._grow(slot + slot // 32 + 64)
            self.used += 1
        self._writes += 1
        self._stamps[slot] = self._writes
        return slot

    def give_back(self, slot: int) -> None:
        self._free.append(slot)

    def live(self) -> Array:
        return np.setdiff1d(np.arange(self.used), np.array(self._free, np.int64))

    def _grow(self, length: int) -> None:
        for name in self.columns:
            try:  # In place, which moves no data and so never needs twice the memory.
                self.columns[name].resize((length, *self.columns[name].shape[1:]))
            except ValueError:  # A view of the array exists, as in a state that is being saved.
                self.columns[name] = lengthened(self.columns[name], length)
        self._stamps = lengthened(self._stamps, length)  # Last, as `len(self)` promises room in every column.

    def get_state(self) -> State:
        columns = {name: column[: self.used] for name, column in self.columns.items()}
        table = Table(columns, self._stamps[: self.used], self._lineage)
        return {"slots": table, "free": np.array(self._free, np.int64)}

    def set_state(self, state: State) -> None:
        table = state["slots"]
        self.used = len(table.stamps)
        length = max(self.used, len(self))
        if self.used >= length - length // 32:  # Nearly full: adopt the arrays instead of copying them.
            length = self.used
        self.columns = restore(self.columns, table, length)
        self._writes = int(table.stamps.max(initial=0))
        self._stamps = lengthened(table.stamps, length, emptying=table.is_disposable)
        self._free = collections.deque(state["free"].tolist())
        self._lineage = table.lineage
