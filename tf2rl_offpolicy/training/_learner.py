"""The learning side of a run, with no env: act, observe, and update when updates fall due.

Updates are not run when they fall due but with the next action, in the same compiled call. That is the usual
act, store, train cycle cut at another point: every action still comes from the newest weights.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Actions, Array, Leaves, Observations, Space, require_finite
from tf2rl_offpolicy.algorithms._base import Algorithm, Clock, Forward
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.envs._make import time_limit_of
from tf2rl_offpolicy.envs._normalize import Normalizer, wrapper_normalizer
from tf2rl_offpolicy.networks._calls import resolve_device
from tf2rl_offpolicy.networks._layers import building
from tf2rl_offpolicy.replay import HerReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.replay._goal_rules import goal_leaves
from tf2rl_offpolicy.replay._observations import Stacking
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED, TRUNCATED
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._episodes import Episodes
from tf2rl_offpolicy.training._experience import Experience
from tf2rl_offpolicy.training._guide import Guide
from tf2rl_offpolicy.training._logger import Logger
from tf2rl_offpolicy.training._scale_tracker import ScaleTracker
from tf2rl_offpolicy.training._updater import Updater, require_transitions

_OWN_LOOP_HORIZON = 100_000
_FEW_STEPS = 32  # After these, it is known whether episodes are so short that replay needs far more memory.


class Learner:
    def __init__(
        self,
        algorithm_class: type[Algorithm[Any]],
        config: Config,
        observation_space: Space,
        action_space: Space,
    ) -> None:
        self.streams = Streams(config.seed)
        self.actions = Actions(action_space)
        device = resolve_device(config.device)
        with (
            tf.device(device),
            building(int(self.streams.fresh("weights").integers(2**63)), config.precision),
        ):
            self.algorithm = algorithm_class.for_actions(self.actions)(
                config, observation_space, self.actions, self.streams, device
            )
        self.scaling = self.algorithm.policy.scaling = self.algorithm.new_scaling()
        self.scale_tracker = ScaleTracker(self.algorithm, self.scaling) if self.scaling else None
        self.clock = Clock(horizon=config.schedule_timesteps or _OWN_LOOP_HORIZON)
        self.episodes = Episodes(config.stats_window_size)
        self.updater = Updater(self.algorithm, self.clock)
        self.normalizer: Normalizer | None = None
        self.observations = Observations(observation_space)  # Raw ones, as replay holds them.
        self.stacking: Stacking = {}
        self.envs = 1
        self.cut_short: list[int] = []  # Envs whose episodes are to end with the next step.
        self.guide: Guide | None = None
        # During a trial: a function from raw observations and exploring actions to the actions to take.
        self.override: Callable[[Leaves, Array], Array] | None = None
        # By env: the goal that the guide has set in place of the env's own.
        self.pursued: dict[int, Array] = {}
        # Each adds to the standard log, and is told the step at which that was last written.
        self.reports: list[Callable[[Logger, int], None]] = []
        self._env: Any = None
        self.prefilled: list[int] = []  # A checksum of each log that this process has put into replay.
        self.owed = 0  # Updates that are due.
        # The statistics of a `NormalizeObservation` among the env's wrappers, as they last were.
        self.wrapper_normalizer: Normalizer | None = None
        self.largest_reward = 0.0  # By size, of those that this process has observed.
        self._experience: Experience | None = None
        self._leaves: Leaves = ()
        self._cadence = config.cadence
        self.restart()

    @property
    def config(self) -> Any:
        return self.algorithm.config

    def reconfigure(self, changes: Mapping[str, Any]) -> None:
        self.algorithm.config = config = dataclasses.replace(self.config, **changes)
        self.updater.reconfigure(retrace=not changes.keys() <= config.host_settings)
        self._cadence = config.cadence
        self.clock.horizon = config.schedule_timesteps or self.clock.horizon

    def attach(
        self, normalizer: Normalizer | None, stacking: Stacking, space: Space, env: Any = None
    ) -> None:
        """Say what kind of observations will come. ``space`` is that of the raw ones, from ``env``."""
        if space != self.observations.space:
            if self._experience is not None and len(self._experience):
                raise UsageError(
                    f"The env's raw observations are {space}, but replay holds {self.observations.space}."
                )
            self._experience = None
        self.normalizer, self.stacking, self.observations = normalizer, stacking, Observations(space)
        self._env = env
        if self._experience is not None:
            self._experience.buffer.use_env(env)
        if normalizer and (mask := self.algorithm.policy.mask):
            normalizer.keep_raw(mask.index)
        if normalizer and self.config.hindsight:
            achieved, desired = goal_leaves(self.observations)
            normalizer.pooled_leaves = {desired: achieved}
        if normalizer and self.scaling:  # What the env scales is not scaled again.
            for i in self.scaling.features.keys() & normalizer.scales().keys():
                self.scaling.features[i].leave_raw()
            if normalizer.norm_reward:
                self.scaling.values.leave_raw()

    def keep_wrapper_statistics(self, description: State) -> None:
        """They change in place, so that an ``ActWrapper`` which has them follows training."""
        if self.wrapper_normalizer:
            self.wrapper_normalizer.take_statistics(description)
        else:
            self.wrapper_normalizer = Normalizer.from_description(description)

    def follow_wrapper_statistics(self) -> None:
        """Copy them from the env, unless that has none or has been closed."""
        if found := wrapper_normalizer(self._env):
            self.keep_wrapper_statistics(found.describe())

    @property
    def experience(self) -> Experience:
        """Made on first use, so that a model loaded only to act has no buffer."""
        if self._experience is None:
            self.use_buffer(self.new_buffer())
        assert self._experience is not None
        return self._experience

    def new_buffer(self, size: int | None = None) -> ReplayBuffer:
        config = self.config
        options = {"alpha": config.prioritized_replay_alpha} if config.prioritized else {}
        options.update(
            config.buffer_arguments,
            observation_space=self.observations.space,
            action_space=self.actions.space,
        )
        return config.buffer_class(size or config.buffer_size, **options)

    def use_buffer(self, buffer: ReplayBuffer, wrap: Callable[[ReplayBuffer], Any] | None = None) -> None:
        if (buffer.observation_space, buffer.action_space) != (self.observations.space, self.actions.space):
            raise UsageError(
                "The replay buffer must be made with the model's observation_space and action_space."
            )
        if hasattr(buffer, "update_priorities") != self.config.prioritized:
            raise UsageError(
                f"A {type(buffer).__name__} does not go with prioritized_replay={self.config.prioritized}."
            )
        buffer.use_env(self._env)
        if isinstance(buffer, HerReplayBuffer):
            buffer.pursued = self.pursued
        buffer.connect(self.streams["replay"], self.stacking, time_limit_of(self._env))
        if self.scale_tracker and self._experience is not None and buffer is not self._experience.buffer:
            self.scale_tracker.restart()
        self._experience = Experience(buffer, wrap(buffer) if wrap else buffer, self.observations)

    def restart(self) -> None:
        """Count from step 0 again. Weights and replay stay."""
        clock = self.clock
        clock.steps = clock.episodes = clock.rollout_steps = clock.rollout_episodes = self.owed = 0
        clock.rollout_ticks = -self.algorithm.step_offset % self._cadence[0]
        self.episodes.recent.clear()
        self.episodes.successes.clear()

    def begin_episodes(self, envs: int) -> None:
        """All envs have been reset, whether or not their episodes were over."""
        self.envs = envs
        self.episodes.open(envs)
        self.experience.buffer.cut_episodes()
        self.cut_short = []
        if self.guide:
            self.guide.begin_episodes()
        for lane in range(envs):
            self.algorithm.start_episode(lane)

    def act(self, leaves: Leaves, raw: Leaves) -> Array:
        """Run the updates that are due, and choose exploring actions in model units. ``leaves`` are normalised."""
        actions = self._choose(leaves, raw, self._forward)
        self.settle()
        return self.override(raw, actions) if self.override else actions

    def explore(self, leaves: Leaves, raw: Leaves) -> Array:
        """Like ``act``, but the updates that are due stay due."""
        return self._choose(leaves, raw, lambda noise: self.updater.act(self._leaves, noise))

    def _choose(self, leaves: Leaves, raw: Leaves, forward: Forward) -> Array:
        guide = self.guide
        self._leaves = leaves = guide.aim(raw) if guide else self.scaled(leaves)
        actions = self.algorithm.explore(leaves, self.clock, forward)
        return guide.vary(leaves, actions) if guide else actions

    def scaled(self, leaves: Leaves) -> Leaves:
        """Observations as the networks get them, from those that the env's normaliser, if any, has seen to."""
        return self.scaling.observations(leaves) if self.scaling else leaves

    def network_inputs(self, raw: Leaves) -> Leaves:
        """The same from raw observations."""
        return self.scaled(self.normalizer.normalize_leaves(raw) if self.normalizer else raw)

    def _forward(self, noise: Array | None) -> Array:
        if not self.owed:
            return self.updater.act(self._leaves, noise)
        owed, self.owed = self.owed, 0
        return self.updater.run(owed, self.experience, self.normalizer, self.envs, self._leaves, noise)

    def settle(self) -> None:
        """Run the updates that are due."""
        if self.owed:
            owed, self.owed = self.owed, 0
            self.train(owed)
        self.algorithm.after_updates()

    def train(self, count: int) -> None:
        require_transitions(self.experience)
        if self.scale_tracker:
            self.scale_tracker.follow(self.experience)
        self.updater.run(count, self.experience, self.normalizer, self.envs)

    def observe(
        self,
        first: Leaves,
        actions: Array,
        rewards: Array,
        second: Leaves,
        finals: Mapping[int, Leaves],
        infos: Sequence[dict[str, Any]],
        filler: Array | None = None,
        first_lane: int = 0,
    ) -> bool:
        """Store one step of every env, all of it or none. Returns whether that completes a rollout.

        Observations are raw. ``finals`` has the last observation of each env whose episode has ended. Env i
        writes to the lane ``first_lane + i``.
        """
        earned = rewards.tolist()
        if not math.isfinite(sum(earned)):
            require_finite(rewards, "reward")
        self.observations.require_finite(second)
        for final in finals.values():
            self.observations.require_finite(tuple([part[None] for part in final]))

        experience, episodes, steps = self.experience, self.episodes, 0
        self.largest_reward = max(self.largest_reward, *map(abs, earned))
        if self.cut_short:
            self.cut_short = []
        if episodes.just_ended:
            episodes.just_ended, episodes.ended_in = [], []
        for i, reward in enumerate(earned):
            if filler is not None and filler[i]:
                continue
            steps, lane = steps + 1, first_lane + i
            episodes.returns[lane] += reward
            episodes.lengths[lane] += 1
            before, info = tuple([part[i] for part in first]), infos[i]
            if i in finals:
                ending = TRUNCATED if info.get("TimeLimit.truncated") else TERMINATED
                experience.store(lane, before, actions[i], reward, finals[i], ending, info)
                episodes.end(lane, info)
                self.algorithm.start_episode(lane)
            else:
                experience.store(
                    lane, before, actions[i], reward, tuple([part[i] for part in second]), ONGOING, info
                )
        if self.guide:
            self.guide.follow(first, second, finals, infos, filler)
        return bool(steps) and self._advance(steps, len(finals))

    def _advance(self, steps: int, episodes: int) -> bool:
        clock, config, (every, unit) = self.clock, self.algorithm.config, self._cadence
        clock.steps += steps
        clock.episodes += episodes
        if episodes and _FEW_STEPS <= clock.steps <= 4 * _FEW_STEPS:
            self.experience.buffer.require_room(clock.steps / clock.episodes)
        clock.rollout_ticks += 1
        clock.rollout_steps += steps
        clock.rollout_episodes += episodes
        self.algorithm.after_step(steps, clock)
        if (clock.rollout_ticks if unit == "step" else clock.rollout_episodes) < every:
            return False
        if self.scale_tracker:
            self.scale_tracker.follow(self.experience)
        updates = config.gradient_steps if config.gradient_steps >= 0 else clock.rollout_steps
        if clock.steps - self.algorithm.step_offset > config.learning_starts and len(self.experience):
            self.owed += updates
        if self.guide:
            self.guide.optimize(updates)
        clock.rollout_ticks = clock.rollout_steps = clock.rollout_episodes = 0
        return True

    def metrics(self) -> dict[str, float]:
        """The means of the latest updates. Values and TD errors are in the env's units, and losses are not."""
        metrics = self.updater.metrics()
        if self.scaling:
            for name in metrics.keys() & {"q_mean", "q_target_mean"}:
                metrics[name] = self.scaling.values.to_env(metrics[name])
            for name in metrics.keys() & {"q_std", "td_error"}:
                metrics[name] *= self.scaling.values.unit
        return metrics

    def in_reward_units(self, values: Any) -> Any:
        """Values that the networks gave, in the units of the env's own rewards."""
        values = values / getattr(self.config, "reward_scale", 1.0)
        values = self.scaling.values.to_env(values) if self.scaling else values
        return self.normalizer.unnormalize_reward(values) if self.normalizer else values

    def at_step(self, error: NonFiniteError) -> NonFiniteError:
        return NonFiniteError(f"At step {self.clock.steps + 1}, {error}. Nothing of that step was stored.")

    def get_state(self) -> State:
        """Everything but replay and the normaliser."""
        self.follow_wrapper_statistics()
        return {
            "clock": dataclasses.asdict(self.clock),
            "owed": self.owed,
            "streams": self.streams.get_state(),
            "algorithm": self.algorithm.get_state(),
            "episodes": self.episodes.get_state(),
            "updater": self.updater.get_state(),
            "guide": self.guide and self.guide.get_state(),
            "cut_short": list(self.cut_short),
            "wrapper_normalizer": self.wrapper_normalizer and self.wrapper_normalizer.describe(),
            "scale_tracker": self.scale_tracker and self.scale_tracker.get_state(),
        }

    def set_state(self, state: State) -> None:
        self.algorithm.set_state(state["algorithm"])
        for field in dataclasses.fields(Clock):
            setattr(self.clock, field.name, int(state["clock"][field.name]))
        self.owed = int(state["owed"])
        self.streams.set_state(state["streams"])
        self.episodes.set_state(state["episodes"])
        self.updater.set_state(state["updater"])
        self.cut_short = list(state["cut_short"])
        if state["wrapper_normalizer"]:
            self.keep_wrapper_statistics(state["wrapper_normalizer"])
        if self.scale_tracker and state["scale_tracker"]:
            self.scale_tracker.set_state(state["scale_tracker"])
        if self.guide and state["guide"]:
            self.guide.set_state(state["guide"])
