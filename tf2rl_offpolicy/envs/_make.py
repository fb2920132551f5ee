"""Making envs from ids, and a ``VecEnv`` from whatever the user has."""

from __future__ import annotations

import functools
import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy.envs._base import VecEnv, layers
from tf2rl_offpolicy.envs._dummy import DummyVecEnv
from tf2rl_offpolicy.envs._gymnasium import GymnasiumVecEnv
from tf2rl_offpolicy.envs._member import require_gymnasium
from tf2rl_offpolicy.envs._monitor import Monitor, VecMonitor
from tf2rl_offpolicy.envs._recorder import chain

Env = gym.Env[Any, Any]


def set_random_seed(seed: int) -> None:
    """Seed Python's and NumPy's global generators, for envs that use them. A model has its own ``seed``."""
    random.seed(checked("seed", seed, integer()))
    np.random.seed(int(seed))  # noqa: NPY002


def make_env(env_id: str, **kwargs: Any) -> Env:
    try:
        return gym.make(env_id, **kwargs)
    except gym.error.DependencyNotInstalled as error:
        extra = next((name for name in ("box2d", "mujoco") if name in str(error).lower()), None)
        fix = f'Install it with: pip install "tf2rl_offpolicy[{extra}]"' if extra else str(error)
        raise UsageError(f"{env_id} needs a package that is not installed. {fix}") from error
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
        raise UsageError(f"There is no env {env_id!r}. {error}") from error


def as_vec_env(env: Any, *, monitor: bool) -> VecEnv:
    """``monitor`` adds a ``Monitor`` to a plain env that has none."""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, gym.vector.VectorEnv):
        return GymnasiumVecEnv(env)
    if isinstance(env, str):
        env = make_env(env)
    require_gymnasium(env)
    if monitor and not any(isinstance(layer, Monitor) for layer in chain(env)):
        env = Monitor(env)
    return DummyVecEnv([lambda: env])


def is_monitored(env: VecEnv) -> bool:
    return any(isinstance(layer, VecMonitor) for layer in layers(env)) or all(env.env_is_wrapped(Monitor))


def share_an_env(one: VecEnv, other: VecEnv) -> bool:
    """Whether playing in one of them moves the other."""

    def cores(env: Any) -> set[int]:
        return {id(each.unwrapped) for each in getattr(env, "envs", [getattr(env, "vector_env", env)])}

    return bool(cores(one.unwrapped) & cores(other.unwrapped))


def make_vec_env(
    env_id: str | Callable[..., Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: str | os.PathLike[str] | None = None,
    wrapper_class: Callable[..., Env] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    vec_env_kwargs: Mapping[str, Any] | None = None,
    monitor_kwargs: Mapping[str, Any] | None = None,
    wrapper_kwargs: Mapping[str, Any] | None = None,
) -> VecEnv:
    """``n_envs`` monitored copies of an env, from its id or from a function that makes one.

    Env i has the rank ``start_index + i``, the seed ``seed + rank``, and logs to
    ``monitor_dir/<rank>.monitor.csv``. ``wrapper_class`` goes outside the ``Monitor``. ``vec_env_cls`` is
    ``DummyVecEnv`` by default.
    """
    if not isinstance(env_id, str) and not callable(env_id):
        raise UsageError(f"env_id must be a Gymnasium id or a function that makes an env, but is {env_id!r}.")
    if wrapper_kwargs and not wrapper_class:
        raise UsageError("wrapper_kwargs has no effect without a wrapper_class.")
    create = functools.partial(make_env, env_id) if isinstance(env_id, str) else env_id

    def make(rank: int) -> Env:
        env = create(**(env_kwargs or {}))
        require_gymnasium(env)
        if seed is not None:
            env.action_space.seed(seed + rank)
        env = Monitor(
            env, None if monitor_dir is None else Path(monitor_dir, str(rank)), **(monitor_kwargs or {})
        )
        return wrapper_class(env, **(wrapper_kwargs or {})) if wrapper_class else env

    ranks = range(start_index, start_index + checked("n_envs", n_envs, integer(1)))
    env = (vec_env_cls or DummyVecEnv)(
        [functools.partial(make, rank) for rank in ranks], **(vec_env_kwargs or {})
    )
    if seed is not None:
        env.seed(seed + start_index)
    return env
