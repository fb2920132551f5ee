"""Stable-Baselines3's form of ``add`` and ``sample``, for the scripts and subclasses that are written its way.

Its ``add`` takes a step of all envs, with ``next_obs`` in second place. Its samples have a column for each number.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from tf2rl_offpolicy._spaces import Array


class ReplayBufferSamples(NamedTuple):
    """What ``sample(batch_size, env)`` gives: NumPy arrays, with ``dones`` and ``rewards`` as (n, 1).

    Its fields are ``observations``, ``actions``, ``next_observations``, ``dones``, ``rewards``, and ``discounts``,
    which is None.
    """

    observations: Any
    actions: Array
    next_observations: Any
    dones: Array
    rewards: Array
    discounts: Array | None = None


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def is_sb3_add(add: Callable[..., Any]) -> bool:
    """Its names tell: in ours, the action is second and the reward third."""
    second, third, *_ = *parameters_of(add)[1:3], "", ""
    return "next" in second or third.startswith("act")


def is_sb3_sample(sample: Callable[..., Any]) -> bool:
    return parameters_of(sample)[1:2] == ["env"]
