"""Curiosity at work in a run: it sets each episode's goal, and follows how near the episode comes to it."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.goals._curiosity import AchievedGoalCuriosity
from tf2rl_offpolicy.goals._part import Scene
from tf2rl_offpolicy.goals._recipes import DEFAULT_PARTS, parts_of
from tf2rl_offpolicy.goals._success import GoalSuccessPredictor
from tf2rl_offpolicy.replay._steps import NO_STEP, Steps
from tf2rl_offpolicy.replay._storage import ONGOING
from tf2rl_offpolicy.state._tree import State

if TYPE_CHECKING:
    from tf2rl_offpolicy.logs._logger import Logger
    from tf2rl_offpolicy.training._run import Run


@dataclasses.dataclass(slots=True)
class _Pursuit:
    """One env's open episode."""

    start: list[Array]  # The first raw observation, with the goal pursued.
    hits: int = 0


class CuriousGuide:
    def __init__(self, run: Run) -> None:
        self._scene = scene = Scene(run, parts_of(run.config.goal_curiosity), DEFAULT_PARTS)
        self.parts = scene.parts
        self._curiosity: AchievedGoalCuriosity | None = scene.parts.get("ag_curiosity")
        if self._curiosity is None and "curiosity_alpha" in scene.parts:
            raise UsageError("CuriosityAlphaMixtureModule needs a curiosity beside it, or write 'omega'.")
        self._open: dict[int, _Pursuit] = {}
        self._pursued = run.replay.pursued
        self._updates = 0
        run.reports.append(self._report)

    @property
    def cuts_episodes(self) -> bool:
        return bool(self._curiosity and self._curiosity.go_reset_percent)

    def begin_episodes(self) -> None:
        self._open.clear()
        self._pursued.clear()

    def aim(self, raw: Leaves) -> Leaves:
        scene = self._scene
        goals = raw[scene.desired].copy()
        for lane in range(len(goals)):
            if lane not in self._open:
                self._begin(lane, [np.array(part[lane]) for part in raw])
        for lane, goal in self._pursued.items():
            goals[lane] = goal
        return scene.seen((*raw[: scene.desired], goals, *raw[scene.desired + 1 :]))

    def _begin(self, lane: int, start: list[Array]) -> None:
        scene = self._scene
        goal = self._curiosity.choose_goal(tuple(start)) if self._curiosity and len(scene.buffer) else None
        if goal is not None:
            self._pursued[lane] = start[scene.desired] = _like(start[scene.desired], goal)
        self._open[lane] = _Pursuit(start)

    def vary(self, leaves: Leaves, actions: Array) -> Array:
        """Go-explore: each visit to the goal makes uniform actions likelier for the rest of the episode."""
        run, hits = self._scene.run, [self._open[lane].hits for lane in range(len(actions))]
        if not (self._curiosity and self._curiosity.go_eexplore and any(hits)):
            return actions
        already = getattr(run.config, "random_exploration", 0.0)
        chances = np.array(hits) * (self._curiosity.go_eexplore / max(1 - already, 1e-9))  # The two add up.
        wanders = self._scene.rng.random(len(actions)) < chances
        return np.where(wanders, run.explorer.any_action(leaves).T, actions.T).T

    def follow(self, steps: Steps) -> None:
        scene, rules = self._scene, self._scene.buffer.goal_rules
        achieved, goals = (
            steps.next_observation[scene.achieved].copy(),
            steps.observation[scene.desired].copy(),
        )
        for lane, goal in self._pursued.items():
            goals[lane] = goal
        reached = rules.succeeded(rules.reward(achieved, goals, steps.info), goals, steps.info).tolist()
        for lane in sorted(self._open):
            if steps.ending[lane] != ONGOING:
                # An episode begins next, also after a step that was only a reset.
                self._pursued.pop(lane, None)
                pursuit = self._open.pop(lane)
                if steps.ending[lane] != NO_STEP:
                    self._end(pursuit, reached[lane])
            elif reached[lane]:
                move = np.subtract(achieved[lane], steps.observation[scene.achieved][lane], dtype=np.float64)
                self._hit(lane, tuple([part[lane] for part in steps.next_observation]), goals[lane], move)

    def _hit(self, lane: int, state: Leaves, goal: Array, step: Array) -> None:
        scene, curiosity, pursuit = self._scene, self._curiosity, self._open[lane]
        pursuit.hits += 1
        if curiosity is None:
            return
        moves = curiosity.overshoot_goal_percent and scene.buffer.hindsight_settings.termination != "never"
        if moves and scene.rng.random() < curiosity.overshoot_goal_percent:
            self._pursued[lane] = _like(goal, curiosity.overshoot(state, goal.ravel(), step.ravel()))
        if curiosity.go_reset_percent and scene.rng.random() < pursuit.hits * curiosity.go_reset_percent:
            scene.run.explorer.cut_short.append(lane)

    def _end(self, pursuit: _Pursuit, reached_at_last: bool) -> None:
        if self._curiosity:
            self._curiosity.remember(pursuit.hits > 0)
        if isinstance(predictor := self.parts.get("success_predictor"), GoalSuccessPredictor):
            predictor.remember(tuple(pursuit.start), pursuit.hits > 0 or reached_at_last)

    def optimize(self, updates: int) -> None:
        before, self._updates = self._updates, self._updates + updates
        for part in self._scene.own_parts():
            part.optimize(before, self._updates)

    def _report(self, logger: Logger, since: int) -> None:
        for part in self._scene.own_parts():
            for tag, value in part.gauges().items():
                logger.record(tag, value)

    def get_state(self) -> State:
        return {
            "updates": self._updates,
            "open": {lane: dataclasses.asdict(each) for lane, each in sorted(self._open.items())},
            "pursued": dict(self._pursued),
            "parts": {part.module_name: part.get_state() for part in self._scene.own_parts()},
        }

    def set_state(self, state: State) -> None:
        self._updates = int(state["updates"])
        self.begin_episodes()
        self._open.update({lane: _Pursuit(**each) for lane, each in state["open"].items()})
        self._pursued.update(state["pursued"])
        for part in self._scene.own_parts():
            if part.module_name in state["parts"]:
                part.set_state(state["parts"][part.module_name])


def _like(example: Array, goal: Array) -> Array:
    """A flat goal in the shape and dtype of the env's."""
    rounded = goal if example.dtype.kind == "f" else np.rint(goal)
    return rounded.astype(example.dtype).reshape(example.shape)
