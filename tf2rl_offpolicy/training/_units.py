"""Warning of observations and rewards whose size will defeat networks that get them unscaled."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run

_STEPS, _ROWS = 1000, 256  # It looks after that many steps, at that many transitions.
_LARGE, _SMALL = 100.0, 0.01  # Root mean squares. The usual benchmarks lie between these.


class UnitsAdvice(Hook):
    """``remedy`` is the sentence that ends the warning."""

    may_set_weights = False

    def __init__(self, remedy: str, *, observations: bool = True, rewards: bool = True) -> None:
        self._remedy, self._observations, self._rewards = remedy, observations, rewards
        self._done = False

    def on_step(self, run: Run) -> None:
        if not self._done and run.clock.steps >= _STEPS:
            self.on_end(run)

    def on_end(self, run: Run) -> None:
        if self._done or not len(run.replay.buffer):
            return
        self._done = True
        if found := list(self._findings(run)):
            warnings.warn(
                f"Learning is likely to fail in this env's units: {' and '.join(found)}, while networks learn "
                f"best from numbers near 1. {self._remedy}",
                stacklevel=1,
            )

    def _findings(self, run: Run) -> Iterator[str]:
        batch, normalizer = run.replay.spread(_ROWS), run.normalizer
        seen, read = run.network_inputs(batch.observation), run.algorithm.policy.inputs.read
        sizes = [_size(seen[i]).max() for i, leaf in read.items() if leaf.is_readings]
        if self._observations and sizes and (max(sizes) > _LARGE or 0 < max(sizes) < 2 * _SMALL):
            yield f"the largest observations are around {max(sizes):.3g}"
        if self._rewards and not (normalizer and normalizer.norm_reward):
            size = _size(batch.reward)
            if size > _LARGE or 0 < run.replay.largest_reward < _SMALL:
                yield f"rewards are around {size:.3g}"


def _size(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(values, dtype=np.float64).mean(0))
