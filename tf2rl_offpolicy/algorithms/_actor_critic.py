"""What the algorithms with an actor share: critics, and exploring by action noise."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._noise import ActionNoise, NoisePerEnv
from tf2rl_offpolicy._settings import Expected, flag, fraction, number, optional, setting
from tf2rl_offpolicy._spaces import Actions, Array, Leaves, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Algorithm, Clock, Forward, Step
from tf2rl_offpolicy.algorithms._config import Config, Rate, rate
from tf2rl_offpolicy.networks import _critics
from tf2rl_offpolicy.networks._architecture import Architecture, Layers
from tf2rl_offpolicy.networks._random_layers import RandomLayers
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State


def _action_noise(value: Any) -> ActionNoise:
    if not isinstance(value, ActionNoise):
        raise Expected("an ActionNoise, such as NormalActionNoise(np.zeros(n), 0.1 * np.ones(n))")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(Config):
    host_settings = Config.host_settings | {"actor_learning_rate", "softq_learning_rate"}

    action_noise: Any = setting(None, optional(_action_noise), "Added to actions, in the [-1, 1] scale.")
    varied_action_noise: bool = setting(False, flag, "Scale that noise by env, evenly from 0 to 1.")
    random_exploration: float = setting(0.0, fraction, "The chance of a uniform action after warm-up.")
    actor_learning_rate: Rate | None = setting(None, optional(rate), "None: `learning_rate`.")
    softq_learning_rate: Rate | None = setting(None, optional(rate), "The critics'. None: `learning_rate`.")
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

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("action_noise", "varied_action_noise")


C = TypeVar("C", bound=ActorCriticConfig)


class ActorCritic(Algorithm[C]):
    discrete = False  # The kind of actions that it is for.

    def __init__(
        self,
        config: C,
        observation_space: Space,
        actions: Actions,
        streams: Streams,
        device: str,
        *,
        layers: Layers,
        critics: int,
        initializer: str = "fan_in",
        extra: Collection[str] = (),
    ) -> None:
        super().__init__(config, observation_space, actions, streams, device)
        if actions.discrete and not self.discrete:
            raise UsageError(
                f"This algorithm needs a Box action space, but the env's is {actions.space}. Use DQN or SAC."
            )
        self.architecture = Architecture(
            config.policy,
            config.policy_kwargs,
            observation_space,
            layers=layers,
            initializer=initializer,
            extra=["n_critics", "share_features_extractor", *extra],
            float_images=config.convolve_float_images,
        )
        self.actor_trunk = self.architecture.trunk()
        self.networks["critic"] = _critics.critics(
            self.architecture,
            self.critic_trunk(),
            0 if self.discrete else actions.size,
            self.architecture.options.n_critics or critics,
            self.critic_width(),
        )
        self.n_critics: int = self.networks["critic"].output.shape[0]
        self.dropout = RandomLayers(self.networks["critic"])
        self._noise: NoisePerEnv | None = None
        self._action_noise()

    def critic_width(self) -> int:
        """How many outputs each critic has."""
        return 1

    def critic_trunk(self) -> Callable[[Any], Any]:
        return (
            self.actor_trunk
            if self.architecture.options.share_features_extractor
            else self.architecture.trunk()
        )

    def add_optimizers(self, actor: Sequence[Any]) -> None:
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

    def tried_action(self, action: Any, step: Step) -> Any:
        """What the critics are asked about in the actor's loss."""
        scale = self.config.policy_opt_noise
        return tf.clip_by_value(action + scale * step.noise["actor"], -1.0, 1.0) if scale else action

    def with_action_cost(self, loss: Any, action: Any) -> Any:
        weight = self.config.action_l2
        return loss + weight * tf.reduce_mean(tf.square(action), 1) if weight else loss

    def critic_outputs(
        self,
        leaves: Sequence[Any],
        action: Any = None,
        *,
        target: bool = False,
        training: bool = False,
        dropout: Any = None,
    ) -> Any:
        """Of shape (critics, batch, ``critic_width``). Dropout is on only if ``dropout`` holds its noise."""
        inputs = self.architecture.inputs(leaves)
        inputs = inputs if action is None else [inputs, action]
        with self.dropout.given(dropout):
            if target:
                return self.targets["critic"](inputs)
            return self.networks["critic"](inputs, training=training)

    def critics(self, leaves: Sequence[Any], action: Any, **how: Any) -> Any:
        """Values of shape (critics, batch). The keywords are those of ``critic_outputs``."""
        return tf.squeeze(self.critic_outputs(leaves, action, **how), 2)

    def q_values(self, leaves: Sequence[Any], action: Any) -> Any:
        return _losses.smallest(self.critics(leaves, action))

    def _action_noise(self) -> NoisePerEnv | None:
        source = self.config.action_noise
        if source is not (self._noise and self._noise.source):
            self._noise = source and NoisePerEnv(source, self.actions.size, self.rng)
        return self._noise

    def warming_up(self, clock: Clock) -> bool:
        return clock.steps < self.config.learning_starts

    def act_noise(self, envs: int, clock: Clock) -> Array | None:
        """The noise that ``act`` is given in this step."""
        return None

    def own_action(self, leaves: Leaves, clock: Clock, forward: Forward) -> Array:
        count = len(leaves[0])
        actions = forward(self.act_noise(count, clock))
        if noise := self._action_noise():
            drawn = noise.draw(count)
            if self.config.varied_action_noise and count > 1:
                drawn = drawn * np.linspace(0, 1, count)[:, None]
            actions = np.minimum(np.maximum(actions + drawn, -1), 1).astype(np.float32)
        return actions

    def explore(self, leaves: Leaves, clock: Clock, forward: Forward) -> Array:
        if self.warming_up(clock):
            return self.any_action(leaves)
        actions = self.own_action(leaves, clock, forward)
        if self.config.random_exploration:
            explores = self.rng.random(len(actions)) < self.config.random_exploration
            actions = np.where(explores, self.any_action(leaves).T, actions.T).T
        return actions

    def start_episode(self, lane: int) -> None:
        if self._noise:
            self._noise.reset(lane)

    def get_state(self) -> State:
        noise = self._action_noise()
        return {
            **super().get_state(),
            "action_noise": noise and {"kind": type(noise.source).__name__, **noise.get_state()},
        }

    def set_state(self, state: State) -> None:
        super().set_state(state)
        noise, saved = self._action_noise(), state["action_noise"]
        if noise and saved and saved["kind"] == type(noise.source).__name__:
            noise.set_state(saved)
