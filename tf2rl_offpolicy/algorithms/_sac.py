"""Soft Actor-Critic (Haarnoja et al. 2018): the twin-Q form of arXiv 1812.05905 and the V form of 1801.01290."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    Expected,
    either,
    flag,
    integer,
    number,
    one_of,
    optional,
    positive,
    setting,
    with_default,
)
from tf2rl_offpolicy._spaces import Actions, Array, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._actor_critic import ActorCritic, ActorCriticConfig
from tf2rl_offpolicy.algorithms._base import Clock, Metrics, Step, penalty
from tf2rl_offpolicy.algorithms._config import Rate, rate
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._gaussian import Draw, GaussianPolicy, StateDependentPolicy
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State

_SDE_KEYS = ("log_std_init", "full_std", "use_expln", "clip_mean")


def _ent_coef(value: Any) -> Any:
    try:
        if isinstance(value, str) and value.startswith("auto_"):
            positive(float(value[5:]))
            return value
        return value if isinstance(value, str) and value == "auto" else number(0)(value)
    except (Expected, ValueError):
        raise Expected("a number of at least 0, 'auto', or 'auto_X' to learn it from X > 0") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(ActorCriticConfig):
    has_sde = True
    host_settings = ActorCriticConfig.host_settings | {
        "actor_learning_rate",
        "softq_learning_rate",
        "alpha_learning_rate",
    }

    ent_coef: Any = setting(
        "auto", _ent_coef, "α: a number, `'auto'`, or `'auto_0.1'` to learn it from 0.1.", fixed=True
    )
    target_entropy: Any = setting(
        "auto", either(one_of("auto"), number()), "`'auto'` is minus the action's size."
    )
    target_update_interval: int = setting(1, integer(1), "Updates between moves of the targets.")
    policy_delay: int = setting(1, integer(1), "Critic updates per update of the actor and α.")
    value_network: bool = setting(
        False, flag, "The original form, with a V network and its target.", fixed=True
    )
    sde_support: bool = with_default(ActorCriticConfig, "sde_support", True)
    actor_learning_rate: Rate | None = setting(None, optional(rate), "None: `learning_rate`.")
    softq_learning_rate: Rate | None = setting(None, optional(rate), "The critics'. None: `learning_rate`.")
    alpha_learning_rate: Rate | None = setting(None, optional(rate), "None: `learning_rate`.")
    init_log_alpha: float | None = setting(
        None, optional(number()), "The first log α, with `'auto'`.", fixed=True
    )
    reward_scale: float = setting(1.0, positive, "Multiplies rewards in the target.")
    gradient_clip_value: float | None = setting(
        None, optional(positive), "The bound on each component of each gradient.", fixed=True
    )
    logprob_epsilon: float = setting(
        0.0, number(0), "Added to the variance in log π, which bounds it.", fixed=True
    )
    conventions: str = setting(
        "sb3",
        one_of("sb3", "yarll"),
        "`'yarll'` is `SACLearner`'s way: σ by softplus, orthogonal weights, no ½ in the critic loss, and α "
        "instead of log α in the temperature loss, on a fresh sample.",
        fixed=True,
    )
    n_cpu_tf_sess: int | None = setting(
        None,
        optional(integer(1)),
        "TensorFlow's thread count, for the whole process. None: all cores.",
        fixed=True,
    )
    full_tensorboard_log: bool = setting(False, flag, "Also log histograms of the weights.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_log_alpha is not None and self.ent_coef != "auto":
            raise UsageError(f"init_log_alpha needs ent_coef='auto', but ent_coef is {self.ent_coef!r}.")


class SoftActorCritic(ActorCritic[SACConfig]):
    config_class = SACConfig
    policy: GaussianPolicy

    def __init__(
        self, config: SACConfig, observation_space: Space, actions: Actions, streams: Streams, device: str
    ):
        self._yarll = config.conventions == "yarll"
        super().__init__(
            *(config, observation_space, actions, streams, device),
            layers=[256, 256],
            critics=2,
            initializer="orthogonal" if self._yarll else "fan_in",
            extra=_SDE_KEYS,
        )
        inputs, clip = self.architecture.inputs, config.gradient_clip_value
        actor = self.architecture.actor(
            self.actor_trunk, actions.size * (1 if config.use_sde else 2), config.use_sde
        )
        self.networks["actor"] = actor
        if config.use_sde:
            self.policy = StateDependentPolicy(
                inputs, actions, actor, self.architecture.options, config.logprob_epsilon
            )
            self.variables["actor/log_std"] = self.policy.log_std
        else:
            self.policy = GaussianPolicy(inputs, actions, actor, self._yarll, config.logprob_epsilon)
        self.optimizers["actor"] = self.adam(
            [v for v in self.policy.variables if v.trainable], clip_value=clip
        )

        if config.value_network:
            self.networks["value"] = self.architecture.value_network(self.critic_trunk())
        valued = [name for name in ("critic", "value") if name in self.networks]
        self.targets[valued[-1]] = Target(self.networks[valued[-1]])
        self.optimizers["critic"] = self.adam(self.critic_variables(*valued), clip_value=clip)

        self._learns_alpha = isinstance(config.ent_coef, str)
        if self._learns_alpha:
            first = math.log(float(config.ent_coef[5:] or 1)) + (config.init_log_alpha or 0.0)
            self.variables["log_ent_coef"] = keras.Variable(
                np.float32(first), name="log_ent_coef", autocast=False
            )
            self.optimizers["ent_coef"] = Adam([self.variables["log_ent_coef"]], clip_value=clip)

        self.metric_names = [
            *("critic_loss", "q_mean", "q_target_mean", "actor_loss", "log_prob_mean", "entropy", "ent_coef"),
            *(f"qf{i + 1}_loss" for i in range(self.n_critics)),
            *["value_loss"] * config.value_network,
            *["ent_coef_loss"] * self._learns_alpha,
            *["std"] * config.use_sde,
            *["q_std"] * self._yarll,
        ]
        self._held: Array | None = None  # gSDE's ξ for each env.

    def alpha(self) -> Any:
        return (
            tf.exp(self.variables["log_ent_coef"].value)
            if self._learns_alpha
            else tf.constant(self.config.ent_coef)
        )

    def update(self, batch: Batch, step: Step) -> tuple[Metrics, Any]:
        alpha = self.alpha()
        metrics, errors = (self._update_v_form if self.config.value_network else self._update_twin_q)(
            batch, step, alpha
        )
        (target,) = self.targets.values()
        step.every(self.config.target_update_interval, lambda: target.follow(self.config.tau))
        if isinstance(self.policy, StateDependentPolicy):
            metrics["std"] = tf.reduce_mean(self.policy.scales())
        return {**metrics, "ent_coef": alpha}, errors

    def _update_twin_q(self, batch: Batch, step: Step, alpha: Any) -> tuple[Metrics, Any]:
        following = self.policy.draw(batch.next_observation, step.noise["next_action"])
        next_q = _losses.smallest(self.critics(batch.next_observation, following.action, target=True))
        metrics, errors = self._update_values(batch, step, next_q - alpha * following.log_prob)
        metrics.update(step.every(self.config.policy_delay, lambda: self._update_policy(batch, step, alpha)))
        return metrics, errors

    def _update_v_form(self, batch: Batch, step: Step, alpha: Any) -> tuple[Metrics, Any]:
        draw = self.policy.draw(batch.observation, step.noise["action"])
        soft_value = _losses.smallest(self.critics(batch.observation, draw.action)) - alpha * draw.log_prob
        metrics = step.every(self.config.policy_delay, lambda: self._update_policy(batch, step, alpha))
        next_value = self.targets["value"](self.policy.inputs(batch.next_observation))[:, 0]
        value_metrics, errors = self._update_values(batch, step, next_value, soft_value)
        return {**metrics, **value_metrics}, errors

    def _update_values(
        self, batch: Batch, step: Step, next_value: Any, soft_value: Any = None
    ) -> tuple[Metrics, Any]:
        optimizer, half = self.optimizers["critic"], 1.0 if self._yarll else 0.5
        target = _losses.td_target(self.config.reward_scale * batch.reward, batch.discount, next_value)
        with optimizer.tape() as tape:
            values = self.critics(batch.observation, batch.action, training=True)
            squares, errors = _losses.squared_errors(values, target, batch.weight)
            metrics = {f"qf{i + 1}_loss": half * square for i, square in enumerate(tf.unstack(squares))}
            metrics["critic_loss"] = loss = half * tf.reduce_sum(squares, 0) + penalty(
                self.networks["critic"]
            )
            if soft_value is not None:
                value = self.networks["value"](self.policy.inputs(batch.observation), training=True)[:, 0]
                metrics["value_loss"] = (
                    half * _losses.squared_errors(value[None], soft_value, batch.weight)[0][0]
                )
                loss += metrics["value_loss"] + penalty(self.networks["value"])
        optimizer.minimize(loss, tape, step.rates["critic"])
        if self._yarll:
            metrics["q_std"] = tf.math.reduce_std(values[0])
        return {
            **metrics,
            "q_mean": values[0],
            "q_target_mean": target,
        }, errors

    def _update_policy(self, batch: Batch, step: Step, alpha: Any) -> Metrics:
        optimizer = self.optimizers["actor"]
        with optimizer.tape() as tape:
            draw = self.policy.draw(batch.observation, step.noise["action"], training=True)
            regularizers = penalty(self.networks["actor"])
            values = self.critics(batch.observation, draw.action)
            value = values[0] if self.config.value_network else _losses.smallest(values)
            loss = alpha * draw.log_prob - value + regularizers
        optimizer.minimize(loss, tape, step.rates["actor"])
        metrics = {
            "actor_loss": loss,
            "log_prob_mean": draw.log_prob,
            "entropy": draw.entropy,
        }
        if self._learns_alpha:
            fresh = self.policy.draw(batch.observation, step.noise["temperature"]) if self._yarll else draw
            metrics["ent_coef_loss"] = self._update_temperature(fresh, step)
        return metrics

    def _update_temperature(self, draw: Draw, step: Step) -> Any:
        optimizer, wanted = self.optimizers["ent_coef"], self.config.target_entropy
        with optimizer.tape() as tape:
            coefficient = self.alpha() if self._yarll else tf.identity(self.variables["log_ent_coef"].value)
            loss = _losses.temperature_loss(
                coefficient, draw.log_prob, -self.actions.size if wanted == "auto" else wanted
            )
        optimizer.minimize(loss, tape, step.rates["ent_coef"])
        return loss

    def act(self, leaves: Sequence[Any], noise: Any) -> Any:
        return self.policy.draw(leaves, noise).action

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        names = ["action", *["next_action"] * (not self.config.value_network), *["temperature"] * self._yarll]
        return dict.fromkeys(names, self.policy.noise_shape(batch_size, shared=True))

    def act_noise_shape(self, envs: int) -> tuple[int, ...]:
        return self.policy.noise_shape(envs, shared=False)

    def learning_rates(self) -> dict[str, Rate]:
        config = self.config
        own = {
            "actor": config.actor_learning_rate,
            "critic": config.softq_learning_rate,
            "ent_coef": config.alpha_learning_rate,
        }
        return {
            name: config.learning_rate if (each := own[name]) is None else each for name in self.optimizers
        }

    def warming_up(self, clock: Clock) -> bool:
        return super().warming_up(clock) and not self.config.use_sde_at_warmup

    def act_noise(self, envs: int, clock: Clock) -> Array:
        if not self.config.use_sde:
            return self.rng.standard_normal((envs, self.actions.size), np.float32)
        every = self.config.sde_sample_freq
        due = clock.rollout_ticks % every == 0 if every > 0 else clock.rollout_ticks == 0
        if due or self._held is None or len(self._held) != envs:
            self._held = self.rng.standard_normal(self.act_noise_shape(envs), np.float32)
        return self._held

    def get_state(self) -> State:
        return {**super().get_state(), "sde_noise": self._held}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._held = state["sde_noise"]
