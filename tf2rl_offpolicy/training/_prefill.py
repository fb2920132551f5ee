"""Logged transitions into a learner: its replay, and the statistics of a normaliser that has none yet."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.envs._normalize import _FIRST_COUNT, Normalizer, RunningMeanStd
from tf2rl_offpolicy.replay import _transitions
from tf2rl_offpolicy.training._learner import Learner

_CHUNK_VALUES = 1 << 22  # Moments are taken in float64, which is eight times the size of an image.


def prefill(learner: Learner, source: Any) -> int:
    log = _transitions.read(source, learner.observations, learner.actions)
    buffer, normalizer = learner.experience.buffer, learner.normalizer
    if len(log.reward) > buffer.buffer_size:
        warnings.warn(
            f"The log has {len(log.reward):,} transitions, and replay keeps only the last "
            f"{buffer.buffer_size:,}. Raise buffer_size to keep them all.",
            stacklevel=3,
        )
    count = buffer.prefill(log)
    fit_observations(normalizer, log.observation)
    if normalizer and normalizer.norm_reward and _is_open(normalizer, normalizer.ret_rms):
        _fit(normalizer.ret_rms, _running_returns(log, normalizer.gamma))
    return count


def fit_observations(normalizer: Normalizer | None, leaves: Leaves) -> None:
    """Start the statistics from logged observations. Once a policy may rely on them, they are left alone."""
    if normalizer and normalizer.norm_obs:
        for i, moments in normalizer._moments.items():
            if _is_open(normalizer, moments):
                _fit(moments, leaves[i])
                if i in normalizer._pooled:
                    _fit(moments, leaves[normalizer._pooled[i]])


def _is_open(normalizer: Normalizer, moments: RunningMeanStd) -> bool:
    return moments.count == _FIRST_COUNT and getattr(normalizer, "training", True)


def _fit(moments: RunningMeanStd, values: Array) -> None:
    if moments.count == _FIRST_COUNT and len(values):
        # The usual start, 0 ± 1, would swamp a feature such as 5 ± 0.001.
        moments.mean, moments.var = np.array(values[0], np.float64), moments.var * 1e-12
    rows = max(1, _CHUNK_VALUES // moments.mean.size)
    for start in range(0, len(values), rows):
        moments.update(values[start : start + rows])


def _running_returns(log: _transitions.Transitions, gamma: float) -> Array:
    """The discounted sums whose spread scales rewards, as ``VecNormalize`` forms them step by step."""
    returns, total = np.empty(len(log.reward)), 0.0
    ends = (log.terminated | log.truncated).tolist()
    for row, (reward, ended) in enumerate(zip(log.reward.tolist(), ends, strict=True)):
        returns[row] = total = total * gamma + reward
        if ended:
            total = 0.0
    return returns
