"""Truncated Quantile Critics (Kuznetsov et al. 2020, arXiv 2005.04269).

Each critic predicts quantiles of the return. The target pools those of all critics and drops the highest.
"""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import integer, setting
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._sac import GAUSSIAN_KEYS, SoftActorCritic, critic_metrics
from tf2rl_offpolicy.algorithms._sac_config import SoftTargetConfig
from tf2rl_offpolicy.networks._policy_options import PolicyOptions
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class TQCConfig(SoftTargetConfig):
    top_quantiles_to_drop_per_net: int = setting(
        2, integer(), "Quantiles dropped from the target, for each critic. More is more pessimistic."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        quantiles = self.policy_kwargs.get("n_quantiles", PolicyOptions.n_quantiles)
        if self.top_quantiles_to_drop_per_net >= quantiles:
            raise UsageError(
                f"top_quantiles_to_drop_per_net is {self.top_quantiles_to_drop_per_net}, which leaves none "
                f"of a critic's {quantiles}. Drop fewer, or raise policy_kwargs['n_quantiles']."
            )


class TruncatedQuantileCritics(SoftActorCritic):
    config_class = TQCConfig
    config: TQCConfig

    def build(self) -> None:
        self.build_critics([256, 256], 2, [*GAUSSIAN_KEYS, "n_quantiles"])
        self.build_actor()
        self.targets["critic"] = Target(self.networks["critic"])
        self.build_optimizers(self.policy.variables)
        self.build_alpha()

    def critic_width(self) -> int:
        return self.architecture.options.n_quantiles

    def values_in(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(outputs, 2)

    def value_for_actor(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(values, 0)  # The plain mean: truncating the target is pessimistic enough.

    def update_critics(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> tuple[Metrics, tf.Tensor]:
        optimizer = self.optimizers["critic"]
        atoms, dropout = self._target(batch, step, alpha), step.noise.get("critic_dropout")
        with optimizer.tape() as tape:
            quantiles = self.critic_outputs(batch.observation, batch.action, training=True, dropout=dropout)
            losses = _losses.weighted(
                _losses.quantile_huber(quantiles, atoms) / self.critic_width(), batch.weight
            )
            loss = tf.reduce_mean(losses, 0) + penalty(self.networks["critic"])
        norm = optimizer.minimize(loss, tape, step.rates["critic"])
        values, target = tf.reduce_mean(quantiles, 2), tf.reduce_mean(atoms, 1)
        metrics = {**critic_metrics(loss, losses, values, target), "grad_norm": norm}
        return metrics, tf.reduce_mean(tf.abs(values - target), 0)

    def _target(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> tf.Tensor:
        """The TD targets of the quantiles that are kept, [batch, atoms]."""
        observation, dropout = batch.next_observation, step.noise.get("target_dropout")
        draw = self.policy.draw(observation, step.noise["next_action"])
        quantiles = self.critic_outputs(observation, draw.action, target=True, dropout=dropout)
        pooled = tf.reshape(tf.transpose(quantiles, [1, 0, 2]), [step.size, -1])
        kept = self.n_critics * (self.critic_width() - self.config.top_quantiles_to_drop_per_net)
        lowest = -tf.math.top_k(-pooled, kept).values  # Under half the time of a sort.
        return self.td_target(batch, lowest - alpha * draw.log_prob[:, None], atoms=True)
