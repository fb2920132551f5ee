"""TD3 (Fujimoto et al. 2018, arXiv 1802.09477), and DDPG (Lillicrap et al. 2016) as its plainest case."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._settings import flag, integer, number, optional, setting, with_default
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._actor_critic import ActorCritic, ActorCriticConfig
from tf2rl_offpolicy.algorithms._base import GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._config import Config, Rate
from tf2rl_offpolicy.exploration._actor import DeterministicExplorer
from tf2rl_offpolicy.networks._policies import DeterministicPolicy
from tf2rl_offpolicy.networks._policy_options import OWN_NETWORK_KEYS
from tf2rl_offpolicy.networks._weights import Target
from tf2rl_offpolicy.replay._views import Batch

_PAPER_NOISE = 0.1  # How an export explores if the model's own noise has no scale to go by.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3Config(ActorCriticConfig):
    learning_rate: Rate = with_default(Config, "learning_rate", 1e-3)
    policy_delay: int = setting(2, integer(1), "Critic updates per update of the actor and the targets.")
    target_policy_noise: float = setting(0.2, number(0), "The scale of the noise on the target's action.")
    target_noise_clip: float = setting(0.5, number(0), "The bound on that noise.")
    target_update_interval: int | None = setting(
        None, optional(integer(1)), "Updates between moves of the targets. None: `policy_delay`."
    )
    use_actor_target: bool = setting(
        False, flag, "Explore with the target actor. `predict` and exports use the online one."
    )
    online_next_action: bool = setting(
        False, flag, "TD targets take their action from the online actor, as in mrl's TD3."
    )
    actor_uses_min_q: bool = setting(
        False, flag, "The actor climbs the least of the critics, as in mrl's TD3, instead of the first."
    )
    bc_loss: float = setting(
        0.0, number(0), "The weight of the actor's mean squared distance from the stored action."
    )

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        smooths = values["target_policy_noise"]
        return super().idle(values) | ({} if smooths else {"target_noise_clip": "target_policy_noise"})


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(TD3Config):
    policy_delay: int = with_default(TD3Config, "policy_delay", 1)
    target_policy_noise: float = with_default(TD3Config, "target_policy_noise", 0.0)


class TwinDelayed(ActorCritic):
    config_class = TD3Config
    config: TD3Config
    default_critics = 2

    def build(self) -> None:
        layers = [256, 256] if "Cnn" in self.config.policy else [400, 300]
        self.build_critics(layers, self.default_critics, OWN_NETWORK_KEYS)
        self.networks["actor"] = actor = self.architecture.actor(self.actor_trunk, self.actions.size)
        self.policy = DeterministicPolicy(self.architecture.inputs, self.actions, actor)
        self._sigma = self.policy.exploration = self._noise_scale()
        self.targets = {name: Target(network) for name, network in self.networks.items()}
        self.build_optimizers(actor.variables)

    def metric_names(self) -> list[str]:
        return ["critic_loss", "q_mean", "grad_norm", "actor_loss"]

    def _noise_scale(self) -> float:
        """The scale of the noise with which ``act`` and exports explore."""
        sigma = np.ravel(getattr(self.config.action_noise, "sigma", _PAPER_NOISE)).tolist()
        return sum(sigma) / len(sigma)

    def follow_changes(self) -> None:
        super().follow_changes()
        if (sigma := self._noise_scale()) != self._sigma:
            self._sigma = self.policy.exploration = sigma

    def _action(self, observation: Sequence[tf.Tensor], *, target: bool) -> tf.Tensor:
        """The action of the actor or of its target, [batch, action size]."""
        if target:
            return tf.tanh(self.targets["actor"](self.policy.inputs(observation)))
        return self.policy.greedy(observation)["action"]

    def update(self, batch: Batch, step: GradientStep) -> tuple[Metrics, tf.Tensor]:
        config, optimizer = self.config, self.optimizers["critic"]
        action = self._action(batch.next_observation, target=not config.online_next_action)
        if config.target_policy_noise:
            noise = config.target_policy_noise * step.noise["smoothing"]
            action = _losses.smoothed_action(action, noise, config.target_noise_clip)
        next_value = _losses.smallest(self.critics(batch.next_observation, action, target=True))
        target = _losses.td_target(batch.reward, batch.discount, next_value, config.target_clip)
        with optimizer.tape() as tape:
            values = self.critics(batch.observation, batch.action, training=True)
            squares, errors = _losses.squared_errors(values, target, batch.weight)
            loss = tf.reduce_sum(squares, 0) + penalty(self.networks["critic"])
        norm = optimizer.minimize(loss, tape, step.rates["critic"])
        delayed = step.every(config.policy_delay, lambda: self._update_actor(batch, step))
        if config.target_update_interval is not None:
            step.every(config.target_update_interval, self._move_targets)
        return {"critic_loss": loss, "q_mean": values[0], "grad_norm": norm, **delayed}, errors

    def _update_actor(self, batch: Batch, step: GradientStep) -> Metrics:
        config, optimizer = self.config, self.optimizers["actor"]
        with optimizer.tape() as tape:
            action = self.policy.greedy(batch.observation, training=True)["action"]
            loss = penalty(self.networks["actor"])
            values = self.critics(batch.observation, self.with_opt_noise(action, step))
            loss -= _losses.smallest(values) if config.actor_uses_min_q else values[0]
            loss = self.with_action_cost(loss, action)
            if config.bc_loss:
                loss += config.bc_loss * tf.reduce_mean(tf.square(action - batch.action), 1)
        optimizer.minimize(loss, tape, step.rates["actor"])
        if config.target_update_interval is None:
            self._move_targets()
        return {"actor_loss": loss}

    def _move_targets(self) -> None:
        for target in self.targets.values():
            target.follow(self.config.tau)

    def act(self, observation: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        return self._action(observation, target=self.config.use_actor_target)

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        own = {"smoothing": (batch_size, self.actions.size)} if self.config.target_policy_noise else {}
        return {**own, **super().noise_shapes(batch_size)}

    def acting_variables(self) -> list[keras.Variable]:
        of_target = self.targets["actor"].variables if self.config.use_actor_target else ()
        return [*self.policy.variables, *of_target]

    def new_explorer(self, clock: Clock) -> DeterministicExplorer:
        return DeterministicExplorer(self.config, self.policy, clock, self.streams["exploration"])


class DeepDeterministic(TwinDelayed):
    config_class = DDPGConfig
    default_critics = 1
