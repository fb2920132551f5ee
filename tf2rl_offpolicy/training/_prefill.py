"""Logged transitions into a run: its replay, its scaling, and a normaliser that has no statistics yet."""

from __future__ import annotations

import warnings
from typing import Any

from tf2rl_offpolicy.replay import _transitions
from tf2rl_offpolicy.training._run import Run


def prefill(run: Run, source: Any, may_grow: bool = False) -> int:
    """With ``may_grow``, an empty buffer that is too small for the log gives way to one with room beside it."""
    log = _transitions.read(source, run.observations, run.actions)
    replay, size = run.replay, run.replay.buffer.buffer_size
    if may_grow and len(log.reward) > size and replay.outermost is replay.buffer and not len(replay):
        run.use_buffer(run.replay.new_buffer(size + len(log.reward)))
        run.reconfigure({"buffer_size": size + len(log.reward)})
    buffer, normalizer = run.replay.buffer, run.normalizer
    if len(log.reward) > buffer.buffer_size:
        warnings.warn(
            f"The log has {len(log.reward):,} transitions, and replay keeps only the last "
            f"{buffer.buffer_size:,}. Raise buffer_size to keep them all.",
            stacklevel=3,
        )
    count = buffer.prefill(log)
    run.replay.prefilled.append(log.checksum())
    if normalizer:
        normalizer.start_observations(log.observation)
        normalizer.start_returns(log.reward, log.terminated | log.truncated)
    if run.scale_tracker:
        run.scale_tracker.follow(run.replay, at_once=True)
    return count
