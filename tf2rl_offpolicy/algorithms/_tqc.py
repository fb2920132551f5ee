"""Truncated Quantile Critics (Kuznetsov et al. 2020, arXiv 2005.04269).

Each critic predicts quantiles of the return. The target pools those of all critics and drops the highest.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import integer, setting
from tf2rl_offpolicy._spaces import Actions, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Metrics, Step, penalty
from tf2rl_offpolicy.algorithms._soft import GAUSSIAN_KEYS, SoftGaussian, SoftTargetConfig, critic_metrics
from tf2rl_offpolicy.networks._architecture import PolicyOptions
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams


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


class TruncatedQuantileCritics(SoftGaussian[TQCConfig]):
    config_class = TQCConfig

    def __init__(
        self, config: TQCConfig, observation_space: Space, actions: Actions, streams: Streams, device: str
    ):
        super().__init__(
            *(config, observation_space, actions, streams, device),
            layers=[256, 256],
            critics=2,
            extra=[*GAUSSIAN_KEYS, "n_quantiles"],
        )
        self.build_actor()
        self.targets["critic"] = Target(self.networks["critic"])
        self.build_optimizers()

    def critic_width(self) -> int:
        return self.architecture.options.n_quantiles

    def critics(self, leaves: Sequence[Any], action: Any, **how: Any) -> Any:
        return tf.reduce_mean(self.critic_outputs(leaves, action, **how), 2)

    def actors_value(self, values: Any) -> Any:
        return tf.reduce_mean(values, 0)  # Not truncated: the target has been, and once is enough.

    def update(self, batch: Batch, step: Step) -> tuple[Metrics, Any]:
        alpha, optimizer = self.alpha(), self.optimizers["critic"]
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
        metrics.update(self.update_actor(batch, step, alpha))
        self.follow_targets(step, self.config.target_update_interval)
        return metrics, tf.reduce_mean(tf.abs(values - target), 0)

    def _target(self, batch: Batch, step: Step, alpha: Any) -> Any:
        """Of shape (batch, atoms)."""
        leaves, dropout = batch.next_observation, step.noise.get("target_dropout")
        draw = self.policy.draw(leaves, step.noise["next_action"])
        quantiles = self.critic_outputs(leaves, draw.action, target=True, dropout=dropout)
        pooled = tf.reshape(tf.transpose(quantiles, [1, 0, 2]), [step.size, -1])
        kept = self.n_critics * (self.critic_width() - self.config.top_quantiles_to_drop_per_net)
        lowest = -tf.math.top_k(-pooled, kept).values  # Under half the time of a sort.
        return self.td_target(batch, lowest - alpha * draw.log_prob[:, None], atoms=True)
