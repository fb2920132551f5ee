"""A log as *moments*: every observation in it once, with the steps that led there, as inputs for regressions.

Moment i is where row i begins. Further moments follow for the last observation of each episode.
"""

from __future__ import annotations

import math

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves, Observations
from tf2rl_offpolicy.replay._history import History
from tf2rl_offpolicy.replay._transitions import Transitions

_MOST_FEATURES = 1024
_CLIP = 10.0  # Standard deviations.
_HISTORIES = (1, 2, 4, 8, 16)
_WIDEST_HISTORY = 512  # Numbers.
_SAMPLE, _RANDOM_FEATURES = 10_000, 128
_WORTH_REMEMBERING = 0.1  # The share of a change's variance that a longer history must explain.


def takes(observations: Observations) -> bool:
    """Whether ``Moments`` can hold such observations."""
    features = sum(math.prod(leaf.shape) for leaf in observations.leaves)
    return not observations.has_pictures and features <= _MOST_FEATURES


class Moments:
    def __init__(self, log: Transitions, observations: Observations, actions: Actions) -> None:
        if not takes(observations):
            raise UsageError(
                f"The observations must be at most {_MOST_FEATURES:,} readings or categories, and no pictures."
            )
        self.log, self.actions, rows = log, actions, len(log.reward)
        earlier = log.previous_rows()
        self.begins = earlier < 0  # By row: whether no row leads to it.
        last_rows = np.flatnonzero(np.append(self.begins[1:], True))
        self.previous = np.append(earlier, last_rows)  # By moment: the row that led there, or −1.
        self.next = np.arange(1, rows + 1)  # By row: the moment that it leads to.
        self.next[last_rows] = rows + np.arange(len(last_rows))
        pairs = zip(log.observation, log.next_observation, strict=True)
        self.leaves: Leaves = tuple(np.concatenate([before, after[last_rows]]) for before, after in pairs)

        readings, ids, self._id_count = [np.zeros((len(self), 0))], [np.zeros((len(self), 0), np.int64)], 0
        for leaf, values in zip(observations.leaves, self.leaves, strict=True):
            values = values.reshape(len(self), -1)
            if leaf.count is None:
                readings.append(values)
            else:
                sizes = np.ravel(leaf.count)
                ids.append(values - np.ravel(leaf.space.start) + self._id_count + sizes.cumsum() - sizes)
                self._id_count += int(sizes.sum())
        self._readings = _standardized(np.hstack(readings), rows).astype(np.float32)
        self._ids = np.hstack(ids).astype(np.int32)

    def __len__(self) -> int:
        return len(self.previous)

    def inputs(self, history: int, moments: Array | None = None) -> tuple[Array, Array, int]:
        """Standardised numbers [moments, n]; ids [moments, m] for the categories; and how many ids there are."""
        window = History(history, self.actions)
        chains, exists = window.chains(
            np.arange(len(self)) if moments is None else moments, self.previous.take
        )
        numbers = [self._readings[chains].reshape(len(chains), -1)]
        if history > 1:
            numbers.append(
                window.past_actions(self.log.action[chains[:, :-1]], exists[:, :-1]).reshape(len(chains), -1)
            )
        ids = self._ids[chains] + self._id_count * np.arange(history, dtype=np.int32)[:, None]
        return np.hstack(numbers).astype(np.float32), ids.reshape(len(chains), -1), history * self._id_count

    def needed_history(self) -> int:
        """How many observations it takes to foresee the next one and the reward about as well as with many.

        It is above 1 for a plant with dead time, or with a speed that no reading shows.
        """
        rng, width = np.random.default_rng(0), self._readings.shape[1]
        if not width:
            return 1
        rows = rng.permutation(len(self.next))[:_SAMPLE]
        changes = np.column_stack(
            [self._readings[self.next[rows]] - self._readings[rows], self.log.reward[rows]]
        )
        changes = _standardized(changes)
        present = np.hstack([self._readings[rows], self.actions.encoded(self.log.action[rows])])
        directions = rng.normal(size=(present.shape[1], _RANDOM_FEATURES)) / math.sqrt(present.shape[1])
        bends = np.maximum(present @ directions + rng.normal(size=_RANDOM_FEATURES), 0)
        histories = [k for k in _HISTORIES if k == 1 or k * present.shape[1] <= _WIDEST_HISTORY]
        errors = np.array(
            [_unexplained(np.hstack([present, bends, self.inputs(k, rows)[0]]), changes) for k in histories]
        )
        is_enough = (errors - errors.min(0) < _WORTH_REMEMBERING).all(1)
        return histories[int(is_enough.argmax())]


def _standardized(columns: Array, rows: int | None = None) -> Array:
    """By the statistics of the first ``rows``. What a log shows after a termination may be a mere placeholder."""
    spread = columns[:rows].std(0, dtype=np.float64)
    return ((columns - columns[:rows].mean(0, dtype=np.float64)) / np.where(spread > 0, spread, 1)).clip(
        -_CLIP, _CLIP
    )


def _unexplained(inputs: Array, targets: Array) -> Array:
    """Each target's mean squared error on half of the rows, after a ridge regression on the other half."""
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    fitted, half = inputs[::2], targets[::2]
    weights = np.linalg.solve(fitted.T @ fitted + 0.1 * np.eye(inputs.shape[1]), fitted.T @ half)
    squares = (inputs[1::2] @ weights - targets[1::2]) ** 2
    return squares.sum(0) / max(len(squares), 1)
