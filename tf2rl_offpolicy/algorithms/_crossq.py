"""CrossQ (Bhatt, Palenicek et al. 2024, arXiv 1902.05605): SAC with batch renormalisation and no targets."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import with_default
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics
from tf2rl_offpolicy.algorithms._config import Rate
from tf2rl_offpolicy.algorithms._sac import GAUSSIAN_KEYS, SoftActorCritic
from tf2rl_offpolicy.algorithms._sac_config import SoftConfig
from tf2rl_offpolicy.networks._policy_options import BATCH_NORM_KEYS
from tf2rl_offpolicy.replay._views import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossQConfig(SoftConfig):
    learning_rate: Rate = with_default(SoftConfig, "learning_rate", 1e-3)
    tau: float = with_default(SoftConfig, "tau", 1.0)
    policy_delay: int = with_default(SoftConfig, "policy_delay", 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tau != 1:
            raise UsageError("CrossQ has no target networks, so tau has no effect. Leave it out.")
        if self.batch_size < 2:
            raise UsageError("CrossQ normalises over the batch, so batch_size must be at least 2.")


class CrossQLearning(SoftActorCritic):
    config_class = CrossQConfig
    adam_defaults: ClassVar[Mapping[str, Any]] = {"betas": (0.5, 0.999)}

    def build(self) -> None:
        self.build_critics({"pi": [256, 256], "qf": [1024, 1024]}, 2, [*GAUSSIAN_KEYS, *BATCH_NORM_KEYS])
        self.build_actor()
        self.build_optimizers(self.policy.variables)
        self.build_alpha()

    def update_critics(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> tuple[Metrics, tf.Tensor]:
        """Both halves of each transition go through the critics in one pass, so batch statistics cover both."""
        draw = self.policy.draw(batch.next_observation, step.noise["next_action"])
        pairs = zip(batch.observation, batch.next_observation, strict=True)
        observation, action = (
            [tf.concat(pair, 0) for pair in pairs],
            tf.concat([batch.action, draw.action], 0),
        )
        optimizer = self.optimizers["critic"]
        with optimizer.tape() as tape:
            both = self.critics(observation, action, training=True, dropout=step.noise.get("critic_dropout"))
            values, next_values = tf.split(both, 2, axis=1)
            target = self.td_target(batch, _losses.smallest(next_values) - alpha * draw.log_prob)
            metrics, errors = self.critic_loss(values, target, batch)
        metrics["grad_norm"] = optimizer.minimize(metrics["critic_loss"], tape, step.rates["critic"])
        return metrics, errors
