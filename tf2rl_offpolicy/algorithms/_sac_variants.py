"""The forms that ``SAC`` takes, by its settings and its action space. The update that they vary is in _sac.py."""

from __future__ import annotations

import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Algorithm, GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._choices_sac import ChoicesSoftActorCritic
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.algorithms._discrete_sac import DiscreteSoftActorCritic
from tf2rl_offpolicy.algorithms._mixed_sac import MixedSoftActorCritic
from tf2rl_offpolicy.algorithms._sac import GAUSSIAN_KEYS, SoftActorCritic
from tf2rl_offpolicy.algorithms._sac_config import SACConfig
from tf2rl_offpolicy.networks._policy_options import OWN_NETWORK_KEYS
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch


class TwinQ(SoftActorCritic):
    """The default form, which is Stable-Baselines3's: the update of _sac.py as it stands."""

    config_class = SACConfig
    config: SACConfig
    initializer = "fan_in"
    softplus_deviation = False

    @classmethod
    def variant(cls, config: Config, actions: Actions) -> type[Algorithm]:
        assert isinstance(config, SACConfig)
        if actions.discrete:
            return DiscreteSoftActorCritic
        if actions.has_choices:
            return MixedSoftActorCritic if actions.box_size else ChoicesSoftActorCritic
        if config.conventions == "yarll":
            return YarllValueForm if config.value_network else Yarll
        return ValueForm if config.value_network else TwinQ

    def build(self) -> None:
        config = self.config
        if config.action_mask_key is not None:
            raise UsageError(
                f"action_mask_key needs Discrete actions, but the env's are {self.actions.space}."
            )
        self.build_critics([256, 256], 2, [*GAUSSIAN_KEYS, *OWN_NETWORK_KEYS], self.initializer)
        self.build_actor(self.softplus_deviation, config.logprob_epsilon)
        self.build_targets()
        self.build_optimizers(self.policy.variables)
        self.build_alpha(config.init_log_alpha)

    def build_targets(self) -> None:
        self.targets["critic"] = Target(self.networks["critic"])


class ValueForm(TwinQ):
    """The first form (arXiv 1801.01290), as in Stable Baselines 2. A network V has the target, and the critics none."""

    def build_targets(self) -> None:
        self.networks["value"] = self.architecture.value_network(self.critic_trunk())
        self.targets["value"] = Target(self.networks["value"])

    def update(self, batch: Batch, step: GradientStep) -> tuple[Metrics, tf.Tensor]:
        alpha = self.alpha()
        draw = self.policy.draw(batch.observation, step.noise["action"])
        values = self.critics(batch.observation, draw.action, dropout=step.noise.get("target_dropout"))
        soft_value = _losses.smallest(values) - alpha * draw.log_prob
        actor_metrics = step.every(self.config.policy_delay, lambda: self.update_actor(batch, step, alpha))
        metrics, errors = self._update_values(batch, step, soft_value)
        self.update_targets(step)
        return metrics | actor_metrics | self.exploration_metrics(alpha), errors

    def _update_values(
        self, batch: Batch, step: GradientStep, soft_value: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        """Fit each Q(s, a) to r + γ·V̄(s'), and V(s) to ``soft_value``, [batch]."""
        inputs, optimizer = self.policy.inputs, self.optimizers["critic"]
        target = self.td_target(batch, self.targets["value"](inputs(batch.next_observation))[:, 0])
        with optimizer.tape() as tape:
            values = self.critics(
                batch.observation, batch.action, training=True, dropout=step.noise.get("critic_dropout")
            )
            metrics, errors = self.critic_loss(values, target, batch)
            value = self.networks["value"](inputs(batch.observation), training=True)[:, 0]
            squares, _ = _losses.squared_errors(value[None], soft_value, batch.weight)
            metrics["value_loss"] = self.critic_loss_factor * squares[0]
            loss = metrics["critic_loss"] + (metrics["value_loss"] + penalty(self.networks["value"]))
        metrics["grad_norm"] = optimizer.minimize(loss, tape, step.rates["critic"])
        return metrics, errors

    def value_for_actor(self, values: tf.Tensor) -> tf.Tensor:
        return values[0]

    def metric_names(self) -> list[str]:
        return [*super().metric_names(), "value_loss"]

    def draw_names(self) -> list[str]:
        return ["action"]


class Yarll(TwinQ):
    """The conventions of the library yarll, which ``SACLearner`` follows."""

    initializer = "orthogonal"
    softplus_deviation = True
    critic_loss_factor = 1.0

    def critic_loss(self, values: tf.Tensor, target: tf.Tensor, batch: Batch) -> tuple[Metrics, tf.Tensor]:
        metrics, errors = super().critic_loss(values, target, batch)
        return {**metrics, "q_std": tf.math.reduce_std(values[0])}, errors

    def update_alpha(
        self, batch: Batch, step: GradientStep, log_prob: tf.Tensor, target_entropy: tf.Tensor | float
    ) -> Metrics:
        """The loss has α in place of log α, and a fresh draw from the updated actor in place of ``log_prob``."""
        if not self.config.learns_alpha:
            return {}
        draw = self.policy.draw(batch.observation, step.noise["temperature"])
        optimizer = self.optimizers["ent_coef"]
        with optimizer.tape() as tape:
            loss = _losses.temperature_loss(self.alpha(), draw.log_prob, target_entropy)
        optimizer.minimize(loss, tape, step.rates["ent_coef"])
        return {"ent_coef_loss": loss}

    def metric_names(self) -> list[str]:
        return [*super().metric_names(), "q_std"]

    def draw_names(self) -> list[str]:
        return [*super().draw_names(), "temperature"]


class YarllValueForm(Yarll, ValueForm):
    """Both at once."""
