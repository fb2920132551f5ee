"""A ring of transitions.

Each source of steps, such as one env of a vector env, is a *lane*, and all lanes write to the one ring. A row links
to the next row of its episode and shares an observation with it. Rows are linked only if the later one starts from
the very observation that the earlier one ended on, so no link crosses a gap. The filled rows are ``range(size)``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaf, Leaves
from tf2rl_offpolicy.replay import _observations
from tf2rl_offpolicy.replay._observations import ObservationStore, Stacking, require_within
from tf2rl_offpolicy.replay._slots import allocate, lengthened, restore
from tf2rl_offpolicy.state._memory import memory_limit, room_for_replay
from tf2rl_offpolicy.state._tree import State, Table

ONGOING, TERMINATED, TRUNCATED = 0, 1, 2  # The values of the column "ending".

_ROW_BYTES = 29  # Everything in a row but the action.
_SHORT_EPISODE = 100  # Steps. Below this, an error about memory names the episodes' length as a cause.


def bytes_per_step(leaves: Sequence[Leaf], action_bytes: int, stacking: Stacking) -> int:
    shared = _observations.worth_sharing(leaves, stacking)
    return _observations.bytes_per_observation(leaves, shared) + action_bytes + _ROW_BYTES


class Storage:
    def __init__(
        self,
        capacity: int,
        leaves: Sequence[Leaf],
        action_shape: tuple[int, ...],
        action_dtype: DTypeLike,
        stacking: Stacking,
    ) -> None:
        self.stacking = _observations.worth_sharing(leaves, stacking)
        self._observation_bytes = _observations.bytes_per_observation(leaves, self.stacking)
        self._row_bytes = math.prod(action_shape) * np.dtype(action_dtype).itemsize + _ROW_BYTES
        self.capacity = capacity
        self.require_room(memory_limit(), math.inf)
        self.added = 0  # The rows ever written, overwritten ones included.
        self.size = 0
        self.observations = ObservationStore(leaves, self.stacking, capacity)
        layout = {
            "action": (action_shape, action_dtype),
            "reward": ((), np.float32),
            "ending": ((), np.int8),
            "slots": ((2,), np.int32),  # Where the observation and the next observation are stored.
            "successor": ((), np.int32),  # The episode's next row, or -1.
            "lane": ((), np.int32),
        }
        self._adopt(allocate(layout, capacity), np.zeros(capacity, np.int64))
        self._writes, self._lineage = 0, object()  # For the stamps and the lineage of `Table`.
        # For each lane in mid-episode: its newest row, and that row's next observation as slot and as bytes.
        self._tails: dict[int, tuple[int, int, list[bytes]]] = {}
        # It follows from `successor`, and is kept once history asks for it.
        self._predecessor: Array | None = None

    def require_room(self, room: int, episode_steps: float) -> None:
        """Refuse a ring that would outgrow ``room`` bytes. An episode has one more observation than it has steps."""
        step = self._row_bytes + self._observation_bytes * (1 + 1 / episode_steps)
        if self.capacity * step > room:
            short = f", with episodes of {episode_steps:.3g} steps," if episode_steps < _SHORT_EPISODE else ""
            raise UsageError(
                f"A replay buffer of {self.capacity:,} steps{short} needs {self.capacity * step / 1e9:,.1f} GB, but "
                f"this machine has {memory_limit() / 1e9:,.1f} GB of memory, and {room_for_replay() / 1e9:,.1f} GB "
                f"to spare. Set buffer_size below {int(min(room, room_for_replay()) / step):,}."
            )

    def _adopt(self, columns: dict[str, Array], stamps: Array) -> None:
        self._columns, self._stamps = columns, stamps
        self.action, self.reward, self.ending = columns["action"], columns["reward"], columns["ending"]
        self.slots, self.successor, self.lane = columns["slots"], columns["successor"], columns["lane"]

    def add(
        self,
        lane: int,
        observation: Leaves,
        action: Any,
        reward: float,
        next_observation: Leaves,
        ending: int,
    ) -> int:
        """Store one transition, whose leaves have the right shapes and dtypes. Returns its row.

        An interrupt at any point leaves every row right: the observations go into slots that no row uses, the row
        is written whole, and only then are the slots of the row that it replaces given back.
        """
        added, is_full = self.added, self.size == self.capacity
        row = added % self.capacity
        unused = self._evict(row) if is_full else ()
        tail = self._tails.pop(lane, None)
        if tail and tail[2] == [part.tobytes() for part in observation]:
            previous_row, slot, _ = tail
        else:
            previous_row, slot = -1, self.observations.put(observation)
        next_slot = self.observations.put(next_observation, slot)
        try:
            self._write(added, previous_row, slot, next_slot, action, reward, ending, lane)
        except BaseException:  # An interrupt: finish the row first.
            self._write(added, previous_row, slot, next_slot, action, reward, ending, lane)
            raise
        if ending == ONGOING:
            self._tails[lane] = (row, next_slot, [part.tobytes() for part in next_observation])
        for each in unused:
            self.observations.release(each)
        return row

    def _write(
        self,
        added: int,
        previous_row: int,
        slot: int,
        next_slot: int,
        action: Any,
        reward: float,
        ending: int,
        lane: int,
    ) -> None:
        """Write the row that follows ``added`` others, and link ``previous_row`` to it. A repeat does no harm."""
        row = added % self.capacity
        self._writes = writes = self._writes + 1
        self.slots[row, 0], self.slots[row, 1] = slot, next_slot
        self.action[row], self.reward[row] = action, reward
        self.ending[row], self.lane[row] = ending, lane
        self.successor[row] = -1
        self._stamps[row] = writes
        if previous_row >= 0:
            self.successor[previous_row] = row
            self._stamps[previous_row] = writes
        if self._predecessor is not None:
            self._predecessor[row] = previous_row
        self.added = added + 1
        if row == self.size:
            self.size = row + 1

    def _evict(self, row: int) -> Sequence[int]:
        """Unlink ``row``, which is about to be replaced. Returns the slots that no other row uses."""
        slots: list[int] = self.slots[row].tolist()
        if self.successor[row] >= 0:
            return slots[:1]
        lane = int(self.lane[row])
        if lane in self._tails and self._tails[lane][0] == row:
            del self._tails[lane]
        return slots

    def cut(self, lane: int | None = None) -> None:
        """End the open episode of ``lane`` (None: of every lane) as truncated."""
        for each in list(self._tails) if lane is None else self._tails.keys() & {lane}:
            row = self._tails.pop(each)[0]
            self._writes += 1
            self.ending[row] = TRUNCATED
            self._stamps[row] = self._writes

    def previous(self, rows: Array) -> Array:
        """The row before each in its episode. It is −1 for a first row, and where that row has been overwritten."""
        if self._predecessor is None:
            linked, predecessor = (
                np.flatnonzero(self.successor[: self.size] >= 0),
                np.full(self.capacity, -1, np.int32),
            )
            predecessor[self.successor[linked]] = linked
            self._predecessor = predecessor
        earlier = self._predecessor.take(rows)
        return np.where(self.successor.take(earlier) == rows, earlier, -1)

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
        self._writes, self._lineage = int(table.stamps.max(initial=0)), table.lineage
        columns = restore(self._columns, table, self.capacity)
        self._adopt(columns, lengthened(table.stamps, self.capacity, emptying=table.is_disposable))
        self.observations.set_state(state["observations"])
        require_within(self.slots[: self.size], 0, self.observations.slots.used)
        require_within(self.successor[: self.size], -1, self.size)
        require_within(self.ending[: self.size], ONGOING, TRUNCATED + 1)
        require_within(np.array(state["open_rows"]), 0, self.size)
        self._tails, self._predecessor = {}, None
        for row in state["open_rows"]:
            as_bytes = [part.tobytes() for part in self.observations.get(self.slots[row, 1:])]
            self._tails[int(self.lane[row])] = row, int(self.slots[row, 1]), as_bytes
