"""The keys of ``SACLearner``'s config, with yarll's names and defaults."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from tf2rl_offpolicy._settings import (
    Settings,
    flag,
    function,
    integer,
    number,
    optional,
    path,
    setting,
    with_default,
)
from tf2rl_offpolicy.algorithms._config import Rate
from tf2rl_offpolicy.algorithms._sac_config import SACConfig
from tf2rl_offpolicy.networks._policy_options import activation
from tf2rl_offpolicy.trainer._translation import model_settings
from tf2rl_offpolicy.training._identity import excuses

_RENAMED = {
    "actor_update_frequency": "policy_delay",
    "critic_target_update_frequency": "target_update_interval",
    "n_train_steps": "gradient_steps",
    "replay_buffer_size": "buffer_size",
    "replay_start_size": "learning_starts",
}


def _like(name: str, default: Any) -> Any:
    return with_default(SACConfig, name, default)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACLearnerConfig(Settings):
    max_steps: int = setting(100_000, integer(1), "Env steps to train for.")
    actor_learning_rate: Rate = _like("learning_rate", 3e-4)
    softq_learning_rate: Rate = _like("learning_rate", 3e-4)
    alpha_learning_rate: Rate = _like("learning_rate", 1e-4)
    reward_scale: float = _like("reward_scale", 1.0)
    n_hidden_layers: int = setting(2, integer(), "Hidden layers in each network.")
    n_hidden_units: int = setting(256, integer(1), "Units in each of them.")
    hidden_layer_activation: str | Callable[..., Any] = setting("relu", activation, "A Keras activation.")
    gamma: float = _like("gamma", 0.99)
    batch_size: int = _like("batch_size", 256)
    tau: float = _like("tau", 0.005)
    init_log_alpha: float = setting(0.1, number(), "The first log α: 0.1 is α = 1.105.")
    actor_update_frequency: int = _like("policy_delay", 1)
    critic_target_update_frequency: int = _like("target_update_interval", 2)
    target_entropy: float | None = setting(None, optional(number()), "None: minus the action's size.")
    logprob_epsilon: float = _like("logprob_epsilon", 1e-6)
    n_train_steps: int = setting(1, integer(1), "Updates per env step.")
    replay_buffer_size: int = _like("buffer_size", 1_000_000)
    replay_start_size: int = _like("learning_starts", 256)
    gradient_clip_value: float | None = _like("gradient_clip_value", 1.0)
    normalize_inputs: bool = setting(False, flag, "Standardise observations by running statistics.")
    transition_preprocessor: Callable[..., Any] | None = setting(
        None, optional(function), "Maps each `(state, action, reward, next_state, done)` to the one to store."
    )
    summaries: bool = setting(True, flag, "Write TensorBoard scalars into `monitor_path`.")
    summaries_every_steps: int | None = setting(
        None, optional(integer(1)), "For `model/…`. None: every step."
    )
    env_summaries_every_episodes: int | None = setting(
        None, optional(integer(1)), "For returns. None: every episode."
    )
    checkpoints: bool = setting(
        True, flag, "Save the actor in `checkpoints/`, and the whole state in `resume/`."
    )
    checkpoint_every_episodes: int = setting(10, integer(1), "Episodes between saves of the actor.")
    checkpoints_max_to_keep: int | None = setting(None, optional(integer(1)), "None: all.")
    checkpoint_path: str | None = setting(None, optional(path), "Another folder for the whole state.")
    checkpoint_freq: int | None = setting(
        10_000, optional(integer(1)), "Steps between saves of the whole state."
    )
    strict_resume: bool = setting(False, flag, "Refuse an env that could not be restored exactly.")
    resume_despite: list[str] | None = setting(
        None, excuses, "Resume although the `env` or the `prefill` has changed, or with `lost_replay`."
    )
    save_model: bool = setting(
        True, flag, "Save `checkpoints/actor_final` at the end, and the best tested one as `actor_best`."
    )
    test_frequency: int = setting(0, integer(), "Steps between rounds of test episodes. 0: none.")
    n_test_episodes: int = setting(5, integer(1), "Episodes in each round.")
    test_env: object = setting(
        None, lambda env: env, "The env for them. None: a new one like the training env."
    )
    write_train_rewards: bool = setting(False, flag, "Write each episode's return to `train_rewards.txt`.")
    seed: int | None = _like("seed", None)
    progress_bar: bool = setting(False, flag, "Show a progress bar.")
    device: str = _like("device", "cpu")
    precision: str = _like("precision", "float32")
    jit_compile: bool | str = _like("jit_compile", "auto")
    run_eagerly: bool = _like("run_eagerly", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("test_frequency", "test_env")
        if not self.checkpoints:
            self.refuse_unused("checkpoint_path", "checkpoint_freq", how="checkpoints or checkpoint_path")

    def for_model(self) -> dict[str, Any]:
        """The keywords of the ``SAC`` that trains this way."""
        network = {
            "net_arch": [self.n_hidden_units] * self.n_hidden_layers,
            "activation_fn": self.hidden_layer_activation,
        }
        return {**model_settings(self, SACConfig, _RENAMED), "policy_kwargs": network, "conventions": "yarll"}
