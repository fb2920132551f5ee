"""Choosing the goal to pursue among those achieved before (Pitis et al. 2020, arXiv 2007.02832)."""

from __future__ import annotations

import abc
import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, fraction, integer, number
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.goals import _kernels
from tf2rl_offpolicy.goals._densities import RawJointKernelDensity
from tf2rl_offpolicy.goals._part import Part, Scene
from tf2rl_offpolicy.state._tree import State

_WINDOW = 10  # Episodes whose outcomes move the cutoff.
_LOGGED = 50  # Episodes in the logged means.
_DESIRED_SAMPLES = 1000


class AchievedGoalCuriosity(Part, abc.ABC):
    """Picks each episode's goal from achieved ones. A subclass gives ``score_goals``.

    Every curiosity has the ``module_name`` ``"ag_curiosity"``, takes these arguments, and has its present ``cutoff``.
    ``get_config()`` gives any part's arguments, and a subclass with more to save extends ``get_state`` and
    ``set_state``.

    Args:
        num_sampled_ags: Candidates for each episode. With a name as ``goal_curiosity``, the default is 100.
        max_steps: An episode's length. The cutoff stays above the value of a goal 80% of that away.
        keep_dg_percent: The chance of keeping the env's goal. Negative is never.
        randomize: Draw a goal in proportion to its score, instead of taking the best.
        use_qcutoff: Drop the candidates whose Q-value is below the cutoff.
        initial_cutoff: The first cutoff, and the highest that it gets.
        cutoff_success_threshold: The success rates, over 10 episodes, at which the cutoff moves by 1.
        go_eexplore: What each visit to the goal adds to the chance of a uniform action.
        go_reset_percent: What each visit adds to the chance of cutting the episode short. Your own loop refuses it.
        overshoot_goal_percent: The chance that a visit moves the goal on, along the last step. It cannot go with
            ``termination="never"``.
        direct_overshoots: Move it only by exactly that step.
        dg_score_multiplier: Multiplies the scores of goals that lie among the env's, by the part ``dg_kde``.
    """

    module_name = "ag_curiosity"
    _needs_values = False  # Even without the cutoff.

    def __init__(
        self,
        num_sampled_ags: int = 500,
        max_steps: int = 50,
        keep_dg_percent: float = -0.1,
        randomize: bool = False,
        use_qcutoff: bool = True,
        *,
        initial_cutoff: float = -3.0,
        cutoff_success_threshold: Sequence[float] = (0.3, 0.7),
        go_eexplore: float = 0.1,
        go_reset_percent: float = 0.0,
        overshoot_goal_percent: float = 0.0,
        direct_overshoots: bool = False,
        dg_score_multiplier: float = 1.0,
    ) -> None:
        self.num_sampled_ags: int = checked("num_sampled_ags", num_sampled_ags, integer(2))
        self.max_steps: int = checked("max_steps", max_steps, integer(1))
        self.keep_dg_percent: float = checked("keep_dg_percent", keep_dg_percent, number(most=1))
        self.randomize: bool = checked("randomize", randomize, flag)
        self.use_qcutoff: bool = checked("use_qcutoff", use_qcutoff, flag)
        self.initial_cutoff: float = checked("initial_cutoff", initial_cutoff, number())
        self.cutoff_success_threshold = checked(
            "cutoff_success_threshold", cutoff_success_threshold, _thresholds
        )
        self.go_eexplore: float = checked("go_eexplore", go_eexplore, fraction)
        self.go_reset_percent: float = checked("go_reset_percent", go_reset_percent, fraction)
        self.overshoot_goal_percent: float = checked(
            "overshoot_goal_percent", overshoot_goal_percent, fraction
        )
        self.direct_overshoots: bool = checked("direct_overshoots", direct_overshoots, flag)
        self.dg_score_multiplier = dg_score_multiplier

    @property
    def dg_score_multiplier(self) -> float:
        return self._multiplier

    @dg_score_multiplier.setter
    def dg_score_multiplier(self, value: float) -> None:
        self._multiplier: float = checked("dg_score_multiplier", value, number(1))
        self._ask_for_desired()

    def _ask_for_desired(self) -> None:
        """Ahead of its first use, so that a checkpoint finds the density there to restore."""
        if self.joined_scene and self._multiplier > 1:
            self.joined_scene.part("dg_kde")

    @abc.abstractmethod
    def score_goals(self, goals: Array, observations: Any, values: Array | None) -> Array:
        """A score for each row of ``goals``; the lowest wins.

        ``observations`` is the env's observation, once with each goal. ``values`` are the Q-values of those,
        or None without ``use_qcutoff``.
        """

    def join(self, scene: Scene) -> None:
        super().join(scene)
        self.cutoff = self._least = max(self.initial_cutoff, self._floor())
        self._window: collections.deque[bool] = collections.deque(maxlen=_WINDOW)
        self._outcomes: collections.deque[bool] = collections.deque(maxlen=_LOGGED)
        self._values: collections.deque[float] = collections.deque(maxlen=_LOGGED)
        self._ask_for_desired()

    def _floor(self) -> float:
        """The value of a goal that takes most of an episode to reach."""
        gamma, steps = self._scene.run.config.gamma, 0.8 * self.max_steps
        rate = min(gamma, 0.99)
        return -steps if gamma == 1 else -(1 - rate**steps) / (1 - rate)

    def remember(self, reached: bool) -> None:
        self._window.append(reached)
        self._outcomes.append(reached)

    def _adapt(self, least_value: float) -> None:
        if len(self._window) < _WINDOW:
            return
        floor, rate, (low, high) = self._floor(), sum(self._window) / _WINDOW, self.cutoff_success_threshold
        self._least = max(floor, min(self._least, least_value))
        if rate >= high:
            self.cutoff = max(self._least, self.cutoff - 1)
        elif rate <= low:
            self.cutoff = max(floor, min(self.initial_cutoff, self.cutoff + 1))
        if not low < rate < high:
            self._window.clear()

    def _values_of(self, state: Leaves, goals: Array) -> Array | None:
        return self._scene.values(state, goals) if self.use_qcutoff or self._needs_values else None

    def _pick(self, state: Leaves, goals: Array, values: Array | None, sample: bool) -> int:
        scene = self._scene
        allowed = np.ones(len(goals), bool)
        if self.use_qcutoff and values is not None:
            allowed = values >= self.cutoff
            if not allowed.any():
                return int(values.argmax())
        observations = scene.run.observations.join(scene.aimed(state, goals))
        scores = np.asarray(self.score_goals(goals, observations, values), np.float64)
        if scores.shape != (len(goals),) or np.isnan(scores).any():
            raise UsageError(
                f"score_goals must give a number for each of {len(goals)} goals, but gave {scores}."
            )
        if self.dg_score_multiplier > 1:
            wanted = scene.part("dg_kde").evaluate_log_density(goals) > -np.inf
            scores = np.where(wanted, scores * self.dg_score_multiplier, scores)
        choices = np.flatnonzero(allowed)
        if not sample:
            return int(choices[scores[choices].argmin()])
        weights = abs(scores[choices])
        return int(scene.rng.choice(choices, p=weights / weights.sum() if weights.any() else None))

    def choose_goal(self, state: Leaves) -> Array | None:
        """The goal for an episode that starts at this raw observation, or None to keep the env's."""
        scene = self._scene
        goals = scene.draw(["ag"], self.num_sampled_ags)
        values = self._values_of(state, np.vstack([goals, state[scene.desired].reshape(1, -1)]))
        within_reach = True
        if self.use_qcutoff and values is not None:
            self._adapt(float(values[:-1].min()))
            within_reach = values[-1] >= self.cutoff
        mixture, (first, second) = scene.parts.get("curiosity_alpha"), scene.rng.random(2)
        keep = first < self.keep_dg_percent or (mixture and within_reach and second < mixture.current_alpha())
        index = (
            -1
            if keep
            else self._pick(state, goals, values if values is None else values[:-1], self.randomize)
        )
        if values is not None:
            self._values.append(float(values[index]))
        return None if keep else goals[index]

    def overshoot(self, state: Leaves, goal: Array, step: Array) -> Array:
        """A goal further along the ``step`` that has just reached ``goal``. Both are flat."""
        extra = 0 if self.direct_overshoots else self.num_sampled_ags - 2
        factors = self._scene.rng.uniform(-1.5, 1.5, (extra, len(goal)))
        goals = goal + np.vstack([0 * step, step, factors * step])
        return goals[self._pick(state, goals, self._values_of(state, goals), sample=False)]

    def gauges(self) -> dict[str, float]:
        means: dict[str, Any] = {"Intrinsic_success_percent": self._outcomes, "Goal_q": self._values}
        gauges = {f"Explore/{tag}": sum(each) / len(each) for tag, each in means.items() if each}
        return {**gauges, "Explore/Cutoff": self.cutoff} if self.use_qcutoff else gauges

    def get_state(self) -> State:
        recent: dict[str, Any] = {"window": self._window, "outcomes": self._outcomes, "values": self._values}
        return {
            "cutoff": self.cutoff,
            "least": self._least,
            **{name: list(each) for name, each in recent.items()},
        }

    def set_state(self, state: State) -> None:
        self.cutoff, self._least = float(state["cutoff"]), float(state["least"])
        self._window = collections.deque(state["window"], _WINDOW)
        self._outcomes = collections.deque(state["outcomes"], _LOGGED)
        self._values = collections.deque(state["values"], _LOGGED)


def _thresholds(value: Any) -> tuple[float, float]:
    if not isinstance(value, (tuple, list)) or len(value) != 2 or not fraction(value[0]) < fraction(value[1]):
        raise UsageError(
            f"cutoff_success_threshold must be two rising shares, as in (0.3, 0.7), not {value!r}."
        )
    return float(value[0]), float(value[1])


class CuriosityAlphaMixtureModule(Part):
    """OMEGA: keeps the env's own goal with a chance α that grows as the achieved goals come to cover it.

    α = 1 / max(``curiosity_beta`` + KL(desired ‖ achieved), 1), estimated anew every ``optimize_every`` updates.

    It is named ``curiosity_alpha``, and needs ``ag_kde`` to be a kernel density.
    """

    module_name = "curiosity_alpha"

    def __init__(self, optimize_every: int = 100, *, curiosity_beta: float = -3.0) -> None:
        self.optimize_every: int = checked("optimize_every", optimize_every, integer(1))
        self.curiosity_beta: float = checked("curiosity_beta", curiosity_beta, number())

    def join(self, scene: Scene) -> None:
        super().join(scene)
        self._achieved = scene.part("ag_kde")
        if not isinstance(self._achieved, RawJointKernelDensity):
            raise UsageError(
                "OMEGA compares goals by the kernel of 'ag_kde', so that must be a RawKernelDensity. Give your "
                "own density another module_name, and pass that as the curiosity's density_module."
            )
        self.alpha, self._due = 0.0, False

    def optimize(self, before: int, after: int) -> None:
        self._due |= crossed(before, after, self.optimize_every)

    def _divergence(self) -> float:
        density, desired = self._achieved, self._scene.draw(["dg"], _DESIRED_SAMPLES)
        points = density.standardise(desired)
        own = _kernels.log_density(points, points, density.kernel, density.bandwidth)
        return float(np.mean(own - density.evaluate_log_density(desired)))

    def current_alpha(self) -> float:
        if self._due:
            self.alpha, self._due = 1 / max(self.curiosity_beta + self._divergence(), 1.0), False
        return self.alpha

    def gauges(self) -> dict[str, float]:
        return {"Explore/curiosity_alpha": self.alpha}

    def get_state(self) -> State:
        return {"alpha": self.alpha, "due": self._due}

    def set_state(self, state: State) -> None:
        self.alpha, self._due = float(state["alpha"]), bool(state["due"])
