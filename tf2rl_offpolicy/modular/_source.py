"""The source of an agent's steps, and the conversions between a run's ``Steps`` and the modules' ``Experience``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.modular._module import Experience
from tf2rl_offpolicy.replay._steps import Steps, endings
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED
from tf2rl_offpolicy.trainer._own_loop import LatestActions
from tf2rl_offpolicy.training._local_envs import LocalEnvs


class AgentEnvs(LocalEnvs):
    """Local envs, where an agent's modules may choose the actions, and may change each step before it is stored."""

    def __init__(self, env: VecEnv, actions: Actions, clock: Clock) -> None:
        super().__init__(env, actions, clock)
        self.latest_actions = LatestActions()
        # From raw observations to actions in env units. If it is set, it acts in place of the run's explorer.
        self.policy: Callable[[Any], Array] | None = None
        self.through_modules: Callable[[Experience], Steps] | None = None

    @property
    def takes_actions(self) -> bool:  # type: ignore[override]
        return self.policy is None and super().takes_actions

    def step(self, action: Array | None, cut_short: Sequence[int]) -> Steps:
        if self.policy and super().takes_actions:
            action = self.latest_actions.from_env(
                self._actions, self.policy(self.observations.join(self.raw))
            )
        steps = super().step(action, cut_short)
        if self.through_modules:
            self.has_failed = True  # Until the modules are through.
            steps = self.through_modules(self._experience(steps))
            self.has_failed = False
        return steps

    def _experience(self, steps: Steps) -> Experience:
        join, ending = self.observations.join, np.array(steps.ending)
        return Experience(
            state=join(steps.observation),
            action=self.latest_actions.to_env(self._actions, steps.action),
            reward=steps.reward,
            next_state=join([part.copy() for part in steps.next_observation]),
            done=ending == TERMINATED,
            trajectory_over=ending != ONGOING,
            info=steps.info,
            reset_state=join(self.raw),
        )

    def steps_of(self, experience: Experience) -> Steps:
        steps = Steps(
            self._leaves(experience.state),
            self.latest_actions.from_env(self._actions, experience.action),
            np.asarray(experience.reward),
            self._leaves(experience.next_state),
            [],
            list(experience.info),
        )
        flags = (experience.done, experience.trajectory_over)
        fields = (
            steps.observation[0],
            steps.action,
            steps.reward,
            steps.next_observation[0],
            steps.info,
            *flags,
        )
        if set(map(len, fields)) != {self.envs}:
            raise UsageError(
                f"The agent has {self.envs} envs, so each field of an experience needs {self.envs} rows."
            )
        self.observations.require_finite(steps.observation)
        return steps._replace(ending=endings(*flags))

    def _leaves(self, observation: Any) -> Leaves:
        leaves = zip(self.observations.as_batch(observation)[0], self.observations.leaves, strict=True)
        return tuple([part.astype(leaf.dtype, copy=False) for part, leaf in leaves])
