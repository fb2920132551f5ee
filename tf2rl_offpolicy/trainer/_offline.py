"""Giving a trainer a log to learn from, and what its files say of that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.logged import Log, _split
from tf2rl_offpolicy.logged._cells import plain
from tf2rl_offpolicy.logged._spaces import spaces_of
from tf2rl_offpolicy.replay import _transitions
from tf2rl_offpolicy.trainer import _defaults
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._kept_log import KeptLog


def require_allowed(trainer: Trainer) -> None:
    """Refuse to learn from logs alone with an algorithm that needs an env to correct it."""
    if not trainer.config.allow_offline:
        raise UsageError(
            f"{trainer.name} cannot learn from logs alone: it overrates the actions that the log lacks, and no env "
            "corrects it. Use IQL(...).fit(log, n_updates), or CQL for discrete actions; docs/offline.md shows how. "
            "To go ahead regardless, pass allow_offline=True."
        )


def prepare_to_fit(
    trainer: Trainer, source: Any, holdout: float, checkpoints: Any, set_up: Callable[[], None] | None = None
) -> None:
    """Check that the trainer may learn from ``source`` alone, build its run, and give it that log."""
    require_allowed(trainer)
    trainer.require_ready(needs_env=False)
    if source is None:
        raise UsageError("fit needs a log: what read_log returns, or transitions as prefill takes them.")
    if trainer.config.prioritized or trainer.config.hindsight:
        raise UsageError(
            "fit draws logged transitions uniformly and as they are, so priorities and hindsight cannot go with it."
        )
    _take_spaces(trainer, source)
    trainer.take_defaults(_defaults.stored_in(checkpoints, _defaults.OF_MODEL))
    (set_up or trainer.set_up)()
    keep_log(trainer, source, holdout)


def _take_spaces(trainer: Trainer, source: Any) -> None:
    """The spaces that the user has left out come from the log."""
    if trainer.observation_space is None or trainer.action_space is None:
        found = spaces_of(source)
        if trainer.observation_space is None:
            trainer.observation_space = found[0]
        if trainer.action_space is None:
            trainer.action_space = found[1]


def require_same_meaning(about: Mapping[str, Any], source: Any) -> None:
    """Refuse a log whose numbers stand for other things than those of the logs that a policy has learned from."""
    if not isinstance(source, Log):
        return
    for earlier in about.get("logs", ()):
        for field, names in source.columns.items():
            before = earlier.get("columns", {}).get(field, names)
            if before != names and sorted(before) == sorted(names):
                raise UsageError(
                    f"The policy's {field} has the columns {before}, but this log's has {names}."
                )
        for column, names in source.categories.items():
            before = earlier.get("categories", {}).get(column, names)
            if list(map(plain, before[: len(names)])) != list(map(plain, names)):
                raise UsageError(
                    f"For the policy, the categories of {column!r} are {before}, but in this log they are {names}. "
                    f"Read it with categories={{{column!r}: {before}}}."
                )


def keep_log(trainer: Trainer, source: Any, holdout: float = 0.0) -> None:
    """From now on the run learns from ``source`` too, but for the share ``holdout`` of it. None is its present log."""
    run, log = trainer.run, trainer.run.replay.log
    if source is not None:
        require_same_meaning(trainer.saved_about, source)
        transitions = _transitions.read(source, run.observations, run.actions)
        if not len(transitions.reward):
            raise UsageError("The log is empty: it has no transitions.")
        if mask := run.algorithm.policy.mask:
            chosen = transitions.action.reshape(len(transitions.action), -1)[:, run.actions.box_size :]
            mask.require_legal(transitions.observation[mask.index], chosen, "The log's")
        if not log or log.checksum != transitions.checksum():
            log = KeptLog(transitions, run.observations, run.actions)
    if log is None:
        return
    count = len(log.buffer)
    holdout = holdout if count >= _split.SHORTEST_TO_SPLIT else 0.0
    log.rows = np.flatnonzero(~_split.held_out(log.transitions, holdout)) if holdout else np.arange(count)
    run.keep_log(log)

    records = {each["checksum"]: each for each in trainer.saved_about.get("logs", ())}
    checksum = _split.checksum(log.transitions)
    earlier = records.pop(checksum, {})
    records[checksum] = {
        **earlier,
        **(source.about() if isinstance(source, Log) else {}),
        "checksum": checksum,
        "transitions": count,
        "held_out": min(holdout, earlier.get("held_out", 1.0)),
    }
    trainer.saved_about = {**trainer.saved_about, "logs": list(records.values())}
