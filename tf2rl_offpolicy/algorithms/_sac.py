"""Soft Actor-Critic, in the twin-Q form (Haarnoja et al. 2018, arXiv 1812.05905).

With dropout and layer norm in the critics and many updates a step, it is DroQ (arXiv 2110.02034). Other forms are
in _sac_variants.py. They and SAC's relatives subclass this class, and replace the steps in which they differ.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._actor_critic import ActorCritic
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._config import Rate
from tf2rl_offpolicy.algorithms._sac_config import SoftConfig, SoftTargetConfig
from tf2rl_offpolicy.exploration._actor import ActorExplorer, GaussianExplorer
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._gaussian import GaussianPolicy, StateDependentPolicy
from tf2rl_offpolicy.networks._policy_options import SDE_KEYS
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._tree import State

# The keys of `policy_kwargs` that every algorithm with a Gaussian actor takes.
GAUSSIAN_KEYS: Collection[str] = ("dropout_rate", *SDE_KEYS)


class SoftActorCritic(ActorCritic):
    """SAC's update. A subclass's ``build`` makes the networks, as ``TwinQ``'s does."""

    config: SoftConfig
    policy: GaussianPolicy
    critic_loss_factor = 0.5

    def update(self, batch: Batch, step: GradientStep) -> tuple[Metrics, tf.Tensor]:
        alpha = self.alpha()
        metrics, errors = self.update_critics(batch, step, alpha)
        metrics |= step.every(self.config.policy_delay, lambda: self.update_actor(batch, step, alpha))
        self.update_targets(step)
        return metrics | self.exploration_metrics(alpha), errors

    def update_critics(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> tuple[Metrics, tf.Tensor]:
        """Fit each Q(s, a) to y = r + γ·(min Q̄(s', a') − α·log π(a' | s')), where a' is drawn from π."""
        draw = self.policy.draw(batch.next_observation, step.noise["next_action"])
        next_values = self.critics(
            batch.next_observation, draw.action, target=True, dropout=step.noise.get("target_dropout")
        )
        target = self.td_target(batch, _losses.smallest(next_values) - alpha * draw.log_prob)

        optimizer = self.optimizers["critic"]
        with optimizer.tape() as tape:
            values = self.critics(
                batch.observation, batch.action, training=True, dropout=step.noise.get("critic_dropout")
            )
            metrics, errors = self.critic_loss(values, target, batch)
        metrics["grad_norm"] = optimizer.minimize(metrics["critic_loss"], tape, step.rates["critic"])
        return metrics, errors

    def td_target(self, batch: Batch, next_value: tf.Tensor, *, atoms: bool = False) -> tf.Tensor:
        """y = r + γ·``next_value``. Both are [batch], or with ``atoms`` [batch, atoms]."""
        reward = self.config.reward_scale * batch.reward
        return _losses.td_target(reward, batch.discount, next_value, self.config.target_clip, atoms=atoms)

    def critic_loss(self, values: tf.Tensor, target: tf.Tensor, batch: Batch) -> tuple[Metrics, tf.Tensor]:
        """½·(Q − y)², summed over the critics, as the metric ``critic_loss``; and the TD errors, [batch].

        ``values`` is [critics, batch], and ``target`` is [batch].
        """
        squares, errors = _losses.squared_errors(values, target, batch.weight)
        loss = self.critic_loss_factor * tf.reduce_sum(squares, 0) + penalty(self.networks["critic"])
        return critic_metrics(loss, self.critic_loss_factor * squares, values, target), errors

    def update_actor(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> Metrics:
        """Minimise α·log π(a | s) − min Q(s, a), where a is drawn from π. Then update α."""
        optimizer = self.optimizers["actor"]
        with optimizer.tape() as tape:
            draw = self.policy.draw(batch.observation, step.noise["action"], training=True)
            regularizers = penalty(self.networks["actor"])
            action = self.with_opt_noise(draw.action, step)
            values = self.critics(batch.observation, action, dropout=step.noise.get("actor_dropout"))
            loss = alpha * draw.log_prob - self.value_for_actor(values) + regularizers
            loss = self.with_action_cost(loss, draw.action)
        optimizer.minimize(loss, tape, step.rates["actor"])
        metrics = {"actor_loss": loss, "log_prob_mean": draw.log_prob, "entropy": draw.entropy}
        return metrics | self.update_alpha(batch, step, draw.log_prob, self.target_entropy())

    def value_for_actor(self, values: tf.Tensor) -> tf.Tensor:
        """What the actor maximises, [batch], from the critics' ``values``, [critics, batch]."""
        return _losses.smallest(values)

    def update_alpha(
        self, batch: Batch, step: GradientStep, log_prob: tf.Tensor, target_entropy: tf.Tensor | float
    ) -> Metrics:
        """Minimise −log α·(log π + H), which moves the entropy towards its target H. ``log_prob`` is [batch]."""
        if not self.config.learns_alpha:
            return {}
        optimizer = self.optimizers["ent_coef"]
        with optimizer.tape() as tape:
            log_alpha = tf.identity(self.variables["log_ent_coef"].value)
            loss = _losses.temperature_loss(log_alpha, log_prob, target_entropy)
        optimizer.minimize(loss, tape, step.rates["ent_coef"])
        return {"ent_coef_loss": loss}

    def update_targets(self, step: GradientStep) -> None:
        """Move the target network, if there is one, a share τ of the way to the online one."""
        if isinstance(config := self.config, SoftTargetConfig):
            (target,) = self.targets.values()
            step.every(config.target_update_interval, lambda: target.follow(config.tau))

    def alpha(self) -> tf.Tensor:
        if self.config.learns_alpha:
            return tf.exp(self.variables["log_ent_coef"].value)
        return tf.constant(self.config.ent_coef)

    def target_entropy(self) -> float:
        wanted = self.config.target_entropy
        return -float(self.actions.size) if isinstance(wanted, str) else wanted

    def exploration_metrics(self, alpha: tf.Tensor) -> Metrics:
        if isinstance(self.policy, StateDependentPolicy):
            return {"ent_coef": alpha, "std": tf.reduce_mean(self.policy.scales())}
        return {"ent_coef": alpha}

    def act(self, observation: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        return self.policy.draw(observation, noise).action

    # Building.

    def build_actor(self, softplus: bool = False, extra_variance: float = 0.0) -> None:
        """The Gaussian actor. Its deviation is the exponential of the network's output, or its ``softplus``."""
        architecture, actions, sde = self.architecture, self.actions, self.config.use_sde
        inputs, options = architecture.inputs, architecture.options
        actor = architecture.actor(self.actor_trunk, actions.size * (1 if sde else 2), sde)
        self.networks["actor"] = actor
        if sde:
            self.policy = StateDependentPolicy(inputs, actions, actor, options, extra_variance)
            self.variables["actor/log_std"] = self.policy.log_std
        else:
            self.policy = GaussianPolicy(inputs, actions, actor, softplus, extra_variance)

    def build_alpha(self, init_log_alpha: float | None = None) -> None:
        """The variable log α and its optimiser, if α is learned."""
        if isinstance(ent_coef := self.config.ent_coef, str):
            first = math.log(float(ent_coef.partition("_")[2] or 1)) + (init_log_alpha or 0.0)
            log_alpha = keras.Variable(np.float32(first), name="log_ent_coef", autocast=False)
            self.variables["log_ent_coef"] = log_alpha
            self.optimizers["ent_coef"] = Adam([log_alpha], clip_value=self.config.gradient_clip_value)

    # Host code.

    def metric_names(self) -> list[str]:
        names = ["critic_loss", "q_mean", "q_target_mean", "grad_norm", "actor_loss", "entropy", "ent_coef"]
        names += [f"qf{i + 1}_loss" for i in range(self.n_critics)]
        if self.config.learns_alpha:
            names.append("ent_coef_loss")
        if self.actions.box_size:
            names.append("log_prob_mean")
        if self.config.use_sde:
            names.append("std")
        return names

    def draw_names(self) -> list[str]:
        """The keys of ``step.noise`` from which an update draws actions."""
        return ["action", "next_action"]

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        shapes = {name: self.policy.noise_shape(batch_size, shared=True) for name in self.draw_names()}
        if self.dropout.size:  # Each pass through the critics has a mask of its own.
            shapes |= dict.fromkeys(
                ("target_dropout", "critic_dropout", "actor_dropout"), (self.dropout.size,)
            )
        return shapes | super().noise_shapes(batch_size)

    def act_noise_shape(self, envs: int) -> tuple[int, ...] | None:
        return self.policy.noise_shape(envs, shared=False)

    def learning_rates(self) -> dict[str, Rate]:
        rates, own = super().learning_rates(), self.config.alpha_learning_rate
        return {**rates, "ent_coef": own} if self.config.learns_alpha and own is not None else rates

    def new_explorer(self, clock: Clock) -> ActorExplorer:
        return GaussianExplorer(self.config, self.policy, clock, self.streams["exploration"])

    def state_after_change(self, state: State, changed: Collection[str]) -> State:
        """A new ``ent_coef`` or ``init_log_alpha`` starts α anew."""
        if not {"ent_coef", "init_log_alpha"} & set(changed):
            return state
        parameters = {
            name: value for name, value in state["parameters"].items() if "log_ent_coef" not in name
        }
        parameters |= {name: value for name, value in self.get_parameters().items() if "log_ent_coef" in name}
        optimizers = {name: each for name, each in state["optimizers"].items() if name != "ent_coef"}
        return {**state, "parameters": parameters, "optimizers": optimizers}


def critic_metrics(loss: tf.Tensor, losses: tf.Tensor, values: tf.Tensor, target: tf.Tensor) -> Metrics:
    """``loss`` and ``target`` are [batch]. ``losses`` and ``values`` are [critics, batch]."""
    each = {f"qf{i + 1}_loss": one for i, one in enumerate(tf.unstack(losses))}
    return {**each, "critic_loss": loss, "q_mean": values[0], "q_target_mean": target}
