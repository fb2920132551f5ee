"""The built-in curiosities. Each scores candidate goals ``[goals, size]``, and the lowest score wins."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, number, text
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.goals._curiosity import AchievedGoalCuriosity
from tf2rl_offpolicy.goals._part import Scene

_OUTCOMES = 10  # How many candidates serve as the possible outcomes of pursuing each one.


def _softmax(logits: Array) -> Array:
    """The softmax along the last axis. Infinite logits, from a density of 0, count as very large ones."""
    logits = np.nan_to_num(logits, nan=0.0, posinf=1e30, neginf=-1e30)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def entropy_gain(density: Array, share: float) -> Array:
    """The growth in entropy per unit of mass, when the mass ``share`` is added at points of this ``density``."""

    def term(x: Array) -> Array:
        return -x * np.log(np.maximum(x, np.finfo(np.float64).tiny))

    return (term(density + share) - term(density)) / share


class DensityAchievedGoalCuriosity(AchievedGoalCuriosity):
    """MEGA: the rarest goal wins. With ``randomize``, goals are drawn in proportion to density^``alpha``.

    If a part has the name ``interest_module``, the density is divided by what its
    ``evaluate_log_interest(goals)`` gives.
    """

    def __init__(
        self,
        density_module: str = "ag_kde",
        interest_module: str = "ag_interest",
        alpha: float = -1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.density_module: str = checked("density_module", density_module, text)
        self.interest_module: str = checked("interest_module", interest_module, text)
        self.alpha: float = checked("alpha", alpha, number())

    def join(self, scene: Scene) -> None:
        super().join(scene)
        self._density = scene.part(self.density_module)
        # The default part may be absent, but one that the user names must exist.
        find = scene.parts.get if self.interest_module == "ag_interest" else scene.part
        self._interest = find(self.interest_module)

    def score_goals(self, goals: Array, observations: Any, values: Array | None) -> Array:
        logits = self._density.evaluate_log_density(goals)
        if self._interest:
            logits = logits - self._interest.evaluate_log_interest(goals)
        return -_softmax(self.alpha * logits if self.alpha else np.zeros(len(goals)))


class QAchievedGoalCuriosity(AchievedGoalCuriosity):
    """The goal of the lowest value wins, or with ``randomize`` is the likeliest."""

    _needs_values = True

    def score_goals(self, goals: Array, observations: Any, values: Array | None) -> Array:
        assert values is not None
        return values - max(0.0, values.max())


class SuccessAchievedGoalCuriosity(AchievedGoalCuriosity):
    """The winner is the goal whose predicted chance of success is nearest to one half. There is no Q cutoff."""

    def __init__(self, *, use_qcutoff: bool = False, **kwargs: Any) -> None:
        super().__init__(use_qcutoff=use_qcutoff, **kwargs)

    def join(self, scene: Scene) -> None:
        if self.use_qcutoff:
            raise UsageError(
                "SuccessAchievedGoalCuriosity judges goals by its predictor, and has no Q cutoff."
            )
        super().join(scene)
        self._predictor = scene.part("success_predictor")

    def score_goals(self, goals: Array, observations: Any, values: Array | None) -> Array:
        return np.abs(self._predictor.predict(observations) - 0.5) - 0.5


class EntropyGainScoringGoalCuriosity(AchievedGoalCuriosity):
    """The winner is the goal whose likely outcomes add most to the entropy of the achieved goals."""

    def __init__(self, ag_density: str = "ag_kde", joint_density: str = "bgag_kde", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ag_density: str = checked("ag_density", ag_density, text)
        self.joint_density: str = checked("joint_density", joint_density, text)

    def join(self, scene: Scene) -> None:
        super().join(scene)
        self._achieved, self._joint = scene.part(self.ag_density), scene.part(self.joint_density)

    def score_goals(self, goals: Array, observations: Any, values: Array | None) -> Array:
        count = len(goals)
        outcomes = (np.arange(count)[:, None] + np.arange(_OUTCOMES)) % count
        pairs = np.hstack([np.repeat(goals, _OUTCOMES, 0), goals[outcomes.ravel()]])
        weights = _softmax(self._joint.evaluate_log_density(pairs).reshape(count, _OUTCOMES))
        gains = entropy_gain(np.exp(self._achieved.evaluate_log_density(goals)), 1 / len(self._scene.buffer))
        return -(weights * gains[outcomes]).mean(1)
