"""The core's learner, with the agent's modules put between the runner and it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.modular._module import Experience
from tf2rl_offpolicy.replay._side_columns import is_numeric
from tf2rl_offpolicy.replay._storage import ONGOING
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._experience import Experience as ReplayAccess
from tf2rl_offpolicy.training._learner import Learner

if TYPE_CHECKING:
    from tf2rl_offpolicy.modular._agent import Agent


class WholeEpisodes(ReplayAccess):
    """Holds each env's steps back until its episode ends, and then stores them unless it is ``unwanted``."""

    def __init__(self, learner: Learner) -> None:
        buffer = learner.experience.buffer
        super().__init__(buffer, buffer, learner.observations)
        self._pursued = learner.pursued
        self._held: dict[int, list[tuple[Any, ...]]] = {}
        self.unwanted: set[int] = set()

    def store(
        self,
        lane: int,
        first: Leaves,
        action: Any,
        reward: float,
        second: Leaves,
        ending: int,
        info: dict[str, Any],
    ) -> None:
        kept = (
            {k: v for k, v in info.items() if is_numeric(k, v)}
            if getattr(self.buffer, "copy_info_dict", 0)
            else {}
        )
        step = (self._pursued.get(lane), first, action, reward, second, ending, kept)
        self._held.setdefault(lane, []).append(copy.deepcopy(step))
        if ending != ONGOING:
            self._release(lane)

    def _release(self, lane: int) -> None:
        steps = self._held.pop(lane)
        for goal, *step in () if lane in self.unwanted else steps:
            self._pursued.pop(lane, None)  # The buffer reads the goal of each step from there.
            if goal is not None:
                self._pursued[lane] = goal
            super().store(lane, *step)
        self.unwanted.discard(lane)

    def release_all(self) -> None:
        for lane in sorted(self._held):
            self._release(lane)

    def get_state(self) -> State:
        return {"held": self._held, "unwanted": sorted(self.unwanted)}

    def set_state(self, state: State) -> None:
        self._held, self.unwanted = state["held"], set(state["unwanted"])


class AgentLearner(Learner):
    """While ``agent`` is set, actions come from its ``policy`` and steps go to its ``process_experience``.

    The standard modules come back here, to ``choose`` and ``record``. Otherwise it is a plain learner.
    """

    agent: Agent | None = None
    whole_episodes: WholeEpisodes | None = None
    _chosen: tuple[Array, Array] | None = None  # The latest actions, in env units and in model units.
    _rollout_complete = False

    def act(self, leaves: Leaves, raw: Leaves) -> Array:
        if self.agent is None:
            return super().act(leaves, raw)
        actions = self._from_env(self.agent.policy._in_train(leaves, raw))
        self.settle()
        return actions

    def choose(self, leaves: Leaves, raw: Leaves, missing: int) -> Array:
        """Exploring actions in env units. They are uniform if replay is ``missing`` any transitions."""
        if (self.clock.steps < self.config.learning_starts) != (missing > 0):
            self.reconfigure({"learning_starts": self.clock.steps + max(missing, 0)})
        actions = super().act(leaves, raw)
        self._chosen = self.actions.to_env(actions), actions
        return self._chosen[0].copy()

    def _from_env(self, actions: Any) -> Array:
        """The very numbers that ``choose`` had, if these are its actions, and not their round trip."""
        if self._chosen and np.array_equal(actions, self._chosen[0]):
            return self._chosen[1]
        return self.actions.from_env(actions)

    def observe(
        self,
        first: Leaves,
        actions: Array,
        rewards: Array,
        second: Leaves,
        finals: Mapping[int, Leaves],
        infos: Sequence[dict[str, Any]],
        *more: Any,
    ) -> bool:
        if self.agent is None:
            return super().observe(first, actions, rewards, second, finals, infos, *more)
        successors, join = [part.copy() for part in second], self.observations.join
        done, over = np.zeros((2, len(rewards)), bool)
        for lane, final in finals.items():
            over[lane], done[lane] = True, not infos[lane].get("TimeLimit.truncated")
            for part, value in zip(successors, final, strict=True):
                part[lane] = value
        action = self.actions.to_env(actions)
        self._chosen = action.copy(), actions
        experience = Experience(
            join(first), action, rewards, join(successors), done, over, infos, join(second)
        )
        self.agent.env.state, steps = experience.reset_state, self.clock.steps
        self.agent.process_experience(experience)
        if self.clock.steps == steps:
            raise UsageError("The replay buffer's _process_experience must call super()._process_experience.")
        return self._rollout_complete

    def record(self, experience: Experience) -> None:
        """Store a step. It makes no update due, since the agent's ``optimize`` does that."""
        if self.agent is None and self.guide and self.guide.cuts_episodes:
            raise UsageError("go_reset_percent cuts episodes short, which only train can do. Leave it out.")
        first, second = (self._batch(each) for each in (experience.state, experience.next_state))
        actions, done = self._from_env(experience.action), np.asarray(experience.done, bool)
        over, rewards = done | np.asarray(experience.trajectory_over, bool), np.asarray(experience.reward)
        count = len(self.episodes.returns)
        if {len(each) for each in (first[0], second[0], actions, rewards, over, experience.info)} != {count}:
            raise UsageError(
                f"The agent has {count} envs, so each field of an experience needs {count} rows."
            )
        finals = {lane: tuple([part[lane] for part in second]) for lane in over.nonzero()[0].tolist()}
        infos = list(experience.info)
        for lane in finals:
            infos[lane] = {**infos[lane], "TimeLimit.truncated": not done[lane]}
        self.observations.require_finite(first)
        owed = self.owed
        self._rollout_complete = super().observe(first, actions, rewards, second, finals, infos)
        self.owed = owed

    def hold_episodes_back(self) -> None:
        self._experience = self.whole_episodes = WholeEpisodes(self)

    def begin_episodes(self, envs: int) -> None:
        if self.whole_episodes is not None:
            self.whole_episodes.release_all()
        super().begin_episodes(envs)

    def get_state(self) -> State:
        held = self.whole_episodes
        return {**super().get_state(), **({} if held is None else {"whole_episodes": held.get_state()})}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        if self.whole_episodes is not None:
            self.whole_episodes.set_state(state.get("whole_episodes", {"held": {}, "unwanted": []}))

    def _batch(self, observation: Any) -> Leaves:
        leaves = zip(self.observations.as_batch(observation)[0], self.observations.leaves, strict=True)
        return tuple([part.astype(leaf.dtype, copy=False) for part, leaf in leaves])
