"""Holding steps back from replay until their episode ends, so that a whole episode can still be left out."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.replay._side_columns import is_numeric
from tf2rl_offpolicy.replay._storage import ONGOING
from tf2rl_offpolicy.state._tree import State


class WholeEpisodes:
    """``store`` takes the arguments of ``hold``. ``pursued`` is where the buffer reads each lane's goal."""

    def __init__(self, store: Callable[..., None], pursued: dict[int, Array], keeps_info: bool) -> None:
        self._store, self._pursued, self._keeps_info = store, pursued, keeps_info
        self._held: dict[int, list[tuple[Any, ...]]] = {}
        self.unwanted: set[int] = set()  # The lanes whose open episodes are to be left out.

    def hold(
        self,
        lane: int,
        observation: Leaves,
        action: Array,
        reward: float,
        next_observation: Leaves,
        ending: int,
        info: dict[str, Any],
    ) -> None:
        numbers = {key: value for key, value in info.items() if self._keeps_info and is_numeric(key, value)}
        step = (self._pursued.get(lane), observation, action, reward, next_observation, ending, numbers)
        self._held.setdefault(lane, []).append(copy.deepcopy(step))
        if ending != ONGOING:
            self._release(lane)

    def _release(self, lane: int) -> None:
        steps = self._held.pop(lane)
        if lane in self.unwanted:
            self.unwanted.remove(lane)
            return
        for goal, *transition in steps:
            self._pursued.pop(lane, None)
            if goal is not None:
                self._pursued[lane] = goal
            self._store(lane, *transition)

    def release_all(self) -> None:
        for lane in sorted(self._held):
            self._release(lane)

    def get_state(self) -> State:
        return {"held": self._held, "unwanted": sorted(self.unwanted)}

    def set_state(self, state: State | None) -> None:
        self._held, self.unwanted = (state["held"], set(state["unwanted"])) if state else ({}, set())
