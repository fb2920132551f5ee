"""Action spaces, and actions in *model units*, which is how they are learned and stored.

A Discrete action in model units is an index from 0. Any other is one flat vector. It has the components of all Box
parts, each in [-1, 1], and then the *choices*: an index from 0 for each Discrete part, and for each component of a
MultiDiscrete or MultiBinary part. So replay and the compiled step need not know how an action is put together.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaf, Observations, as_array

_LARGEST_BOUND = 1e30  # Envs write the largest float32 where they mean "unbounded".
_MOST_CHOICES = 1 << 24  # float32 holds every index up to here.


class Part(NamedTuple):
    """One array of an action."""

    name: str  # In messages, logs and exports: "action", or "action.KEY".
    leaf: Leaf
    columns: slice  # Its place in the vector in model units.

    @property
    def is_box(self) -> bool:
        return isinstance(self.leaf.space, spaces.Box)


def _unsupported(space: Any, where: str = "") -> UsageError:
    return UsageError(
        f"The action space {space!r}{where} is not supported. Use Gymnasium's Discrete, MultiDiscrete, MultiBinary, a "
        "Box of floats, or a Dict or Tuple of those; a gymnasium.ActionWrapper can translate from any of them."
    )


def _sizes_and_starts(space: Any) -> tuple[Array, Array]:
    """The number of values of each choice in a discrete space, and its first value."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(math.prod(space.shape), 2), np.zeros(math.prod(space.shape), int)
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec), np.ravel(space.start)


def _joined(arrays: Sequence[Array], dtype: type) -> Array:
    return np.concatenate([np.zeros(0, dtype), *arrays]).astype(dtype)


class Actions:
    """Converts batches of actions between model units and env units.

    A batch in env units has the structure of the space: an array [n, *shape], or a dict or tuple of those.
    """

    def __init__(self, space: Any) -> None:
        self.space, self.discrete = space, isinstance(space, spaces.Discrete)
        try:
            self._tree = Observations(space)  # Actions come apart into leaves just as observations do.
        except UsageError:
            raise _unsupported(space) from None
        self.has_parts = not self._tree.plain
        boxes = [leaf for leaf in self._tree.leaves if isinstance(leaf.space, spaces.Box)]
        others = [leaf for leaf in self._tree.leaves if not isinstance(leaf.space, spaces.Box)]
        for leaf in self._tree.leaves:
            is_whole_box = isinstance(leaf.space, spaces.Box) and leaf.dtype.kind != "f"
            if is_whole_box or not math.prod(leaf.shape):
                raise _unsupported(leaf.space, f" of the part {leaf.key!r}" if leaf.path else "")

        in_order = [*boxes, *others]
        ends = list(itertools.accumulate(math.prod(leaf.shape) for leaf in in_order))
        columns = {
            leaf.path: slice(end - math.prod(leaf.shape), end)
            for leaf, end in zip(in_order, ends, strict=True)
        }
        self.parts = [
            Part(f"action.{leaf.key}" if leaf.path else "action", leaf, columns[leaf.path])
            for leaf in self._tree.leaves
        ]
        if len({part.name for part in self.parts}) < len(self.parts):
            raise UsageError(f"Two parts of the action space {space} have the same name. Rename a Dict key.")

        self.low = _joined([leaf.space.low.ravel() for leaf in boxes], np.float64)
        self.high = _joined([leaf.space.high.ravel() for leaf in boxes], np.float64)
        self._require_bounds()
        self.centre, self.radius = (self.low + self.high) / 2, (self.high - self.low) / 2
        self.box_size = len(self.low)
        pairs = [_sizes_and_starts(leaf.space) for leaf in others]
        self.choice_sizes = _joined([sizes for sizes, _ in pairs], np.int64)
        self.choice_starts = _joined([starts for _, starts in pairs], np.int64)
        self.has_choices = bool(pairs)
        if self.choice_sizes.sum() > _MOST_CHOICES:
            raise UsageError(
                f"The action space {space} has too many values. A network needs an output for each."
            )
        self.start = int(space.start) if self.discrete else 0

        # The width of an action with its choices one-hot. For Discrete actions, that is their number.
        self.size = self.box_size + int(self.choice_sizes.sum())
        self.shape: tuple[int, ...] = () if self.discrete else (ends[-1],)  # Of one action in model units.
        self.dtype: np.dtype[Any] = np.dtype(np.float32 if boxes else np.int64)

    def _require_bounds(self) -> None:
        unbounded = np.flatnonzero(np.maximum(abs(self.low), abs(self.high)) > _LARGEST_BOUND)
        if unbounded.size:
            i = unbounded[0]
            part = next(each for each in self.parts if each.columns.start <= i < each.columns.stop)
            where = f" of {part.leaf.key!r}" if self.has_parts else ""
            raise UsageError(
                f"Action dimension {i - part.columns.start}{where} has the bounds [{self.low[i]:g}, {self.high[i]:g}]. "
                "Actions are squashed into their bounds, so give the action space the finite range that the env takes."
            )

    @property
    def kind(self) -> str:
        """``"continuous"``, ``"discrete"`` or ``"mixed"``."""
        if not self.has_choices:
            return "continuous"
        return "mixed" if self.box_size else "discrete"

    def starts_of(self, part: Part) -> Array:
        """The first value of each of a discrete part's choices."""
        return self.choice_starts[part.columns.start - self.box_size : part.columns.stop - self.box_size]

    def to_env(self, actions: Array) -> Any:
        """A batch [n, *self.shape] in model units, in env units."""
        if self.discrete:
            return (actions + self.start if self.start else actions).astype(self.space.dtype, copy=False)
        if self.has_parts or self.has_choices:
            return self._tree.join(self.parts_in_env_units(actions))
        scaled = np.minimum(np.maximum(self.centre + actions * self.radius, self.low), self.high)
        return scaled.astype(self.space.dtype).reshape(-1, *self.space.shape)

    def parts_in_env_units(self, actions: Array) -> list[Array]:
        """The same, as an array [n, *shape] for each of ``parts``."""
        vectors = actions[:, None] if self.discrete else actions
        boxes = np.minimum(
            np.maximum(self.centre + vectors[:, : self.box_size] * self.radius, self.low), self.high
        )
        arrays = []
        for part in self.parts:
            if part.is_box:
                values = boxes[:, part.columns]
            else:
                values = vectors[:, part.columns].astype(np.int64) + self.starts_of(part)
            arrays.append(values.astype(part.leaf.dtype).reshape(len(actions), *part.leaf.shape))
        return arrays

    def join(self, parts: Sequence[Any]) -> Any:
        """One action or a batch in the structure of the space, from a value for each of ``parts``."""
        return self._tree.join(parts)

    def row(self, batch: Any, index: int) -> Any:
        """A copy of one action of a batch in env units. A Discrete one is a NumPy integer, which can be a key."""
        if not self.has_parts:
            return batch[index].copy()
        return self._tree.join([part[index].copy() for part in self._tree.split(batch)])

    def outside(self, part: Part, values: Array) -> Array:
        """A mask of the illegal ones among a part's ``values`` [n, components]. Rounding past a bound is legal."""
        if part.is_box:
            centre, radius = self.centre[part.columns], self.radius[part.columns]
            return ~(abs(values - centre) <= radius + 1e-5 * (radius + abs(centre)))
        sizes, starts = _sizes_and_starts(part.leaf.space)
        return ~((values >= starts) & (values < starts + sizes) & (values % 1 == 0))

    def split(self, actions: Any) -> list[Array]:
        """A caller's action or batch in env units, as numbers [n, components] for each of ``parts``."""
        try:
            is_list_of_actions = (
                self.has_parts and isinstance(actions, list) and isinstance(actions[0], (Mapping, tuple))
            )
            given: list[Any]
            if is_list_of_actions:
                given = list(zip(*map(self._tree.split, actions), strict=True))
            else:
                given = list(self._tree.split(actions))
        except (UsageError, IndexError):
            raise self._misfit(actions) from None
        arrays = []
        for part, values in zip(self.parts, given, strict=True):
            array, components = as_array(values), math.prod(part.leaf.shape)
            if array.dtype.kind not in "biuf" or array.size % components:
                raise self._misfit(actions)
            arrays.append(array.reshape(-1, components))
        if len(set(map(len, arrays))) > 1:
            raise self._misfit(actions)
        return arrays

    def _misfit(self, actions: Any) -> UsageError:
        return UsageError(f"The action {actions!r} does not fit the action space {self.space}.")

    def from_env(self, actions: Any) -> Array:
        """Env actions, one or a batch, as [n, *self.shape] in model units. Illegal ones are an error."""
        arrays = self.split(actions)
        vectors = np.empty((len(arrays[0]), math.prod(self.shape)), self.dtype)
        for part, values in zip(self.parts, arrays, strict=True):
            if (bad := self.outside(part, values)).any():
                row = int(np.argwhere(bad)[0, 0])
                shown = values[row] if part.leaf.shape else values[row, 0]
                where = f" in row {row}" if len(values) > 1 else ""
                raise UsageError(
                    f"The {part.name} {shown}{where} is outside the action space {part.leaf.space}."
                )
            if part.is_box:
                centre, radius = self.centre[part.columns], self.radius[part.columns]
                vectors[:, part.columns] = ((values - centre) / np.where(radius > 0, radius, np.inf)).clip(
                    -1, 1
                )
            else:
                vectors[:, part.columns] = values.astype(np.int64) - self.starts_of(part)
        return vectors.reshape(-1, *self.shape)

    def holds(self, action: Array) -> bool:
        """Whether one action is within the range of model units."""
        boxes, choices = np.split(np.ravel(action), [self.box_size])
        is_index = (choices >= 0) & (choices < self.choice_sizes) & (choices % 1 == 0)
        return bool((abs(boxes) <= 1).all() and is_index.all())

    def uniform(self, rng: np.random.Generator, count: int) -> Array:
        """Random actions in model units: [count, *self.shape]."""
        if self.discrete:
            return rng.integers(self.size, size=count)
        boxes = rng.uniform(-1, 1, (count, self.box_size)).astype(np.float32)
        if not self.has_choices:
            return boxes
        return self.with_choices(boxes, rng.integers(self.choice_sizes, size=(count, len(self.choice_sizes))))

    def with_choices(self, boxes: Array, choices: Array) -> Array:
        """Actions in model units, from their Box components [n, box_size] and their choices [n, choices]."""
        return np.concatenate([boxes, choices], 1).astype(self.dtype).reshape(-1, *self.shape)

    def encoded(self, actions: Array) -> Array:
        """Actions [n, *self.shape] as a network's inputs, with each choice one-hot: float32 [n, self.size]."""
        if not self.has_choices:
            return actions
        vectors, encoded = actions.reshape(len(actions), -1), np.zeros((len(actions), self.size), np.float32)
        encoded[:, : self.box_size] = vectors[:, : self.box_size]
        firsts = self.box_size + self.choice_sizes.cumsum() - self.choice_sizes
        np.put_along_axis(encoded, vectors[:, self.box_size :].astype(np.intp) + firsts, 1, 1)
        return encoded


def by_env(actions: Any, count: int) -> Any:
    """What a vector env's ``step`` was given for a Dict or Tuple space, as a list with each env's action."""
    if isinstance(actions, Mapping):
        parts = {key: by_env(part, count) for key, part in actions.items()}
        return [{key: part[i] for key, part in parts.items()} for i in range(count)]
    if isinstance(actions, tuple):
        return list(zip(*(by_env(part, count) for part in actions), strict=True))
    return actions
