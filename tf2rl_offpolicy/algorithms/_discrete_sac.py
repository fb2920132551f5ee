"""SAC for Discrete actions (Christodoulou 2019, arXiv 1910.07207): sums over the actions replace samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Actions, Array, Leaves, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Clock, Forward, Metrics, Step, penalty
from tf2rl_offpolicy.algorithms._sac_config import SACConfig
from tf2rl_offpolicy.algorithms._soft import Soft
from tf2rl_offpolicy.networks._discrete import CategoricalPolicy, pick
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams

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


class DiscreteSoftActorCritic(Soft[SACConfig]):
    config_class = SACConfig
    discrete = True
    policy: CategoricalPolicy

    def __init__(
        self, config: SACConfig, observation_space: Space, actions: Actions, streams: Streams, device: str
    ):
        for name in _BOX_SETTINGS:
            if (value := getattr(config, name)) != config.fields()[name].default:
                raise UsageError(
                    f"SAC with {name}={value!r} needs a Box action space, but the env's is {actions.space}. "
                    f"Use DQN, or SAC without {name}."
                )
        if config.target_entropy != "auto" and not 0 < config.target_entropy < math.log(actions.size):
            raise UsageError(
                f"With {actions.size} actions, target_entropy must lie between 0 and {math.log(actions.size):.3f}"
                f", the entropy of a uniform policy, but is {config.target_entropy}."
            )
        super().__init__(
            *(config, observation_space, actions, streams, device),
            layers=[256, 256],
            critics=2,
            extra=["dropout_rate"],
        )
        self.networks["actor"] = actor = self.architecture.actor(self.actor_trunk, actions.size)
        self.policy = CategoricalPolicy(self.architecture.inputs, actions, actor, config.action_mask_key)
        self.targets["critic"] = Target(self.networks["critic"])
        self.build_optimizers(config.init_log_alpha)

    def critic_width(self) -> int:
        return self.actions.size

    def target_entropy(self) -> float:
        """Where every action is legal."""
        wanted = self.config.target_entropy
        return _ENTROPY_SHARE * math.log(self.actions.size) if wanted == "auto" else wanted

    def _soft_value(self, leaves: Any, values: Any, alpha: Any, training: bool = False) -> tuple[Any, Any]:
        """Σ π·(min Q − α log π), and the entropy."""
        log_probs = tf.nn.log_softmax(self.policy.logits(leaves, training))
        chances = tf.exp(log_probs)
        if self.policy.mask:
            log_probs *= self.policy.mask.legal(leaves)
        entropy = -tf.reduce_sum(chances * log_probs, 1)
        return tf.reduce_sum(chances * tf.reduce_min(values, 0), 1) + alpha * entropy, entropy

    def update(self, batch: Batch, step: Step) -> tuple[Metrics, Any]:
        alpha, optimizer, noise = self.alpha(), self.optimizers["critic"], step.noise
        next_values = self.critic_outputs(
            batch.next_observation, target=True, dropout=noise.get("target_dropout")
        )
        target = self.td_target(batch, self._soft_value(batch.next_observation, next_values, alpha)[0])
        with optimizer.tape() as tape:
            values = self.critic_outputs(
                batch.observation, training=True, dropout=noise.get("critic_dropout")
            )
            metrics, errors = self.fit_critics(_losses.value_of(values, batch.action), target, batch)
        metrics["grad_norm"] = optimizer.minimize(metrics["critic_loss"], tape, step.rates["critic"])
        # That pass has valued every action, so the actor needs no other.
        metrics.update(
            step.every(self.config.policy_delay, lambda: self._update_actor(batch, values, step, alpha))
        )
        self.follow_targets(step, self.config.target_update_interval)
        return {**metrics, "ent_coef": alpha}, errors

    def _update_actor(self, batch: Batch, values: Any, step: Step, alpha: Any) -> Metrics:
        optimizer, wanted = self.optimizers["actor"], self.target_entropy()
        with optimizer.tape() as tape:
            value, entropy = self._soft_value(batch.observation, values, alpha, training=True)
            loss = penalty(self.networks["actor"]) - value
        optimizer.minimize(loss, tape, step.rates["actor"])
        if wanted and self.policy.mask:  # The same share of what each state allows, or α could never rest.
            choices = tf.reduce_sum(self.policy.mask.legal(batch.observation), 1)
            wanted *= tf.math.log(choices) / math.log(self.actions.size)
        return {"actor_loss": loss, "entropy": entropy, **self.update_temperature(-entropy, wanted, step)}

    def act(self, leaves: Sequence[Any], noise: Any) -> Any:
        return self.policy.probabilities(leaves)

    def q_values(self, leaves: Sequence[Any], action: Any) -> Any:
        return tf.reduce_min(self.critic_outputs(leaves), 0)

    def own_action(self, leaves: Leaves, clock: Clock, forward: Forward) -> Array:
        return pick(forward(None), self.rng)
