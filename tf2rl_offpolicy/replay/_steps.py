"""The record of a step, which the parts of a run pass to each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED, TRUNCATED

# The ending of an env that was only reset in this step, as Gymnasium's vector envs do after each episode.
NO_STEP = -1
EPISODE_ENDS = (TERMINATED, TRUNCATED)


class Steps(NamedTuple):
    """One step of n envs. Every field has a row for each env, and observations and rewards are raw."""

    observation: Leaves
    action: Array  # In model units: in [-1, 1], or indices from 0.
    reward: Array
    next_observation: Leaves  # Where an episode ends, this is its last observation, not that of the reset.
    ending: list[int]  # ONGOING, TERMINATED, TRUNCATED or NO_STEP.
    info: Sequence[dict[str, Any]]
    first_lane: int = 0  # A *lane* is one env's series of episodes. Env i has the lane `first_lane + i`.


def endings(terminated: Iterable[Any], truncated: Iterable[Any]) -> list[int]:
    """``Steps.ending``, from Gymnasium's two flags for each env."""
    return [
        TERMINATED if has_terminated else TRUNCATED if is_truncated else ONGOING
        for has_terminated, is_truncated in zip(terminated, truncated, strict=True)
    ]
