"""Returns, lengths and successes of the latest episodes."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Mapping
from typing import Any

from tf2rl_offpolicy._spaces import as_array
from tf2rl_offpolicy.replay._steps import NO_STEP, Steps
from tf2rl_offpolicy.replay._storage import ONGOING
from tf2rl_offpolicy.state._tree import State


def safe_mean(values: Collection[float]) -> float:
    """The mean, or NaN of nothing."""
    return math.fsum(values) / len(values) if len(values) else math.nan


def success_in(info: Mapping[str, Any]) -> float | None:
    """``is_success``, or else ``success``, as the mazes and Adroit of Gymnasium-Robotics call it."""
    for key in ("is_success", "success"):
        if (
            info.get(key) is not None
            and (value := as_array(info[key])).size == 1
            and value.dtype.kind in "biuf"
        ):
            return float(value.item())
    return None


class Episodes:
    def __init__(self, window: int) -> None:
        self.recent: collections.deque[dict[str, Any]] = collections.deque(maxlen=window)
        self.successes: collections.deque[float] = collections.deque(maxlen=window)
        self.just_ended: list[dict[str, Any]] = []  # In the latest step.
        self.ended_in: list[int] = []  # The lane of each of those.
        self.returns: list[float] = []  # Of each lane's open episode.
        self.lengths: list[int] = []

    def open(self, lanes: int) -> None:
        self.returns, self.lengths = [0.0] * lanes, [0] * lanes
        self.just_ended, self.ended_in = [], []

    def add(self, steps: Steps, is_monitored: bool) -> int:
        """Count a step, and return the number of episodes that it ends.

        A monitored env reports its own episodes, which may be longer than those that the run sees.
        """
        if self.just_ended:
            self.just_ended, self.ended_in = [], []
        ended, rewards = 0, steps.reward.tolist()
        for i, ending in enumerate(steps.ending):
            if ending != NO_STEP:
                lane = steps.first_lane + i
                self.returns[lane] += rewards[i]
                self.lengths[lane] += 1
                if ending != ONGOING:
                    self._end(lane, steps.info[i], is_monitored)
                    ended += 1
        return ended

    def _end(self, lane: int, info: dict[str, Any], is_monitored: bool) -> None:
        episode = info.get("episode") if is_monitored else {"r": self.returns[lane], "l": self.lengths[lane]}
        self.returns[lane], self.lengths[lane] = 0.0, 0
        if episode is not None:
            self.recent.append(episode)
            self.just_ended.append(episode)
            self.ended_in.append(lane)
        if (success := success_in(info)) is not None:
            self.successes.append(success)

    def get_state(self) -> State:
        return {
            "recent": [{"r": float(episode["r"]), "l": int(episode["l"])} for episode in self.recent],
            "successes": list(self.successes),
            "returns": list(self.returns),
            "lengths": list(self.lengths),
        }

    def set_state(self, state: State) -> None:
        self.recent = collections.deque(state["recent"], self.recent.maxlen)
        self.successes = collections.deque(state["successes"], self.successes.maxlen)
        self.returns, self.lengths = list(state["returns"]), list(state["lengths"])
        self.just_ended, self.ended_in = [], []
