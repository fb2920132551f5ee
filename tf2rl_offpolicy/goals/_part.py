"""The base of densities, predictors and curiosities, and the scene through which they see the run and each other."""

from __future__ import annotations

import copy
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.replay import HerReplayBuffer
from tf2rl_offpolicy.replay._goal_rules import goal_leaves
from tf2rl_offpolicy.state._tree import State

if TYPE_CHECKING:
    from tf2rl_offpolicy.training._run import Run


class Part:
    """One piece of a model's ``goal_curiosity``. Pieces find each other by ``module_name``.

    Each constructor argument is kept as an attribute of the same name. All that changes in training is made
    anew in ``join``.
    """

    module_name: str
    joined_scene: Scene | None = None

    @property
    def _scene(self) -> Scene:
        if self.joined_scene is None:
            raise UsageError(f"This {type(self).__name__} has no model yet. Pass it in goal_curiosity=[...].")
        return self.joined_scene

    def join(self, scene: Scene) -> None:
        self.joined_scene = scene

    def optimize(self, before: int, after: int) -> None:
        """The count of updates, those that warm-up leaves out included, has gone from ``before`` to ``after``."""

    def gauges(self) -> dict[str, float]:
        """Values for the log, by tag."""
        return {}

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None: ...

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names: list[str] = []
        for kind in type(self).__mro__[:-2]:
            if "__init__" in vars(kind):
                parameters = list(inspect.signature(vars(kind)["__init__"]).parameters.values())[1:]
                names += [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
                if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                    break
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def __repr__(self) -> str:
        shown = (
            f"{name}={list(value) if isinstance(value, tuple) else getattr(value, '__qualname__', value)!r}"
            for name, value in self.get_config().items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"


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
            taken = isinstance(part, Part) and part.joined_scene is not None  # By another model.
            self.parts[part.module_name] = copy.copy(part) if taken else part
        for part in self.own_parts():
            part.join(self)

    def own_parts(self) -> list[Part]:
        """A user's own density, interest or predictor needs only a ``module_name`` and its one method."""
        return [part for part in self.parts.values() if isinstance(part, Part)]

    def part(self, name: str) -> Any:
        if name not in self.parts:
            if name not in self._defaults:
                known = {*self.parts, *self._defaults}
                raise UsageError(f"goal_curiosity has no part named {name!r}. {suggest(name, known)}")
            self.parts[name] = self._defaults[name]()
            self.parts[name].join(self)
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
