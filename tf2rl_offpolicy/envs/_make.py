"""Making envs from ids, and a ``VecEnv`` from whatever the user has."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import math
import random
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tf2rl_offpolicy._errors import MissingExtraError, UsageError, import_extra, missing_extra
from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy.envs._base import VecEnv, layers
from tf2rl_offpolicy.envs._dummy import DummyVecEnv
from tf2rl_offpolicy.envs._gymnasium import GymnasiumVecEnv
from tf2rl_offpolicy.envs._member import require_gymnasium
from tf2rl_offpolicy.envs._monitor import Monitor, reports_episodes
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.state._files import PathLike, local

Env = gym.Env[Any, Any]

_ATARI = re.compile(r"ALE/|\w+NoFrameskip-")
_ROBOTICS = re.compile(
    r"Fetch(Reach|Push|Slide|PickAndPlace)|Hand(Reach|Manipulate)|(Ant|Point)Maze_|AdroitHand|FrankaKitchen"
)


def set_random_seed(seed: int) -> None:
    """Seed Python's and NumPy's global generators, for envs that use them. A model has its own ``seed``."""
    random.seed(checked("seed", seed, integer()))
    np.random.seed(int(seed))  # noqa: NPY002


def _specs(env_id: str) -> list[EnvSpec]:
    """Every registered version of an env."""
    name = re.sub(r"-v\d+$", "", env_id.rpartition(":")[2])
    return [spec for key, spec in gym.registry.items() if key.rpartition("-v")[0] == name or key == name]


def _register(env_id: str) -> None:
    """Import the package that has ``env_id``, since Gymnasium knows of none until then."""
    name = env_id.rpartition(":")[2]
    if _specs(name):
        return
    if _ROBOTICS.match(name):
        import_extra("gymnasium_robotics", "robotics", name)
    elif _ATARI.match(name):
        import_extra("ale_py", "atari", name)
    elif name.startswith("MinAtar/"):
        if not importlib.util.find_spec("minatar"):
            raise MissingExtraError(f"{name} needs MinAtar. Install it with: pip install minatar")
        if not _specs("MinAtar/Breakout"):
            importlib.import_module("minatar.gym").register_envs()
    elif ":" not in env_id:
        with contextlib.suppress(ImportError):  # Nothing in an old id like Pong-v4 says that it is Atari.
            importlib.import_module("ale_py")


def is_atari(env_id: str) -> bool:
    _register(env_id)
    return any(str(spec.entry_point).startswith("ale_py.") for spec in _specs(env_id))


def _refuse_new_mujoco(env_id: str, error: AssertionError) -> None:
    """Explain the bare assertion with which Gymnasium-Robotics fails on mujoco 3.12 and later."""
    version = getattr(sys.modules.get("mujoco"), "__version__", "0")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= (3, 12):
        raise MissingExtraError(
            f"{env_id} does not start on mujoco {version}. Install one that fits with: "
            'pip install "tf2rl_offpolicy[robotics]"'
        ) from error


def _can_draw(env_id: str) -> bool:
    """Whether the env's class takes ``render_mode="rgb_array"``, and its id does not choose a mode."""
    spec = gym.registry.get(env_id)
    if spec is None or spec.entry_point is None or "render_mode" in spec.kwargs:
        return False
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    metadata = getattr(creator, "metadata", None)
    if not isinstance(metadata, dict) or "rgb_array" not in metadata.get("render_modes", ()):
        return False
    parameters = inspect.signature(creator).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)


def make_env(env_id: str, *, prefer_pictures: bool = False, **kwargs: Any) -> Env:
    """Like ``gym.make``, but it imports the env's package, or says what to install.

    With ``prefer_pictures``, the default render mode is ``"rgb_array"`` if the env has that one.
    """
    if is_atari(env_id):
        ale = import_extra("ale_py", "atari", env_id)
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # The env sets this too late to hide the banner.
    robotic = _ROBOTICS.match(env_id.rpartition(":")[2])
    try:
        if prefer_pictures and _can_draw(env_id):
            kwargs.setdefault("render_mode", "rgb_array")
        return gym.make(env_id, **kwargs)
    except gym.error.DependencyNotInstalled as error:
        for extra in ("box2d", "mujoco"):
            if extra in str(error).lower():
                raise missing_extra(env_id, "robotics" if robotic else extra) from error
        raise MissingExtraError(f"{env_id} needs a package that is not installed. {error}") from error
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv) as error:
        raise UsageError(f"There is no env {env_id!r}. {error}") from error
    except AssertionError as error:
        if robotic and not str(error):
            _refuse_new_mujoco(env_id, error)
        raise


def as_vec_env(env: Any, *, monitor: bool) -> VecEnv:
    """A ``VecEnv`` from an id, an env or a vector env. ``monitor`` adds a ``Monitor`` to a plain env that has none."""
    if isinstance(env, VecEnv):
        return env
    if isinstance(env, gym.vector.VectorEnv):
        return GymnasiumVecEnv(env)
    if isinstance(env, str):
        env = make_env(env, prefer_pictures=True)
    require_gymnasium(env)
    if monitor and not any(isinstance(layer, Monitor) for layer in chain(env)):
        env = Monitor(env)
    return DummyVecEnv([lambda: env])


def is_monitored(env: VecEnv) -> bool:
    """Whether the last info of each episode has its true return and length."""
    return any(layer.is_monitor for layer in layers(env)) or reports_episodes(env)


def time_limit_of(env: VecEnv | None) -> float:
    """The most steps that an episode can have, as far as a ``TimeLimit`` tells."""
    wrappers = env.unwrapped.describe_envs()[1] if env else []
    limits = (each.arguments.get("max_episode_steps") for each in wrappers if each.name == "TimeLimit")
    return min(filter(None, limits), default=math.inf)


def share_an_env(one: VecEnv, other: VecEnv) -> bool:
    """Whether two vector envs have an env in common, so that stepping one changes the other."""

    def cores(env: Any) -> set[int]:
        return {id(each.unwrapped) for each in getattr(env, "envs", [getattr(env, "vector_env", env)])}

    return bool(cores(one.unwrapped) & cores(other.unwrapped))


def require_env_maker(env_id: Any) -> None:
    if not isinstance(env_id, str) and not callable(env_id):
        raise UsageError(f"env_id must be a Gymnasium id or a function that makes an env, but is {env_id!r}.")


def make_vec_env(
    env_id: str | Callable[..., Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: PathLike | None = None,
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
    require_env_maker(env_id)
    if wrapper_kwargs and not wrapper_class:
        raise UsageError("wrapper_kwargs has no effect without a wrapper_class.")
    create = functools.partial(make_env, env_id, prefer_pictures=True) if isinstance(env_id, str) else env_id

    def make(rank: int) -> Env:
        env = create(**(env_kwargs or {}))
        require_gymnasium(env)
        if seed is not None:
            env.action_space.seed(seed + rank)
        env = Monitor(
            env, None if monitor_dir is None else local(monitor_dir) / str(rank), **(monitor_kwargs or {})
        )
        return wrapper_class(env, **(wrapper_kwargs or {})) if wrapper_class else env

    ranks = range(start_index, start_index + checked("n_envs", n_envs, integer(1)))
    env = (vec_env_cls or DummyVecEnv)(
        [functools.partial(make, rank) for rank in ranks], **(vec_env_kwargs or {})
    )
    if seed is not None:
        env.seed(seed + start_index)
    return env
