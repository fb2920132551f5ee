"""Running moments for a script's own use."""

from __future__ import annotations

import copy
from typing import Any, Self

from gymnasium.wrappers import utils


class RunningMeanStd(utils.RunningMeanStd):
    """``RunningMeanStd(epsilon=1e-4, shape=())`` has the ``mean``, ``var`` and ``count`` of its updates."""

    def copy(self) -> Self:
        """An independent copy."""
        return copy.deepcopy(self)

    def combine(self, other: Any) -> None:
        """Take in all that ``other`` has seen."""
        self.update_from_moments(other.mean, other.var, other.count)  # type: ignore[no-untyped-call]
