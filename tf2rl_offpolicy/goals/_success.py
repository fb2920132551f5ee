"""Predicting whether the policy will reach a goal, from its latest episodes."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, function, integer, optional
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.goals._part import Part, Scene
from tf2rl_offpolicy.state._tree import State


class GoalSuccessPredictor(Part):
    """Classifies an episode's first observation, with the goal pursued in it, by whether that was reached.

    Every ``optimize_every`` updates it takes one step on ``batch_size`` of the latest ``history_length``
    episodes. The logged loss is renewed every ``log_every`` updates. ``goal_discriminator(width)`` may make
    your own Keras model, from that many inputs to one logit.

    It is named ``success_predictor``.
    """

    module_name = "success_predictor"

    def __init__(
        self,
        batch_size: int = 50,
        history_length: int = 200,
        optimize_every: int = 250,
        log_every: int = 5000,
        goal_discriminator: Callable[[int], Any] | None = None,
    ) -> None:
        self.batch_size: int = checked("batch_size", batch_size, integer(1))
        self.history_length: int = checked("history_length", history_length, integer(1))
        self.optimize_every: int = checked("optimize_every", optimize_every, integer(1))
        self.log_every: int = checked("log_every", log_every, integer(1))
        self.goal_discriminator = checked("goal_discriminator", goal_discriminator, optional(function))
        if self.history_length <= self.batch_size:
            raise UsageError("history_length must be above batch_size, or the predictor never trains.")

    def predict(self, observations: Any) -> Array:
        """For a batch of raw first observations: the chance of reaching each one's ``desired_goal``."""
        raw, _ = self._scene.run.observations.as_batch(observations)
        return self._network.evaluate(self._features(raw))

    def _features(self, raw: Leaves) -> Array:
        return np.hstack([part.reshape(len(part), -1) for part in self._scene.seen(raw)])

    def join(self, scene: Scene) -> None:
        from tf2rl_offpolicy.goals._networks import Classifier

        super().join(scene)
        width = sum(math.prod(leaf.shape) for leaf in scene.run.observations.leaves)
        self._network = Classifier(scene.run, self.module_name, width, self.goal_discriminator)
        # For each episode: the leaves of its first observation, then whether it succeeded.
        self._history: collections.deque[Leaves] = collections.deque(maxlen=self.history_length)
        self._losses: list[float | None] = [None, None]  # The latest, and the one in the log.

    def remember(self, start: Leaves, reached: bool) -> None:
        self._history.append((*start, np.array(reached)))

    def optimize(self, before: int, after: int) -> None:
        if crossed(before, after, self.optimize_every) and len(self._history) > self.batch_size:
            chosen = self._scene.rng.integers(len(self._history), size=self.batch_size)
            *leaves, labels = map(np.stack, zip(*(self._history[i] for i in chosen), strict=True))
            self._losses[0] = self._network.train(np.column_stack([self._features(tuple(leaves)), labels]))
        if crossed(before, after, self.log_every):
            self._losses[1] = self._losses[0]

    def gauges(self) -> dict[str, float]:
        return {} if self._losses[1] is None else {"Explore/success_predictor_loss": self._losses[1]}

    def get_state(self) -> State:
        history = [np.stack(column) for column in zip(*self._history, strict=True)]
        return {"network": self._network.get_state(), "history": history, "losses": list(self._losses)}

    def set_state(self, state: State) -> None:
        self._network.set_state(state["network"])
        self._history = collections.deque(zip(*state["history"], strict=True), self.history_length)
        self._losses = list(state["losses"])
