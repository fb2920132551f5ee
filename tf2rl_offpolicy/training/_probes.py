"""What the log shows of the newest transitions: their actions, and their predicted and earned values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.logs._logger import ONLY_TENSORBOARD, Logger
from tf2rl_offpolicy.serving._caller import Caller
from tf2rl_offpolicy.training._run import Run

_PROBES, _LONGEST_PERIOD = 50, 10_000  # In a run, and the steps between two.
_ROWS = 128
_MOST_ACTION_CHARTS = 8
_HORIZONS, _MOST_STEPS = 3, 1000  # Rewards are followed until γᵏ is about e⁻³.


class Probe:
    """One of a run's ``reports``."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __call__(self, logger: Logger, since: int) -> None:
        run, clock = self._run, self._run.clock
        period = min(max(clock.horizon // _PROBES, 1), _LONGEST_PERIOD)
        if not (logger.output_formats and crossed(since, clock.steps, period) and run.replay.buffer.added):
            return
        actions = run.replay.buffer.view_rows(self._newest(period), 1.0, 1).action
        columns = np.hstack(
            [part.reshape(len(actions), -1) for part in run.actions.parts_in_env_units(actions)]
        ).T
        for i, column in enumerate(columns[:_MOST_ACTION_CHARTS]):
            logger.record(
                "rollout/actions" if len(columns) == 1 else f"rollout/actions/{i}", column, ONLY_TENSORBOARD
            )
        if clock.updates:
            predicted, earned = self._predicted_and_earned(period)
            logger.record("value/predicted", predicted)
            logger.record("value/earned", earned)

    def _newest(self, span: int) -> Array:
        """Rows spread over the newest ``span`` of replay."""
        buffer = self._run.replay.buffer
        span = min(span, len(buffer))
        ages = np.linspace(1, span, min(span, _ROWS)).round().astype(np.intp)
        return (buffer.added - ages) % buffer.buffer_size

    def _predicted_and_earned(self, period: int) -> tuple[float, float]:
        """The means of Q(s, a) and of the discounted return that followed.

        Where the stored rewards end before the episode has, the networks' value stands in for the rest. So
        only the half of the rows counts in which that rest weighs least.
        """
        run, gamma = self._run, self._run.config.gamma
        steps = round(_HORIZONS / max(1 - gamma, _HORIZONS / _MOST_STEPS))
        batch = run.replay.buffer.view_rows(
            self._newest(period + steps * run.learner.envs), gamma, steps, None, run.replay.history
        )
        predicted = self._values(batch.observation, batch.action)[0]
        earned = batch.reward + batch.discount * self._values(batch.next_observation, batch.action)[1]
        counted = batch.discount <= np.median(batch.discount)
        return float(predicted[counted].mean()), float(earned[counted].mean())

    def _values(self, raw: Leaves, action: Array) -> list[Array]:
        """The values of ``action`` and of the greedy action, in the units of the env's rewards."""
        run = self._run
        return [run.in_reward_units(each) for each in self._call([action, *run.network_inputs(raw)])]

    @functools.cached_property
    def _call(self) -> Caller:
        algorithm = self._run.algorithm
        actions, inputs = algorithm.actions, algorithm.policy.inputs

        def value(leaves: Sequence[Any], action: Any) -> Any:
            values = algorithm.q_values(leaves, action)
            return tf.gather(values, action, batch_dims=1) if actions.discrete else values

        def both(action: Any, *leaves: Any) -> list[Any]:
            return [value(leaves, action), value(leaves, algorithm.policy.greedy(leaves)["action"])]

        specs = [tf.TensorSpec((None, *actions.shape), actions.dtype), *inputs.specs()]
        return Caller(both, specs, algorithm.device)
