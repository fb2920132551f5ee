"""A learner's way to its replay buffer, which users may subclass or wrap."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves, Observations
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.replay import PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED
from tf2rl_offpolicy.replay._views import Batch


def _is_ours(method: Any, buffer: ReplayBuffer) -> bool:
    ours = (ReplayBuffer.add, ReplayBuffer.sample, PrioritizedReplayBuffer.sample)
    return getattr(method, "__func__", None) in ours and method.__self__ is buffer


class Experience:
    """Stores into and draws from ``buffer``.

    ``front`` is what the user sees as the buffer: ``buffer`` itself, or a wrapper around it. Where its ``add``
    or ``sample`` is the user's own, that is called. Otherwise the buffer's unchecked fast path is.
    """

    def __init__(self, buffer: ReplayBuffer, front: Any, observations: Observations) -> None:
        self.buffer, self.front, self._observations = buffer, front, observations
        if not callable(getattr(front, "add", None)):
            raise UsageError(
                f"replay_wrapper must return a buffer with an add method, but returned {front!r}."
            )
        self._own_add = not _is_ours(front.add, buffer)
        self._own_sample = not _is_ours(getattr(front, "sample", buffer.sample), buffer)

    def __len__(self) -> int:
        return len(self.front if self._own_sample and hasattr(self.front, "__len__") else self.buffer)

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
        if not self._own_add:
            self.buffer.store_row(lane, first, action, reward, second, ending, info)
            return
        join, self.buffer.lane = self._observations.join, lane
        self.front.add(join(first), action.copy(), reward, join(second), ending == TERMINATED, info)
        if ending != ONGOING:
            self.buffer.cut_episodes(lane)

    def view(self, rows: Array, gamma: float, steps: int = 1) -> Batch:
        """These rows as the env gave them, each with the rewards of up to ``steps`` steps."""
        return self.buffer.view_rows(rows, gamma, steps)

    def spread(self, count: int) -> Batch:
        """``count`` transitions as the env gave them, evenly spaced over a buffer that is not empty."""
        return self.view(np.linspace(0, len(self.buffer) - 1, count).astype(np.intp), 1.0)

    def draw(
        self, batches: int, config: Config, beta: float, normalizer: Normalizer | None
    ) -> tuple[Batch, Array | None]:
        """``batches`` batches joined into one, and their rows."""
        rows: Array | None
        if self._own_sample:
            batch, rows = self._draw_own(batches, config, beta)
            if normalizer:
                batch = batch._replace(reward=normalizer.normalize_reward(batch.reward))
        else:
            rows, weights = self.buffer.draw_rows(batches, config.batch_size, beta)
            batch = self.buffer.training_batch(
                rows, config.gamma, config.n_steps, normalizer.normalize_reward if normalizer else None
            )
            if weights is not None:
                batch = Batch(*batch[:5], weights)
        if batch.weight is not None and config.prioritized_replay_weights == "batch_mean":
            by_batch = batch.weight.reshape(batches, -1)
            batch = batch._replace(weight=(by_batch / by_batch.mean(1, keepdims=True)).ravel())
        if normalizer:
            first, second = (
                normalizer.normalize_leaves(batch.observation),
                normalizer.normalize_leaves(batch.next_observation),
            )
            batch = batch._replace(observation=first, next_observation=second)
        return batch, rows

    def _draw_own(self, batches: int, config: Config, beta: float) -> tuple[Batch, Array | None]:
        if config.n_steps > 1:
            raise UsageError("A buffer with its own sample method gives one-step transitions. Set n_steps=1.")
        arguments = (config.batch_size, beta) if config.prioritized else (config.batch_size,)
        first, action, reward, second, done, *extra = zip(
            *(self.front.sample(*arguments) for _ in range(batches)), strict=True
        )
        leaves = [
            tuple(map(np.concatenate, zip(*map(self._observations.split, each), strict=True)))
            for each in (first, second)
        ]
        weights, rows = map(np.concatenate, extra) if config.prioritized else (None, None)
        discount = config.gamma * (1 - np.concatenate(done).astype(np.float32).ravel())
        return Batch(
            leaves[0], np.concatenate(action), np.concatenate(reward).ravel(), discount, leaves[1], weights
        ), rows

    def reprioritize(self, rows: Array, priorities: Array) -> None:
        assert isinstance(self.buffer, PrioritizedReplayBuffer)
        if (
            self._own_sample
            or type(self.buffer).update_priorities is not PrioritizedReplayBuffer.update_priorities
        ):
            self.front.update_priorities(rows, priorities)
        else:
            self.buffer.set_priorities(rows, priorities)
