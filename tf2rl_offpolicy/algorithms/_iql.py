"""Implicit Q-learning (Kostrikov et al. 2021, arXiv 2110.06169), for learning from logs.

The critics are only ever asked about logged actions. V learns what the better of those are worth, and the actor
imitates the log, with more weight on the actions that did better than V. Unlike in the paper, advantages are
measured in their own spread, so that one temperature suits any rewards.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy._settings import number, optional, setting, text, with_default
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._actor_critic import ActorCritic, ActorCriticConfig
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._config import Config, Rate
from tf2rl_offpolicy.algorithms._offline_config import OfflineConfig
from tf2rl_offpolicy.exploration._actor import (
    ActorExplorer,
    CategoricalExplorer,
    ChoicesExplorer,
    GaussianExplorer,
)
from tf2rl_offpolicy.networks._choices import Choices
from tf2rl_offpolicy.networks._discrete import CategoricalPolicy
from tf2rl_offpolicy.networks._gaussian import GaussianPolicy, bounded_log_std
from tf2rl_offpolicy.networks._policies import float32
from tf2rl_offpolicy.networks._several import ChoicesPolicy, MixedPolicy, mean_over_choices
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch

_LARGEST_WEIGHT = 100.0
# Of an action component in [-1, 1]. A controller without noise would otherwise give 0.
_LEAST_VARIANCE = 1e-3


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQLConfig(OfflineConfig, ActorCriticConfig):
    learning_rate: Rate = with_default(Config, "learning_rate", LinearDecay(3e-3))
    tau: float = with_default(Config, "tau", 0.02)
    expectile: float = setting(
        0.8, number(0.5, 0.999), "How much V leans to the better actions. 0.5: their mean."
    )
    beta: float = setting(
        3.0,
        number(0),
        "An action's weight is exp(`beta` × its advantage, in standard deviations). 0: plain cloning.",
    )
    action_mask_key: str | None = setting(
        None, optional(text), "The key of the observation that is 1 for each legal action.", fixed=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("action_l2", "policy_opt_noise"):
            if getattr(self, name):
                raise UsageError(
                    f"IQL's actor only imitates logged actions, so {name} has no effect. Leave it out."
                )


class ImplicitQ(ActorCritic):
    config_class = IQLConfig
    config: IQLConfig
    policy: Any  # Gaussian, categorical, with several choices, or mixed.
    takes_choices = True

    def build(self) -> None:
        config, actions = self.config, self.actions
        if actions.has_choices and (config.action_noise or config.policy_kwargs.get("critic")):
            raise UsageError(
                f"action_noise and a critic of your own need Box actions, but these are {actions.space}."
            )
        if config.action_mask_key and not actions.has_choices:
            raise UsageError(f"action_mask_key needs discrete actions, but these are {actions.space}.")
        self.choices = Choices(actions.choice_sizes)
        self.build_critics([], 2, [])
        architecture, inputs = self.architecture, self.architecture.inputs
        self.networks["value"] = architecture.value_network(self.critic_trunk())
        outputs = self.choices.total + 2 * actions.box_size * self.critic_width()
        self.networks["actor"] = actor = architecture.actor(self.actor_trunk, outputs)
        if actions.has_choices:
            kind = (
                MixedPolicy if actions.box_size else CategoricalPolicy if actions.discrete else ChoicesPolicy
            )
            self.policy = kind(inputs, actions, actor, config.action_mask_key)
        else:
            self.policy = GaussianPolicy(inputs, actions, actor, False, 0.0)
        self.policy.stochastic = False  # A sample would only repeat the log's noise.
        self.targets["critic"] = Target(self.networks["critic"])
        self.build_optimizers(self.policy.variables)

    def critic_width(self) -> int:
        return self.choices.total or 1

    def metric_names(self) -> list[str]:
        return ["critic_loss", "value_loss", "actor_loss", "q_mean", "advantage_std", "weight_share"]

    def update(self, batch: Batch, step: GradientStep) -> tuple[Metrics, tf.Tensor]:
        """V is fitted to an upper expectile of Q̄(s, a), and each Q(s, a) to r + γ·V(s')."""
        config, optimizer = self.config, self.optimizers["critic"]
        logged = _losses.smallest(self._values(batch.observation, batch.action, target=True))
        target = _losses.td_target(
            batch.reward, batch.discount, self._value(batch.next_observation), config.target_clip
        )
        with optimizer.tape() as tape:
            advantage = logged - self._value(batch.observation, training=True)
            value_loss = (
                tf.where(advantage > 0, config.expectile, 1 - config.expectile) * advantage * advantage
            )
            values = self._values(batch.observation, batch.action, training=True)
            squares, errors = _losses.squared_errors(values, target, batch.weight)
            critic_loss = tf.reduce_sum(squares, 0) + penalty(self.networks["critic"])
            loss = critic_loss + _losses.weighted(value_loss, batch.weight) + penalty(self.networks["value"])
        optimizer.minimize(loss, tape, step.rates["critic"])
        metrics = self._update_actor(batch, step, advantage)
        self.targets["critic"].follow(config.tau)
        return {"critic_loss": critic_loss, "value_loss": value_loss, "q_mean": values[0], **metrics}, errors

    def _update_actor(self, batch: Batch, step: GradientStep, advantage: tf.Tensor) -> Metrics:
        spread = tf.math.reduce_std(advantage)
        centred = (advantage - tf.reduce_mean(advantage)) / (spread + 1e-12)
        weight = tf.exp(tf.minimum(self.config.beta * centred, math.log(_LARGEST_WEIGHT)))
        weight = _losses.weighted(weight, batch.weight)
        weight /= tf.reduce_mean(weight)
        optimizer = self.optimizers["actor"]
        with optimizer.tape() as tape:
            loss = weight * self._imitation_loss(batch, weight) + penalty(self.networks["actor"])
        optimizer.minimize(loss, tape, step.rates["actor"])
        return {
            "actor_loss": loss,
            "advantage_std": spread,
            "weight_share": 1 / tf.reduce_mean(weight * weight),
        }

    def _imitation_loss(self, batch: Batch, weight: tf.Tensor) -> tf.Tensor:
        """The negative log-likelihood of the logged action, less constants: [batch].

        The Box components' mean is fitted with one variance for the whole batch. With the actor's own, it would give up
        on the states that are hardest to fit. That variance is fitted beside it, and only serves to explore.
        """
        policy, size = self.policy, self.actions.box_size
        outputs, loss = policy.forward(batch.observation, training=True), 0.0
        if self.actions.has_choices:
            chosen = self._one_hot(batch.action)
            logits = policy.masked(outputs[:, : self.choices.total], batch.observation)
            loss = -tf.reduce_sum(self.choices.log_softmax(logits) * chosen, 1)
        if size:
            mean, log_std = (
                policy.gaussian(outputs, chosen) if self.actions.has_choices else tf.split(outputs, 2, 1)
            )
            squares, log_std = tf.square(tf.tanh(mean) - batch.action[:, :size]), bounded_log_std(log_std)
            errors = tf.stop_gradient(squares) + _LEAST_VARIANCE
            variance = tf.reduce_mean(weight[:, None] * errors, 0)
            loss += tf.reduce_sum(0.5 * squares / variance + log_std + 0.5 * errors * tf.exp(-2 * log_std), 1)
        return loss

    def _one_hot(self, action: tf.Tensor) -> tf.Tensor:
        return self.choices.one_hot(
            action[:, None] if self.actions.discrete else action[:, self.actions.box_size :]
        )

    def _value(self, observation: Sequence[tf.Tensor], training: bool = False) -> tf.Tensor:
        return float32(self.networks["value"](self.architecture.inputs(observation), training=training))[:, 0]

    def _values(self, observation: Sequence[tf.Tensor], action: tf.Tensor, **how: Any) -> tf.Tensor:
        """Each critic's value of a whole ``action``: [critics, batch]."""
        size = self.actions.box_size
        outputs = self.critic_outputs(observation, action[:, :size] if size else None, **how)
        if not self.actions.has_choices:
            return self.values_in(outputs)
        return mean_over_choices(outputs, self._one_hot(action), self.choices)

    def q_values(self, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        if self.actions.discrete:
            return tf.reduce_min(self.critic_outputs(observation), 0)
        return _losses.smallest(self._values(observation, action))

    # For going on in an env.

    def act(self, observation: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        if self.actions.discrete:
            return self.policy.probabilities(observation)
        if self.actions.has_choices:
            return tf.cast(self.policy.sample(observation, noise, None), tf.float32)
        return self.policy.draw(observation, noise).action

    def act_noise_shape(self, envs: int) -> tuple[int, ...] | None:
        return None if self.actions.discrete else (envs, self.policy.randoms)

    def new_explorer(self, clock: Clock) -> ActorExplorer:
        kind: type[ActorExplorer] = GaussianExplorer
        if self.actions.has_choices:
            kind = CategoricalExplorer if self.actions.discrete else ChoicesExplorer
        return kind(self.config, self.policy, clock, self.streams["exploration"])
