"""Where the other steps of a row's episode are, found for a whole batch without walking the links.

The index follows from the storage alone, so it is never saved.
"""

from __future__ import annotations

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._storage import ONGOING, Storage


class EpisodeIndex:
    """A finished episode is identified by its last row, which stays in the ring the longest."""

    def __init__(self, storage: Storage) -> None:
        self._storage, capacity = storage, storage.capacity
        # The rows of each finished episode, side by side. The cursor wraps around, yet overwrites no live episode:
        # less than twice the capacity is written after one, and less than one capacity is skipped at the end.
        self._order = np.zeros(3 * capacity, np.int32)
        self._cursor = 0
        self._place = np.zeros(capacity, np.int32)  # By row: its position in `_order`.
        self._last = np.zeros(capacity, np.int32)  # By row: its episode's last row, or itself if unfinished.
        self._length = np.zeros(capacity, np.int32)  # By last row: how many rows are still held. Else 0.
        self._open: dict[int, list[int]] = {}  # By lane: the rows of its unfinished episode.
        self.changes = 0  # How many times an episode has finished or left the ring.
        if storage.size:
            self._rebuild()

    def _rebuild(self) -> None:
        storage = self._storage
        rows = storage.rows_in_order()
        ends = np.flatnonzero(storage.successor[rows] < 0)
        lengths = np.diff(ends, prepend=-1)
        self._cursor = len(rows)
        self._order[: len(rows)], self._place[rows] = rows, np.arange(len(rows))
        self._last[rows], self._length[rows[ends]] = np.repeat(rows[ends], lengths), lengths
        for last in storage.open_rows():
            stop = self._place[last] + 1
            episode = rows[stop - self._length[last] : stop]
            self._open[int(storage.lane[last])] = episode.tolist()
            self._last[episode], self._length[last] = episode, 0

    def is_open(self, row: int) -> bool:
        return not self._length[self._last[row]]

    def evict(self, row: int) -> None:
        last = self._last[row]
        self._length[last] -= 1
        self.changes += int(last == row)

    def add(self, lane: int, row: int, ending: int) -> None:
        rows = self._open.get(lane)
        if rows and self._storage.successor[rows[-1]] != row:  # The storage did not link the rows.
            self.finish(lane)
        self._open.setdefault(lane, []).append(row)
        self._last[row], self._place[row] = row, 0
        if ending != ONGOING:
            self.finish(lane)

    def finish(self, lane: int | None) -> None:
        """Mark the open episode of ``lane`` (None: of every lane) as finished."""
        for each in list(self._open) if lane is None else self._open.keys() & {lane}:
            rows = np.array(self._open.pop(each))
            start = self._cursor if self._cursor + len(rows) <= len(self._order) else 0
            self._cursor = start + len(rows)
            self._order[start : self._cursor], self._place[rows] = rows, np.arange(start, self._cursor)
            self._last[rows], self._length[rows[-1]] = rows[-1], len(rows)
            self.changes += 1

    def finished(self) -> Array:
        """The last row of each finished episode."""
        return np.flatnonzero(self._length[: self._storage.size])

    def within(self, last: Array, shares: Array) -> Array:
        """The rows that lie these shares, in [0, 1), of the way back from the ends of their episodes."""
        return self._order.take(self._place.take(last) - (shares * self._length.take(last)).astype(np.intp))

    def pick(self, rows: Array, strategy: str, shares: Array) -> tuple[Array, Array]:
        """For each row, a row of the same episode and whether that episode is finished. If not, ignore the pick."""
        last = self._last.take(rows)
        if strategy == "final":
            picked = last
        elif strategy == "episode":
            picked = self.within(last, shares)
        else:
            place = self._place.take(rows)
            picked = self._order.take(place + (shares * (self._place.take(last) - place + 1)).astype(np.intp))
        return picked, self._length.take(last) > 0
