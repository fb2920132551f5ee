"""The settings of replay, and of the batches that are drawn from it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    Expected,
    Settings,
    flag,
    fraction,
    integer,
    mapping,
    number,
    one_of,
    optional,
    positive,
    setting,
)
from tf2rl_offpolicy.replay._buffers import PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._hindsight import HerReplayBuffer, PrioritizedHerReplayBuffer

# How Pitis et al. 2020 relabel. A model with curiosity does so too, unless it is told otherwise.
_CURIOUS_GOALS = {"goal_selection_strategy": "rfaab_1_4_3_1_1", "future_warm_up": 25_000}


def _buffer_class(value: Any) -> type[ReplayBuffer]:
    if not isinstance(value, type) or not issubclass(value, ReplayBuffer):
        raise Expected("ReplayBuffer or a subclass")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplaySettings(Settings):
    buffer_size: int = setting(1_000_000, integer(1), "Transitions in replay, over all envs.", fixed=True)
    batch_size: int = setting(256, integer(1), "Transitions per update.", host=True)
    gamma: float = setting(0.99, fraction, "The discount.", host=True)
    n_steps: int = setting(1, integer(1), "Steps of reward before bootstrapping.", host=True)
    prioritized_replay: bool = setting(False, flag, "Sample in proportion to TD error.", fixed=True)
    prioritized_replay_alpha: float = setting(0.6, number(0), "The exponent on priorities.", fixed=True)
    prioritized_replay_beta0: float = setting(
        0.4, fraction, "The first exponent β of the importance weights.", host=True
    )
    prioritized_replay_beta_iters: int | None = setting(
        None, optional(integer()), "Steps until β is 1. None: the whole run.", host=True
    )
    prioritized_replay_eps: float = setting(1e-6, positive, "Added to each priority.", host=True)
    prioritized_replay_weights: str = setting(
        "batch_mean",
        one_of("batch_mean", "buffer_max"),
        "What importance weights are divided by. Baselines' `'buffer_max'` can shrink the loss a thousandfold.",
        host=True,
    )
    replay_buffer_class: type[ReplayBuffer] | None = setting(
        None, optional(_buffer_class), "`HerReplayBuffer`, or your subclass of `ReplayBuffer`.", fixed=True
    )
    replay_buffer_kwargs: dict[str, Any] | None = setting(
        None, optional(mapping), "Its further arguments.", fixed=True
    )
    goal_curiosity: object = setting(
        None,
        lambda value: value,  # The guide checks it, as it builds its parts.
        "Choose each episode's goal: `'mega'`, `'omega'` and [others](goals.md#curiosity).",
        fixed=True,
    )
    optimize_memory_usage: bool = setting(False, flag, "Either way, each observation is stored just once.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.goal_curiosity is None:
            # Every buffer takes this one argument, so it needs no class.
            if (self.replay_buffer_kwargs or {}).keys() - {"handle_timeout_termination"}:
                self.refuse_unused("replay_buffer_class", "replay_buffer_kwargs")
        elif not self.hindsight:
            raise UsageError("With goal_curiosity, replay_buffer_class must be a HerReplayBuffer.")
        if self.prioritized_replay and not self.prioritized:
            raise UsageError(
                "With prioritized_replay, replay_buffer_class must be a PrioritizedReplayBuffer."
            )

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        buffer = values["replay_buffer_class"]  # A class, or in a preset its name.
        if values["prioritized_replay"] or "Prioritized" in str(getattr(buffer, "__mro__", buffer)):
            return super().idle(values)
        names = [name for name in values if name.startswith("prioritized_replay_")]
        return super().idle(values) | dict.fromkeys(names, "prioritized_replay")

    @property
    def buffer_class(self) -> type[ReplayBuffer]:
        named = self.replay_buffer_class or (None if self.goal_curiosity is None else HerReplayBuffer)
        if named is HerReplayBuffer and self.prioritized_replay:
            return PrioritizedHerReplayBuffer
        return named or (PrioritizedReplayBuffer if self.prioritized_replay else ReplayBuffer)

    @property
    def buffer_arguments(self) -> dict[str, Any]:
        """The keywords of ``buffer_class``, but for the spaces."""
        given = self.replay_buffer_kwargs or {}
        defaults: dict[str, Any] = {"alpha": self.prioritized_replay_alpha} if self.prioritized else {}
        if self.goal_curiosity is not None:
            defaults["termination"] = "success"
            if "n_sampled_goal" not in given:
                defaults |= _CURIOUS_GOALS
        return defaults | given

    @property
    def hindsight(self) -> bool:
        return issubclass(self.buffer_class, HerReplayBuffer)

    @property
    def prioritized(self) -> bool:
        return issubclass(self.buffer_class, PrioritizedReplayBuffer)
