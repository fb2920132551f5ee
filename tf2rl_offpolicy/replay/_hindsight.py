"""Hindsight replay (Andrychowicz et al. 2017, arXiv 1707.01495), with the mixtures of Pitis et al. 2020.

Replay holds what the env gave. Goals are swapped only in the batch, so that priorities, n-step returns and
normalisation work as they do without it.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import (
    Settings,
    flag,
    function,
    integer,
    number,
    one_of,
    optional,
    setting,
    text,
)
from tf2rl_offpolicy._spaces import Array, Leaves, Observations, Space
from tf2rl_offpolicy.replay import _views
from tf2rl_offpolicy.replay._buffers import LOGGED_LANE, PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._entropy import RANK_METHODS, EntropySampler
from tf2rl_offpolicy.replay._episode_index import EpisodeIndex
from tf2rl_offpolicy.replay._goal_rules import GoalRules, Rule, goal_leaves
from tf2rl_offpolicy.replay._history import History
from tf2rl_offpolicy.replay._side_columns import Infos, SideColumn, blank_infos
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED, Storage
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._tree import State

# The sources of a goal: the step's own, a later one of its episode, and any step's desired, achieved or pursued one.
REAL, FUTURE, ACTUAL, ACHIEVED, BEHAVIOURAL = range(5)

_WITHIN_EPISODE = ("future", "final", "episode")
# For each mixture, the sources whose odds its numbers give. The odds of the real goal are 1 unless given.
_MIXTURES = {
    "future": (FUTURE,),
    "futureactual": (FUTURE, ACTUAL),
    "futureachieved": (FUTURE, ACHIEVED),
    "rfaa": (REAL, FUTURE, ACTUAL, ACHIEVED),
    "rfaab": (REAL, FUTURE, ACTUAL, ACHIEVED, BEHAVIOURAL),
}
_EXAMPLES = ("future_4", "futureactual_2_2", "futureachieved_2_2", "rfaa_1_4_3_2", "rfaab_1_4_3_1_1")


def shares_of(strategy: str, n_sampled_goal: int = 4) -> Array:
    """The chances of a real, future, actual, achieved and behavioural goal."""
    name, *numbers = (f"future_{n_sampled_goal}" if strategy in _WITHIN_EPISODE else strategy).split("_")
    odds = np.array([1.0, 0, 0, 0, 0])
    try:
        for source, each in zip(_MIXTURES[name], numbers, strict=True):
            odds[source] = float(each)
    except (KeyError, ValueError):
        odds[:] = 0
    if not (np.isfinite(odds).all() and odds.min() >= 0 and odds.any()):
        raise UsageError(
            f"There is no goal_selection_strategy {strategy!r}. "
            f"{suggest(strategy, [*_WITHIN_EPISODE, *_EXAMPLES])} The numbers in a mixture are its odds."
        )
    return odds / odds.sum()


@dataclasses.dataclass(frozen=True, kw_only=True)
class HindsightSettings(Settings):
    """The keys of ``replay_buffer_kwargs``."""

    goal_selection_strategy: str = setting(
        "future",
        lambda value: str(text(value)).lower(),
        "`'future'`, `'final'`, `'episode'`, or a mixture such as `'rfaab_1_4_3_1_1'`.",
    )
    n_sampled_goal: int = setting(
        4, integer(), "Relabelled transitions for each real one, without a mixture."
    )
    future_warm_up: int = setting(
        0, integer(), "Until this many steps are stored, every goal is a future one."
    )
    termination: str = setting(
        "auto",
        one_of("auto", "stored", "never", "success"),
        "What ends an episode for a new goal. `'auto'`: the env's `compute_terminated`, if it has one.",
    )
    reward_shaping: float = setting(0.0, number(0), "The weight of a reward for getting closer to the goal.")
    compute_reward: Rule | None = setting(
        None, optional(function), "Takes the place of the env's, for every goal."
    )
    copy_info_dict: bool = setting(False, flag, "Keep the numbers in each step's info, for `compute_reward`.")
    prioritized_mode: str = setting(
        "none", one_of("none", "mep"), "`'mep'` replays rare episodes more often."
    )
    rank_method: str = setting("dense", one_of(*RANK_METHODS), "MEP: how ties rank. `'none'`: no ranking.")
    temperature: float = setting(1.0, number(0), "MEP: the higher, the nearer to uniform.")
    refit_every: int = setting(5000, integer(1), "MEP: steps between fits of the mixture model.")

    def __post_init__(self) -> None:
        super().__post_init__()
        shares_of(self.goal_selection_strategy, self.n_sampled_goal)
        if self.goal_selection_strategy not in _WITHIN_EPISODE and self.n_sampled_goal != 4:
            raise UsageError(
                f"n_sampled_goal has no effect: {self.goal_selection_strategy!r} gives the odds."
            )
        self.refuse_unused("mep", "rank_method", "temperature", "refit_every", how="prioritized_mode='mep'")

    @property
    def mep(self) -> bool:
        return self.prioritized_mode == "mep"


class HerReplayBuffer(ReplayBuffer):
    """Replay for goal envs, which gives some of each batch other goals and the rewards that go with them.

    Pass the class to a model as ``replay_buffer_class``. Its ``settings`` are the keys of
    ``replay_buffer_kwargs``, and read-only attributes. A buffer that stands alone needs ``env``, a vector env, or
    else ``compute_reward``.
    """

    _index: EpisodeIndex

    def __init__(
        self,
        size: int | None = None,
        observation_space: Any = None,
        action_space: Space | None = None,
        env: Any = None,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        buffer_size: int | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(
            buffer_size if size is None else size,
            observation_space=observation_space,
            action_space=action_space,
            device=device,
            n_envs=n_envs,
            optimize_memory_usage=optimize_memory_usage,
            handle_timeout_termination=handle_timeout_termination,
            seed=seed,
        )
        self.hindsight_settings = options = HindsightSettings.create("HerReplayBuffer", settings)
        self._achieved, self._desired = goal_leaves(Observations(observation_space))
        strategy = options.goal_selection_strategy
        self._strategy = strategy if strategy in _WITHIN_EPISODE else "future"
        self._shares = shares_of(strategy, options.n_sampled_goal)
        self._thresholds = np.cumsum(self._shares)[:-1]
        self.pursued: dict[int, Array] = {}  # By lane: the goal that curiosity has set in place of the env's.
        self._behavioural: SideColumn | None = None  # By row: that goal, if there was one.
        self._infos = Infos(self.buffer_size)
        self._blank_infos = blank_infos(0)
        mep = options.rank_method, options.temperature, options.refit_every
        self._entropy_sampler = EntropySampler(self.buffer_size, *mep) if options.mep else None
        self.use_env(env)

    def get_state(self) -> State:
        state = super().get_state()
        if self._storage:
            state["hindsight"] = {
                "behavioural": self._behavioural and self._behavioural.table(len(self)),
                "infos": self._infos.get_state(len(self)),
                "entropy": self._entropy_sampler and self._entropy_sampler.get_state(self._index),
            }
        return state

    def set_state(self, state: State) -> None:
        saved = state.get("hindsight", {})
        table = saved.get("behavioural")
        behavioural = table and SideColumn.from_table(table, self.buffer_size)
        infos = Infos(self.buffer_size, saved.get("infos"))
        super().set_state(state)
        self._behavioural, self._infos = behavioural, infos
        self._reindex(saved.get("entropy"))

    def reset(self) -> None:
        super().reset()
        self._create_storage()
        self._reindex(None)

    def _reindex(self, entropy_state: State | None) -> None:
        if self._storage:
            self._index = EpisodeIndex(self._storage)
            if self._entropy_sampler:
                self._entropy_sampler.set_state(entropy_state, self._index)

    def use_env(self, env: Any) -> None:
        self.goal_rules = GoalRules(env, self.hindsight_settings.compute_reward)

    def _create_storage(self, observation: Any = None, action: Any = None) -> Storage:
        goals = self._achieved, self._desired
        self._stacking = {leaf: how for leaf, how in self._stacking.items() if leaf not in goals}
        storage = super()._create_storage(observation, action)
        self._index = EpisodeIndex(storage)
        return storage

    def store_row(
        self,
        lane: int,
        observation: Leaves,
        action: Any,
        reward: float,
        next_observation: Leaves,
        ending: int,
        info: Mapping[str, Any] | None = None,
    ) -> int:
        storage = self._storage or self._create_storage()
        if self.full:
            self._make_room(storage, self.pos)
        row = super().store_row(lane, observation, action, reward, next_observation, ending)
        self._index.add(lane, row, ending)
        if self.pursued and not self._behavioural:
            leaf = self._codec.leaves[self._desired]
            self._behavioural = SideColumn(self.buffer_size, leaf.shape, leaf.dtype)
        if self._behavioural:
            self._behavioural.put(row, self.pursued.get(lane), storage.added)
        if self.hindsight_settings.copy_info_dict:
            self._infos.put(row, info or {}, storage.added)
        if self._entropy_sampler:
            self._entropy_sampler.add(row)
        return row

    def _make_room(self, storage: Storage, oldest: int) -> None:
        if self._index.is_open(oldest):
            if storage.lane[oldest] != LOGGED_LANE:
                raise UsageError(
                    f"An episode is longer than the replay buffer: {self.buffer_size:,} steps have been stored "
                    "since it began, counting every env. Hindsight needs whole episodes, so raise buffer_size "
                    "or give the env a time limit."
                )
            self.cut_episodes(LOGGED_LANE)  # Cut, not refused: `prefill` must not stop half way.
        self._index.evict(oldest)

    def rebuild_indices(self) -> None:
        super().rebuild_indices()
        self._reindex(None)

    def release(self) -> None:
        super().release()
        vars(self).pop("_index", None)  # The index holds the storage too.

    def cut_episodes(self, lane: int | None = None) -> None:
        super().cut_episodes(lane)
        if self._storage:
            self._index.finish(lane)

    def stored_goals(self, item: str, rows: Array) -> Array:
        """``[rows, *goal]``, for "ag" (achieved by the step), "previous_ag", "dg" (the env's) or "bg" (pursued)."""
        assert self._storage
        leaf = self._codec.leaves[self._achieved if item.endswith("ag") else self._desired]
        slots = self._storage.slots[rows, int(item == "ag")]
        goals: Array = self._storage.observations.slots.columns[leaf.field].take(slots, axis=0)
        if item == "bg" and self._behavioural:
            return _where(self._behavioural.present.take(rows), self._behavioural.values.take(rows, 0), goals)
        return goals

    def _infos_of(self, rows: Array) -> Array:
        if self.hindsight_settings.copy_info_dict:
            return self._infos.get(rows)
        if len(self._blank_infos) != len(rows):
            self._blank_infos = blank_infos(len(rows))
        return self._blank_infos

    def draw_rows(self, batches: int, batch_size: int, beta: float) -> tuple[Array, Array | None]:
        if self._entropy_sampler and self._storage:
            achieved = functools.partial(self.stored_goals, "ag")
            count, added = batches * batch_size, self._storage.added
            rows = self._entropy_sampler.draw(self._rng, count, self._index, added, achieved)
            if rows is not None:
                return rows, None
        return super().draw_rows(batches, batch_size, beta)

    def _relabel(self, rows: Array) -> tuple[Array, Array]:
        """A goal for each row, ``[batch, *goal]``, and whether it replaces the env's, ``[batch]``."""
        assert self._storage
        choice, position = self._rng.random((2, len(rows)))
        source = self._thresholds.searchsorted(choice, side="right")
        if self._storage.added <= self.hindsight_settings.future_warm_up:
            source[:] = FUTURE
        picked, finished = self._index.pick(rows, self._strategy, position)
        changed = (source == FUTURE) & finished
        goals = _where(changed, self.stored_goals("ag", picked), self.stored_goals("bg", rows))
        for kind, item in ((ACTUAL, "dg"), (ACHIEVED, "ag"), (BEHAVIOURAL, "bg")):
            if self._shares[kind]:
                chosen = np.flatnonzero(source == kind)
                goals[chosen] = self.stored_goals(item, (position.take(chosen) * len(self)).astype(np.intp))
                changed[chosen] = True
        return goals, changed | self._behavioural.present.take(rows) if self._behavioural else changed

    def _outcome(self, rows: Array, goals: Array, changed: Array, gamma: float) -> tuple[Array, Array]:
        """The rewards and endings that ``rows`` would have had with ``goals``. ``changed`` marks the new goals."""
        assert self._storage
        settings, rules = self.hindsight_settings, self.goal_rules
        achieved, infos = self.stored_goals("ag", rows), self._infos_of(rows)
        computed = rules.reward(achieved, goals, infos)
        stored = self._storage.reward.take(rows)
        reward = computed if settings.compute_reward else np.where(changed, computed, stored)
        terminated = self._storage.ending.take(rows) == TERMINATED
        if settings.termination == "never":
            terminated[:] = False
        elif settings.termination == "success":
            terminated = rules.succeeded(computed, goals, infos)
        elif settings.termination == "auto" and (new := rules.terminated(achieved, goals, infos)) is not None:
            # An ending that the env's own goal does not explain, such as a fall, holds for every goal.
            failed = terminated.copy()
            if terminated.any():
                desired = self.stored_goals("dg", rows[terminated])
                explained = rules.terminated(achieved[terminated], desired, infos[terminated])
                failed[terminated] = ~np.asarray(explained)
            terminated = np.where(changed, new | failed, terminated)
        if settings.reward_shaping:
            before = _distance(self.stored_goals("previous_ag", rows), goals)
            after = _distance(achieved, goals)
            reward = reward + settings.reward_shaping * (before - gamma * after)
        return reward, np.where(terminated, TERMINATED, ONGOING)

    def training_batch(
        self,
        rows: Array,
        gamma: float,
        steps: int,
        scale: _views.RewardScale | None = None,
        history: History | None = None,
    ) -> Batch:
        assert self._storage
        goals, changed = self._relabel(rows)
        outcome = functools.partial(self._outcome, goals=goals, changed=changed, gamma=gamma)
        batch = _views.n_step(self._storage, rows, gamma, steps, scale, outcome, history)
        if history:  # The new goal holds for the whole window.
            goals = goals[:, None]
        for leaves in (batch.observation, batch.next_observation):
            leaves[self._desired][...] = _where(changed, goals, leaves[self._desired])
        return batch


for _name in HindsightSettings.fields():  # Each setting is also a read-only attribute.
    setattr(HerReplayBuffer, _name, property(operator.attrgetter(f"hindsight_settings.{_name}")))


class PrioritizedHerReplayBuffer(HerReplayBuffer, PrioritizedReplayBuffer):  # type: ignore[misc]
    """What a model makes of ``HerReplayBuffer`` with ``prioritized_replay=True``."""

    def __init__(self, size: int, alpha: float, **arguments: Any) -> None:
        super().__init__(size, **arguments)
        if self._entropy_sampler:
            raise UsageError("prioritized_mode='mep' and prioritized_replay both pick the steps. Choose one.")
        self._use_alpha(alpha)


def _where(chosen: Array, these: Array, others: Array) -> Array:
    """``these`` in the rows that are ``chosen`` ``[batch]``, else ``others``, in the dtype of ``others``."""
    rows = chosen.reshape(chosen.shape + (1,) * (others.ndim - chosen.ndim))
    return np.where(rows, these, others).astype(others.dtype, copy=False)


def _distance(points: Array, goals: Array) -> Array:
    return np.linalg.norm(np.subtract(points, goals, dtype=np.float32).reshape(len(goals), -1), axis=1)
