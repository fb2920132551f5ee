"""Learning in a loop that the user owns: it checks what the user hands in, and passes it to the run."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Array, Leaves, Observations
from tf2rl_offpolicy.replay._steps import Steps, endings
from tf2rl_offpolicy.trainer._offline import require_allowed
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.trainer._training import give_up_episodes

_LOG_INTERVAL = 4  # Episodes, as in `learn`.


class LatestActions:
    """Converts actions that go out to the user and come back, so that the round trip does not round them."""

    def __init__(self) -> None:
        self._chosen: Array | None = None

    def to_env(self, actions: Actions, chosen: Array) -> Any:
        self._chosen = chosen
        return actions.to_env(chosen.copy())

    def from_env(self, actions: Actions, given: Any) -> Array:
        if self._chosen is not None:
            pairs = zip(actions.split(given), actions.parts_in_env_units(self._chosen), strict=True)
            if all(np.array_equal(part.ravel(), sent.ravel()) for part, sent in pairs):
                return self._chosen
        return actions.from_env(given)


def raw_leaves(observations: Observations, observation: Any) -> tuple[Leaves, bool]:
    """A user's observation or batch of them, in the dtypes of the space; and whether it was a single one."""
    given, is_single = observations.as_batch(observation)
    with np.errstate(invalid="ignore", over="ignore"):
        leaves = tuple(
            [part.astype(leaf.dtype) for part, leaf in zip(given, observations.leaves, strict=True)]
        )
    for part, converted, leaf in zip(given, leaves, observations.leaves, strict=True):
        if leaf.dtype.kind != "f" and part.dtype != leaf.dtype and (part != converted).any():
            raise UsageError(f"The {leaf.field} has values that its space, {leaf.space}, cannot hold.")
    return leaves, is_single


class OwnLoop:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._actions = trainer, LatestActions()
        self._has_observed = False  # Since the last `update`.
        self._unlearned_since = sys.maxsize  # The first step that has been taken since the last update.

    def explore(self, observation: Any) -> Any:
        self._trainer.require_complete()
        run = self._trainer.run
        if run.explorer.guide and run.explorer.guide.cuts_episodes:
            raise UsageError("go_reset_percent cuts episodes short, which only learn can do. Leave it out.")
        leaves, is_single = raw_leaves(run.observations, observation)
        self._require_finite(leaves)
        self._take_over("explore", len(leaves[0]))
        actions = self._actions.to_env(run.actions, run.explore(leaves))
        return run.actions.row(actions, 0) if is_single else actions

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
    ) -> None:
        trainer, run = self._trainer, self._trainer.run
        before, after = (raw_leaves(run.observations, each)[0] for each in (observation, next_observation))
        envs, actions = len(before[0]), self._actions.from_env(run.actions, action)
        rewards = _column("reward", reward).astype(np.float64)
        terminated, truncated = _column("terminated", terminated), _column("truncated", truncated)
        infos: Any = [{}] * envs if info is None else [info] if isinstance(info, Mapping) else info
        if {len(each) for each in (actions, rewards, after[0], terminated, truncated, infos)} != {envs}:
            raise UsageError(
                f"There are {envs} observations, so every other argument needs {envs} entries too."
            )
        self._take_over("observe", envs)
        if trainer.logs.reporter is None:
            trainer.logs.open(run.config, trainer.name, is_new=not run.clock.steps)
            trainer.logs.reporter = trainer.new_reporter(_LOG_INTERVAL)
        self._require_finite(before)
        self.note_unlearned(run.clock.steps)
        with run.replay.buffer.rebuilding_on_interrupt():
            run.observe(Steps(before, actions, rewards, after, endings(terminated, truncated), infos))
        self._has_observed = True
        trainer.logs.reporter.on_step(run)

    def update(self) -> dict[str, float]:
        """Run the updates that are due. With nothing observed since the last call, a burst is due regardless."""
        self.require_trainable()
        run = self._trainer.run
        if run.replay.holds_only_logs():
            require_allowed(self._trainer)
        if not self._has_observed and len(run.replay):
            run.algorithm.count_steps(run.schedule.imagine_rollout())
        self._has_observed, updates = False, run.clock.updates
        with run.replay.buffer.rebuilding_on_interrupt():
            run.update()
        return run.metrics() if run.clock.updates > updates else {}

    def note_unlearned(self, step: int) -> None:
        """Steps from this one on have been taken with no update."""
        self._unlearned_since = min(self._unlearned_since, step)

    def require_trainable(self) -> None:
        """Refuse updates that could move no weight. Those for a schedule's very last steps may have a rate of 0."""
        self._trainer.require_complete()
        since, self._unlearned_since = self._unlearned_since, sys.maxsize
        self._trainer.run.learner.require_rate(min(since, self._trainer.run.clock.steps))

    def _require_finite(self, leaves: Leaves) -> None:
        try:
            self._trainer.run.observations.require_finite(leaves)
        except NonFiniteError as error:
            raise self._trainer.run.clock.refusal(error) from None

    def _take_over(self, what: str, envs: int) -> None:
        """The episodes that ``learn`` left open, or those of another number of envs, end here."""
        self._trainer.require_idle(what)
        if give_up_episodes(self._trainer) or envs != len(self._trainer.run.episodes.returns):
            self._trainer.run.begin_episodes(envs)


def _column(name: str, value: Any) -> Array:
    column = np.ravel(value)
    if column.dtype.kind not in "biuf":
        raise UsageError(
            f"{name} is {value!r}. observe takes obs, action, reward, next_obs, terminated and truncated."
        )
    return column
