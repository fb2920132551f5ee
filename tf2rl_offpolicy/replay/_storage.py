"""A ring of transitions.

Any number of *lanes* (envs) write to the one ring. A row links to the next row of its episode and shares an
observation with it. Two rows are linked only if the second starts from the very observation that the first
ended on, so nothing is ever joined across a gap. The filled rows are always ``range(size)``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaf, Leaves
from tf2rl_offpolicy.replay import _observations
from tf2rl_offpolicy.replay._observations import ObservationStore, Stacking, require_within
from tf2rl_offpolicy.replay._slots import allocate, lengthened, restore
from tf2rl_offpolicy.state._memory import memory_limit
from tf2rl_offpolicy.state._tree import State, Table

ONGOING, TERMINATED, TRUNCATED = 0, 1, 2  # The values of the column "ending".

_ROW_BYTES = 29  # Everything in a row but the action.


def bytes_per_step(leaves: Sequence[Leaf], action_bytes: int, stacking: Stacking) -> int:
    shared = _observations.worth_sharing(leaves, stacking)
    return _observations.bytes_per_observation(leaves, shared) + action_bytes + _ROW_BYTES


class Storage:
    def __init__(
        self,
        capacity: int,
        leaves: Sequence[Leaf],
        action_shape: tuple[int, ...],
        action_dtype: Any,
        stacking: Stacking,
    ) -> None:
        step = bytes_per_step(leaves, math.prod(action_shape) * np.dtype(action_dtype).itemsize, stacking)
        limit = memory_limit()
        if limit is not None and capacity * step > limit:
            raise UsageError(
                f"A replay buffer of {capacity:,} steps needs {capacity * step / 1e9:,.1f} GB, but this "
                f"machine has {limit / 1e9:,.1f} GB of memory. Set buffer_size well below {limit // step:,}."
            )
        self.capacity = capacity
        self.added = 0
        self.size = 0
        self.stacking = _observations.worth_sharing(leaves, stacking)
        self.observations = ObservationStore(leaves, self.stacking, capacity)
        layout = {
            "action": (action_shape, action_dtype),
            "reward": ((), np.float32),
            "ending": ((), np.int8),
            "slots": ((2,), np.int32),  # Of the observation and the next observation.
            "successor": ((), np.int32),  # The episode's next row, or -1.
            "lane": ((), np.int32),
        }
        self._adopt(allocate(layout, capacity), np.zeros(capacity, np.int64))
        self._writes = 0
        self._lineage = object()
        # For each lane in mid-episode: its newest row, and that row's next observation as slot and as bytes.
        self._tails: dict[int, tuple[int, int, list[bytes]]] = {}

    def _adopt(self, columns: dict[str, Array], stamps: Array) -> None:
        self._columns, self._stamps = columns, stamps
        self.action, self.reward, self.ending = columns["action"], columns["reward"], columns["ending"]
        self.slots, self.successor, self.lane = columns["slots"], columns["successor"], columns["lane"]

    def add(
        self, lane: int, observation: Leaves, action: Any, reward: float, following: Leaves, ending: int
    ) -> int:
        """Store one transition, whose leaves have the right shapes and dtypes. Returns its row."""
        row = self.added % self.capacity
        if self.size == self.capacity:
            self._evict(row)
        else:
            self.size += 1
        self.added += 1
        self._writes = writes = self._writes + 1

        tail = self._tails.pop(lane, None)
        if tail and tail[2] == [part.tobytes() for part in observation]:
            before, first, _ = tail
            self.successor[before] = row
            self._stamps[before] = writes
        else:
            first = self.observations.put(observation)
        second = self.observations.put(following, first)
        if ending == ONGOING:
            self._tails[lane] = (row, second, [part.tobytes() for part in following])

        self.slots[row, 0] = first
        self.slots[row, 1] = second
        self.action[row] = action
        self.reward[row] = reward
        self.ending[row] = ending
        self.successor[row] = -1
        self.lane[row] = lane
        self._stamps[row] = writes
        return row

    def _evict(self, row: int) -> None:
        first, second = self.slots[row].tolist()
        self.observations.release(first)
        if self.successor[row] < 0:
            self.observations.release(second)
            lane = int(self.lane[row])
            if lane in self._tails and self._tails[lane][0] == row:
                del self._tails[lane]

    def cut(self, lane: int | None = None) -> None:
        """End the open episode of ``lane`` (None: of every lane) as truncated."""
        for each in list(self._tails) if lane is None else self._tails.keys() & {lane}:
            row = self._tails.pop(each)[0]
            self._writes += 1
            self.ending[row] = TRUNCATED
            self._stamps[row] = self._writes

    def open_rows(self) -> list[int]:
        """The newest row of each episode that is not over."""
        return sorted(tail[0] for tail in self._tails.values())

    def rows_in_order(self) -> Array:
        """Lane by lane, oldest first, so that an episode's rows are next to each other."""
        rows = np.arange(self.added - self.size, self.added) % self.capacity
        return rows[np.argsort(self.lane[rows], kind="stable")]

    def get_state(self) -> State:
        columns = {name: column[: self.size] for name, column in self._columns.items()}
        return {
            "added": self.added,
            "rows": Table(columns, self._stamps[: self.size], self._lineage),
            "open_rows": self.open_rows(),
            "observations": self.observations.get_state(),
        }

    def set_state(self, state: State) -> None:
        table = state["rows"]
        self.added, self.size = int(state["added"]), len(table.stamps)
        if self.size != min(self.added, self.capacity):
            raise ValueError("the number of replay rows does not fit the buffer's size")
        self._adopt(restore(self._columns, table, self.capacity), lengthened(table.stamps, self.capacity))
        self._writes, self._lineage = int(table.stamps.max(initial=0)), table.lineage
        self.observations.set_state(state["observations"])
        require_within(self.slots[: self.size], 0, self.observations.slots.used)
        require_within(self.successor[: self.size], -1, self.size)
        require_within(self.ending[: self.size], ONGOING, TRUNCATED + 1)
        require_within(np.array(state["open_rows"]), 0, self.size)
        self._tails = {}
        for row in state["open_rows"]:
            following = self.observations.get(self.slots[row, 1:])
            self._tails[int(self.lane[row])] = (
                row,
                int(self.slots[row, 1]),
                [p.tobytes() for p in following],
            )
