"""A run's policy in use: its actions, values and probabilities for the user's observations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._discrete import DiscretePolicy
from tf2rl_offpolicy.serving._act_wrapper import ActWrapper, Origin
from tf2rl_offpolicy.serving._acting import acting_of, checked_leaves
from tf2rl_offpolicy.serving._caller import Caller
from tf2rl_offpolicy.training._run import Run


class Predictor:
    """``about`` gives an export's manifest, and ``log_folder`` the place where an ``ActWrapper`` saves by default.

    Observations are as the training env gives them, so already normalised, except for ``act``'s.
    """

    def __init__(
        self, run: Run, about: Callable[[], dict[str, Any]], log_folder: Callable[[], str | None]
    ) -> None:
        self._run, self._about, self._log_folder = run, about, log_folder
        self._acts: dict[tuple[Any, ...], ActWrapper] = {}

    def act(self, *, behind_wrappers: bool = False) -> ActWrapper:
        """The policy as a function of raw observations, which follows further training.

        With ``behind_wrappers``, observations have passed Gymnasium's ``NormalizeObservation``, if the env has one.
        """
        run = self._run
        run.algorithm.follow_changes()
        of_wrapper, normalizer = None if behind_wrappers else run.wrapper_normalizer, run.normalizer
        key = (of_wrapper, normalizer, normalizer and normalizer.norm_obs)
        if key not in self._acts:
            self._acts[key] = self._new_act("act", normalizer, of_wrapper)
        return self._acts[key]

    def predict(self, observation: Any, deterministic: bool) -> Array:
        return self._plain(observation, not deterministic and self._run.algorithm.policy.stochastic)

    def q_values(self, observation: Any, action: Any) -> Array:
        run, (leaves, is_single) = self._run, self._leaves(observation)
        if action is None and not run.actions.discrete:
            action = self._plain.greedy_outputs(leaves)[0]
        chosen = (
            np.zeros(len(leaves[0]), np.int64) if action is None else self._in_model_units(action, leaves)
        )
        values = self._q_values([chosen, *run.scaled(leaves)])[0]
        if run.scaling:
            values = run.scaling.values.to_env(values)
        if run.actions.discrete and action is not None:
            values = values[np.arange(len(chosen)), chosen]
        return np.array(values[0] if is_single else values)

    def probabilities(self, observation: Any, actions: Any) -> Array:
        """The chance that ``predict`` takes each Discrete action, or each of ``actions``."""
        run, (leaves, is_single) = self._run, self._leaves(observation)
        chances = self._probabilities([*run.scaled(leaves), np.float32(run.algorithm.policy.exploration)])[0]
        if actions is not None:
            chances = chances[np.arange(len(chances)), self._in_model_units(actions, leaves)]
        return np.array(chances[0] if is_single else chances, np.float64)

    def _leaves(self, observation: Any) -> tuple[Leaves, bool]:
        return checked_leaves(self._plain.acting.observations, observation)

    def _in_model_units(self, actions: Any, leaves: Leaves) -> Array:
        chosen = self._run.actions.from_env(actions)
        if len(chosen) != len(leaves[0]):
            raise UsageError(f"There are {len(leaves[0])} observations but {len(chosen)} actions.")
        return chosen

    @functools.cached_property
    def _plain(self) -> ActWrapper:
        """The policy with no normaliser before it."""
        return self._new_act("predict", None, None)

    @functools.cached_property
    def _q_values(self) -> Caller:
        algorithm, actions = self._run.algorithm, self._run.actions
        specs = [tf.TensorSpec((None, *actions.shape), actions.dtype), *self._plain.acting.specs]
        return Caller(lambda action, *leaves: [algorithm.q_values(leaves, action)], specs, algorithm.device)

    @functools.cached_property
    def _probabilities(self) -> Caller:
        policy, specs = self._run.algorithm.policy, [*self._plain.acting.specs, tf.TensorSpec([])]
        assert isinstance(policy, DiscretePolicy)
        return Caller(
            lambda *given: [policy.probabilities(given[:-1], given[-1])], specs, self._run.algorithm.device
        )

    def _new_act(
        self, stream: str, normalizer: Normalizer | None, of_wrapper: Normalizer | None
    ) -> ActWrapper:
        run, policy = self._run, self._run.algorithm.policy

        def seen(count: int) -> Leaves | None:
            has_raw_observations = not of_wrapper and run.replay.has_buffer and len(run.replay.buffer)
            return run.replay.spread(count).observation if has_raw_observations else None

        origin = Origin(
            explorer=policy,
            rng=run.streams[stream],
            noise=run.explorer.parameter_noise if stream == "act" else lambda: None,
            about=self._about,
            folder=self._log_folder,
            seen=seen,
        )
        return ActWrapper(acting_of(policy, normalizer, run.algorithm.device, of_wrapper), origin)
