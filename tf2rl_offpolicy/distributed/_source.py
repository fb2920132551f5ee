"""The source of steps that remote actors play, and send in chunks.

One step is one step of one actor's vector env, which is as wide as the model's. So updates fall due, and hooks
run, just as they do without actors. Each env of each actor has a replay lane of its own.
"""

from __future__ import annotations

import contextlib
import math
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.distributed._actors import Actors, settings_of_actor
from tf2rl_offpolicy.distributed._cluster import connect
from tf2rl_offpolicy.distributed._messages import Request
from tf2rl_offpolicy.distributed._pool import Pool
from tf2rl_offpolicy.distributed._recipe import Recipe, acting_settings, packed
from tf2rl_offpolicy.envs import Monitor, VecEnv, VecMonitor
from tf2rl_offpolicy.envs._base import layers
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.logs._logger import Logger
from tf2rl_offpolicy.replay._steps import Steps
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._local_envs import EnvSource
from tf2rl_offpolicy.training._run import Run

_NAP = 0.001  # Seconds between polls, while no chunk is there.
_LOOK_SECONDS = 0.1  # Between two looks at the model's env, each of which takes about a millisecond.
_SILENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}  # Keeps TensorFlow's banner quiet.


class RemoteActors(EnvSource):
    """For one loop. The model's ``env`` is never stepped; it keeps the statistics and the monitor's log.

    ``given_env`` is what the user gave for it.
    """

    def __init__(
        self, run: Run, env: VecEnv, given_env: Any, actors: Actors, logger: Callable[[], Logger]
    ) -> None:
        if run.explorer.guide:
            raise UsageError(
                "goal_curiosity sets goals in the model's own env, so it cannot go with actors. Leave one out."
            )
        super().__init__(env, run.actions, run.clock)
        if self.normalizer and self.normalizer.raw_observations.space != self.observations.space:
            raise UsageError("With actors, VecNormalize must be the outermost wrapper.")
        self._run, self.is_monitored = run, True
        self._actors, self._logger = actors, logger
        if env.wrapper_statistics():
            raise UsageError(
                "Each actor's NormalizeObservation would have statistics of its own, which the policy never gets. "
                "Put VecNormalize around the model's env instead, or pass scale_observations=True."
            )
        recipe = Recipe.of(run, env, given_env, actors)
        self._recipe = packed("The env or a setting", recipe)
        env.start_recording()
        if actors.env is None:
            recipe.require_like(env)
        shared = [each for each in layers(env) if isinstance(each, VecMonitor)]
        members = getattr(env.unwrapped, "envs", [None] * env.num_envs)
        self._monitors: list[list[Any]] = [
            [*shared, *(m for m in chain(each) if isinstance(m, Monitor))] for each in members
        ]
        self._returns = np.zeros((actors.count, env.num_envs))  # Discounted, for the normaliser.
        self._starts = 0
        self._on_wait: Callable[[], None] | None = None
        self._waited = 0.0

    @contextlib.contextmanager
    def running(self, total: int, on_wait: Callable[[], None]) -> Iterator[None]:
        run, count = self._run, self._actors.count
        run.begin_episodes(self.envs, lanes=count * self.envs)
        with contextlib.ExitStack() as stack:
            stack.callback(run.begin_episodes, self.envs)
            if run.clock.steps < total:
                client = stack.enter_context(connect(self._actors.scheduler, count, _SILENT))
                self._pool = stack.enter_context(
                    contextlib.closing(Pool(client, count, self._request, self._cut, self._actors.timeout))
                )
                # The first chunk comes before the hooks start, so they do not count the wait as training.
                self._take_next_chunk()
            self._on_wait, self._waited, self._began = on_wait, 0.0, time.perf_counter()
            self.env.take_settings()
            self._env_state, self._looked_at = set(self.env.state_names()), -math.inf
            yield

    def _request(self, index: int, new: bool) -> Request:
        run, clock, start = self._run, self._clock, None
        if new:  # With a seed that neither an earlier actor nor an earlier run has had.
            self._starts += 1
            moment = f"actor {self._starts} {run.replay.buffer.pos} {clock.updates}"
            start = (__version__, self._recipe, run.streams.fresh_seed(moment, clock.steps))
        return Request(
            start,
            [variable.numpy() for variable in run.algorithm.acting_variables()],
            self.normalizer.describe() if self.normalizer else None,
            run.scaling.get_parameters() if run.scaling else None,
            packed("A setting", settings_of_actor(self._actors, index, acting_settings(run.config))),
            *(clock.steps, clock.horizon, clock.updates),
        )

    def _cut(self, index: int) -> None:
        """The actor is gone, and its open episodes with it."""
        self._returns[index] = 0
        for lane in range(index * self.envs, (index + 1) * self.envs):
            self._run.replay.buffer.cut_episodes(lane)

    def _take_next_chunk(self) -> None:
        while not (arrived := self._pool.poll()):
            started = time.perf_counter()
            time.sleep(_NAP)
            self._waited += time.perf_counter() - started
            if self._on_wait:
                self._on_wait()
        self._actor_index, self._chunk = arrived
        self._chunk_infos, self._position = pickle.loads(self._chunk.infos), 0

    def _refuse_env_changes(self) -> None:
        """The model's env is never stepped, so whatever changes in it is the user's doing."""
        self._looked_at = time.perf_counter()
        if changed := sorted(set(self.env.state_names()) - self._env_state):
            raise UsageError(
                f"{changed[0]} was changed in the model's env, but each actor plays an env of its own. End the run, "
                "and go on with Actors(n, env=function), where the function makes the changed env."
            )

    def _log_chunk(self) -> None:
        logger, chunk = self._logger(), self._chunk
        logger.record("actors/playing", self._pool.playing)
        logger.record("actors/learner_idle", self._waited / (time.perf_counter() - self._began))
        logger.record_mean("actors/policy_lag", self._clock.updates - chunk.updates)
        for tag, value in {"fps": chunk.rewards.size / chunk.seconds, **chunk.gauges}.items():
            logger.record_mean(
                f"actor_{tag.rpartition('/')[2]}/{self._actor_index}", value, ("stdout", "log")
            )

    def step(self, action: Array | None, cut_short: Sequence[int]) -> Steps:
        if self._position == len(self._chunk.rewards):
            self.is_at_rest = True
            if time.perf_counter() - self._looked_at > _LOOK_SECONDS:
                self._refuse_env_changes()
            self._take_next_chunk()
            self.is_at_rest = False
        chunk, at, actor = self._chunk, self._position, self._actor_index
        before, after = (tuple([part[each] for part in chunk.observations]) for each in (at, at + 1))
        self.observation, self.env_action = (
            self.observations.join(after),
            self._actions.to_env(chunk.actions[at]),
        )
        self.rewards, self.dones, self.infos = chunk.rewards[at], chunk.dones[at], self._chunk_infos[at]
        try:
            if normalizer := self.normalizer:
                normalizer.returns = self._returns[actor]
                self.observation, self.rewards, *_ = normalizer.take_step(
                    self.observation, self.rewards, self.dones, self.infos, chunk.only_reset[at]
                )
                self._returns[actor] = normalizer.returns
        except NonFiniteError as error:
            raise self._clock.refusal(error) from None
        steps = self._steps(before, chunk.actions[at], after, chunk.only_reset[at], actor * self.envs)
        for done, info, monitors in zip(self.dones.tolist(), self.infos, self._monitors, strict=True):
            if done and (episode := info.get("episode")):
                for monitor in monitors:
                    monitor.log_episode(episode["r"], episode["l"], {**info, **episode})
        if at == len(chunk.rewards) // 2:
            self._log_chunk()
        self._position += 1
        return steps

    def start_recording(self) -> list[str]:
        self.env.start_recording()
        return []

    def get_state(self) -> State:
        """In the form of ``LocalEnvs``', so that the run can go on without actors."""
        return {
            "observation": [],
            "raw": [],
            "pending": None,
            "env": self.env.snapshot_envs(),
            "problems": ["remote actors played its episodes"],
        }

    def set_state(self, state: State) -> list[str]:
        """Actors always start new episodes, which is no cause for a warning."""
        self.env.restore_envs(state["env"])
        return []
