"""Taking a user's env for training, and describing it."""

from __future__ import annotations

from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import require_same_spaces
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.envs._base import VecEnv, layers
from tf2rl_offpolicy.envs._description import HARMLESS_WRAPPERS, Wrapper, arguments_of
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.envs._normalize import VecNormalize, find_normalizer, wrapper_normalizer
from tf2rl_offpolicy.envs._wrapper_statistics import pooled
from tf2rl_offpolicy.training._run import Run


def as_training_env(env: Any, config: Config) -> VecEnv:
    vector = as_vec_env(env, monitor=config.monitor_wrapper)
    text_keys = vector.unwrapped.text_keys
    if text_keys and not config.policy_kwargs.get("observation_keys"):
        raise UsageError(
            f"The observation's {text_keys[0]!r} is not supported: a network needs numbers. Leave it out, with "
            f"policy_kwargs={{'observation_keys': {list(vector.observation_space)}}} or with Gymnasium's "
            "FilterObservation."
        )
    if vector.num_envs > 1 and not config.support_multi_env:
        raise UsageError(f"The vector env has {vector.num_envs} envs, but support_multi_env is False.")
    return vector


def with_statistics(env: VecEnv, run: Run) -> VecEnv:
    """``env`` with the statistics that the run's policy has learned with, unless it has gathered its own."""
    if of_wrapper := run.wrapper_normalizer:
        if not wrapper_normalizer(env):
            raise UsageError(
                "The model learned under Gymnasium's NormalizeObservation. Wrap this env in the same way, and it "
                "gets the model's statistics."
            )
        moments = of_wrapper.obs_rms
        env.unwrapped.give_wrapper_statistics(moments.mean, moments.var, moments.count)
    if not run.normalizer:
        return env
    description, found = (
        {**run.normalizer.describe(), "training": run.normalizer.training},
        find_normalizer(env),
    )
    if found is None:
        require_same_spaces(env, run.observations.space, run.actions.space)
        return VecNormalize.around(env, description)
    if found.is_fresh():
        found.take_statistics(description)
    return env


def id_and_wrappers(env: VecEnv) -> tuple[str | None, list[Wrapper]]:
    """The env's id or class, and from the inside out the wrappers that may change what it gives or takes."""
    *outer, core = layers(env)
    own = [
        Wrapper(type(each).__name__, arguments_of(each))
        for each in outer
        if not isinstance(each, VecNormalize)
    ]
    env_id, inner = core.describe_envs()
    return env_id, [each for each in reversed([*own, *inner]) if each.name not in HARMLESS_WRAPPERS]


def about(env: VecEnv, has_wrapper_statistics: bool) -> dict[str, Any]:
    """The env's part of a manifest. With ``has_wrapper_statistics``, ``NormalizeObservation`` is in the policy."""
    env_id, wrappers = id_and_wrappers(env)
    outside = [each for each in wrappers if not (has_wrapper_statistics and each.normalizes)]
    return {
        "env": env_id,
        "wrappers_outside": [each.name for each in outside],
        "wrappers": [{"name": each.name, "arguments": each.arguments} for each in outside],
        "statistics_outside": _statistics_outside(env),
    }


def _statistics_outside(env: VecEnv) -> dict[str, Any] | None:
    """The statistics of a ``NormalizeObservation`` that another wrapper keeps from going into the policy."""
    each_env = env.wrapper_statistics()
    if not each_env or not each_env[0].obstacle:
        return None
    found = pooled(each_env)
    return {"behind": found.obstacle, "mean": found.mean.tolist(), "var": found.var.tolist()}
