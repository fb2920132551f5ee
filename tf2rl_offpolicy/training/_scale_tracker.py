"""Fits a policy's scaling to the transitions that enter replay."""

from __future__ import annotations

import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.networks import _inspection
from tf2rl_offpolicy.networks._scaling import Scaling
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.replay._goal_rules import goal_leaves
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._kept_log import KeptLog
from tf2rl_offpolicy.training._replay import Replay

# The scales are renewed once replay has grown by this share of what they have seen, or by this many rows.
_GROWTH, _MOST_ROWS = 1 / 8, 1000
_ROWS_AT_ONCE = 256  # Rows may hold images.


class ScaleTracker:
    def __init__(self, algorithm: Algorithm, scaling: Scaling) -> None:
        self._algorithm, self._scaling = algorithm, scaling
        self._logs: list[int] = []  # The checksums of the kept logs that the scales have taken in.
        self._taken = 0  # The buffer's count of added rows, when the scales were last renewed.

    def restart(self) -> None:
        """Replay has been replaced."""
        self._taken = 0

    def follow(self, replay: Replay, *, at_once: bool = False) -> None:
        """Take in the rows that are new, if there are enough of them to matter."""
        buffer, count = replay.buffer, self._scaling.values.count
        if not buffer.added and len(replay):
            raise UsageError(
                "Scales are measured on the model's replay buffer, but the replay_wrapper keeps its transitions "
                "elsewhere. Pass scale_observations=False and scale_rewards=False."
            )
        if buffer.added < self._taken:  # The model was loaded without its replay.
            self.restart()
        new = min(buffer.added - self._taken, len(buffer))
        if new <= 0 or (new < min(_GROWTH * count, _MOST_ROWS) and not at_once):
            return
        self._taken = buffer.added
        self._add_rows(buffer, np.arange(buffer.added - new, buffer.added) % buffer.buffer_size)

    def add_log(self, log: KeptLog) -> None:
        if log.checksum not in self._logs:
            self._logs.append(log.checksum)
            self._add_rows(log.buffer, np.arange(len(log.buffer)), is_log=True)

    def _add_rows(self, buffer: ReplayBuffer, rows: Array, is_log: bool = False) -> None:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = buffer.view_rows(rows[start : start + _ROWS_AT_ONCE], self._algorithm.config.gamma, 1)
            if not is_log:  # After a termination, a log may have a mere placeholder.
                self.add_observations(batch.next_observation)
            self.add_observations(batch.observation)
            self._scaling.values.add(batch.reward, batch.discount)

    def add_observations(self, leaves: Leaves) -> None:
        algorithm, features = self._algorithm, self._scaling.features
        if self._scaling.is_new:
            self._spare_networks()
        for i, scale in features.items():
            scale.add(leaves[i])
        if algorithm.config.hindsight:  # Hindsight puts achieved goals in the place of desired ones.
            achieved, desired = goal_leaves(algorithm.policy.inputs.observations)
            if desired in features:
                features[desired].add(leaves[achieved])

    def _spare_networks(self) -> None:
        """Leave raw what the networks count on being raw, unless the settings insist."""
        algorithm, scaling = self._algorithm, self._scaling
        config, architecture = algorithm.config, algorithm.architecture
        inputs, own = architecture.inputs, architecture.own_models
        # A model that was passed ready-built is the user's to call, and they will call it on raw observations.
        held = any(isinstance(getattr(architecture.options, name), keras.Layer) for name in own)
        in_use = held or not all(map(_inspection.is_untrained, [algorithm.policy.network, *own.values()]))
        calls = {name: functools.partial(self._call_own, name) for name in own}
        if config.scale_observations == "auto" and in_use:
            for scale in scaling.features.values():
                scale.leave_raw()
        elif config.scale_observations == "auto":
            for call in calls.values():
                for i, raw in _inspection.features_read_raw(call, inputs, list(scaling.features)).items():
                    scaling.features[i].leave_raw(raw)
        if config.scale_rewards == "auto":
            heads = [calls[name] for name in ("q_func", "critic") if name in own]
            if in_use or not all(_inspection.has_linear_output(call, inputs) for call in heads):
                scaling.values.leave_raw()

    def _call_own(self, name: str, inputs: Any) -> Any:
        algorithm = self._algorithm
        if name == "critic":
            inputs = [inputs, tf.zeros((2, algorithm.actions.size))]
        return algorithm.architecture.own_models[name](inputs)

    def get_state(self) -> State:
        return {"taken": self._taken, "logs": list(self._logs)}

    def set_state(self, state: State) -> None:
        self._taken, self._logs = int(state["taken"]), list(state.get("logs", ()))
