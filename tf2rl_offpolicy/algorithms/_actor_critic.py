"""What the algorithms for continuous actions share: critics, and exploring by action noise."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._noise import ActionNoise, NoisePerEnv
from tf2rl_offpolicy._settings import Expected, fraction, optional, setting
from tf2rl_offpolicy._spaces import Actions, Array, Leaves, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Algorithm, Clock, Forward
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.networks import _critics
from tf2rl_offpolicy.networks._architecture import Architecture
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State


def _action_noise(value: Any) -> ActionNoise:
    if not isinstance(value, ActionNoise):
        raise Expected("an ActionNoise, such as NormalActionNoise(np.zeros(n), 0.1 * np.ones(n))")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(Config):
    action_noise: Any = setting(None, optional(_action_noise), "Added to actions, in the [-1, 1] scale.")
    random_exploration: float = setting(0.0, fraction, "The chance of a uniform action after warm-up.")


C = TypeVar("C", bound=ActorCriticConfig)


class ActorCritic(Algorithm[C]):
    def __init__(
        self,
        config: C,
        observation_space: Space,
        actions: Actions,
        streams: Streams,
        device: str,
        *,
        layers: Sequence[int],
        critics: int,
        initializer: str = "fan_in",
        extra: Collection[str] = (),
    ) -> None:
        super().__init__(config, observation_space, actions, streams, device)
        if actions.discrete:
            raise UsageError(
                f"This algorithm needs a Box action space, but the env's is {actions.space}. Use DQN."
            )
        self.architecture = Architecture(
            config.policy,
            config.policy_kwargs,
            observation_space,
            layers=layers,
            initializer=initializer,
            extra=["n_critics", "share_features_extractor", *extra],
        )
        self.actor_trunk = self.architecture.trunk()
        self.n_critics = self.architecture.options.n_critics or critics
        self.networks["critic"] = _critics.critics(
            self.architecture, self.critic_trunk(), actions.size, self.n_critics
        )
        self._noise: NoisePerEnv | None = None
        self._action_noise()

    def critic_trunk(self) -> Callable[[Any], Any]:
        return (
            self.actor_trunk
            if self.architecture.options.share_features_extractor
            else self.architecture.trunk()
        )

    def critic_variables(self, *networks: str) -> list[Any]:
        """The trainable variables of ``networks`` that the actor does not train."""
        shared = set(map(id, self.networks["actor"].variables))
        return [
            v for name in networks for v in self.networks[name].trainable_variables if id(v) not in shared
        ]

    def critics(
        self, leaves: Sequence[Any], action: Any, *, target: bool = False, training: bool = False
    ) -> Any:
        """Values of shape (critics, batch)."""
        inputs = [self.architecture.inputs(leaves), action]
        values = (
            self.targets["critic"](inputs) if target else self.networks["critic"](inputs, training=training)
        )
        return tf.squeeze(values, 2)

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

    def explore(self, leaves: Leaves, clock: Clock, forward: Forward) -> Array:
        count = len(leaves[0])
        if self.warming_up(clock):
            return self.actions.uniform(self.rng, count)
        actions = forward(self.act_noise(count, clock))
        if noise := self._action_noise():
            actions = np.minimum(np.maximum(actions + noise.draw(count), -1), 1).astype(np.float32)
        if self.config.random_exploration:
            explores = self.rng.random((count, 1)) < self.config.random_exploration
            actions = np.where(explores, self.actions.uniform(self.rng, count), actions)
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
