"""One actor: a vector env, and the acting half of an algorithm."""

from __future__ import annotations

import dataclasses
import pickle
import time
import weakref
from typing import Any

import cloudpickle
import numpy as np

from tf2rl_offpolicy._spaces import Leaves
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.distributed._host import Chunk, Request
from tf2rl_offpolicy.distributed._recipe import Recipe
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.training._learner import Learner

# A chunk ends after this many seconds, so that a slow env reports often, and a lost worker costs little.
_LONGEST_CHUNK = 1.0


def acting_variables(algorithm: Algorithm[Any]) -> list[Any]:
    """All that ``explore`` reads."""
    by_target = getattr(algorithm.config, "use_actor_target", False)
    return [*algorithm.policy.variables, *(algorithm.targets["actor"].variables if by_target else ())]


def _lighten(algorithm: Algorithm[Any]) -> None:
    """Let go of the optimisers, and of the networks and targets that only updates use."""
    read = set(map(id, acting_variables(algorithm)))
    algorithm.optimizers.clear()
    vars(algorithm).pop("_freezable", None)
    for parts in (algorithm.networks, algorithm.targets):
        for name in [name for name, part in parts.items() if part is not algorithm.policy.network]:
            if not read >= set(map(id, parts[name].variables)):
                del parts[name]


class Actor:
    def __init__(self, recipe: Recipe, seed: int) -> None:
        self._recipe = recipe
        self._env = env = recipe.make_env()
        weakref.finalize(self, env.close)
        config = dataclasses.replace(recipe.config, seed=seed)
        # A learner makes its replay buffer on first use, which never comes.
        self._learner = Learner(recipe.algorithm_class, config, recipe.observation_space, recipe.action_space)
        self._learner.attach(None, {}, recipe.raw_space)
        _lighten(self._learner.algorithm)
        self._variables = acting_variables(self._learner.algorithm)
        self._settings = b""
        env.seed(seed)
        self._raw = self._leaves(env.reset())

    def _leaves(self, observation: Any) -> Leaves:
        leaves = self._learner.observations.split(observation)
        self._learner.observations.require_finite(leaves)
        return tuple([np.array(part) for part in leaves])  # The env may write into its arrays again.

    def _take(self, request: Request) -> None:
        for variable, value in zip(self._variables, request.weights, strict=True):
            variable.assign(value)
        if self._learner.scaling and request.scaling:
            self._learner.scaling.set_parameters(request.scaling)
        if request.settings != self._settings:
            self._settings = request.settings
            self._learner.reconfigure(pickle.loads(request.settings))
        self._learner.clock.steps, self._learner.clock.horizon = request.steps, request.horizon

    def collect(self, request: Request) -> Chunk:
        started = time.perf_counter()
        self._take(request)
        learner, env, recipe = self._learner, self._env, self._recipe
        clock, (every, unit) = learner.clock, learner.config.cadence
        normalizer = Normalizer.from_description(request.statistics) if request.statistics else None
        observations, steps = [self._raw], []
        for _ in range(recipe.chunk_size):
            seen = normalizer.normalize_leaves(self._raw) if normalizer else self._raw
            actions = learner.explore(seen, self._raw).copy()
            observation, rewards, dones, infos = env.step(learner.actions.to_env(actions))
            self._raw = self._leaves(observation)
            observations.append(self._raw)
            steps.append((actions, rewards, dones, env.only_reset, infos))
            ended = [lane for lane, done in enumerate(dones.tolist()) if done]
            for lane in ended:
                learner.algorithm.start_episode(lane)
            # Schedules go by the steps of all actors, and gSDE's noise by this one's rollouts.
            clock.steps += recipe.envs * recipe.actors
            clock.rollout_ticks += 1
            clock.rollout_episodes += len(ended)
            if (clock.rollout_ticks if unit == "step" else clock.rollout_episodes) >= every:
                clock.rollout_ticks = clock.rollout_episodes = 0
            if time.perf_counter() - started > _LONGEST_CHUNK:
                break
        played, earned, over, fillers, told = zip(*steps, strict=True)
        return Chunk(
            tuple(map(np.array, zip(*observations, strict=True))),
            np.array(played),
            np.array(earned),
            np.array(over),
            list(fillers),
            cloudpickle.dumps(told),
            request.updates,
            time.perf_counter() - started,
            learner.algorithm.gauges(),
        )
