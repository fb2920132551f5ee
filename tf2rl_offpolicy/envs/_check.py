"""Checking an env before training on it."""

from __future__ import annotations

import itertools
import math
import numbers
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Leaves, Observations, Space, require_same_spaces
from tf2rl_offpolicy.envs._member import Member

_STEPS = 50

Report = Callable[[str], None]


def check_env(
    env: Any,
    observation_space: Any = None,
    action_space: Any = None,
    *,
    warn: bool = True,
    skip_render_check: bool = True,
) -> None:
    """Raise ``ValueError`` if ``env`` is unfit to train on.

    Given spaces, this only compares them with the env's. Otherwise it takes up to 50 random steps and checks
    the interface, the spaces, and every observation and reward. After the first step, a Box that leaves its bounds or
    its dtype is only a warning. ``warn`` also reports what is merely unwise. Stable-Baselines3's order of arguments,
    ``check_env(env, warn, skip_render_check)``, works too.
    """
    if isinstance(observation_space, bool):
        warn, observation_space = observation_space, None
        if isinstance(action_space, bool):
            skip_render_check, action_space = action_space, None
    if observation_space is not None or action_space is not None:
        require_same_spaces(
            env,
            env.observation_space if observation_space is None else observation_space,
            env.action_space if action_space is None else action_space,
        )
        return
    misfits: list[str] = []
    list(itertools.islice(checked_steps(Member(env), misfits.append), _STEPS))
    if not skip_render_check and env.render_mode is not None:
        gym.utils.passive_env_checker.env_render_passive_checker(env)
    if warn:
        for note in (*space_warnings(env.observation_space), *misfits[:1]):
            warnings.warn(note, stacklevel=2)


def space_warnings(space: Space) -> list[str]:
    return [
        f"The {leaf.field} looks like an image. As uint8 it would be scaled to [0, 1]."
        for leaf in Observations(space).leaves
        if len(leaf.shape) == 3 and leaf.dtype.kind == "f" and leaf.space.high.max() == 255
    ]


class RandomStep(NamedTuple):
    observation: Leaves
    reward: float
    done: bool
    truncated: bool
    seconds: float


def _refuse(problem: str) -> None:
    raise UsageError(problem)


def checked_steps(member: Member, on_late_misfit: Report = _refuse) -> Iterator[RandomStep]:
    """Random steps without end, the same every time. Anything that does not fit the spaces is an error.

    After the first step, a Box's value of another dtype or out of its bounds goes to ``on_late_misfit``.
    """
    observation_space, action_space = member.spaces()
    codec, actions = Observations(observation_space), Actions(action_space)
    rng = np.random.default_rng(0)
    _check_observation(codec, member.reset(seed=0)[0], "reset", _refuse)
    for step in itertools.count(1):
        action, started = actions.row(actions.to_env(actions.uniform(rng, 1)), 0), time.perf_counter()
        observation, reward, done, info, _ = member.step(action)
        seconds = time.perf_counter() - started
        next_observation = info["terminal_observation"] if done else observation
        _check_observation(codec, next_observation, f"step {step}", on_late_misfit if step > 1 else _refuse)
        if done:
            _check_observation(codec, observation, f"the reset after step {step}", on_late_misfit)
        if not isinstance(reward, numbers.Real) or not math.isfinite(reward):
            raise UsageError(f"The reward from step {step} must be a finite number, but is {reward!r}.")
        leaves = tuple(map(np.array, codec.split(next_observation)))
        yield RandomStep(leaves, float(reward), done, info["TimeLimit.truncated"], seconds)


def _check_observation(codec: Observations, observation: Any, source: str, on_misfit: Report) -> None:
    for part, leaf in zip(codec.split(observation), codec.leaves, strict=True):
        array, where = np.asarray(part), f"The {leaf.field} from {source}"
        if array.shape != leaf.shape:
            raise UsageError(f"{where} has shape {array.shape}, but its space is {leaf.space}.")
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise UsageError(f"{where} must be finite numbers, but is {part!r}.")
        is_box = isinstance(leaf.space, gym.spaces.Box)
        if is_box and not np.can_cast(array.dtype, leaf.dtype):
            on_misfit(f"{where} is {array.dtype}, but its space is {leaf.space}. Cast it with astype.")
        elif not leaf.space.contains(array):
            (on_misfit if is_box else _refuse)(
                f"{where} is {part!r}, which is outside its space {leaf.space}."
            )
