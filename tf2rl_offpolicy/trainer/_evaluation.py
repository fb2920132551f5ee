"""Playing episodes to score a policy."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy.envs._base import VecEnv, layers
from tf2rl_offpolicy.envs._description import HARMLESS_WRAPPERS
from tf2rl_offpolicy.envs._make import as_vec_env, is_monitored, share_an_env
from tf2rl_offpolicy.envs._normalize import VecNormalize, find_normalizer
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._episodes import success_in


class Successes(list[bool]):
    """The success of each episode that reports it. Pass ``note`` to ``evaluate_policy`` as its callback."""

    def note(self, known: dict[str, Any], _: dict[str, Any]) -> None:
        if known["done"] and (success := success_in(known["info"])) is not None:
            self.append(bool(success))


@contextlib.contextmanager
def _frozen(env: VecEnv) -> Iterator[None]:
    learning = [layer for layer in layers(env) if isinstance(layer, VecNormalize) and layer.training]
    for layer in learning:
        layer.training = False
    try:
        yield
    finally:
        for layer in learning:
            layer.training = True


def _preparation(model: Any, trainer: Trainer | None, env: VecEnv) -> Callable[[Any], Any]:
    """The function from ``env``'s latest observations to those that ``model.predict`` takes."""
    takes_raw, of_env = hasattr(model, "takes_raw_observations"), find_normalizer(env)
    of_wrapper, of_model = (
        (trainer.run.wrapper_normalizer, trainer.run.normalizer) if trainer else (None, None)
    )
    undoes_wrapper = of_wrapper or getattr(model, "has_wrapper_statistics", False)
    normalizers = [] if takes_raw else [each for each in (of_wrapper, of_env or of_model) if each]

    def prepare(observations: Any) -> Any:
        if of_env and not (takes_raw or undoes_wrapper):
            return observations
        if of_env and of_env.norm_obs:
            observations = of_env.old_obs
        if undoes_wrapper and (each_env := env.wrapper_statistics()):
            raw = np.array([each.undo(row) for each, row in zip(each_env, observations, strict=True)])
            observations = raw if np.dtype(each_env[0].space.dtype).kind == "f" else raw.round()
        for normalizer in normalizers:
            observations = normalizer.normalize_obs(observations)
        return observations

    return prepare


def evaluate_policy(
    model: Any,
    env: Any,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Callable[[dict[str, Any], dict[str, Any]], None] | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
) -> tuple[float, float] | tuple[list[float], list[int]]:
    """The return's mean and standard deviation, or with ``return_episode_rewards`` all returns and lengths.

    ``model`` is anything with ``predict``. Each env plays a fixed share of the episodes, so that short ones
    are not favoured. Normalisation statistics are left alone, and a model that was trained with them gets
    them applied to an env that has none. An ``ActWrapper`` or an ``ExportedPolicy`` gets raw observations, even
    under ``VecNormalize``. ``callback(locals, globals)`` follows each step of each env.
    """
    n_eval_episodes = checked("n_eval_episodes", n_eval_episodes, integer(1))
    trainer = found if isinstance(found := getattr(model, "trainer", None), Trainer) else None
    is_keras_model = hasattr(model, "predict_on_batch") and not trainer
    if not hasattr(model, "predict") or is_keras_model:
        raise UsageError(f"model must be a model such as SAC(...), or an ActWrapper, but is {model!r}.")
    given, env = env, as_vec_env(env, monitor=False)
    monitored, normalizer = is_monitored(env), find_normalizer(env)
    wrappers = {wrapper.name for wrapper in env.describe_envs()[1]}
    if warn and not monitored and (isinstance(given, VecEnv) or wrappers - HARMLESS_WRAPPERS):
        warnings.warn(
            "The env has no Monitor, so returns and lengths include the effects of its wrappers. Wrap it in "
            "Monitor before those, or pass warn=False.",
            stacklevel=2,
        )
    prepare = _preparation(model, trainer, env)
    if trainer and trainer.env and share_an_env(env, trainer.env):  # Perhaps through other wrappers.
        trainer.env.unwrapped.call_count += 1  # Training then knows that its episodes were broken off.

    quotas = [(n_eval_episodes + i) // env.num_envs for i in range(env.num_envs)]
    episode_rewards: list[float] = []
    episode_lengths: list[int] = []
    current_rewards, current_lengths = [0.0] * env.num_envs, [0] * env.num_envs
    states, episode_starts = None, np.ones(env.num_envs, bool)
    with _frozen(env):
        observations = env.reset()
        while any(quotas):
            seen = prepare(observations)
            actions, states = model.predict(
                seen, state=states, episode_start=episode_starts, deterministic=deterministic
            )
            new_observations, rewards, dones, infos = env.step(actions)
            episode_starts = dones if env.only_reset is None else dones | env.only_reset
            rewards = normalizer.old_reward if normalizer else rewards
            for i, (reward, done, info) in enumerate(
                zip(rewards.tolist(), dones.tolist(), infos, strict=True)
            ):
                if not quotas[i] or (env.only_reset is not None and env.only_reset[i]):
                    continue
                current_rewards[i] += reward
                current_lengths[i] += 1
                if callback:
                    callback(locals(), globals())
                if done and (not monitored or "episode" in info):
                    episode_rewards.append(float(info["episode"]["r"]) if monitored else current_rewards[i])
                    episode_lengths.append(int(info["episode"]["l"]) if monitored else current_lengths[i])
                    current_rewards[i], current_lengths[i] = 0.0, 0
                    quotas[i] -= 1
            observations = new_observations
            if render:
                env.render()

    mean = float(np.mean(episode_rewards))
    if reward_threshold is not None and not mean > reward_threshold:
        raise AssertionError(f"The mean return {mean:.2f} is not above the threshold {reward_threshold:.2f}.")
    return (
        (episode_rewards, episode_lengths)
        if return_episode_rewards
        else (mean, float(np.std(episode_rewards)))
    )
