"""The runner, with its steps taken from the actors' chunks instead of from the model's env.

One step is one step of one actor's vector env, which is as wide as the model's. So updates fall due, and hooks
run, just as they do without actors. Each env of each actor has a replay lane of its own.
"""

from __future__ import annotations

import contextlib
import math
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.distributed._actor import acting_variables
from tf2rl_offpolicy.distributed._actors import Actors
from tf2rl_offpolicy.distributed._cluster import connect
from tf2rl_offpolicy.distributed._host import Chunk, Request
from tf2rl_offpolicy.distributed._pool import Pool
from tf2rl_offpolicy.distributed._recipe import Recipe, acting_settings, packed
from tf2rl_offpolicy.envs import Monitor, VecEnv, VecMonitor
from tf2rl_offpolicy.envs._base import layers
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._learner import Learner
from tf2rl_offpolicy.training._logger import Logger
from tf2rl_offpolicy.training._runner import Runner

_NAP = 0.001  # Seconds between polls, while no chunk is there.
_LOOK_SECONDS = 0.1  # Between two looks at the model's env, each of which takes about a millisecond.
_SILENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}  # Or each actor would print a banner.


class RemoteRunner(Runner):
    """For one run. The model's env is never stepped; it keeps the statistics and the monitor's log."""

    def __init__(
        self, learner: Learner, env: VecEnv, source: Any, actors: Actors, logger: Callable[[], Logger]
    ) -> None:
        if learner.guide:
            raise UsageError(
                "goal_curiosity sets goals in the model's own env, so it cannot go with actors. Leave one out."
            )
        super().__init__(learner, env)
        if self._normalizer and self._normalizer.raw_observations.space != learner.observations.space:
            raise UsageError("With actors, VecNormalize must be the outermost wrapper.")
        self._actors, self._logger = actors, logger
        if env.wrapper_statistics():
            raise UsageError(
                "Each actor's NormalizeObservation would have statistics of its own, which the policy never gets. "
                "Put VecNormalize around the model's env instead, or pass scale_observations=True."
            )
        recipe = Recipe.of(learner, env, source, actors)
        self._recipe = packed("The env or a setting", recipe)
        env.start_recording()
        if actors.env is None:
            recipe.require_like(env)
        self._variables = acting_variables(learner.algorithm)
        shared = [each for each in layers(env) if isinstance(each, VecMonitor)]
        members = getattr(env.unwrapped, "envs", [None] * env.num_envs)
        self._monitors: list[list[Any]] = [
            [*shared, *(m for m in chain(each) if isinstance(m, Monitor))] for each in members
        ]
        self._returns = np.zeros((actors.count, env.num_envs))  # Discounted, for the normaliser.
        self._starts = 0
        self._checkpointer: Hook | None = None
        self._waited = 0.0
        learner.episodes.monitored = True

    def reset(self) -> None:
        """Nothing that happens to the model's env breaks off an actor's episode."""

    def run(self, total: int, hooks: Sequence[Hook], checkpointer: Hook | None = None) -> None:
        learner, count = self.learner, self._actors.count
        learner.begin_episodes(count * self.env.num_envs)
        learner.envs = self.env.num_envs
        with contextlib.ExitStack() as stack:
            stack.callback(learner.begin_episodes, self.env.num_envs)
            if learner.clock.steps < total:
                client = stack.enter_context(connect(self._actors.scheduler, count, _SILENT))
                self._pool = stack.enter_context(
                    contextlib.closing(Pool(client, count, self._request, self._cut, self._actors.timeout))
                )
                # Before the hooks start: they do not count the wait as training, nor begin a run that fails.
                self._take_up(*self._next_chunk())
            self._checkpointer, self._waited, self._began = checkpointer, 0.0, time.perf_counter()
            self.env.take_settings()
            self._env_state, self._looked_at = set(self.env.state_names()), -math.inf
            super().run(total, hooks, checkpointer)

    def _request(self, index: int, new: bool) -> Request:
        learner, clock, start = self.learner, self.learner.clock, None
        if new:  # With a seed that neither an earlier actor nor an earlier run has had.
            self._starts += 1
            moment = f"actor {self._starts} {learner.experience.buffer.pos} {clock.updates}"
            seed = learner.streams.fresh(moment, clock.steps).integers(2**31)
            start = (__version__, self._recipe, int(seed))
        return Request(
            start,
            [variable.numpy() for variable in self._variables],
            self._normalizer.describe() if self._normalizer else None,
            learner.scaling.get_parameters() if learner.scaling else None,
            packed("A setting", self._actors._exploration(index, acting_settings(learner.config))),
            *(clock.steps, clock.horizon, clock.updates),
        )

    def _cut(self, index: int) -> None:
        """The actor is gone, and its open episodes with it."""
        width = self.env.num_envs
        self._returns[index] = 0
        for lane in range(index * width, (index + 1) * width):
            self.learner.experience.buffer.cut_episodes(lane)

    def _next_chunk(self) -> tuple[int, Chunk]:
        while not (arrived := self._pool.poll()):
            started = time.perf_counter()
            time.sleep(_NAP)
            self._waited += time.perf_counter() - started
            if self._checkpointer:
                self._checkpointer.on_wait(self)
        return arrived

    def _take_up(self, index: int, chunk: Chunk) -> None:
        self._index, self._chunk, self._infos, self._at = index, chunk, pickle.loads(chunk.infos), 0

    def _refuse_env_changes(self) -> None:
        """The model's env is never stepped, so whatever changes in it is the user's doing."""
        self._looked_at = time.perf_counter()
        if changed := sorted(set(self.env.state_names()) - self._env_state):
            raise UsageError(
                f"{changed[0]} was changed in the model's env, but each actor plays an env of its own. End the run, "
                "and go on with Actors(n, env=function), where the function makes the changed env."
            )

    def _note(self) -> None:
        """Log the present chunk, in the middle of it."""
        logger, chunk = self._logger(), self._chunk
        logger.record("actors/playing", self._pool.playing)
        logger.record("actors/learner_idle", self._waited / (time.perf_counter() - self._began))
        logger.record_mean("actors/policy_lag", self.learner.clock.updates - chunk.updates)
        for tag, value in {"fps": chunk.rewards.size / chunk.seconds, **chunk.gauges}.items():
            logger.record_mean(f"actor_{tag.rpartition('/')[2]}/{self._index}", value, ("stdout", "log"))

    def _step(self) -> bool:
        learner = self.learner
        self.savable, self.steps_before = False, learner.clock.steps
        learner.settle()
        if self._at == len(self._chunk.rewards):
            self.savable = True
            if time.perf_counter() - self._looked_at > _LOOK_SECONDS:
                self._refuse_env_changes()
            self._take_up(*self._next_chunk())
            self.savable = False
        chunk, at, codec = self._chunk, self._at, learner.observations
        first = tuple([part[at] for part in chunk.observations])
        raw = tuple([part[at + 1] for part in chunk.observations])
        self.actions, rewards, self.dones = chunk.actions[at], chunk.rewards[at], chunk.dones[at]
        self.env_actions = learner.actions.to_env(self.actions)
        self.infos, filler = self._infos[at], chunk.fillers[at]
        self.observation, self.rewards = codec.join(raw), rewards
        try:
            if normalizer := self._normalizer:
                normalizer.returns = self._returns[self._index]
                self.observation, self.rewards, *_ = normalizer.take_step(
                    self.observation, rewards, self.dones, self.infos, filler
                )
                self._returns[self._index] = normalizer.returns
            finals = {lane: self._final(lane) for lane, done in enumerate(self.dones.tolist()) if done}
            complete = learner.observe(
                first, self.actions, rewards, raw, finals, self.infos, filler, self._index * len(rewards)
            )
        except NonFiniteError as error:
            raise learner.at_step(error) from None
        for lane in finals:
            if episode := self.infos[lane].get("episode"):
                for monitor in self._monitors[lane]:
                    monitor.log_episode(episode["r"], episode["l"], {**self.infos[lane], **episode})
        if at == len(chunk.rewards) // 2:
            self._note()
        self._at, self.savable = at + 1, True
        return complete

    def start_recording(self) -> list[str]:
        self.env.start_recording()
        return []

    def get_state(self) -> State:
        return {
            "observation": [],
            "raw": [],
            "pending": None,
            "in_rollout": self._in_rollout,
            "env": self.env.snapshot_envs(),
            "problems": ["remote actors played its episodes"],
        }

    def set_state(self, state: State) -> list[str]:
        """Actors always start new episodes, which is no cause for a warning."""
        self.env.restore_envs(state["env"])
        self._in_rollout = state["in_rollout"]
        return []
