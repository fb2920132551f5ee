"""What all explorers share. An explorer is host code: it draws noise and picks actions, and runs no update."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._clock import Clock, ScheduleSettings
from tf2rl_offpolicy._settings import flag, integer, optional, path, setting
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.exploration._guide import Guide
from tf2rl_offpolicy.exploration._recent import RecentSteps
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._policy_options import SDE_KEYS
from tf2rl_offpolicy.replay._steps import EPISODE_ENDS, Steps
from tf2rl_offpolicy.replay._storage import ONGOING
from tf2rl_offpolicy.state._tree import State


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplorationSettings(ScheduleSettings):
    """gSDE is for Gaussian policies alone, but every model of Stable-Baselines3 takes its settings."""

    use_sde: bool = setting(
        False, flag, "Explore with gSDE: smooth, state-dependent noise. For SAC, TQC and CrossQ.", fixed=True
    )
    sde_sample_freq: int = setting(
        -1, integer(-1), "Redraw gSDE's noise every n steps, besides each rollout."
    )
    use_sde_at_warmup: bool = setting(False, flag, "Warm up with gSDE instead of uniform actions.")
    sde_support: bool = setting(False, flag, "False refuses `use_sde`.", fixed=True)
    start_from: str | None = setting(
        None,
        optional(path),
        "A [saved policy](offline.md#going-on-in-an-env) whose weights to begin with.",
        fixed=True,
    )

    @property
    def random_steps(self) -> int:
        """The steps of uniform actions that a run begins with. A policy that has been trained plays them itself."""
        return 0 if self.start_from else self.learning_starts

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        names = () if values["use_sde"] else ("sde_sample_freq", "use_sde_at_warmup", *SDE_KEYS)
        return super().idle(values) | dict.fromkeys(names, "use_sde")


class Query(NamedTuple):
    """What an explorer wants to know from the networks: the arguments of ``Algorithm.act``."""

    inputs: Leaves  # Each [envs, ...].
    noise: Array | None  # Of the shape `Algorithm.act_noise_shape(envs)`.


class Explorer(abc.ABC):
    """Chooses actions in two halves, ``ask`` and ``choose``, so that the learner can answer along with its updates."""

    def __init__(
        self, settings: ExplorationSettings, policy: Policy, clock: Clock, rng: np.random.Generator
    ) -> None:
        self.settings, self.policy, self.clock, self.rng = settings, policy, clock, rng
        self.guide: Guide | None = None
        # During a trial: a function from raw observations and exploring actions to the actions to take.
        self.override: Callable[[Leaves, Array], Array] | None = None
        self.recent: RecentSteps | None = None  # For a policy with history.
        self.cut_short: list[int] = []  # The envs whose episodes are to end with the next step.
        self._raw: Leaves = ()
        self._inputs: Leaves = ()

    def ask(self, raw: Leaves, normalized: Leaves) -> Query | None:
        """The question to the networks for these observations, or None if the actions do not depend on them.

        ``normalized`` are the observations after the env's normaliser, if it has one.
        """
        inputs = self.recent.normalize(self.recent.windows(raw)) if self.recent else normalized
        if self.guide:
            inputs = self.guide.aim(raw)
        elif self.policy.scaling:
            inputs = self.policy.scaling.observations(inputs)
        self._raw, self._inputs = raw, inputs
        return self._query(inputs)

    def choose(self, output: Array | None) -> Array:
        """The action of each env, in model units. ``output`` is the networks' answer to the latest ``ask``."""
        actions = self._actions(self._inputs, output)
        if self.guide:
            actions = self.guide.vary(self._inputs, actions)
        return self.override(self._raw, actions) if self.override else actions

    @abc.abstractmethod
    def _query(self, inputs: Leaves) -> Query | None: ...

    @abc.abstractmethod
    def _actions(self, inputs: Leaves, output: Array | None) -> Array: ...

    def any_action(self, inputs: Leaves) -> Array:
        """A uniform legal action for each env."""
        actions, mask, envs = self.policy.actions, self.policy.mask, len(inputs[0])
        if not mask:
            return actions.uniform(self.rng, envs)
        boxes = self.rng.uniform(-1, 1, (envs, actions.box_size))
        return actions.with_choices(boxes, mask.choices.pick_array(mask.legal_array(inputs), self.rng))

    def begin_episodes(self, lanes: int) -> None:
        """All envs have been reset, whether or not their episodes were over."""
        self.cut_short = []
        if self.recent:
            self.recent.forget()
        if self.guide:
            self.guide.begin_episodes()
        for lane in range(lanes):
            self.begin_episode(lane)

    def begin_episode(self, lane: int) -> None:
        """One env begins anew."""

    def follow(self, steps: Steps, ends_episodes: bool) -> None:
        """Take note of a step that has been stored and counted."""
        if self.cut_short:
            self.cut_short = []
        if self.recent:
            self.recent.add(
                steps.observation, steps.action, steps.next_observation, np.equal(steps.ending, ONGOING)
            )
        if ends_episodes:
            for lane, ending in enumerate(steps.ending, steps.first_lane):
                if ending in EPISODE_ENDS:
                    self.begin_episode(lane)
        if self.guide:
            self.guide.follow(steps)

    def gauges(self) -> dict[str, float]:
        """Values for the log, by tag."""
        return {}

    def parameter_noise(self) -> State | None:
        """What an ``ActWrapper`` needs to explore by parameter noise, if this explorer does."""
        return None

    def get_state(self) -> State:
        """The state of the noise. A loaded model may have another kind of explorer, so any key may be missing."""
        return {}

    def set_state(self, state: State) -> None: ...
