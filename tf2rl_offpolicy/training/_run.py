"""A run: a source of steps, an explorer, replay, a schedule and a learner. ``Run.step`` shows how they work together.

A run needs no env. Without a source, it takes steps through ``observe``, and learns through ``update``.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._clock import Schedule
from tf2rl_offpolicy._errors import NonFiniteError
from tf2rl_offpolicy._spaces import Array, Leaves, Observations, Space
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.envs._attributes import reports_state
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.exploration._recent import RecentSteps
from tf2rl_offpolicy.logs._logger import Logger
from tf2rl_offpolicy.networks._calls import resolve_device
from tf2rl_offpolicy.networks._layers import building
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.replay._goal_rules import goal_leaves
from tf2rl_offpolicy.replay._history import History
from tf2rl_offpolicy.replay._steps import NO_STEP, Steps
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._episodes import Episodes
from tf2rl_offpolicy.training._kept_log import KeptLog
from tf2rl_offpolicy.training._learner import Learner
from tf2rl_offpolicy.training._replay import Replay, Wrap
from tf2rl_offpolicy.training._scale_tracker import ScaleTracker
from tf2rl_offpolicy.training._source import NoSource, Source

_FEW_STEPS = 32  # After these, it is known whether episodes are so short that replay needs far more memory.

Values = TypeVar("Values", float, Array)


class Run:
    def __init__(
        self, algorithm_class: type[Algorithm], config: Config, observation_space: Space, action_space: Space
    ) -> None:
        self.streams, self.actions = Streams(config.seed), Actions(action_space)
        device, seed = resolve_device(config.device), int(self.streams.fresh("weights").integers(2**63))
        with tf.device(device), building(seed, config.precision):
            variant = algorithm_class.variant(config, self.actions)
            self.algorithm = algorithm = variant(
                config, observation_space, self.actions, self.streams, device
            )
            self.schedule = Schedule(config, algorithm.rollout_delay)
            self.clock = self.schedule.clock
            self.explorer = algorithm.new_explorer(self.clock)
        self.scaling = algorithm.policy.scaling = algorithm.new_scaling()
        self.scale_tracker = ScaleTracker(algorithm, self.scaling) if self.scaling else None
        history = History(config.history, self.actions) if config.history > 1 else None
        self.explorer.recent = history and RecentSteps(history, self.normalized)
        self.replay = Replay(
            config, Observations(observation_space), self.actions, self.streams, self.clock, history
        )
        self.learner = Learner(algorithm, self.replay, self.schedule)
        self.source: Source = NoSource()
        self.episodes = Episodes(config.stats_window_size)
        # Each adds to the standard log, and is told the step at which that was last written.
        self.reports: list[Callable[[Logger, int], None]] = []
        self._wrapper_normalizer: Normalizer | None = None

        # The state of the loop that steps the run, for hooks.
        self.total = 0  # The step at which the loop ends.
        self.is_running = self.is_stopped = False
        self.is_between_steps = True
        self.is_in_rollout = False  # Whether the hooks have heard of this rollout's start.
        self.steps_before = 0  # The step count before the latest step.
        self.latest: Steps | None = None

    def step(self) -> bool:
        """One step of every env, after the updates that are due. Returns whether the step ends a rollout.

        Updates run with the next action and not when they fall due, so that both are one compiled call. That is
        the usual act, store, train cycle cut at another point: every action still comes from the newest weights.
        """
        source, explorer, learner, schedule = self.source, self.explorer, self.learner, self.schedule
        self.is_between_steps, self.steps_before, self.latest = False, self.clock.steps, None

        if source.takes_actions:
            query = explorer.ask(source.raw, source.normalized)
            output = learner.update(schedule.take_due(), then_act=query)
            action = explorer.choose(output)
        else:
            learner.update(schedule.take_due())
            action = None
        self.latest = steps = source.step(action, explorer.cut_short)
        self.replay.add(steps)
        ends_rollout = self._count(steps, source.is_monitored)

        self.is_between_steps = True
        return ends_rollout

    def step_offline(self) -> bool:
        """One update from the log alone. The clock counts it as a step, and as a whole rollout."""
        self.is_between_steps, self.steps_before, self.latest = False, self.clock.steps, None
        self.learner.update(1)
        self.schedule.set_steps(self.steps_before + 1)
        self.algorithm.count_steps(1)
        self.is_between_steps = True
        return True

    def _count(self, steps: Steps, is_monitored: bool) -> bool:
        """Count a step that replay has. If it ends a rollout, a burst of updates falls due."""
        clock, transitions = self.clock, len(steps.ending) - steps.ending.count(NO_STEP)
        episodes = self.episodes.add(steps, is_monitored)
        ends_rollout = transitions > 0 and self.schedule.count(transitions, episodes)
        self.explorer.follow(steps, episodes > 0)
        self.algorithm.count_steps(transitions)
        if episodes and _FEW_STEPS <= clock.steps <= 4 * _FEW_STEPS:
            self.replay.buffer.require_room(clock.steps / clock.episodes)
        if ends_rollout:
            if self.scale_tracker:
                self.scale_tracker.follow(self.replay)
            burst = self.schedule.end_rollout(can_learn=self.replay.has_kept_any())
            if self.explorer.guide:
                self.explorer.guide.optimize(burst)
        return ends_rollout

    # The parts of a step, each by itself, for a loop that someone else owns.

    def explore(self, raw: Leaves) -> Array:
        """Exploring actions in model units. The updates that are due stay due."""
        query = self.explorer.ask(raw, self.normalized(raw))
        return self.explorer.choose(query and self.learner.act(query))

    def observe(self, steps: Steps, is_monitored: bool = False) -> None:
        self.replay.add(steps)
        self._count(steps, is_monitored)

    def update(self, count: int | None = None) -> None:
        """Run ``count`` updates now, or else those that are due."""
        if count is None:
            due = self.schedule.take_due()
            count = due if due and self.replay.can_draw() else 0
        if count:
            self.replay.require_transitions()
            if self.scale_tracker:
                self.scale_tracker.follow(self.replay)
        self.learner.update(count)

    # Changing the run.

    @property
    def config(self) -> Config:
        return self.algorithm.config

    def reconfigure(self, changes: Mapping[str, Any]) -> None:
        config = dataclasses.replace(self.config, **changes)
        self.algorithm.config = self.explorer.settings = self.replay.settings = config
        self.schedule.reconfigure(config)
        self.learner.reconfigure(retrace=not changes.keys() <= config.names_of("host"))

    def expect(
        self, observations: Observations, normalizer: Normalizer | None, env: VecEnv | None = None
    ) -> None:
        """Say what raw observations will come, which normaliser they pass through, and from which env."""
        self.replay.expect(observations, normalizer, env)
        if not normalizer:
            return
        if mask := self.algorithm.policy.mask:
            normalizer.keep_raw(mask.index)
        if self.config.hindsight:
            achieved, desired = goal_leaves(observations)
            normalizer.pooled_leaves = {desired: achieved}
        if self.scaling:  # What the normaliser scales is not scaled again.
            for i in self.scaling.features.keys() & normalizer.scales().keys():
                self.scaling.features[i].leave_raw()
            if normalizer.norm_reward:
                self.scaling.values.leave_raw()

    def use_buffer(self, buffer: ReplayBuffer, wrap: Wrap | None = None) -> None:
        is_another = self.replay.has_buffer and buffer is not self.replay.buffer
        self.replay.use(buffer, wrap)
        if self.scale_tracker and is_another:
            self.scale_tracker.restart()

    def keep_log(self, log: KeptLog) -> None:
        """Learn from ``log`` too. Statistics that are still to be measured start from it."""
        self.replay.log, transitions = log, log.transitions
        self.replay.largest_reward = max(self.replay.largest_reward, float(abs(transitions.reward).max()))
        if self.normalizer:
            self.normalizer.start_observations(transitions.observation)
            self.normalizer.start_returns(transitions.reward, transitions.terminated | transitions.truncated)
        if self.scale_tracker:
            self.scale_tracker.add_log(log)

    def stop(self) -> None:
        """For hooks: end the loop after this step."""
        self.is_stopped = True

    def restart(self) -> None:
        """Count from step 0 again. Weights and replay stay."""
        self.schedule.restart()
        self.episodes.recent.clear()
        self.episodes.successes.clear()

    def reset_source(self, seed: int | None = None) -> None:
        if self.source.reset(seed):
            self.begin_episodes(self.source.envs)

    def begin_episodes(self, envs: int, lanes: int | None = None) -> None:
        """All envs have been reset. Each step will be of ``envs`` of them, and there are ``lanes`` in all."""
        self.learner.envs = envs
        self.episodes.open(lanes or envs)
        self.replay.cut_episodes()
        self.explorer.begin_episodes(lanes or envs)

    # Units.

    @property
    def observations(self) -> Observations:
        """The raw observations, as replay holds them."""
        return self.replay.observations

    @property
    def normalizer(self) -> Normalizer | None:
        return self.replay.normalizer

    @property
    def wrapper_normalizer(self) -> Normalizer | None:
        """The statistics of a ``NormalizeObservation`` around the envs, or their last ones if the envs are gone."""
        self.follow_wrapper_statistics()
        return self._wrapper_normalizer

    def follow_wrapper_statistics(self, description: State | None = None) -> None:
        """Take these statistics, or the source's. They change in place, so an ``ActWrapper`` follows training."""
        description = description or self.source.wrapper_statistics()
        if description and self._wrapper_normalizer:
            self._wrapper_normalizer.take_statistics(description)
        elif description:
            self._wrapper_normalizer = Normalizer.from_description(description)

    def normalized(self, raw: Leaves) -> Leaves:
        return self.normalizer.normalize_leaves(raw) if self.normalizer else raw

    def scaled(self, normalized: Leaves) -> Leaves:
        """The networks' inputs, from observations that have passed the env's normaliser, if it has one."""
        return self.scaling.observations(normalized) if self.scaling else normalized

    def network_inputs(self, raw: Leaves) -> Leaves:
        return self.scaled(self.normalized(raw))

    def in_reward_units(self, values: Values) -> Values:
        """Values that the networks gave, in the units of the env's own rewards."""
        converted: Any = values / getattr(self.config, "reward_scale", 1.0)
        if self.scaling:
            converted = self.scaling.values.to_env(converted)
        if self.normalizer:
            converted = self.normalizer.unnormalize_reward(converted)
        return converted

    def metrics(self) -> dict[str, float]:
        """The means of the latest updates. Values and TD errors are in the env's units, and losses are not."""
        metrics = self.learner.metrics()
        if self.scaling:
            for name in metrics.keys() & {"q_mean", "q_target_mean"}:
                metrics[name] = self.scaling.values.to_env(metrics[name])
            for name in metrics.keys() & {"q_std", "td_error"}:
                metrics[name] *= self.scaling.values.unit
        return metrics

    # State.

    def get_state(self) -> State:
        """What a model's file holds: everything but replay, the normaliser and the source."""
        guide, held, wrapper_normalizer = (
            self.explorer.guide,
            self.replay.whole_episodes,
            self.wrapper_normalizer,
        )
        return {
            **self.schedule.get_state(),
            "streams": self.streams.get_state(),
            "algorithm": self.algorithm.get_state(),
            "explorer": self.explorer.get_state(),
            "guide": guide and guide.get_state(),
            "recent_steps": self.explorer.recent and self.explorer.recent.get_state(),
            "cut_short": list(self.explorer.cut_short),
            "episodes": self.episodes.get_state(),
            "metrics": self.learner.metrics(),
            "whole_episodes": held and held.get_state(),
            "wrapper_normalizer": wrapper_normalizer and wrapper_normalizer.describe(),
            "scale_tracker": self.scale_tracker and self.scale_tracker.get_state(),
        }

    def set_state(self, state: State) -> None:
        self.algorithm.set_state(state["algorithm"])
        self.explorer.set_state(state["explorer"])
        self.schedule.set_state(state)
        self.streams.set_state(state["streams"])
        self.episodes.set_state(state["episodes"])
        self.learner.set_metrics(state["metrics"])
        self.explorer.cut_short = list(state["cut_short"])
        if self.explorer.recent:
            self.explorer.recent.set_state(state["recent_steps"])
        if self.replay.whole_episodes:
            self.replay.whole_episodes.set_state(state["whole_episodes"])
        if state["wrapper_normalizer"]:
            self.follow_wrapper_statistics(state["wrapper_normalizer"])
        if self.scale_tracker and state["scale_tracker"]:
            self.scale_tracker.set_state(state["scale_tracker"])
        if self.explorer.guide and state["guide"]:
            self.explorer.guide.set_state(state["guide"])

    def checkpoint(self, with_replay: bool = True) -> State:
        """The whole run, for ``restore``. Weights that are not finite are refused."""
        state, buffer, outermost = self.get_state(), self.replay.buffer, self.replay.outermost
        for name, value in state["algorithm"]["parameters"].items():
            if not np.isfinite(value).all():
                raise NonFiniteError(
                    f"Training diverged by step {self.clock.steps}: {name} is not finite. No checkpoint was replaced."
                )
        has_wrapper_state = outermost is not buffer and reports_state(outermost)
        return {
            "learner": state,
            "replay": buffer.get_state() if with_replay else None,
            "replay_wrapper": outermost.get_state() if has_wrapper_state else None,
            "runner": {**self.source.get_state(), "in_rollout": self.is_in_rollout},
        }

    def restore(self, checkpoint: State) -> None:
        """All of a checkpoint but the source. Its replay is taken out, so that memory does not hold it twice."""
        self.set_state(checkpoint["learner"])
        if replay := checkpoint.pop("replay"):
            self.replay.buffer.set_state(replay)
        else:
            self.replay.buffer.cut_episodes()
            self.schedule.take_due()
        if checkpoint["replay_wrapper"] is not None:
            self.replay.outermost.set_state(checkpoint["replay_wrapper"])

    def restore_source(self, checkpoint: State) -> list[str]:
        """Returns the reasons why the envs are not as they were. If there are any, they have been reset."""
        problems = self.source.set_state(checkpoint["runner"])
        self.is_in_rollout, self.learner.envs = checkpoint["runner"]["in_rollout"], self.source.envs
        if problems:
            self.reset_source(self.streams.fresh_seed("resume", self.clock.steps))
        return problems
