"""SAC for actions with several discrete choices.

The critics give a table with a value for each value of each choice. An action's value is the mean of its choices'
entries, so the expectation over all actions is a sum and needs no sample.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._discrete_sac import refuse_box_settings
from tf2rl_offpolicy.algorithms._sac import SoftActorCritic
from tf2rl_offpolicy.algorithms._sac_config import SACConfig
from tf2rl_offpolicy.exploration._actor import ChoicesExplorer
from tf2rl_offpolicy.networks._several import ChoicesPolicy, mean_over_choices
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch

_ENTROPY_SHARE = 0.5  # The target entropy, as a share of a uniform policy's.


class ChoicesSoftActorCritic(SoftActorCritic):
    config_class = SACConfig
    config: SACConfig
    policy: ChoicesPolicy  # type: ignore[assignment]
    policy_class = ChoicesPolicy
    takes_choices = True

    def build(self) -> None:
        config, actions = self.config, self.actions
        refuse_box_settings(config, actions)
        self.most_entropy = float(np.log(actions.choice_sizes).sum())
        wanted = config.target_entropy
        if not (actions.box_size or isinstance(wanted, str) or 0 < wanted < self.most_entropy):
            raise UsageError(
                f"With these actions, target_entropy must lie between 0 and {self.most_entropy:.3f}, the entropy "
                f"of a uniform policy, but is {wanted}."
            )
        self.build_critics([256, 256], 2, ["dropout_rate"])
        outputs = self.critic_width() * (1 + 2 * actions.box_size)
        self.networks["actor"] = actor = self.architecture.actor(self.actor_trunk, outputs)
        self.policy = self.policy_class(self.architecture.inputs, actions, actor, config.action_mask_key)
        self.targets["critic"] = Target(self.networks["critic"])
        self.build_optimizers(self.policy.variables)
        self.build_alpha(config.init_log_alpha)

    def critic_width(self) -> int:
        return int(self.actions.choice_sizes.sum())

    def update_critics(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> tuple[Metrics, tf.Tensor]:
        target, optimizer = (
            self.td_target(batch, self.next_value(batch, step, alpha)),
            self.optimizers["critic"],
        )
        with optimizer.tape() as tape:
            values = self._values(batch.observation, batch.action, True, step.noise.get("critic_dropout"))
            metrics, errors = self.critic_loss(values, target, batch)
        metrics["grad_norm"] = optimizer.minimize(metrics["critic_loss"], tape, step.rates["critic"])
        return metrics, errors

    def next_value(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> tf.Tensor:
        observation = batch.next_observation
        tables = self.critic_outputs(observation, None, target=True, dropout=step.noise.get("target_dropout"))
        value, entropy = self._value_and_entropy(observation, tables, False)
        return value + alpha * entropy

    def update_actor(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> Metrics:
        observation, optimizer = batch.observation, self.optimizers["actor"]
        tables = self.critic_outputs(observation, None, dropout=step.noise.get("actor_dropout"))
        with optimizer.tape() as tape:
            value, entropy = self._value_and_entropy(observation, tables, True)
            loss = penalty(self.networks["actor"]) - value - alpha * entropy
        optimizer.minimize(loss, tape, step.rates["actor"])
        wanted = self.target_entropy() * self.legal_share(observation)
        return {"actor_loss": loss, "entropy": entropy} | self.update_alpha(batch, step, -entropy, wanted)

    def _value_and_entropy(
        self, observation: Sequence[tf.Tensor], tables: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The policy's expected value by the least of the critics' ``tables``, and its entropy. Each is [batch].

        The minimum is of the expectations. Entries cannot be compared one by one, since each critic may shift one
        choice's entries up and another's down.
        """
        policy = self.policy
        logits = policy.logits(policy.forward(observation, training), observation)
        chances, entropy = policy.chances_and_entropy(logits, observation)
        return _losses.smallest(mean_over_choices(tables, chances, policy.choices)), entropy

    def _values(
        self,
        observation: Sequence[tf.Tensor],
        action: tf.Tensor,
        training: bool = False,
        dropout: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Each critic's value of a whole ``action`` in model units: [critics, batch]."""
        size, choices = self.actions.box_size, self.policy.choices
        box = action[:, :size] if size else None
        tables = self.critic_outputs(observation, box, training=training, dropout=dropout)
        return mean_over_choices(tables, choices.one_hot(action[:, size:]), choices)

    def legal_share(self, observation: Sequence[tf.Tensor]) -> tf.Tensor | float:
        """The share of the largest entropy that a mask leaves, [batch]. A target entropy shrinks with it."""
        if not (self.policy.mask and self.most_entropy):
            return 1.0
        counts = self.policy.choices.sums(self.policy.mask.legal(observation))
        return tf.reduce_sum(tf.math.log(counts), 1) / self.most_entropy

    def target_entropy(self) -> float:
        wanted = self.config.target_entropy
        return _ENTROPY_SHARE * self.most_entropy if isinstance(wanted, str) else wanted

    def act(self, observation: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.policy.sample(observation, noise, None), tf.float32)

    def q_values(self, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        return _losses.smallest(self._values(observation, action))

    def draw_names(self) -> list[str]:
        return []

    def act_noise_shape(self, envs: int) -> tuple[int, ...]:
        return (envs, self.policy.randoms)

    def new_explorer(self, clock: Clock) -> ChoicesExplorer:
        return ChoicesExplorer(self.config, self.policy, clock, self.streams["exploration"])
