"""A learner's weights at one moment, with all else that decides how they act."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._learner import Learner


class Snapshot(NamedTuple):
    parameters: dict[str, Array]
    statistics: State | None  # Of the env's normaliser.

    @classmethod
    def of(cls, learner: Learner) -> Snapshot:
        normalizer = learner.normalizer
        return cls(learner.algorithm.get_parameters(), normalizer.describe() if normalizer else None)

    def restore(self, learner: Learner) -> None:
        learner.algorithm.set_parameters(self.parameters)
        learner.updater.forget_weights()
        if learner.normalizer and self.statistics:
            learner.normalizer.take_statistics(self.statistics)

    @contextlib.contextmanager
    def in_place(self, learner: Learner) -> Iterator[None]:
        """Within this context the learner has these weights."""
        present = Snapshot.of(learner)
        self.restore(learner)
        try:
            yield
        finally:
            present.restore(learner)
