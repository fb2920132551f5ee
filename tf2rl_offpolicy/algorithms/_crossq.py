"""CrossQ (Bhatt, Palenicek et al. 2024, arXiv 1902.05605): SAC with batch renormalisation and no targets."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import with_default
from tf2rl_offpolicy._spaces import Actions, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Metrics, Step
from tf2rl_offpolicy.algorithms._config import Rate
from tf2rl_offpolicy.algorithms._soft import GAUSSIAN_KEYS, SoftConfig, SoftGaussian
from tf2rl_offpolicy.networks._architecture import BATCH_NORM_KEYS
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams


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


class CrossQLearning(SoftGaussian[CrossQConfig]):
    config_class = CrossQConfig
    adam_defaults: ClassVar[Mapping[str, Any]] = {"betas": (0.5, 0.999)}

    def __init__(
        self, config: CrossQConfig, observation_space: Space, actions: Actions, streams: Streams, device: str
    ):
        super().__init__(
            *(config, observation_space, actions, streams, device),
            layers={"pi": [256, 256], "qf": [1024, 1024]},
            critics=2,
            extra=[*GAUSSIAN_KEYS, *BATCH_NORM_KEYS],
        )
        self.build_actor()
        self.build_optimizers()

    def update(self, batch: Batch, step: Step) -> tuple[Metrics, Any]:
        alpha, optimizer = self.alpha(), self.optimizers["critic"]
        following = self.policy.draw(batch.next_observation, step.noise["next_action"])
        # One pass over both halves, so that the statistics are those of the mixture and neither is an outlier.
        leaves = [tf.concat(pair, 0) for pair in zip(batch.observation, batch.next_observation, strict=True)]
        action = tf.concat([batch.action, following.action], 0)
        with optimizer.tape() as tape:
            both = self.critics(leaves, action, training=True, dropout=step.noise.get("critic_dropout"))
            values, next_values = tf.split(both, 2, axis=1)
            target = self.td_target(batch, _losses.smallest(next_values) - alpha * following.log_prob)
            metrics, errors = self.fit_critics(values, target, batch)
        metrics["grad_norm"] = optimizer.minimize(metrics["critic_loss"], tape, step.rates["critic"])
        return {**metrics, **self.update_actor(batch, step, alpha)}, errors
