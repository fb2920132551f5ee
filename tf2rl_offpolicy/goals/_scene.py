"""What the parts of a curiosity see of the model: stored goals, values, and each other."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.goals._part import Part
from tf2rl_offpolicy.replay import HerReplayBuffer
from tf2rl_offpolicy.replay._goal_rules import goal_leaves

if TYPE_CHECKING:
    from tf2rl_offpolicy.training._run import Run


class Scene:
    """``defaults`` make the parts that others ask for by name, if they are not among those ``given``."""

    def __init__(self, run: Run, given: Sequence[Any], defaults: Mapping[str, Callable[[], Any]]) -> None:
        self.run, self._defaults = run, defaults
        self.rng = run.streams["curiosity"]
        self.achieved, self.desired = goal_leaves(run.observations)
        self.goal_size = math.prod(run.observations.leaves[self.desired].shape)
        self.parts: dict[str, Any] = {}
        for part in given:
            if part.module_name in self.parts:
                raise UsageError(f"goal_curiosity has two parts named {part.module_name!r}. Keep one.")
            taken = isinstance(part, Part) and part._joined is not None  # By another model.
            self.parts[part.module_name] = copy.copy(part) if taken else part
        for part in self.own_parts():
            part._join(self)

    def own_parts(self) -> list[Part]:
        """A user's own density, interest or predictor needs only a ``module_name`` and its one method."""
        return [part for part in self.parts.values() if isinstance(part, Part)]

    def part(self, name: str) -> Any:
        if name not in self.parts:
            if name not in self._defaults:
                known = {*self.parts, *self._defaults}
                raise UsageError(f"goal_curiosity has no part named {name!r}. {suggest(name, known)}")
            self.parts[name] = self._defaults[name]()
            self.parts[name]._join(self)
        return self.parts[name]

    @property
    def buffer(self) -> HerReplayBuffer:
        buffer = self.run.replay.buffer
        if not isinstance(buffer, HerReplayBuffer):
            raise UsageError(f"goal_curiosity needs a HerReplayBuffer, not a {type(buffer).__name__}.")
        return buffer

    def draw(self, items: Sequence[str], count: int) -> Array:
        """Stored goals, uniformly with replacement: flat, and the ``items`` of one step side by side."""
        buffer = self.buffer
        rows = (self.rng.random(count) * len(buffer)).astype(np.intp)
        return np.concatenate([buffer.stored_goals(item, rows).reshape(count, -1) for item in items], 1)

    def seen(self, raw: Leaves) -> Leaves:
        """Raw observations as the networks get them."""
        return self.run.network_inputs(raw)

    def aimed(self, state: Leaves, goals: Array) -> Leaves:
        """One raw observation, once with each of ``goals``."""
        leaves = [np.broadcast_to(part, (len(goals), *part.shape)) for part in state]
        leaves[self.desired] = goals.reshape(leaves[self.desired].shape)
        return tuple(leaves)

    def values(self, state: Leaves, goals: Array) -> Array:
        """The value of the greedy action in ``state``, for each goal."""
        values, scaling = self._values(self.seen(self.aimed(state, goals))), self.run.scaling
        return scaling.values.to_env(values) if scaling else values

    @functools.cached_property
    def _values(self) -> Callable[[Leaves], Array]:
        from tf2rl_offpolicy.goals._networks import GreedyValues  # Env workers import this package too.

        return GreedyValues(self.run.algorithm)
