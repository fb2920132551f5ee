"""The hooks that the arguments of a model's ``learn`` stand for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer, optional, path
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.models._callback_hook import CallbackHook
from tf2rl_offpolicy.models._callbacks import as_callback
from tf2rl_offpolicy.models._evaluation_callbacks import EvalCallback
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._resume import CHECKPOINT_FREQ
from tf2rl_offpolicy.training._units import UnitsAdvice

EVAL_EPISODES = 5
_USE_A_PRESET = (
    'Pass preset="auto", which scales them, or just scale_observations=True and scale_rewards=True.'
)


def callback_hook(
    model: Any, callbacks: list[Any], known: Mapping[str, Any], kind: type[CallbackHook] = CallbackHook
) -> CallbackHook | None:
    """``known`` are the first entries of the callbacks' ``locals``."""
    if not callbacks:
        return None
    return kind(model, as_callback(callbacks if len(callbacks) > 1 else callbacks[0]), known)


def checkpoint_folder(folder: PathLike | None, every: int | None) -> str | None:
    if folder is None and every not in (None, CHECKPOINT_FREQ):
        raise UsageError("checkpoint_freq saves nothing without a checkpoint_path. Give the run's folder.")
    return checked("checkpoint_path", folder, optional(path))


def units_advice(trainer: Trainer) -> UnitsAdvice:
    """The advice covers what is unscaled only because the user has not thought about it."""
    config, given, own_networks = trainer.config, trainer.given, trainer.run.algorithm.architecture.own_models
    observations = not (config.scale_observations or "scale_observations" in given or own_networks)
    rewards = not (config.scale_rewards or "scale_rewards" in given or config.settings_in_reward_units)
    return UnitsAdvice(_USE_A_PRESET, observations=observations, rewards=rewards)


def evaluation(
    trainer: Trainer, env: Any, every: int, episodes: int, folder: PathLike | None
) -> list[EvalCallback]:
    wanted = checked("eval_freq", every, integer(-1)) > 0
    if not wanted and env is None and folder is None and episodes == EVAL_EPISODES:
        return []
    env = trainer.eval_env if env is None else as_vec_env(env, monitor=True)
    if env is not None and env.num_envs != 1:
        raise UsageError(f"eval_env must be one env, not {env.num_envs}. EvalCallback takes several.")
    if env is None or not wanted:
        raise UsageError("Evaluation needs both eval_freq above 0 and an eval_env (or create_eval_env=True).")
    options: dict[str, Any] = {"log_path": folder, "best_model_save_path": folder}
    return [EvalCallback(env, None, None, episodes, every, verbose=trainer.config.verbose, **options)]
