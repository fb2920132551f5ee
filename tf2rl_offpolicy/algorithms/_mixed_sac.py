"""SAC for actions with discrete choices and continuous components (after Delalleau et al. 2019).

The critics take the continuous components, and give a table over the choices. Those components are learned as in SAC,
with the temperature ``alpha``. The choices are sampled only to explore: values are those of the likeliest choices. A
bonus for their entropy would pay the policy to shut a valve, since the mode then costs nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._choices_sac import ChoicesSoftActorCritic
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._gaussian import Draw
from tf2rl_offpolicy.networks._several import MixedPolicy, mean_over_choices
from tf2rl_offpolicy.replay._views import Batch

_ENTROPY_SHARE = 0.2  # The choices' target entropy, as a share of a uniform policy's.
# The weight of the least critic, beside their mean, as in BCQ (Fujimoto et al. 2019). The least alone keeps the
# policy away from choices that it has seldom tried, and the mean alone overestimates.
_CAUTION = 0.4


class MixedSoftActorCritic(ChoicesSoftActorCritic):
    policy: MixedPolicy
    policy_class = MixedPolicy

    def build(self) -> None:
        super().build()
        if self.config.learns_alpha:
            # With one temperature, either kind of entropy alone could meet the target.
            first = self.variables["log_ent_coef"]
            second = keras.Variable(first.numpy(), name="log_ent_coef_choices", autocast=False)
            self.variables["log_ent_coef_choices"] = second
            self.optimizers["ent_coef"] = Adam([first, second], clip_value=self.config.gradient_clip_value)

    def next_value(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> tf.Tensor:
        policy, observation = self.policy, batch.next_observation
        outputs = policy.forward(observation)
        likeliest = policy.choices.one_hot(policy.choices.best(policy.logits(outputs, observation)))
        draw = policy.draw(outputs, likeliest, step.noise["next_action"])
        return self._value(observation, draw, likeliest, step, target=True) - alpha * draw.log_prob

    def update_actor(self, batch: Batch, step: GradientStep, alpha: tf.Tensor) -> Metrics:
        """Each row compares its likeliest choices with a rival: the same, but for one legal value taken at random.

        Both get the best continuous components, and the rival's value grows likelier by what it gains. On average
        that is the gradient of the expected value, at the cost of two passes through the critics.
        """
        policy, observation, optimizer = self.policy, batch.observation, self.optimizers["actor"]
        choices, lots = policy.choices, step.noise["rival"]
        entry = tf.one_hot(tf.argmax(policy.masked(lots, observation), 1), choices.total)
        with optimizer.tape() as tape:
            outputs = policy.forward(observation, training=True)
            logits = policy.logits(outputs, observation)
            likeliest = choices.one_hot(choices.best(logits))
            rival = choices.replaced(likeliest, entry)
            draw, rival_draw = (
                policy.draw(outputs, each, step.noise["action"]) for each in (likeliest, rival)
            )
            value = self._value(observation, draw, likeliest, step)
            rival_value = self._value(observation, rival_draw, rival, step)
            box_loss = (alpha * (draw.log_prob + rival_draw.log_prob) - value - rival_value) / 2

            chances, entropy = policy.chances_and_entropy(logits, observation)
            weight = tf.reduce_sum(chances * entry, 1) * tf.reduce_sum(policy.legal(observation, lots), 1)
            choice_loss = -weight * tf.stop_gradient(rival_value - value) - self._choice_alpha() * entropy
            loss = box_loss + choice_loss + penalty(self.networks["actor"])
        optimizer.minimize(loss, tape, step.rates["actor"])
        metrics = {"entropy": draw.entropy, "log_prob_mean": draw.log_prob, "choice_entropy": entropy}
        return {"actor_loss": loss, **metrics, **self._update_alphas(batch, step, draw.log_prob, entropy)}

    def _value(
        self,
        observation: Sequence[tf.Tensor],
        draw: Draw,
        one_hot: tf.Tensor,
        step: GradientStep,
        target: bool = False,
    ) -> tf.Tensor:
        """The critics' joint value, [batch], of the components in ``draw`` and the choices in the table ``one_hot``."""
        dropout = step.noise.get("target_dropout" if target else "actor_dropout")
        tables = self.critic_outputs(observation, draw.action, target=target, dropout=dropout)
        values = mean_over_choices(tables, one_hot, self.policy.choices)
        return _CAUTION * _losses.smallest(values) + (1 - _CAUTION) * tf.reduce_mean(values, 0)

    def _update_alphas(
        self, batch: Batch, step: GradientStep, log_prob: tf.Tensor, entropy: tf.Tensor
    ) -> Metrics:
        """``log_prob`` is that of the continuous components, and ``entropy`` that of the choices. Each is [batch]."""
        if not self.config.learns_alpha:
            return {}
        wanted = _ENTROPY_SHARE * self.most_entropy * self.legal_share(batch.observation)
        optimizer = self.optimizers["ent_coef"]
        with optimizer.tape() as tape:
            of_box, of_choices = (
                tf.identity(self.variables[name].value) for name in ("log_ent_coef", "log_ent_coef_choices")
            )
            loss = _losses.temperature_loss(of_box, log_prob, self.target_entropy())
            loss += _losses.temperature_loss(of_choices, -entropy, wanted)
        optimizer.minimize(loss, tape, step.rates["ent_coef"])
        return {"ent_coef_loss": loss}

    def _choice_alpha(self) -> tf.Tensor:
        return (
            tf.exp(self.variables["log_ent_coef_choices"].value) if self.config.learns_alpha else self.alpha()
        )

    def target_entropy(self) -> float:
        """That of the continuous components."""
        wanted = self.config.target_entropy
        return -float(self.actions.box_size) if isinstance(wanted, str) else wanted

    def exploration_metrics(self, alpha: tf.Tensor) -> Metrics:
        return {"ent_coef": alpha, "choice_ent_coef": self._choice_alpha()}

    def metric_names(self) -> list[str]:
        return [*super().metric_names(), "choice_entropy", "choice_ent_coef"]

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        draws = dict.fromkeys(("action", "next_action"), (batch_size, self.actions.box_size))
        return {**draws, "rival": (batch_size, self.policy.choices.total), **super().noise_shapes(batch_size)}
