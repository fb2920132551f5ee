"""A log that a run learns from, kept apart from replay. Nothing overwrites it, and no checkpoint repeats it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._spaces import Array, Observations
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.replay._transitions import Transitions
from tf2rl_offpolicy.replay._views import Batch


class KeptLog:
    def __init__(self, transitions: Transitions, observations: Observations, actions: Actions) -> None:
        self.transitions, self.checksum = transitions, transitions.checksum()
        self.buffer = ReplayBuffer(len(transitions.reward), observations.space, actions.space)
        self.buffer.prefill(transitions)
        self.rows: Array = np.arange(len(self.buffer))  # Those that batches are drawn from.

    def draw_rows(self, count: int, rng: np.random.Generator) -> Array:
        return self.rows.take((rng.random(count) * len(self.rows)).astype(np.intp))


def side_by_side(own: Batch, logged: Batch, batches: int) -> Batch:
    """``batches`` batches that each have their share of ``own`` and then of ``logged``.

    Logged rows are drawn uniformly, so they get the mean importance weight.
    """
    if own.weight is not None:
        logged = logged._replace(weight=np.full(len(logged.reward), own.weight.mean(), own.weight.dtype))

    def field(first: Any, second: Any) -> Any:
        if isinstance(first, tuple):
            return tuple(map(field, first, second))
        return None if first is None else joined(first, second, batches)

    return Batch._make(map(field, own, logged))


def joined(own: Array, logged: Array, batches: int) -> Array:
    parts = [each.reshape(batches, -1, *each.shape[1:]) for each in (own, logged)]
    return np.concatenate(parts, 1).reshape(-1, *own.shape[1:])
