"""A run's way into and out of its replay buffer, which users may subclass or wrap."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Array, Leaves, Observations, require_finite
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._make import time_limit_of
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.replay import HerReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._history import History
from tf2rl_offpolicy.replay._sb3_form import ReplayBufferSamples, is_sb3_add, is_sb3_sample, parameters_of
from tf2rl_offpolicy.replay._settings import ReplaySettings
from tf2rl_offpolicy.replay._steps import NO_STEP, Steps
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED, TRUNCATED
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.training._kept_log import KeptLog, joined, side_by_side
from tf2rl_offpolicy.training._whole_episodes import WholeEpisodes

Wrap = Callable[[ReplayBuffer], Any]


class _InUse(NamedTuple):
    buffer: ReplayBuffer
    outermost: Any  # What the user sees as the buffer: `buffer` itself, or the user's wrapper around it.
    has_own_add: bool  # Whether `outermost.add` is the user's code. If not, the buffer's fast path is taken.
    has_own_sample: bool
    adds_as_sb3: bool  # Whether those methods of the user's have Stable-Baselines3's arguments.
    samples_as_sb3: bool


def _is_ours(method: Any, buffer: ReplayBuffer) -> bool:
    ours = (ReplayBuffer.add, ReplayBuffer.sample, PrioritizedReplayBuffer.sample)
    return getattr(method, "__func__", None) in ours and method.__self__ is buffer


def _in_our_order(sample: Any, size: int) -> Any:
    if not isinstance(sample, ReplayBufferSamples):
        return sample
    if sample.discounts is not None:
        raise UsageError(
            "A buffer with its own sample method gives one-step transitions. Leave discounts out."
        )
    if np.size(sample.rewards) != size:
        raise UsageError(
            f"sample({size}) must give {size} rewards, but their shape is {np.shape(sample.rewards)}."
        )
    return sample.observations, sample.actions, sample.rewards, sample.next_observations, sample.dones


class Replay:
    """Takes steps in and gives batches out. The buffer is made on first use, so a model that only acts has none."""

    def __init__(
        self,
        settings: ReplaySettings,
        observations: Observations,
        actions: Actions,
        streams: Streams,
        clock: Clock,
        history: History | None,
    ) -> None:
        self.history = history
        self.settings, self.observations = settings, observations
        self._actions, self._streams, self._clock = actions, streams, clock
        self.normalizer: Normalizer | None = None  # The env's. Replay is raw, and batches are normalised.
        self.pursued: dict[int, Array] = {}  # By lane: the goal that a guide has set in place of the env's.
        # If it is set, steps wait there for their episode's end.
        self.whole_episodes: WholeEpisodes | None = None
        self.log: KeptLog | None = None  # If there is one, half of each batch comes from it.
        self.only_log = False  # Whether all of each batch does.
        self.prefilled: list[int] = []  # A checksum of each log that this process has added.
        self.largest_reward = 0.0  # By size, of the steps that this process has added.
        self._env: VecEnv | None = None
        self._in_use: _InUse | None = None

    # The buffer.

    @property
    def has_buffer(self) -> bool:
        return self._in_use is not None

    @property
    def buffer(self) -> ReplayBuffer:
        return (self._in_use or self._first_use()).buffer

    @property
    def outermost(self) -> Any:
        """What the user sees as the buffer: ``buffer`` itself, or the user's wrapper around it."""
        return (self._in_use or self._first_use()).outermost

    def _first_use(self) -> _InUse:
        self.use(self.new_buffer())
        assert self._in_use
        return self._in_use

    def __len__(self) -> int:
        buffer, outermost, _, has_own_sample, *_ = self._in_use or self._first_use()
        return len(outermost if has_own_sample and hasattr(outermost, "__len__") else buffer)

    def holds_only_logs(self) -> bool:
        """Whether there is something to learn from, but no step that was taken in an env."""
        return not self._clock.steps and self.buffer.ends_with_log()

    def has_kept_any(self) -> bool:
        """Right after ``add``: whether there are transitions. It is quicker than ``len`` where ``add`` keeps all."""
        in_use = self._in_use or self._first_use()
        return not (in_use.has_own_add or in_use.has_own_sample or self.whole_episodes) or len(self) > 0

    def new_buffer(self, size: int | None = None) -> ReplayBuffer:
        settings = self.settings
        spaces = {"observation_space": self.observations.space, "action_space": self._actions.space}
        of_sb3 = {  # A subclass that is written Stable-Baselines3's way may count on these.
            "device": "cpu",
            "n_envs": self._env.num_envs if self._env else 1,
            "optimize_memory_usage": settings.optimize_memory_usage,
            "env": self._env,
        }
        asked = {name: of_sb3[name] for name in of_sb3.keys() & parameters_of(settings.buffer_class)}
        return settings.buffer_class(
            size or settings.buffer_size, **{**asked, **settings.buffer_arguments, **spaces}
        )

    def use(self, buffer: ReplayBuffer, wrap: Wrap | None = None) -> None:
        if (buffer.observation_space, buffer.action_space) != (self.observations.space, self._actions.space):
            raise UsageError(
                "The replay buffer must be made with the model's observation_space and action_space."
            )
        if hasattr(buffer, "update_priorities") != self.settings.prioritized:
            raise UsageError(
                f"A {type(buffer).__name__} does not go with prioritized_replay={self.settings.prioritized}."
            )
        env = self._env
        buffer.use_env(env)
        if isinstance(buffer, HerReplayBuffer):
            buffer.pursued = self.pursued
        buffer.connect(self._streams["replay"], env.frame_stacking() if env else {}, time_limit_of(env))
        outermost = wrap(buffer) if wrap else buffer
        if not callable(getattr(outermost, "add", None)):
            raise UsageError(
                f"replay_wrapper must return a buffer with an add method, but returned {outermost!r}."
            )
        sample = getattr(outermost, "sample", buffer.sample)
        has_own_add = not _is_ours(outermost.add, buffer)
        has_own_sample = not _is_ours(sample, buffer) or buffer.has_own_get_samples
        if self.history and has_own_sample:
            raise UsageError(
                "A buffer with its own sample method gives single observations, so it cannot go with history."
            )
        adds_as_sb3 = has_own_add and is_sb3_add(outermost.add)
        self._in_use = _InUse(
            buffer, outermost, has_own_add, has_own_sample, adds_as_sb3, is_sb3_sample(sample)
        )

    @contextlib.contextmanager
    def restoring_buffer(self) -> Iterator[None]:
        """When this context ends, the present buffer and its wrapper are in use again."""
        in_use = self._in_use or self._first_use()
        try:
            yield
        finally:
            self._in_use = in_use

    def expect(self, observations: Observations, normalizer: Normalizer | None, env: VecEnv | None) -> None:
        """Say what raw observations will come, and from which env."""
        if observations.space != self.observations.space:
            if self._in_use and len(self):
                raise UsageError(
                    f"The env's raw observations are {observations.space}, but replay holds "
                    f"{self.observations.space}."
                )
            self._in_use = None
        self.observations, self.normalizer, self._env = observations, normalizer, env
        if self._in_use:
            self.buffer.use_env(env)

    # Steps in.

    def add(self, steps: Steps) -> None:
        """Store the step of every env. If any number is not finite, none is stored."""
        observation, action, reward, next_observation, endings, infos, first_lane = steps
        rewards = reward.tolist()
        try:
            if not math.isfinite(sum(rewards)):
                require_finite(reward, "reward")
            self.observations.require_finite(next_observation)
        except NonFiniteError as error:
            raise self._clock.refusal(error) from None
        self.largest_reward = max(self.largest_reward, *map(abs, rewards))
        in_use = self._in_use or self._first_use()
        if in_use.adds_as_sb3 and not self.whole_episodes:
            self._add_as_sb3(steps)
            return
        store: Callable[..., object] = in_use.buffer.store_row
        if self.whole_episodes:
            store = self.whole_episodes.hold
        elif in_use.has_own_add:
            store = self.store
        for i, ending in enumerate(endings):
            if ending != NO_STEP:
                before = tuple([part[i] for part in observation])
                after = tuple([part[i] for part in next_observation])
                store(first_lane + i, before, action[i], rewards[i], after, ending, infos[i])

    def store(
        self,
        lane: int,
        observation: Leaves,
        action: Array,
        reward: float,
        next_observation: Leaves,
        ending: int,
        info: dict[str, Any],
    ) -> None:
        """One transition, through the user's own ``add`` if there is one."""
        buffer, outermost, has_own_add, _, adds_as_sb3, _ = self._in_use or self._first_use()
        if not has_own_add:
            buffer.store_row(lane, observation, action, reward, next_observation, ending, info)
            return
        if adds_as_sb3:
            before, after = (tuple(part[None] for part in each) for each in (observation, next_observation))
            self._add_as_sb3(Steps(before, action[None], np.array([reward]), after, [ending], [info], lane))
            return
        if ending == TRUNCATED and not info.get("TimeLimit.truncated"):  # `add` has no argument for that.
            info = {**info, "TimeLimit.truncated": True}
        join, buffer.lanes = self.observations.join, [lane]
        outermost.add(
            join(observation), action.copy(), reward, join(next_observation), ending == TERMINATED, info
        )
        if ending != ONGOING:
            buffer.cut_episodes(lane)

    def _add_as_sb3(self, steps: Steps) -> None:
        """One call of the user's ``add(obs, next_obs, action, reward, done, infos)`` for all envs that have stepped."""
        observation, action, reward, next_observation, endings, infos, first_lane = steps
        rows = [i for i, ending in enumerate(endings) if ending != NO_STEP]
        if not rows:
            return
        buffer, join = self.buffer, self.observations.join
        buffer.lanes = [first_lane + i for i in rows]
        before, after = (join([part[rows] for part in each]) for each in (observation, next_observation))
        dones = np.array([endings[i] != ONGOING for i in rows])
        marked = [{**infos[i], "TimeLimit.truncated": endings[i] == TRUNCATED} for i in rows]
        self.outermost.add(before, after, action[rows], reward[rows], dones, marked)
        for lane in itertools.compress(buffer.lanes, dones):
            buffer.cut_episodes(lane)

    def hold_episodes_back(self) -> None:
        """From now on, an episode enters the buffer only when it ends."""
        keeps_info = getattr(self.buffer, "copy_info_dict", False)
        self.whole_episodes = WholeEpisodes(self.store, self.pursued, keeps_info)

    def cut_episodes(self) -> None:
        """The open episodes will not go on."""
        if self.whole_episodes:
            self.whole_episodes.release_all()
        self.buffer.cut_episodes()

    # Batches out.

    def can_draw(self) -> bool:
        return self.only_log or len(self) > 0

    def require_transitions(self) -> None:
        if not len(self):
            raise UsageError(
                "The replay buffer is empty, so there is nothing to learn from. Observe or prefill first."
            )

    def spread(self, count: int) -> Batch:
        """``count`` raw transitions, evenly spaced over the buffer, or over the log if that is empty."""
        buffer = self.log.buffer if self.log and not len(self.buffer) else self.buffer
        return buffer.view_rows(np.linspace(0, len(buffer) - 1, count).astype(np.intp), 1.0, 1)

    def draw(self, batches: int, batch_size: int, beta: float) -> tuple[Batch, Array | None]:
        """``batches`` normalised batches joined into one, and their rows in the buffer, or −1 for those of the log."""
        count = 0  # Logged rows in a batch.
        if self.log:
            count = batch_size if self.only_log else batch_size // 2
        if count < batch_size:
            batch, rows = self._draw_from_buffer(batches, batch_size - count, beta)
        if count == batch_size:
            batch, rows = self._draw_from_log(batches * count), None
        elif count:
            batch = side_by_side(batch, self._draw_from_log(batches * count), batches)
            rows = None if rows is None else joined(rows, np.full(batches * count, -1), batches)
        if self.normalizer:
            batch = batch._replace(
                observation=self.normalizer.normalize_leaves(batch.observation),
                next_observation=self.normalizer.normalize_leaves(batch.next_observation),
            )
        return batch, rows

    def _draw_from_log(self, count: int) -> Batch:
        assert self.log
        settings, rows = self.settings, self.log.draw_rows(count, self._streams["log"])
        scale = self.normalizer.normalize_reward if self.normalizer else None
        return self.log.buffer.view_rows(rows, settings.gamma, settings.n_steps, scale, self.history)

    def _draw_from_buffer(self, batches: int, batch_size: int, beta: float) -> tuple[Batch, Array | None]:
        settings, normalizer, in_use = self.settings, self.normalizer, self._in_use or self._first_use()
        rows: Array | None
        if in_use.has_own_sample:
            batch, rows = self._draw_by_own_sample(batches, batch_size, beta)
            if normalizer:
                batch = batch._replace(reward=normalizer.normalize_reward(batch.reward))
        else:
            rows, weights = in_use.buffer.draw_rows(batches, batch_size, beta)
            scale = normalizer.normalize_reward if normalizer else None
            batch = in_use.buffer.training_batch(rows, settings.gamma, settings.n_steps, scale, self.history)
            if weights is not None:
                batch = Batch(*batch[:5], weights)
        if batch.weight is not None and settings.prioritized_replay_weights == "batch_mean":
            by_batch = batch.weight.reshape(batches, -1)
            means = np.add.reduce(by_batch, 1, keepdims=True) / batch_size  # `mean` takes thrice as long.
            batch = Batch(*batch[:5], (by_batch / means).ravel())
        return batch, rows

    def _draw_by_own_sample(self, batches: int, batch_size: int, beta: float) -> tuple[Batch, Array | None]:
        settings = self.settings
        if settings.n_steps > 1:
            raise UsageError("A buffer with its own sample method gives one-step transitions. Set n_steps=1.")
        arguments: tuple[Any, ...] = (batch_size, beta) if settings.prioritized else (batch_size,)
        if (self._in_use or self._first_use()).samples_as_sb3:
            arguments = (batch_size, None)  # It is to give raw values, like any other.
        samples = [_in_our_order(self.outermost.sample(*arguments), batch_size) for _ in range(batches)]
        observation, action, reward, next_observation, done, *extra = zip(*samples, strict=True)
        weights, rows = map(np.concatenate, extra) if settings.prioritized else (None, None)

        def joined(observations: tuple[Any, ...]) -> Leaves:
            return tuple(map(np.concatenate, zip(*map(self.observations.split, observations), strict=True)))

        batch = Batch(
            joined(observation),
            np.concatenate(action).reshape(-1, *self._actions.shape),
            np.concatenate(reward).ravel(),
            settings.gamma * (1 - np.concatenate(done).astype(np.float32).ravel()),
            joined(next_observation),
            weights,
        )
        return batch, rows

    def reprioritize(self, rows: Array, priorities: Array) -> None:
        buffer, outermost, _, has_own_sample, *_ = self._in_use or self._first_use()
        assert isinstance(buffer, PrioritizedReplayBuffer)
        if self.log:
            rows, priorities = rows[rows >= 0], priorities[rows >= 0]
        if has_own_sample or type(buffer).update_priorities is not PrioritizedReplayBuffer.update_priorities:
            outermost.update_priorities(rows, priorities)
        else:
            buffer.set_priorities(rows, priorities)
