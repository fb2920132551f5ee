"""What the algorithms with an actor share: the critics, the two optimisers, and the terms of the actor's loss."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence

import keras
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import number, optional, setting
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Algorithm, GradientStep
from tf2rl_offpolicy.algorithms._config import Config, Rate, rate
from tf2rl_offpolicy.exploration._actor import ActionNoiseSettings
from tf2rl_offpolicy.networks import _critics
from tf2rl_offpolicy.networks._architecture import Architecture
from tf2rl_offpolicy.networks._policy_options import Layers
from tf2rl_offpolicy.networks._random_layers import RandomLayers


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(ActionNoiseSettings, Config):
    actor_learning_rate: Rate | None = setting(None, optional(rate), "None: `learning_rate`.", host=True)
    softq_learning_rate: Rate | None = setting(
        None, optional(rate), "The critics'. None: `learning_rate`.", host=True
    )
    actor_weight_decay: float | None = setting(
        None, optional(number(0)), "None: that of `optimizer_kwargs`.", fixed=True
    )
    critic_weight_decay: float | None = setting(
        None, optional(number(0)), "None: that of `optimizer_kwargs`.", fixed=True
    )
    action_l2: float = setting(0.0, number(0), "The weight of the mean squared action in the actor's loss.")
    policy_opt_noise: float = setting(
        0.0, number(0), "The scale of the noise on the actor's action in its own loss."
    )


class ActorCritic(Algorithm):
    """A subclass's ``build`` calls ``build_critics``, makes the actor, and then calls ``build_optimizers``."""

    config: ActorCriticConfig
    takes_choices = False

    def build_critics(
        self, layers: Layers, count: int, policy_keys: Collection[str], initializer: str = "fan_in"
    ) -> None:
        """``layers`` and ``count`` are defaults. ``policy_keys`` are further keys that ``policy_kwargs`` may have."""
        config, actions = self.config, self.actions
        if actions.has_choices and not self.takes_choices:
            others = "SAC" if actions.box_size else "DQN or SAC"
            raise UsageError(
                f"This algorithm needs a Box action space, but the env's is {actions.space}. Use {others}."
            )
        self.architecture = Architecture(
            config,
            self.observation_space,
            actions,
            layers=layers,
            initializer=initializer,
            extra=["n_critics", "share_features_extractor", *policy_keys],
        )
        self.actor_trunk = self.architecture.trunk()
        self.networks["critic"] = _critics.critics(
            self.architecture,
            self.critic_trunk(),
            actions.box_size,
            self.architecture.options.n_critics or count,
            self.critic_width(),
        )
        self.n_critics: int = self.networks["critic"].output.shape[0]
        self.dropout = RandomLayers(self.networks["critic"])

    def critic_width(self) -> int:
        """How many outputs each critic has."""
        return 1

    def critic_trunk(self) -> Callable[[tf.Tensor], tf.Tensor]:
        if self.architecture.options.share_features_extractor:
            return self.actor_trunk
        return self.architecture.trunk()

    def build_optimizers(self, actor: Sequence[keras.Variable]) -> None:
        """One for the variables ``actor``, and one for those of all other networks."""
        critic = [v for name, network in self.networks.items() if name != "actor" for v in network.variables]
        for name, variables, decay in (
            ("actor", actor, self.config.actor_weight_decay),
            ("critic", critic, self.config.critic_weight_decay),
        ):
            self.optimizers[name] = self.adam(variables, **({} if decay is None else {"weight_decay": decay}))

    def learning_rates(self) -> dict[str, Rate]:
        own = {"actor": self.config.actor_learning_rate, "critic": self.config.softq_learning_rate}
        return {**super().learning_rates(), **{name: each for name, each in own.items() if each is not None}}

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        return {"actor": (batch_size, self.actions.size)} if self.config.policy_opt_noise else {}

    def with_opt_noise(self, action: tf.Tensor, step: GradientStep) -> tf.Tensor:
        """The actor's action, [batch, action size], as the critics get it in the actor's loss."""
        scale = self.config.policy_opt_noise
        return tf.clip_by_value(action + scale * step.noise["actor"], -1.0, 1.0) if scale else action

    def with_action_cost(self, loss: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The actor's ``loss``, [batch], plus the term of ``action_l2`` for ``action``, [batch, action size]."""
        weight = self.config.action_l2
        return loss + weight * tf.reduce_mean(tf.square(action), 1) if weight else loss

    def critic_outputs(
        self,
        observation: Sequence[tf.Tensor],
        action: tf.Tensor | None = None,
        *,
        target: bool = False,
        training: bool = False,
        dropout: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """[critics, batch, ``critic_width``]. Dropout is on only if ``dropout`` holds its noise."""
        inputs = self.architecture.inputs(observation)
        inputs = inputs if action is None else [inputs, action]
        with self.dropout.given(dropout):
            if target:
                return self.targets["critic"](inputs)
            return self.networks["critic"](inputs, training=training)

    def critics(
        self,
        observation: Sequence[tf.Tensor],
        action: tf.Tensor,
        *,
        target: bool = False,
        training: bool = False,
        dropout: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Each critic's value of ``action``, [batch, action size], as [critics, batch]."""
        outputs = self.critic_outputs(observation, action, target=target, training=training, dropout=dropout)
        return self.values_in(outputs)

    def values_in(self, outputs: tf.Tensor) -> tf.Tensor:
        """From [critics, batch, ``critic_width``] to [critics, batch]."""
        return tf.squeeze(outputs, 2)

    def q_values(self, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        return _losses.smallest(self.critics(observation, action))
