"""The keys of ``DeepqLearner``'s config, with Baselines' names. docs/benchmarks.md has the defaults' scores."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy._settings import (
    Settings,
    flag,
    integer,
    no_effect,
    number,
    optional,
    path,
    setting,
    with_default,
)
from tf2rl_offpolicy.algorithms._config import Rate
from tf2rl_offpolicy.algorithms._dqn import DQNConfig
from tf2rl_offpolicy.trainer._translation import model_settings
from tf2rl_offpolicy.training._identity import excuses

_RENAMED = {"lr": "learning_rate", "target_network_update_freq": "target_update_interval"}
_BURST = 8  # Updates at a time.
_LAST_RATE = 0.01  # As a share of the first.


def _same(name: str) -> Any:
    return with_default(DQNConfig, name, DQNConfig.fields()[name].default)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeepqConfig(Settings):
    gpu_memory_fraction: float = setting(
        0.7, number(0, 1, above=True), "The share of a GPU's memory to take at most."
    )
    lr: Rate = with_default(DQNConfig, "learning_rate", 2e-3)
    lr_decay: bool | None = setting(
        None, optional(flag), "Let `lr` fall in a straight line to a hundredth. None: unless you give `lr`."
    )
    max_timesteps: int = setting(1_000_000, integer(1), "Env steps to train for.")
    buffer_size: int = with_default(DQNConfig, "buffer_size", 30_000)
    exploration_fraction: float = _same("exploration_fraction")
    exploration_final_eps: float = with_default(DQNConfig, "exploration_final_eps", 0.02)
    train_freq: int = setting(16, integer(1), "Env steps between bursts of updates.")
    gradient_steps: int | None = setting(
        None, optional(integer(1)), f"Updates in a burst. None: {_BURST}, or 1 if you give `train_freq`."
    )
    batch_size: int = with_default(DQNConfig, "batch_size", 128)
    print_freq: int | None = setting(
        100, optional(integer(1)), "Episodes between progress tables. None: never."
    )
    checkpoint_freq: int | None = setting(
        10_000, optional(integer(1)), "Steps between checkpoints, and at most between trials. None: never."
    )
    keep_best: bool = setting(
        True, flag, "Return [the best weights](untuned.md#the-best-model) instead of the last."
    )
    checkpoint_path: str | None = setting(
        None, optional(path), "The folder to resume from, and for the best `model`."
    )
    learning_starts: int = setting(1000, integer(), "Steps before the first update.")
    gamma: float = _same("gamma")
    target_network_update_freq: int = with_default(DQNConfig, "target_update_interval", 250)
    prioritized_replay: bool = _same("prioritized_replay")
    prioritized_replay_alpha: float = with_default(DQNConfig, "prioritized_replay_alpha", 0.4)
    prioritized_replay_beta0: float = with_default(DQNConfig, "prioritized_replay_beta0", 0.8)
    prioritized_replay_beta_iters: int | None = _same("prioritized_replay_beta_iters")
    prioritized_replay_eps: float = _same("prioritized_replay_eps")
    prioritized_replay_weights: str = _same("prioritized_replay_weights")
    param_noise: bool = _same("param_noise")
    param_noise_filter_func: Callable[[Any], bool] | None = _same("param_noise_filter_func")
    double_q: bool = with_default(DQNConfig, "double_q", True)
    n_steps: int = with_default(DQNConfig, "n_steps", 5)
    history: int = _same("history")
    start_from: str | None = _same("start_from")
    scale_observations: bool | str = with_default(DQNConfig, "scale_observations", "auto")
    scale_rewards: bool | str = with_default(DQNConfig, "scale_rewards", "auto")
    seed: int | None = _same("seed")
    tensorboard_log: str | None = _same("tensorboard_log")
    progress_bar: bool = setting(False, flag, "Show a progress bar.")
    strict_resume: bool = setting(False, flag, "Refuse an env that could not be restored exactly.")
    resume_despite: list[str] | None = setting(
        None, excuses, "Resume although the `env` or the `prefill` has changed, or with `lost_replay`."
    )
    device: str = _same("device")
    precision: str = _same("precision")
    jit_compile: bool | str = _same("jit_compile")
    run_eagerly: bool = _same("run_eagerly")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lr_decay and callable(self.lr):
            raise UsageError("lr is a schedule already, so lr_decay has no effect. Leave it out.")
        if not self.prioritized_replay:
            for name, field in self.fields().items():
                # Scripts for Baselines often hold its whole config.
                defaults = (field.default, BASELINES_CONFIG.get(name, field.default))
                if name.startswith("prioritized_replay_") and getattr(self, name) not in defaults:
                    raise no_effect(name, "prioritized_replay")

    @property
    def holds_trials(self) -> bool:
        return self.keep_best and self.checkpoint_freq is not None

    def resolved(self) -> dict[str, Any]:
        """The settings, with a value in place of each None that stands for a default."""
        decay = not callable(self.lr) if self.lr_decay is None else self.lr_decay
        return {**self.as_dict(), "lr_decay": decay, "gradient_steps": self.gradient_steps or _BURST}

    def for_model(self, q_func: Any) -> dict[str, Any]:
        """The settings of the DQN that trains this way."""
        own, settings = self.resolved(), model_settings(self, DQNConfig, _RENAMED)
        settings["gradient_steps"] = own["gradient_steps"]
        if own["lr_decay"] and not callable(self.lr):
            settings["learning_rate"] = LinearDecay(self.lr, self.lr * _LAST_RATE)
        settings = DQNConfig.without_idle(settings, given={})
        return {**settings, "policy_kwargs": {"q_func": q_func}, "conventions": "baselines"}


BASELINES_CONFIG: dict[str, Any] = {
    "lr": 5e-4,
    "buffer_size": 50_000,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.02,
    "train_freq": 1,
    "batch_size": 32,
    "learning_starts": 1000,
    "gamma": 0.99,
    "target_network_update_freq": 500,
    "n_steps": 1,
    "prioritized_replay_alpha": 0.6,
    "prioritized_replay_beta0": 0.4,
    "prioritized_replay_weights": "buffer_max",
    "scale_observations": False,
    "scale_rewards": False,
    "keep_best": False,
}
"""Baselines' own settings, as a config of ``DeepqLearner``, for reproducing its results."""

DEEPQ_CONFIG: dict[str, Any] = DeepqConfig().as_dict()
"""Every key of ``DeepqLearner``'s config, with its default."""
# For observations with pictures, whose updates cost far more, and whose convolutions need a lower rate.
_FOR_PICTURES = {
    name: BASELINES_CONFIG[name]
    for name in ("lr", "buffer_size", "train_freq", "batch_size", "target_network_update_freq", "n_steps")
}


def given_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that the user has chosen. In a whole copy of ``DEEPQ_CONFIG``, those are the changed ones."""
    if not config.keys() >= DEEPQ_CONFIG.keys():
        return dict(config)
    defaults = DeepqConfig().as_dict()  # A script may have changed DEEPQ_CONFIG itself.
    return {key: value for key, value in config.items() if not np.array_equal(value, defaults.get(key, ()))}


def completed(given: Mapping[str, Any], has_pictures: bool) -> dict[str, Any]:
    """``given``, with the defaults that depend on it or on the observations."""
    values = {**(_FOR_PICTURES if has_pictures else {}), **given}
    if "lr" in values and values.get("lr_decay") is None:
        values["lr_decay"] = False
    if "train_freq" in values and values.get("gradient_steps") is None:
        values["gradient_steps"] = 1
    return values
