"""One actor: a vector env, and the acting half of an algorithm."""

from __future__ import annotations

import dataclasses
import pickle
import time
import weakref
from typing import Any

import cloudpickle
import numpy as np

from tf2rl_offpolicy._spaces import Leaves, Observations
from tf2rl_offpolicy.distributed._messages import Chunk, Request
from tf2rl_offpolicy.distributed._recipe import Recipe
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.training._run import Run

# A chunk ends after this many seconds, so that a slow env reports often, and a lost worker costs little.
_LONGEST_CHUNK = 1.0


class RemoteActor:
    """It has a run of its own, which only explores. The learner sends it weights, settings and the clock."""

    def __init__(self, recipe: Recipe, seed: int) -> None:
        self._recipe = recipe
        self._env = env = recipe.make_env()
        weakref.finalize(self, env.close)
        config = dataclasses.replace(recipe.config, seed=seed)
        self._run = Run(recipe.algorithm_class, config, recipe.observation_space, recipe.action_space)
        self._run.algorithm.keep_only_acting_parts()
        self._observations = Observations(recipe.raw_space)
        self._settings = b""
        env.seed(seed)
        self._raw = self._leaves(env.reset())

    def _leaves(self, observation: Any) -> Leaves:
        leaves = self._observations.split(observation)
        self._observations.require_finite(leaves)
        return tuple([np.array(part) for part in leaves])  # The env may write into its arrays again.

    def _take(self, request: Request) -> None:
        run = self._run
        for variable, value in zip(run.algorithm.acting_variables(), request.weights, strict=True):
            variable.assign(value)
        if run.scaling and request.scaling:
            run.scaling.set_parameters(request.scaling)
        run.replay.normalizer = (
            Normalizer.from_description(request.statistics) if request.statistics else None
        )
        if request.settings != self._settings:
            self._settings = request.settings
            run.reconfigure(pickle.loads(request.settings))
        run.schedule.set_steps(request.steps)
        run.schedule.set_horizon(request.horizon)

    def collect(self, request: Request) -> Chunk:
        started = time.perf_counter()
        self._take(request)
        run, env, recipe = self._run, self._env, self._recipe
        observations, steps = [self._raw], []
        for _ in range(recipe.chunk_size):
            actions = run.explore(self._raw).copy()
            observation, rewards, dones, infos = env.step(run.actions.to_env(actions))
            before, self._raw = self._raw, self._leaves(observation)
            if run.explorer.recent:
                is_over = dones if env.only_reset is None else dones | env.only_reset
                run.explorer.recent.add(before, actions, self._raw, ~is_over)
            observations.append(self._raw)
            steps.append((actions, rewards, dones, env.only_reset, infos))
            ended = dones.nonzero()[0].tolist()
            for lane in ended:
                run.explorer.begin_episode(lane)
            # Schedules go by the steps of all actors, and gSDE's noise by this one's rollouts.
            if run.schedule.count(recipe.envs * recipe.actors, len(ended)):
                run.schedule.end_rollout(can_learn=False)
            if time.perf_counter() - started > _LONGEST_CHUNK:
                break
        all_actions, all_rewards, all_dones, only_reset, all_infos = zip(*steps, strict=True)
        return Chunk(
            tuple(map(np.array, zip(*observations, strict=True))),
            np.array(all_actions),
            np.array(all_rewards),
            np.array(all_dones),
            list(only_reset),
            cloudpickle.dumps(all_infos),
            request.updates,
            time.perf_counter() - started,
            run.explorer.gauges(),
        )
