"""The keys of ``DeepqLearner``'s config, with Baselines' names and defaults."""

from __future__ import annotations

import dataclasses
from typing import Any

from tf2rl_offpolicy._settings import (
    Settings,
    flag,
    integer,
    number,
    optional,
    path,
    setting,
    with_default,
)
from tf2rl_offpolicy.algorithms._dqn import DQNConfig
from tf2rl_offpolicy.models._translation import model_settings

_RENAMED = {"lr": "learning_rate", "target_network_update_freq": "target_update_interval"}


def _same(name: str) -> Any:
    return with_default(DQNConfig, name, DQNConfig.fields()[name].default)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeepqConfig(Settings):
    gpu_memory_fraction: float = setting(
        0.7, number(0, 1, above=True), "The share of a GPU's memory to take at most."
    )
    lr: Any = with_default(DQNConfig, "learning_rate", 5e-4)
    max_timesteps: int = setting(1_000_000, integer(1), "Env steps to train for.")
    buffer_size: int = with_default(DQNConfig, "buffer_size", 50_000)
    exploration_fraction: float = _same("exploration_fraction")
    exploration_final_eps: float = with_default(DQNConfig, "exploration_final_eps", 0.02)
    train_freq: int = setting(1, integer(1), "Env steps per update.")
    batch_size: int = _same("batch_size")
    print_freq: int | None = setting(
        100, optional(integer(1)), "Episodes between progress tables. None: never."
    )
    checkpoint_freq: int | None = setting(
        10_000, optional(integer(1)), "Steps between checkpoints and looks for a best model. None: never."
    )
    checkpoint_path: str | None = setting(
        None, optional(path), "The folder to resume from, and for the best `model`."
    )
    learning_starts: int = setting(1000, integer(), "Steps before the first update.")
    gamma: float = _same("gamma")
    target_network_update_freq: int = with_default(DQNConfig, "target_update_interval", 500)
    prioritized_replay: bool = _same("prioritized_replay")
    prioritized_replay_alpha: float = _same("prioritized_replay_alpha")
    prioritized_replay_beta0: float = _same("prioritized_replay_beta0")
    prioritized_replay_beta_iters: int | None = _same("prioritized_replay_beta_iters")
    prioritized_replay_eps: float = _same("prioritized_replay_eps")
    param_noise: bool = _same("param_noise")
    param_noise_filter_func: Any = _same("param_noise_filter_func")
    double_q: bool = with_default(DQNConfig, "double_q", True)
    n_steps: int = _same("n_steps")
    seed: int | None = _same("seed")
    tensorboard_log: str | None = _same("tensorboard_log")
    progress_bar: bool = setting(False, flag, "Show a progress bar.")
    strict_resume: bool = setting(False, flag, "Refuse an env that could not be restored exactly.")
    device: str = _same("device")
    precision: str = _same("precision")
    jit_compile: Any = _same("jit_compile")
    run_eagerly: bool = _same("run_eagerly")

    def for_model(self, q_func: Any) -> dict[str, Any]:
        """The keywords of the ``DQN`` that trains this way."""
        settings = model_settings(self, DQNConfig, _RENAMED)
        return {**settings, "policy_kwargs": {"q_func": q_func}, "conventions": "baselines"}


DEEPQ_CONFIG: dict[str, Any] = DeepqConfig().as_dict()
