"""The latest steps of each env, from which a policy with history gets its windows while it explores."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.replay._history import History
from tf2rl_offpolicy.state._tree import State


class RecentSteps:
    """``normalize`` is the env's normaliser, as a function of raw leaves.

    An episode goes on only from the very observation that its last step ended on. Replay links its rows by the same
    rule, so the policy acts on the windows that it later learns from.
    """

    def __init__(self, history: History, normalize: Callable[[Leaves], Leaves]) -> None:
        self._history, self.normalize = history, normalize
        self._expected: Leaves = ()  # The raw windows of the next step, if the episodes go on.
        self._is_open = np.zeros(0, bool)

    def forget(self) -> None:
        self._expected, self._is_open = (), np.zeros(0, bool)

    def windows(self, raw: Leaves) -> Leaves:
        """The raw windows that end with these observations."""
        envs, (length, actions) = len(raw[0]), self._history
        goes_on = self._is_open.copy() if len(self._is_open) == envs else np.zeros(envs, bool)
        if goes_on.any():
            for part, window in zip(raw, self._expected[:-1], strict=True):
                goes_on &= (part == window[:, -1]).reshape(envs, -1).all(1)
        if goes_on.all():
            return self._expected
        windows = [part[:, None].repeat(length, 1) for part in raw]
        windows.append(np.zeros((envs, length - 1, actions.size), np.float32))
        if goes_on.any():
            for window, expected in zip(windows, self._expected, strict=True):
                window[goes_on] = expected[goes_on]
        return tuple(windows)

    def add(self, observation: Leaves, action: Array, next_observation: Leaves, is_ongoing: Array) -> None:
        newest = (*next_observation, self._history.actions.encoded(action))
        pairs = zip(self.windows(observation), newest, strict=True)
        self._expected = tuple([np.concatenate([window[:, 1:], part[:, None]], 1) for window, part in pairs])
        self._is_open = is_ongoing

    def get_state(self) -> State:
        return {"windows": list(self._expected), "is_open": self._is_open}

    def set_state(self, state: State) -> None:
        self._expected, self._is_open = tuple(state["windows"]), state["is_open"]
