"""Exploring around an actor: by its own distribution, by noise on its actions, and by uniform actions."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any

import numpy as np

from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._noise import ActionNoise, NoisePerEnv
from tf2rl_offpolicy._settings import Expected, flag, fraction, optional, setting
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.exploration._explorer import ExplorationSettings, Explorer, Query
from tf2rl_offpolicy.networks._discrete import pick
from tf2rl_offpolicy.networks._gaussian import GaussianPolicy
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.state._tree import State


def _action_noise(value: Any) -> ActionNoise:
    if not isinstance(value, ActionNoise):
        raise Expected("an ActionNoise, such as NormalActionNoise(np.zeros(n), 0.1 * np.ones(n))")
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionNoiseSettings(ExplorationSettings):
    action_noise: ActionNoise | None = setting(
        None, optional(_action_noise), "Added to actions, in the [-1, 1] scale.", host=True
    )
    varied_action_noise: bool = setting(
        False, flag, "Scale that noise by env, evenly from 0 to 1.", host=True
    )
    random_exploration: float = setting(
        0.0, fraction, "The chance of a uniform action after warm-up.", host=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("action_noise", "varied_action_noise")


class ActorExplorer(Explorer):
    """Takes uniform actions in warm-up, and then the actor's with ``action_noise`` added."""

    settings: ActionNoiseSettings

    def __init__(
        self, settings: ActionNoiseSettings, policy: Policy, clock: Clock, rng: np.random.Generator
    ) -> None:
        super().__init__(settings, policy, clock, rng)
        self._noise: NoisePerEnv | None = None
        self._current_noise()

    def _current_noise(self) -> NoisePerEnv | None:
        """A copy of ``action_noise`` for each env. They are made anew if the setting has been replaced."""
        source = self.settings.action_noise
        if source is not (self._noise and self._noise.source):
            self._noise = NoisePerEnv(source, self.policy.actions.size, self.rng) if source else None
        return self._noise

    def _query(self, inputs: Leaves) -> Query | None:
        if self.clock.steps < self.settings.random_steps and not self.settings.use_sde_at_warmup:
            return None
        return Query(inputs, self._policy_noise(len(inputs[0])))

    def _policy_noise(self, envs: int) -> Array | None:
        """The noise from which the policy makes its sample."""
        return None

    def _actions(self, inputs: Leaves, output: Array | None) -> Array:
        if output is None:
            return self.any_action(inputs)
        actions = self._actors_actions(output)
        if self.settings.random_exploration:
            explores = self.rng.random(len(actions)) < self.settings.random_exploration
            actions = np.where(explores, self.any_action(inputs).T, actions.T).T
        return actions

    def _actors_actions(self, output: Array) -> Array:
        """``output`` holds actions, [envs, action size]."""
        noise, envs = self._current_noise(), len(output)
        if not noise:
            return output
        drawn = noise.draw(envs)
        if self.settings.varied_action_noise and envs > 1:
            drawn = drawn * np.linspace(0, 1, envs)[:, None]
        return np.minimum(np.maximum(output + drawn, -1), 1).astype(np.float32)

    def begin_episode(self, lane: int) -> None:
        if self._noise:
            self._noise.reset(lane)

    def get_state(self) -> State:
        noise = self._current_noise()
        return {"action_noise": noise and {"kind": type(noise.source).__name__, **noise.get_state()}}

    def set_state(self, state: State) -> None:
        noise, saved = self._current_noise(), state.get("action_noise")
        if noise and saved and saved["kind"] == type(noise.source).__name__:
            noise.set_state(saved)


class DeterministicExplorer(ActorExplorer):
    """For an actor that has no randomness of its own, and so depends on the settings to explore."""

    _has_warned = False

    def _query(self, inputs: Leaves) -> Query | None:
        if not (self._has_warned or self.settings.action_noise or self.settings.random_exploration):
            self._has_warned = True
            warnings.warn(
                "action_noise is None, so this deterministic policy will not explore after learning_starts. "
                f"Pass action_noise=NormalActionNoise(np.zeros({self.policy.actions.size}), 0.1).",
                stacklevel=2,
            )
        return super()._query(inputs)


class CategoricalExplorer(ActorExplorer):
    """Samples a Discrete action by the actor's probabilities."""

    def _actors_actions(self, output: Array) -> Array:
        """``output`` holds probabilities, [envs, actions]."""
        return pick(output, self.rng)


class ChoicesExplorer(ActorExplorer):
    """Takes the policy's own sample of an action with several choices."""

    def _policy_noise(self, envs: int) -> Array:
        uniform = self.rng.random((envs, self.policy.randoms), np.float32)
        return np.maximum(uniform, 2.0**-24)  # The quantile of 0 is infinite.

    def _actors_actions(self, output: Array) -> Array:
        return output.astype(self.policy.actions.dtype)


class GaussianExplorer(ActorExplorer):
    """Samples the actor's Gaussian. With gSDE, the noise behind the samples is held for several steps."""

    policy: GaussianPolicy
    _sde_noise: Array | None = None

    def _policy_noise(self, envs: int) -> Array:
        if not self.settings.use_sde:
            return self.rng.standard_normal((envs, self.policy.actions.size), np.float32)
        period, ticks = self.settings.sde_sample_freq, self.clock.rollout_ticks
        is_due = ticks % period == 0 if period > 0 else ticks == 0
        if is_due or self._sde_noise is None or len(self._sde_noise) != envs:
            shape = self.policy.noise_shape(envs, shared=False)
            self._sde_noise = self.rng.standard_normal(shape, np.float32)
        return self._sde_noise

    def get_state(self) -> State:
        return {**super().get_state(), "sde_noise": self._sde_noise}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._sde_noise = state.get("sde_noise")
