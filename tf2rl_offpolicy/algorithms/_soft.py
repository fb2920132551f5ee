"""What the maximum-entropy algorithms share: the temperature α, and the squashed Gaussian actor."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._settings import (
    Expected,
    either,
    integer,
    number,
    one_of,
    optional,
    positive,
    setting,
    with_default,
)
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._actor_critic import ActorCritic, ActorCriticConfig
from tf2rl_offpolicy.algorithms._base import Clock, Metrics, Step, penalty
from tf2rl_offpolicy.algorithms._config import Rate, rate
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._architecture import SDE_KEYS
from tf2rl_offpolicy.networks._gaussian import Draw, GaussianPolicy, StateDependentPolicy
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._tree import State

# The keys of `policy_kwargs` that every algorithm with a Gaussian actor takes.
GAUSSIAN_KEYS: Collection[str] = ("dropout_rate", *SDE_KEYS)


def _ent_coef(value: Any) -> Any:
    try:
        if isinstance(value, str) and value.startswith("auto_"):
            positive(float(value[5:]))
            return value
        return value if isinstance(value, str) and value == "auto" else number(0)(value)
    except (Expected, ValueError):
        raise Expected("a number of at least 0, 'auto', or 'auto_X' to learn it from X > 0") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftConfig(ActorCriticConfig):
    has_sde = True
    host_settings = ActorCriticConfig.host_settings | {"alpha_learning_rate"}

    ent_coef: Any = setting(
        "auto", _ent_coef, "α: a number, `'auto'`, or `'auto_0.1'` to learn it from 0.1.", fixed=True
    )
    target_entropy: Any = setting(
        "auto",
        either(one_of("auto"), number()),
        "`'auto'` is minus the action's size, or ½ log n for n legal Discrete actions.",
    )
    policy_delay: int = setting(1, integer(1), "Critic updates per update of the actor and α.")
    sde_support: bool = with_default(ActorCriticConfig, "sde_support", True)
    alpha_learning_rate: Rate | None = setting(None, optional(rate), "None: `learning_rate`.")
    reward_scale: float = setting(1.0, positive, "Multiplies rewards in the target.")

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        idle = super().idle(values)
        if not isinstance(values["ent_coef"], str):
            idle |= dict.fromkeys(("target_entropy", "alpha_learning_rate"), "ent_coef='auto'")
        return idle

    @property
    def settings_in_reward_units(self) -> list[str]:
        in_force = {
            "a fixed ent_coef": not isinstance(self.ent_coef, str) and self.ent_coef,
            "reward_scale": self.reward_scale != 1,
        }
        return [*super().settings_in_reward_units, *(name for name, value in in_force.items() if value)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftTargetConfig(SoftConfig):
    target_update_interval: int = setting(1, integer(1), "Updates between moves of the targets.")


def critic_metrics(loss: Any, losses: Any, values: Any, target: Any) -> Metrics:
    """``losses`` and ``values`` have shape (critics, batch)."""
    each = {f"qf{i + 1}_loss": one for i, one in enumerate(tf.unstack(losses))}
    return {**each, "critic_loss": loss, "q_mean": values[0], "q_target_mean": target}


C = TypeVar("C", bound=SoftConfig)


class Soft(ActorCritic[C]):
    """A subclass makes its networks and policy, and then calls ``build_optimizers``."""

    def build_optimizers(self, init_log_alpha: float | None = None) -> None:
        config, clip = self.config, self.config.gradient_clip_value
        self.add_optimizers(self.policy.variables)
        self.learns_alpha = isinstance(config.ent_coef, str)
        if self.learns_alpha:
            first = math.log(float(config.ent_coef[5:] or 1)) + (init_log_alpha or 0.0)
            self.variables["log_ent_coef"] = keras.Variable(
                np.float32(first), name="log_ent_coef", autocast=False
            )
            self.optimizers["ent_coef"] = Adam([self.variables["log_ent_coef"]], clip_value=clip)
        self.metric_names = [
            *("critic_loss", "q_mean", "q_target_mean", "grad_norm", "actor_loss", "entropy", "ent_coef"),
            *(f"qf{i + 1}_loss" for i in range(self.n_critics)),
            *["ent_coef_loss"] * self.learns_alpha,
        ]

    def alpha(self) -> Any:
        if self.learns_alpha:
            return tf.exp(self.variables["log_ent_coef"].value)
        return tf.constant(self.config.ent_coef)

    def target_entropy(self) -> float:
        wanted = self.config.target_entropy
        return -float(self.actions.size) if wanted == "auto" else wanted

    def td_target(self, batch: Batch, next_value: Any, *, atoms: bool = False) -> Any:
        reward = self.config.reward_scale * batch.reward
        return _losses.td_target(reward, batch.discount, next_value, self.config.target_clip, atoms=atoms)

    def fit_critics(self, values: Any, target: Any, batch: Batch, share: float = 0.5) -> tuple[Metrics, Any]:
        """Metrics and TD errors. ``critic_loss`` is ``share`` times the sum of the squared errors."""
        squares, errors = _losses.squared_errors(values, target, batch.weight)
        loss = share * tf.reduce_sum(squares, 0) + penalty(self.networks["critic"])
        return critic_metrics(loss, share * squares, values, target), errors

    def update_temperature(self, log_prob: Any, wanted: Any, step: Step, linear: bool = False) -> Metrics:
        """Move α so that the entropy nears ``wanted``. The loss is linear in log α, or else in α."""
        if not self.learns_alpha:
            return {}
        optimizer = self.optimizers["ent_coef"]
        with optimizer.tape() as tape:
            coefficient = self.alpha() if linear else tf.identity(self.variables["log_ent_coef"].value)
            loss = _losses.temperature_loss(coefficient, log_prob, wanted)
        optimizer.minimize(loss, tape, step.rates["ent_coef"])
        return {"ent_coef_loss": loss}

    def follow_targets(self, step: Step, interval: int) -> None:
        (target,) = self.targets.values()
        step.every(interval, lambda: target.follow(self.config.tau))

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        """Each pass through the critics has a dropout mask of its own."""
        names = ("target_dropout", "critic_dropout", "actor_dropout")
        masks = dict.fromkeys(names, (self.dropout.size,)) if self.dropout.size else {}
        return {**masks, **super().noise_shapes(batch_size)}

    def learning_rates(self) -> dict[str, Rate]:
        rates, own = super().learning_rates(), self.config.alpha_learning_rate
        return {**rates, "ent_coef": own} if self.learns_alpha and own is not None else rates


class SoftGaussian(Soft[C]):
    """For Box actions. A subclass has the critics' side of the update, and ``update_actor`` is the rest."""

    policy: GaussianPolicy
    _held: Array | None = None  # gSDE's ξ for each env.

    def build_actor(self, softplus: bool = False, extra_variance: float = 0.0) -> None:
        architecture, actions, sde = self.architecture, self.actions, self.config.use_sde
        inputs, options = architecture.inputs, architecture.options
        actor = architecture.actor(self.actor_trunk, actions.size * (1 if sde else 2), sde)
        self.networks["actor"] = actor
        if sde:
            self.policy = StateDependentPolicy(inputs, actions, actor, options, extra_variance)
            self.variables["actor/log_std"] = self.policy.log_std
        else:
            self.policy = GaussianPolicy(inputs, actions, actor, softplus, extra_variance)

    def build_optimizers(self, init_log_alpha: float | None = None) -> None:
        super().build_optimizers(init_log_alpha)
        self.metric_names = [*self.metric_names, "log_prob_mean", *["std"] * self.config.use_sde]

    def actors_value(self, values: Any) -> Any:
        """What the actor maximises, from the critics' values of shape (critics, batch)."""
        return _losses.smallest(values)

    def update_actor(self, batch: Batch, step: Step, alpha: Any) -> Metrics:
        """The actor's step and then α's, in the updates in which they are due."""
        metrics = step.every(self.config.policy_delay, lambda: self._update_actor(batch, step, alpha))
        if isinstance(self.policy, StateDependentPolicy):
            metrics["std"] = tf.reduce_mean(self.policy.scales())
        return {**metrics, "ent_coef": alpha}

    def _update_actor(self, batch: Batch, step: Step, alpha: Any) -> Metrics:
        optimizer = self.optimizers["actor"]
        with optimizer.tape() as tape:
            draw = self.policy.draw(batch.observation, step.noise["action"], training=True)
            regularizers = penalty(self.networks["actor"])
            tried = self.tried_action(draw.action, step)
            values = self.critics(batch.observation, tried, dropout=step.noise.get("actor_dropout"))
            loss = alpha * draw.log_prob - self.actors_value(values) + regularizers
            loss = self.with_action_cost(loss, draw.action)
        optimizer.minimize(loss, tape, step.rates["actor"])
        metrics = {"actor_loss": loss, "log_prob_mean": draw.log_prob, "entropy": draw.entropy}
        return {**metrics, **self.tune_alpha(draw, batch, step)}

    def tune_alpha(self, draw: Draw, batch: Batch, step: Step) -> Metrics:
        return self.update_temperature(draw.log_prob, self.target_entropy(), step)

    def act(self, leaves: Sequence[Any], noise: Any) -> Any:
        return self.policy.draw(leaves, noise).action

    def draws(self) -> list[str]:
        """The names of the policy's draws in one update."""
        return ["action", "next_action"]

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        shape = self.policy.noise_shape(batch_size, shared=True)
        return {**dict.fromkeys(self.draws(), shape), **super().noise_shapes(batch_size)}

    def act_noise_shape(self, envs: int) -> tuple[int, ...]:
        return self.policy.noise_shape(envs, shared=False)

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
