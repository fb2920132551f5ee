"""Exploring around Q-values: ε-greedy, noisy layers, and parameter noise."""

from __future__ import annotations

import dataclasses

import numpy as np

from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._schedules import LinearSchedule
from tf2rl_offpolicy._settings import fraction, setting
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.exploration._explorer import ExplorationSettings, Explorer, Query
from tf2rl_offpolicy.networks._discrete import EpsilonGreedyPolicy
from tf2rl_offpolicy.networks._parameter_noise import ParameterNoise, threshold_for
from tf2rl_offpolicy.networks._several import BranchingPolicy
from tf2rl_offpolicy.replay._steps import Steps
from tf2rl_offpolicy.state._tree import State


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonSettings(ExplorationSettings):
    exploration_fraction: float = setting(
        0.1, fraction, "The share of the run over which ε falls.", host=True
    )
    exploration_initial_eps: float = setting(1.0, fraction, "The first ε.", host=True)
    exploration_final_eps: float = setting(0.05, fraction, "The last ε.", host=True)


class EpsilonGreedy(Explorer):
    """Takes a uniform action with the chance ε, and else the best. With ``warms_up``, ε starts after warm-up."""

    settings: EpsilonSettings
    policy: EpsilonGreedyPolicy

    def __init__(
        self,
        settings: EpsilonSettings,
        policy: EpsilonGreedyPolicy,
        clock: Clock,
        rng: np.random.Generator,
        warms_up: bool,
    ) -> None:
        super().__init__(settings, policy, clock, rng)
        self._warms_up = warms_up
        # The settings and horizon of the schedule.
        self._made_for: tuple[EpsilonSettings | None, int] = (None, 0)

    @property
    def schedule(self) -> LinearSchedule:
        """ε, by step."""
        settings, horizon = self.settings, self.clock.horizon
        if self._made_for[0] is not settings or self._made_for[1] != horizon:
            self._made_for = settings, horizon
            self._schedule = LinearSchedule(
                int(settings.exploration_fraction * horizon),
                settings.exploration_final_eps,
                settings.exploration_initial_eps,
            )
        return self._schedule

    def _query(self, inputs: Leaves) -> Query | None:
        self.policy.exploration = epsilon = self.schedule.value(self.clock.steps)
        if self.clock.steps < self.settings.random_steps and self._warms_up:
            return None
        envs, size = len(inputs[0]), self.policy.noise.size
        noise = self.rng.standard_normal((envs, size), np.float32) if size else None  # For noisy layers.
        # A single Discrete action that explores needs no Q-values.
        if envs == 1 and self.policy.actions.discrete and self.rng.random() < epsilon:
            return None
        return Query(inputs, noise)

    def _actions(self, inputs: Leaves, output: Array | None) -> Array:
        """``output`` holds Q-values, [envs, actions]."""
        if output is None:
            return self.any_action(inputs)
        if len(output) == 1:
            return output.argmax(1)
        explores = self.rng.random(len(output)) < self.policy.exploration
        return np.where(explores, self.any_action(inputs), output.argmax(1))

    def follow(self, steps: Steps, ends_episodes: bool) -> None:
        super().follow(steps, ends_episodes)
        if self.policy.exploration != self.settings.exploration_final_eps:  # It is still falling.
            self.policy.exploration = self.schedule.value(self.clock.steps)

    def gauges(self) -> dict[str, float]:
        return {"rollout/exploration_rate": self.policy.exploration}


class EpsilonByChoice(EpsilonGreedy):
    """For actions with several choices. Each is random or greedy by itself."""

    policy: BranchingPolicy

    def _actions(self, inputs: Leaves, output: Array | None) -> Array:
        """``output`` holds the table of Q-values."""
        if output is None:
            return self.any_action(inputs)
        best = self.policy.choices.best_array(output)
        explores = self.rng.random(best.shape) < self.policy.chance_by_choice(self.policy.exploration)
        return np.where(explores, self.any_action(inputs), best) if explores.any() else best


class PerturbedGreedy(EpsilonGreedy):
    """Acts greedily with perturbed weights, which are drawn anew for each episode (Plappert et al. 2018).

    ε only sets how far the perturbed policy is to be from the plain one.
    """

    def __init__(
        self,
        settings: EpsilonSettings,
        policy: EpsilonGreedyPolicy,
        clock: Clock,
        rng: np.random.Generator,
        warms_up: bool,
        noise: ParameterNoise,
    ) -> None:
        super().__init__(settings, policy, clock, rng, warms_up)
        self.noise = noise

    def _query(self, inputs: Leaves) -> None:
        """The perturbed network has compiled calls of its own, so the learner is asked nothing."""

    def _actions(self, inputs: Leaves, output: Array | None) -> Array:
        self.policy.exploration = epsilon = self.schedule.value(self.clock.steps)
        if self.clock.steps < self.settings.random_steps and self._warms_up:
            return self.any_action(inputs)
        self.noise.threshold = threshold_for(epsilon, self.policy.actions.size)
        self.noise.adapt(inputs)
        return self.noise.choices(inputs)

    def begin_episode(self, lane: int) -> None:
        self.noise.drop_copy()

    def gauges(self) -> dict[str, float]:
        return {
            "rollout/param_noise_scale": self.noise.scale,
            "rollout/param_noise_threshold": self.noise.threshold,
        }

    def parameter_noise(self) -> State:
        return {"chosen": self.noise.chosen, "scale": self.noise.scale, "threshold": self.noise.threshold}

    def get_state(self) -> State:
        return {"param_noise": self.noise.get_state()}

    def set_state(self, state: State) -> None:
        if saved := state.get("param_noise"):
            self.noise.set_state(saved)
