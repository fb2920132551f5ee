"""A run's weights at one moment, with all else that decides how they act."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._run import Run


class Snapshot(NamedTuple):
    """The field names are keys in checkpoints."""

    parameters: dict[str, Array]
    statistics: State | None  # Of the env's normaliser.

    @classmethod
    def of(cls, run: Run) -> Snapshot:
        normalizer = run.normalizer
        return cls(run.algorithm.get_parameters(), normalizer.describe() if normalizer else None)

    def restore(self, run: Run) -> None:
        run.algorithm.set_parameters(self.parameters)
        run.learner.forget_weights()
        if run.normalizer and self.statistics:
            run.normalizer.take_statistics(self.statistics)

    @contextlib.contextmanager
    def in_place(self, run: Run) -> Iterator[None]:
        """Within this context the run has these weights."""
        present = Snapshot.of(run)
        self.restore(run)
        try:
            yield
        finally:
            present.restore(run)
