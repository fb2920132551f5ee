"""Windows of the last observations and actions, built from rows that each know the row before them.

networks/_history.py describes a window. Nothing is stored twice for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.replay._storage import Storage


class History(NamedTuple):
    length: int  # The observations in a window.
    actions: Actions

    def chains(self, rows: Array, previous: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Each row with those before it, oldest first, and which of those exist. Both are [batch, length].

        ``previous`` gives each row's predecessor in its episode, or −1. The episode's first row fills what is missing.
        """
        chains = np.empty((len(rows), self.length), np.intp)
        exists = np.ones(chains.shape, bool)
        chains[:, -1] = rows
        for position in reversed(range(self.length - 1)):
            earlier = previous(rows)
            exists[:, position] = earlier >= 0
            chains[:, position] = rows = np.where(earlier >= 0, earlier, rows)
        return chains, exists

    def past_actions(self, actions: Array, exists: Array) -> Array:
        """The actions' part of windows, from ``actions`` [batch, length − 1, ...] in model units."""
        encoded = self.actions.encoded(actions.reshape(-1, *self.actions.shape))
        return encoded.reshape(*exists.shape, -1) * exists[:, :, None]

    def windows(self, storage: Storage, rows: Array, last: Array) -> tuple[Leaves, Leaves]:
        """The windows that end with the observations of ``rows``, and with the next observations of ``last``."""
        chains, exists = self.chains(rows, storage.previous)
        observations = storage.observations.get(storage.slots[chains, 0])
        before = (*observations, self.past_actions(storage.action[chains[:, :-1]], exists[:, :-1]))
        if last is not rows:
            chains, exists = self.chains(last, storage.previous)
        slots = np.column_stack([storage.slots[chains[:, 1:], 0], storage.slots[last, 1]])
        after = (
            *storage.observations.get(slots),
            self.past_actions(storage.action[chains[:, 1:]], exists[:, 1:]),
        )
        return before, after
