"""Checking an env before training on it."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Actions, Observations, Space, require_same_spaces
from tf2rl_offpolicy.envs._member import Member

_STEPS = 50


def check_env(
    env: Any,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    *,
    warn: bool = True,
    skip_render_check: bool = True,
) -> None:
    """Raise ``ValueError`` if ``env`` is unfit to train on.

    Given spaces, this only compares them with the env's. Otherwise it takes up to 50 random steps and checks
    the interface, the spaces, and every observation and reward. ``warn`` also reports what is merely unwise.
    """
    if observation_space is not None or action_space is not None:
        require_same_spaces(
            env,
            env.observation_space if observation_space is None else observation_space,
            env.action_space if action_space is None else action_space,
        )
        return
    member = Member(env)
    codec, actions = Observations(env.observation_space), Actions(env.action_space)
    rng = np.random.default_rng(0)
    _check_observation(codec, member.reset(seed=0)[0], "reset")
    for step in range(1, _STEPS + 1):
        observation, reward, done, info, _ = member.step(actions.to_env(actions.uniform(rng, 1))[0])
        _check_observation(codec, info["terminal_observation"] if done else observation, f"step {step}")
        if not isinstance(reward, numbers.Real) or not math.isfinite(reward):
            raise UsageError(f"The reward from step {step} must be a finite number, but is {reward!r}.")
    if not skip_render_check and env.render_mode is not None:
        gym.utils.passive_env_checker.env_render_passive_checker(env)
    for leaf in codec.leaves if warn else ():
        if len(leaf.shape) == 3 and leaf.dtype.kind == "f" and leaf.space.high.max() == 255:
            warnings.warn(
                f"The {leaf.field} looks like an image. As uint8 it would be scaled to [0, 1].", stacklevel=2
            )


def _check_observation(codec: Observations, observation: Any, source: str) -> None:
    for part, leaf in zip(codec.split(observation), codec.leaves, strict=True):
        array, where = np.asarray(part), f"The {leaf.field} from {source}"
        if array.shape != leaf.shape:
            raise UsageError(f"{where} has shape {array.shape}, but its space is {leaf.space}.")
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise UsageError(f"{where} must be finite numbers, but is {part!r}.")
        if isinstance(leaf.space, gym.spaces.Box) and not np.can_cast(array.dtype, leaf.dtype):
            raise UsageError(f"{where} is {array.dtype}, but its space is {leaf.space}. Cast it with astype.")
        if not leaf.space.contains(array):
            raise UsageError(f"{where} is {part!r}, which is outside its space {leaf.space}.")
