"""Logged transitions into a learner: its replay, its scaling, and a normaliser that has no statistics yet."""

from __future__ import annotations

import warnings
from typing import Any

from tf2rl_offpolicy.replay import _transitions
from tf2rl_offpolicy.training._learner import Learner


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
    if normalizer:
        normalizer._start_observations(log.observation)
        normalizer._start_returns(log.reward, log.terminated | log.truncated)
    if learner.scale_tracker:
        learner.scale_tracker.follow(learner.experience, at_once=True)
    return count
