"""Learning in a loop that the user owns: ``explore``, ``observe`` and ``update``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Array, Leaves, first_of
from tf2rl_offpolicy.models._logging import LoggingModel

_LOG_INTERVAL = 4  # Episodes, as in `learn`.


class OwnLoopModel(LoggingModel):
    _explored: tuple[Array, Array] | None = None  # The latest actions, in env units and in model units.
    _observed = False  # Since the last `update`.

    def explore(self, observation: Any) -> Array:
        """Your own loop, step 1: the exploring action for a raw observation, or the actions for a batch."""
        self._require_complete()
        learner = self._learner
        if learner.guide and learner.guide.cuts_episodes:
            raise UsageError("go_reset_percent cuts episodes short, which only learn can do. Leave it out.")
        leaves, single = self._raw_leaves(observation)
        try:
            learner.observations.require_finite(leaves)
        except NonFiniteError as error:
            raise learner.at_step(error) from None
        self._take_over("explore", len(leaves[0]))
        chosen = learner.explore(
            learner.normalizer.normalize_leaves(leaves) if learner.normalizer else leaves, leaves
        )
        self._explored = learner.actions.to_env(chosen), chosen
        return first_of(self._explored[0]) if single else self._explored[0].copy()

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        info: Any = None,
    ) -> None:
        """Your own loop, step 2: store a transition, or one per env. ``next_obs`` is never from a reset."""
        learner = self._learner
        first, second = self._raw_leaves(obs)[0], self._raw_leaves(next_obs)[0]
        count, actions = len(first[0]), learner.actions.from_env(action)
        if self._explored and np.array_equal(np.ravel(action), self._explored[0].ravel()):
            actions = self._explored[1]  # The very numbers that `learn` would store, not their round trip.
        rewards = _column("reward", reward).astype(np.float64)
        over, cut = _column("terminated", terminated), _column("truncated", truncated)
        infos: Any = [{}] * count if info is None else [info] if isinstance(info, Mapping) else info
        if {len(each) for each in (actions, rewards, second[0], over, cut, infos)} != {count}:
            raise UsageError(
                f"There are {count} observations, so every other argument needs {count} entries too."
            )
        self._take_over("observe", count)
        if self._reporter is None:
            self._open_log(self._name, not learner.clock.steps, None)
            self._reporter = self._new_reporter(_LOG_INTERVAL)
        finals = {i: tuple(part[i] for part in second) for i in range(count) if over[i] or cut[i]}
        infos = [
            {**each, "TimeLimit.truncated": bool(cut[i] and not over[i])} for i, each in enumerate(infos)
        ]
        self._unlearned_since = min(self._unlearned_since, learner.clock.steps)
        monitored, learner.episodes.monitored = learner.episodes.monitored, False
        try:
            learner.observations.require_finite(first)
            with learner.experience.buffer.mending():
                learner.observe(first, actions, rewards, second, finals, infos)
        except NonFiniteError as error:
            raise learner.at_step(error) from None
        finally:
            learner.episodes.monitored = monitored
        self._observed = True
        self._reporter.on_step(None)

    def update(self) -> dict[str, float]:
        """Your own loop, step 3: run the updates that ``learn`` would run now, and return their metrics.

        With nothing observed since the last call, as when learning from logs alone, it runs
        ``gradient_steps`` updates and counts ``train_freq`` steps towards DQN's next target copy.
        """
        self._require_complete()
        learner, before = self._learner, self._learner.clock.updates
        self._require_rate()
        if not self._observed and len(learner.experience):
            steps, policy = self._config.cadence[0], learner.algorithm.policy
            exploration = policy.exploration  # No step is taken, so ε stays where it is.
            learner.algorithm.after_step(steps, learner.clock)
            policy.exploration = exploration
            learner.owed += self._config.gradient_steps if self._config.gradient_steps >= 0 else steps
        self._observed = False
        with learner.experience.buffer.mending():
            learner.settle()
        return self.get_metrics() if learner.clock.updates > before else {}

    def _raw_leaves(self, observation: Any) -> tuple[Leaves, bool]:
        codec = self._learner.observations
        given, single = codec.as_batch(observation)
        with np.errstate(invalid="ignore", over="ignore"):
            leaves = tuple([part.astype(leaf.dtype) for part, leaf in zip(given, codec.leaves, strict=True)])
        for part, converted, leaf in zip(given, leaves, codec.leaves, strict=True):
            if leaf.dtype.kind != "f" and part.dtype != leaf.dtype and (part != converted).any():
                raise UsageError(f"The {leaf.field} has values that its space, {leaf.space}, cannot hold.")
        return leaves, single

    def _take_over(self, what: str, envs: int) -> None:
        """The episodes that ``learn`` left open, or those of another number of envs, end here."""
        self._require_idle(what)
        runner = self._runner
        if envs != len(self._learner.episodes.returns) or (runner and runner.observation is not None):
            self._learner.begin_episodes(envs)
            if runner:
                runner.observation = None


def _column(name: str, value: Any) -> Array:
    column = np.ravel(value)
    if column.dtype.kind not in "biuf":
        raise UsageError(
            f"{name} is {value!r}. observe takes obs, action, reward, next_obs, terminated and truncated."
        )
    return column
