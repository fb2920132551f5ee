"""Training batches, built from stored rows without writing to them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._history import History
from tf2rl_offpolicy.replay._storage import TERMINATED, Storage


class Batch(NamedTuple):
    """Transitions: arrays on the host, and tensors in an update."""

    observation: tuple[Any, ...]  # Leaves, each [batch, *leaf.shape].
    action: Any  # [batch, action size] in [-1, 1], or [batch] of indices: model units.
    reward: Any  # [batch]
    discount: Any  # [batch]: the bootstrap factor, gamma^k after k steps, or 0 after termination.
    next_observation: tuple[Any, ...]
    weight: Any = None  # [batch]: importance weights, if replay is prioritized.


RewardScale = Callable[[Array], Array]
Outcome = Callable[[Array], tuple[Array, Array]]  # The rewards and endings of rows, in place of those stored.


@functools.lru_cache(maxsize=8)
def _discount_by_ending(gamma: float) -> Array:
    return np.array([gamma, 0, gamma], np.float32)


def n_step(
    storage: Storage,
    rows: Array,
    gamma: float,
    steps: int,
    scale: RewardScale | None = None,
    outcome: Outcome | None = None,
    history: History | None = None,
) -> Batch:
    """Transitions of up to ``steps`` steps from ``rows`` ``[batch]``, cut short at an episode's last stored row.

    With ``history``, the observations are windows.
    """
    slots = storage.slots.take(rows, axis=0).T
    reward, ending = outcome(rows) if outcome else (storage.reward.take(rows), storage.ending.take(rows))
    if scale:
        reward = scale(reward)
    last, factor = rows, None
    if steps > 1:
        factor = np.ones(len(rows), np.float32)
        for _ in range(steps - 1):
            successor = storage.successor.take(last)
            continues = (successor >= 0) & (ending != TERMINATED) if outcome else successor >= 0
            last = np.where(continues, successor, last)
            factor = np.where(continues, factor * gamma, factor)
            earned, ending = (
                outcome(last) if outcome else (storage.reward.take(last), storage.ending.take(last))
            )
            reward = reward + continues * factor * (scale(earned) if scale else earned)
        slots[1] = storage.slots[last, 1]
    discount = _discount_by_ending(gamma).take(ending)
    if history:
        before, after = history.windows(storage, rows, last)
    else:
        pairs = storage.observations.get(slots)
        before, after = tuple([pair[0] for pair in pairs]), tuple([pair[1] for pair in pairs])
    return Batch(
        before,
        storage.action.take(rows, axis=0),
        reward,
        discount if factor is None else discount * factor,
        after,
    )
