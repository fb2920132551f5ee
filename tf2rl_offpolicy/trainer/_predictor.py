"""A run's policy in use: its actions, values and probabilities for the user's observations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._choices import Choices
from tf2rl_offpolicy.networks._discrete import DiscretePolicy
from tf2rl_offpolicy.networks._history import StateLayout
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

    def predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool
    ) -> tuple[Any, Array | None]:
        is_greedy = deterministic or not self._run.algorithm.policy.stochastic
        return self._plain.predict(observation, state, episode_start, is_greedy)

    def q_values(self, observation: Any, action: Any, state: Any) -> Array:
        run, (leaves, is_single) = self._run, self._leaves(observation)
        if action is None and not run.actions.discrete:
            outputs = self._plain.greedy_outputs(leaves, state)
            if "q_values" in outputs:
                return np.array(outputs["q_values"][0] if is_single else outputs["q_values"])
            action = run.actions.join([outputs[part.name] for part in run.actions.parts])
        chosen = (
            np.zeros(len(leaves[0]), np.int64) if action is None else self._in_model_units(action, leaves)
        )
        values = self._q_values([chosen, *self._plain.graph_inputs(leaves, state)])[0]
        if run.scaling:
            values = run.scaling.values.to_env(values)
        if run.actions.discrete and action is not None:
            values = values[np.arange(len(chosen)), chosen]
        return np.array(values[0] if is_single else values)

    def probabilities(self, observation: Any, actions: Any, state: Any, episode_start: Any) -> Array:
        """The chance that ``predict`` takes each value of each choice, or each of ``actions``."""
        run, (leaves, is_single) = self._run, self._leaves(observation)
        inputs = self._plain.graph_inputs(leaves, state, episode_start)
        chances = self._probabilities([np.float32(run.algorithm.policy.exploration), *inputs])[0].astype(
            np.float64
        )
        if actions is not None:
            chosen = self._in_model_units(actions, leaves)
            chances = Choices(run.actions.choice_sizes).entries_array(chances, chosen).prod(1)
        return np.array(chances[0] if is_single else chances)

    def _policy_inputs(self, graph_inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        policy = self._run.algorithm.policy
        if policy.inputs.history == 1:
            return graph_inputs
        return StateLayout(policy.inputs, policy.actions).windows(graph_inputs[:-1], graph_inputs[-1])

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
        return Caller(
            lambda action, *inputs: [algorithm.q_values(self._policy_inputs(inputs), action)],
            specs,
            algorithm.device,
        )

    @functools.cached_property
    def _probabilities(self) -> Caller:
        policy, specs = self._run.algorithm.policy, [tf.TensorSpec([]), *self._plain.acting.specs]
        assert isinstance(policy, DiscretePolicy)
        return Caller(
            lambda exploration, *inputs: [policy.probabilities(self._policy_inputs(inputs), exploration)],
            specs,
            self._run.algorithm.device,
        )

    def _new_act(
        self, stream: str, normalizer: Normalizer | None, of_wrapper: Normalizer | None
    ) -> ActWrapper:
        run, policy = self._run, self._run.algorithm.policy

        def seen(count: int) -> Leaves | None:
            has_raw_observations = not of_wrapper and (
                run.replay.log or (run.replay.has_buffer and len(run.replay.buffer))
            )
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
