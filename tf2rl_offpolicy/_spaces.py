"""Gymnasium spaces as the rest of the package sees them.

An observation is a tuple of *leaves*: the arrays at the ends of a Dict or Tuple space, or the one array of
any other. _actions.py has the actions.
"""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from tf2rl_offpolicy._errors import NonFiniteError, StepError, UsageError

Array = NDArray[Any]
Leaves = tuple[Array, ...]
Space = spaces.Space[Any]

_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_MOST_ELEMENTS = 1 << 26  # Of a space that is read from a file.


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of an observation. ``shape`` has no batch axis."""

    path: tuple[str | int, ...]
    space: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def key(self) -> str:
        """The Dict keys and Tuple positions that lead here, joined by dots."""
        return ".".join(map(str, self.path))

    @property
    def field(self) -> str:
        """The name in messages and in logged transitions."""
        return f"observation.{self.key}" if self.path else "observation"

    @property
    def input_name(self) -> str:
        """The name as an input of an export."""
        return self.key if self.path and isinstance(self.path[0], str) else self.field.replace(".", "_")

    @property
    def count(self) -> Any:
        """The number of values of a Discrete leaf, or of each part of a MultiDiscrete one. None for other spaces."""
        if isinstance(self.space, spaces.Discrete):
            return self.space.n
        return self.space.nvec if isinstance(self.space, spaces.MultiDiscrete) else None

    @property
    def is_image(self) -> bool:
        return isinstance(self.space, spaces.Box) and self.dtype == np.uint8 and len(self.shape) == 3

    @property
    def holds_pixels(self) -> bool:
        """True for grey frames and stacks of colour frames too, but not for a uint8 grid of flags or small counts."""
        is_box = isinstance(self.space, spaces.Box)
        return is_box and self.dtype == np.uint8 and len(self.shape) >= 2 and self.space.high.max() == 255

    @property
    def is_readings(self) -> bool:
        """Whether it holds numbers of unknown scale: not categories, flags, pixels or a grid with channels."""
        if not isinstance(self.space, spaces.Box) or len(self.shape) >= 3:
            return False
        is_grey_image = self.dtype == np.uint8 and len(self.shape) == 2
        return self.dtype.kind == "f" or (bool(self.space.high.max() > 1) and not is_grey_image)

    @property
    def channels_first(self) -> bool:
        """Channels come last, unless the first of three axes is shorter than both others."""
        return len(self.shape) == 3 and self.shape[0] < min(self.shape[1:])


def numeric_part(space: Any) -> tuple[Any, list[str]]:
    """``space`` without the keys of a Dict that hold text or the like, and those keys."""
    if not isinstance(space, spaces.Dict):
        return space, []
    others = [key for key, child in space.spaces.items() if not _is_numeric(child)]
    if not others or len(others) == len(space.spaces):
        return space, []
    return spaces.Dict([(key, child) for key, child in space.spaces.items() if key not in others]), others


def _is_numeric(space: Space) -> bool:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        return all(map(_is_numeric, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, _LEAF_SPACES)


def _walk(space: Space | None, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from _walk(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _walk(child, (*path, index))
    elif isinstance(space, _LEAF_SPACES):
        yield Leaf(path, space, tuple(space.shape or ()), np.dtype(space.dtype))
    else:
        raise UsageError(
            f"The observation space {space!r} is not supported. Use Gymnasium's Box, Discrete, "
            "MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
        )


class Observations:
    """Takes the observations of one space apart into leaves, and puts them together again."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = tuple(_walk(space, ()))
        if not self.leaves:
            raise UsageError(f"The observation space {space!r} is empty.")
        self.plain = not self.leaves[0].path
        self.has_pictures = any(len(leaf.shape) >= 3 for leaf in self.leaves)
        self._floats = [i for i, leaf in enumerate(self.leaves) if leaf.dtype.kind == "f"]

    def split(self, observation: Any) -> Leaves:
        """The leaves of one observation or of a batch, unchecked."""
        if self.plain:
            return (observation,)
        parts = []
        for leaf in self.leaves:
            part = observation
            try:
                for step in leaf.path:
                    part = part[step]
            except (KeyError, IndexError, TypeError):
                raise UsageError(f"The observation lacks {leaf.key!r}; its space is {self.space}.") from None
            parts.append(part)
        return tuple(parts)

    def join(self, leaves: Sequence[Any]) -> Any:
        return leaves[0] if self.plain else _join(self.space, iter(leaves))

    def stack(self, observations: Sequence[Any]) -> Any:
        """n single observations as a batch: a new array (n, *shape) of the space's dtype for each leaf."""
        if self.plain:
            return _stack(observations, self.leaves[0])
        columns = zip(*map(self.split, observations), strict=True)
        return self.join([_stack(column, leaf) for column, leaf in zip(columns, self.leaves, strict=True)])

    def row(self, batch: Any, index: int) -> Any:
        return self.join([part[index] for part in self.split(batch)])

    def as_batch(self, observation: Any) -> tuple[Leaves, bool]:
        """A caller's observation or batch as checked leaves of (n, *shape), and whether it was a single one."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], Mapping):
            if not isinstance(self.space, spaces.Tuple):
                raise UsageError("This is the (observation, info) pair of env.reset(). Pass its first item.")
        elif isinstance(self.space, spaces.Dict) and isinstance(observation, list):
            observation = self.stack(observation)
        parts = [
            _as_batch(part, leaf) for part, leaf in zip(self.split(observation), self.leaves, strict=True)
        ]
        if len(parts) > 1 and len({(len(part), single) for part, single in parts}) > 1:
            raise UsageError("The parts of the observation have different batch sizes.")
        return tuple([part for part, _ in parts]), parts[0][1]

    def require_finite(self, leaves: Leaves) -> None:
        for i in self._floats:
            if not is_finite(leaves[i]):
                require_finite(leaves[i], self.leaves[i].field)


def is_finite(array: Array) -> bool:
    """Whether no element is a NaN or infinite. A finite sum proves that, at a fraction of the exact test's cost."""
    total = sum(array.ravel().tolist()) if array.size <= 128 else np.vdot(array, array)
    return math.isfinite(total) or bool(np.isfinite(array).all())


def require_finite(batch: Array, field: str) -> None:
    """Raise ``NonFiniteError`` for the first row of ``batch`` that holds a NaN or an infinity."""
    if not is_finite(batch):
        index = np.argwhere(~np.isfinite(batch))[0]
        where = f" of env {index[0]}" if len(batch) > 1 else ""
        raise NonFiniteError(f"the {field}{where} is {batch[tuple(index)]}")


def as_reward(value: Any) -> float:
    """An env's reward as a float. An array with one element will do."""
    if isinstance(value, (float, int)):
        return float(value)
    array = as_array(value)
    if array.size == 1 and (array.dtype.kind in "biuf" or isinstance(value, numbers.Number)):
        return float(array.item())
    raise StepError(f"the env's reward is {value!r}, but must be one number")


def as_array(value: Any) -> Array:
    """Like ``np.asarray``, but ragged lists give an array of objects, for the caller to refuse."""
    try:
        return np.asarray(value)
    except ValueError:
        return np.array(None)


def _join(space: Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _join(child, leaves) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_join(child, leaves) for child in space.spaces)
    return next(leaves)


def space_of(tree: Any) -> Space:
    """The space that has the structure of ``tree``, whose leaves are spaces."""
    if isinstance(tree, dict):
        return spaces.Dict([(key, space_of(child)) for key, child in tree.items()])
    return spaces.Tuple(map(space_of, tree)) if isinstance(tree, tuple) else tree


def _stack(parts: Sequence[Any], leaf: Leaf) -> Array:
    try:
        batch = np.array(parts, leaf.dtype)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The env's {leaf.field} does not fit its space {leaf.space}: {error}") from None
    if batch.shape[1:] != leaf.shape:
        raise UsageError(
            f"The env's {leaf.field} has shape {batch.shape[1:]}, but its space is {leaf.space}."
        )
    return batch


def _as_batch(value: Any, leaf: Leaf) -> tuple[Array, bool]:
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"The {leaf.field} must be numbers that fit {leaf.space}, but is {value!r}.")
    if leaf.is_image and array.ndim >= 3 and array.shape[-3:] != leaf.shape:
        turned = np.moveaxis(array, -1, -3) if leaf.channels_first else np.moveaxis(array, -3, -1)
        array = turned if turned.shape[-3:] == leaf.shape else array  # Its channels were at the other end.
    single = array.shape == leaf.shape
    if single:
        array = array[None]
    elif array.shape[1:] != leaf.shape or array.ndim == 0:
        batch = ", ".join(["n", *map(str, leaf.shape)])
        raise UsageError(
            f"The {leaf.field} has shape {array.shape}. Pass {leaf.shape}, or a batch ({batch})."
        )
    if (count := leaf.count) is not None:
        outside = (array < leaf.space.start) | (array >= leaf.space.start + count) | (array % 1 != 0)
        if outside.any():
            raise UsageError(f"The {leaf.field} {value!r} is outside its space {leaf.space}.")
    return array, single


def _bound_to_json(bound: Array) -> Any:
    """One number if all are equal. JSON has no infinities, so those are strings."""
    values = bound.ravel()[:1] if (bound == bound.flat[0]).all() else bound.ravel()
    listed = [value if math.isfinite(value) else str(value) for value in values.tolist()]
    return listed[0] if len(listed) == 1 else listed


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {
            "type": "Dict",
            "spaces": [[key, space_to_json(child)] for key, child in space.spaces.items()],
        }
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(child) for child in space.spaces]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = np.dtype(space.dtype).name
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        nvec, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}
    low, high = _bound_to_json(space.low), _bound_to_json(space.high)
    return {"type": "Box", "shape": list(space.shape), "dtype": dtype, "low": low, "high": high}


def space_from_json(data: Mapping[str, Any]) -> Space:
    kind = data["type"]
    if kind == "Dict":
        return spaces.Dict([(key, space_from_json(child)) for key, child in data["spaces"]])
    if kind == "Tuple":
        return spaces.Tuple([space_from_json(child) for child in data["spaces"]])
    size = math.prod(data["shape"]) if kind == "Box" else np.prod(data.get("n", 1), dtype=float)
    if max(size, np.sum(data.get("nvec", 0), dtype=float)) > _MOST_ELEMENTS:
        raise ValueError(f"a space has more than {_MOST_ELEMENTS:,} elements")
    if kind == "MultiBinary":
        return spaces.MultiBinary(data["n"])
    dtype = np.dtype(data["dtype"])
    if kind == "Discrete":
        return spaces.Discrete(data["n"], start=data["start"], dtype=dtype.type)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(data["nvec"], start=data["start"], dtype=dtype.type)
    if kind != "Box":
        raise ValueError(f"unknown kind of space {kind!r}")
    low, high = (
        np.broadcast_to(np.array(data[end], dtype), size).reshape(data["shape"]) for end in ("low", "high")
    )
    return spaces.Box(low.copy(), high.copy(), dtype=dtype.type)


def with_channels_last(space: Space) -> Space:
    """``space``, with every picture as (height, width, channels)."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_channels_last(child)) for key, child in space.spaces.items()])
    if isinstance(space, spaces.Box):
        (leaf,) = _walk(space, ())
        if leaf.is_image and leaf.channels_first:
            return spaces.Box(np.moveaxis(space.low, 0, -1), np.moveaxis(space.high, 0, -1), dtype=np.uint8)
    return space


def same_layout(one: Space, other: Space | None) -> bool:
    """Whether two spaces are equal and have their leaves in one order, which Gymnasium's ``==`` ignores."""
    return one == other and [leaf.path for leaf in _walk(one, ())] == [leaf.path for leaf in _walk(other, ())]


def require_same_spaces(
    env: Any, observation_space: Space, action_space: Space, *, only_to_act: bool = False
) -> None:
    """A policy that is ``only_to_act`` takes pictures with their channels first or last."""
    for name, expected in (("observation", observation_space), ("action", action_space)):
        found, _ = numeric_part(getattr(env, f"{name}_space"))
        if found == expected:
            continue
        problem = f"The env's {name} space is {found}, but the model's is {expected}."
        if with_channels_last(found) != with_channels_last(expected):
            raise UsageError(problem)
        if not only_to_act:
            raise UsageError(
                f"{problem} VecTransposeImage puts the env's channels first. A model of Stable-Baselines3 takes the "
                "order of the env that load is given."
            )
