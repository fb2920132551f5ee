"""All that the package uses of Gymnasium's private API. Each use has a safe fallback, in case a name is gone."""

from __future__ import annotations

import functools
from typing import Any

import gymnasium as gym

# The attribute in which a wrapper records its constructor's arguments.
ARGUMENTS = "_saved_kwargs"
# Attributes of `OrderEnforcing` and `TimeLimit` that say where the episode stands.
EPISODE_ATTRIBUTES = ("_has_reset", "_elapsed_steps")
# Attributes of any wrapper that only describe it.
DESCRIPTIVE_ATTRIBUTES = ("_cached_spec", "_metadata", ARGUMENTS)
# Attributes of an env or a wrapper that are never settings.
BOOKKEEPING_ATTRIBUTES = ("_cached_spec", "_metadata", "_ezpickle_args", "_np_random", "_np_random_seed")

_REUSED_WORLDS = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")


def may_have_been_reset(core: gym.Env[Any, Any]) -> bool:
    """Whether the env has made its generator. Reading the public ``np_random`` would make one."""
    return getattr(core, "_np_random", True) is not None


def statistics_key(wrapper: gym.wrappers.RecordEpisodeStatistics[Any, Any]) -> str:
    """The key of the info under which ``wrapper`` reports an episode."""
    return getattr(wrapper, "_stats_key", "episode")


def frameskip(game: gym.Env[Any, Any]) -> int | tuple[int, int]:
    """The frames that an Atari game takes for each action. ``AtariPreprocessing`` checks the same attribute."""
    return getattr(game, "_frameskip", 1)


def separate_episodes(env: gym.Env[Any, Any]) -> None:
    """Give each episode of a Box2D env a new world, as LunarLander does by itself.

    A world that is emptied and reused solves its contacts in an order that depends on all earlier episodes.
    Every env gets this, recorded or not, so that checkpoints do not change a run. Without ``_destroy``, which
    ``reset`` calls first, the env stays as it is, and a restore that goes astray is reported as inexact.
    """
    core: Any = env.unwrapped
    if type(core).__module__ in _REUSED_WORLDS and hasattr(type(core), "_destroy"):
        core._destroy = functools.partial(_replace_world, core)


def _replace_world(core: Any) -> None:
    type(core)._destroy(core)
    core.world = type(core.world)(gravity=tuple(core.world.gravity))
