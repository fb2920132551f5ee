"""SAC for Discrete actions (Christodoulou 2019, arXiv 1910.07207): sums over the actions replace samples."""

from __future__ import annotations

import math
from collections.abc import Sequence

import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._sac import SoftActorCritic
from tf2rl_offpolicy.algorithms._sac_config import SACConfig
from tf2rl_offpolicy.exploration._actor import CategoricalExplorer
from tf2rl_offpolicy.networks._discrete import CategoricalPolicy
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch

# The target entropy, as a share of a uniform policy's. With the paper's 0.98, α has to grow until the policy
# is nearly uniform.
_ENTROPY_SHARE = 0.5
_BOX_SETTINGS = (
    "conventions",
    "use_sde",
    "action_noise",
    "value_network",
    "logprob_epsilon",
    "action_l2",
    "policy_opt_noise",
)


def refuse_box_settings(config: SACConfig, actions: Actions) -> None:
    for name in _BOX_SETTINGS:
        if (value := getattr(config, name)) != config.fields()[name].default:
            raise UsageError(
                f"SAC with {name}={value!r} needs a Box action space, but the env's is {actions.space}. "
                f"Use {'SAC' if actions.box_size else 'DQN, or SAC'} without {name}."
            )


class DiscreteSoftActorCritic(SoftActorCritic):
    config_class = SACConfig
    config: SACConfig
    policy: CategoricalPolicy  # type: ignore[assignment]
    takes_choices = True

    def build(self) -> None:
        config, actions = self.config, self.actions
        refuse_box_settings(config, actions)
        if not isinstance(config.target_entropy, str) and not 0 < config.target_entropy < math.log(
            actions.size
        ):
            raise UsageError(
                f"With {actions.size} actions, target_entropy must lie between 0 and {math.log(actions.size):.3f}"
                f", the entropy of a uniform policy, but is {config.target_entropy}."
            )
        self.build_critics([256, 256], 2, ["dropout_rate"])
        self.networks["actor"] = actor = self.architecture.actor(self.actor_trunk, actions.size)
        self.policy = CategoricalPolicy(self.architecture.inputs, actions, actor, config.action_mask_key)
        self.targets["critic"] = Target(self.networks["critic"])
        self.build_optimizers(self.policy.variables)
        self.build_alpha(config.init_log_alpha)

    def critic_width(self) -> int:
        return self.actions.size

    def target_entropy(self) -> float:
        """The target for a state in which every action is legal."""
        wanted = self.config.target_entropy
        return _ENTROPY_SHARE * math.log(self.actions.size) if isinstance(wanted, str) else wanted

    def _soft_value(
        self, observation: Sequence[tf.Tensor], values: tf.Tensor, alpha: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Σ π·(min Q − α log π) and the entropy, each [batch], from ``values``, [critics, batch, actions]."""
        log_probs = tf.nn.log_softmax(self.policy.logits(observation, training))
        chances = tf.exp(log_probs)
        if self.policy.mask:
            log_probs *= self.policy.mask.legal(observation)
        entropy = -tf.reduce_sum(chances * log_probs, 1)
        return tf.reduce_sum(chances * tf.reduce_min(values, 0), 1) + alpha * entropy, entropy

    def update(self, batch: Batch, step: GradientStep) -> tuple[Metrics, tf.Tensor]:
        alpha, optimizer, noise = self.alpha(), self.optimizers["critic"], step.noise
        next_values = self.critic_outputs(
            batch.next_observation, target=True, dropout=noise.get("target_dropout")
        )
        target = self.td_target(batch, self._soft_value(batch.next_observation, next_values, alpha)[0])
        with optimizer.tape() as tape:
            values = self.critic_outputs(
                batch.observation, training=True, dropout=noise.get("critic_dropout")
            )
            metrics, errors = self.critic_loss(_losses.value_of(values, batch.action), target, batch)
        metrics["grad_norm"] = optimizer.minimize(metrics["critic_loss"], tape, step.rates["critic"])
        # The critics' pass has valued every action, so the actor needs no pass of its own.
        metrics.update(
            step.every(self.config.policy_delay, lambda: self._update_actor(batch, values, step, alpha))
        )
        self.update_targets(step)
        return {**metrics, "ent_coef": alpha}, errors

    def _update_actor(self, batch: Batch, values: tf.Tensor, step: GradientStep, alpha: tf.Tensor) -> Metrics:
        optimizer, wanted = self.optimizers["actor"], self.target_entropy()
        with optimizer.tape() as tape:
            value, entropy = self._soft_value(batch.observation, values, alpha, training=True)
            loss = penalty(self.networks["actor"]) - value
        optimizer.minimize(loss, tape, step.rates["actor"])
        if wanted and self.policy.mask:
            # Scale the target to each state's legal actions, so that it can be met.
            choices = tf.reduce_sum(self.policy.mask.legal(batch.observation), 1)
            wanted *= tf.math.log(choices) / math.log(self.actions.size)
        return {"actor_loss": loss, "entropy": entropy, **self.update_alpha(batch, step, -entropy, wanted)}

    def act(self, observation: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        return self.policy.probabilities(observation)

    def q_values(self, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.critic_outputs(observation), 0)

    def draw_names(self) -> list[str]:
        return []

    def act_noise_shape(self, envs: int) -> None:
        return None

    def new_explorer(self, clock: Clock) -> CategoricalExplorer:
        return CategoricalExplorer(self.config, self.policy, clock, self.streams["exploration"])
