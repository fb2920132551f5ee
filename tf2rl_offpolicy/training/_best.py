"""The rule for the best model, which every interface goes by."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Score(NamedTuple):
    """The returns of episodes that one set of weights has played, with no exploration and no update."""

    mean: float = -math.inf
    std: float = 0.0
    episodes: int = 1

    @classmethod
    def of(cls, returns: Sequence[float]) -> Score:
        std = float(np.std(returns, ddof=1)) if len(returns) > 1 else 0.0
        return cls(float(np.mean(returns)), std, len(returns))


class BestModel:
    """Decides which weights to keep. ``leader`` is the highest score so far, and weights that beat it are kept.

    With ``prefer_later``, so are weights that fall short of it by at most one standard error. That is for
    scores from a few episodes with different starts. The highest of those is mostly the luckiest, while later
    weights have learned from more.
    """

    def __init__(self, *, prefer_later: bool = False) -> None:
        self._prefer_later = prefer_later
        self.leader = Score()

    def accepts(self, score: Score) -> bool:
        """Whether to keep the weights that earned ``score`` in place of those kept so far."""
        leader = self.leader
        if score.mean > leader.mean:
            self.leader = score
            return True
        error = leader.std * math.sqrt(1 / leader.episodes + 1 / score.episodes)
        return self._prefer_later and score.mean >= leader.mean - error
