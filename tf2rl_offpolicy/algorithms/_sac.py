"""Soft Actor-Critic (Haarnoja et al. 2018): the twin-Q form of arXiv 1812.05905 and the V form of 1801.01290.

With dropout and layer norm in the critics and many updates a step, it is DroQ (arXiv 2110.02034).
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Actions, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Algorithm, Metrics, Step, penalty
from tf2rl_offpolicy.algorithms._discrete_sac import DiscreteSoftActorCritic
from tf2rl_offpolicy.algorithms._sac_config import SACConfig
from tf2rl_offpolicy.algorithms._soft import GAUSSIAN_KEYS, SoftGaussian
from tf2rl_offpolicy.networks._architecture import OWN_NETWORK_KEYS
from tf2rl_offpolicy.networks._gaussian import Draw
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams


class SoftActorCritic(SoftGaussian[SACConfig]):
    config_class = SACConfig

    @classmethod
    def for_actions(cls, actions: Actions) -> type[Algorithm[Any]]:
        return DiscreteSoftActorCritic if actions.discrete else cls

    def __init__(
        self, config: SACConfig, observation_space: Space, actions: Actions, streams: Streams, device: str
    ):
        if config.action_mask_key is not None:
            raise UsageError(f"action_mask_key needs Discrete actions, but the env's are {actions.space}.")
        self._yarll = config.conventions == "yarll"
        super().__init__(
            *(config, observation_space, actions, streams, device),
            layers=[256, 256],
            critics=2,
            initializer="orthogonal" if self._yarll else "fan_in",
            extra=[*GAUSSIAN_KEYS, *OWN_NETWORK_KEYS],
        )
        self.build_actor(self._yarll, config.logprob_epsilon)
        if config.value_network:
            self.networks["value"] = self.architecture.value_network(self.critic_trunk())
        followed = "value" if config.value_network else "critic"
        self.targets[followed] = Target(self.networks[followed])
        self.build_optimizers(config.init_log_alpha)
        self.metric_names = [
            *self.metric_names,
            *["value_loss"] * config.value_network,
            *["q_std"] * self._yarll,
        ]

    def update(self, batch: Batch, step: Step) -> tuple[Metrics, Any]:
        form = self._update_v_form if self.config.value_network else self._update_twin_q
        metrics, errors = form(batch, step, self.alpha())
        self.follow_targets(step, self.config.target_update_interval)
        return metrics, errors

    def _soft_value(self, leaves: Any, noise: Any, step: Step, alpha: Any, target: bool) -> Any:
        draw = self.policy.draw(leaves, noise)
        values = self.critics(leaves, draw.action, target=target, dropout=step.noise.get("target_dropout"))
        return _losses.smallest(values) - alpha * draw.log_prob

    def _update_twin_q(self, batch: Batch, step: Step, alpha: Any) -> tuple[Metrics, Any]:
        next_value = self._soft_value(batch.next_observation, step.noise["next_action"], step, alpha, True)
        metrics, errors = self._update_values(batch, step, next_value)
        return {**metrics, **self.update_actor(batch, step, alpha)}, errors

    def _update_v_form(self, batch: Batch, step: Step, alpha: Any) -> tuple[Metrics, Any]:
        soft_value = self._soft_value(batch.observation, step.noise["action"], step, alpha, False)
        metrics = self.update_actor(batch, step, alpha)
        next_value = self.targets["value"](self.policy.inputs(batch.next_observation))[:, 0]
        value_metrics, errors = self._update_values(batch, step, next_value, soft_value)
        return {**metrics, **value_metrics}, errors

    def _update_values(
        self, batch: Batch, step: Step, next_value: Any, soft_value: Any = None
    ) -> tuple[Metrics, Any]:
        optimizer, half = self.optimizers["critic"], 1.0 if self._yarll else 0.5
        target, dropout = self.td_target(batch, next_value), step.noise.get("critic_dropout")
        with optimizer.tape() as tape:
            values = self.critics(batch.observation, batch.action, training=True, dropout=dropout)
            metrics, errors = self.fit_critics(values, target, batch, half)
            loss = metrics["critic_loss"]
            if soft_value is not None:
                value = self.networks["value"](self.policy.inputs(batch.observation), training=True)[:, 0]
                metrics["value_loss"] = (
                    half * _losses.squared_errors(value[None], soft_value, batch.weight)[0][0]
                )
                loss += metrics["value_loss"] + penalty(self.networks["value"])
        metrics["grad_norm"] = optimizer.minimize(loss, tape, step.rates["critic"])
        if self._yarll:
            metrics["q_std"] = tf.math.reduce_std(values[0])
        return metrics, errors

    def actors_value(self, values: Any) -> Any:
        return values[0] if self.config.value_network else _losses.smallest(values)

    def tune_alpha(self, draw: Draw, batch: Batch, step: Step) -> Metrics:
        if self._yarll and self.learns_alpha:
            draw = self.policy.draw(batch.observation, step.noise["temperature"])
        return self.update_temperature(draw.log_prob, self.target_entropy(), step, linear=self._yarll)

    def draws(self) -> list[str]:
        return ["action", *["next_action"] * (not self.config.value_network), *["temperature"] * self._yarll]
