"""From the leaves of an observation to a network's inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Leaf, Observations, Space

Shape = tuple[int, ...]
InputShape = Shape | dict[str, Shape]

PAST_ACTIONS = "past_actions"  # With history: their key among a network's inputs, if those are a dict.


class Inputs:
    """One-hot encodes discrete leaves, scales images to [0, 1] with channels last, and casts to float32.

    Leaves are ``[batch, *leaf.shape]``. A network gets one tensor, or for Dict and Tuple observations a flat dict.
    ``keys`` limits it to those parts of a Dict.

    With a ``history`` above 1 it takes windows, which _history.py describes, with ``action_width`` numbers for each
    action. A leaf's steps are joined, pictures' along their channels. A plain vector is joined with the actions too.
    """

    def __init__(
        self,
        space: Space,
        normalize_images: bool = True,
        keys: Sequence[str] | None = None,
        history: int = 1,
        action_width: int = 0,
    ) -> None:
        self.observations, self.history = Observations(space), history
        self._normalize_images = normalize_images
        self.leaves = self.observations.leaves
        names = [leaf.key for leaf in self.leaves]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"Two parts of the observation are both named {twice[0]!r}. Rename a Dict key.")
        if keys is not None and not isinstance(space, spaces.Dict):
            raise UsageError(f"observation_keys needs Dict observations, but the env's are {space}.")
        known = list(getattr(space, "spaces", ()))
        for key in keys or ():
            if key not in known:
                raise UsageError(
                    f"observation_keys has {key!r}, which the observation lacks. {suggest(key, known)}"
                )
        # The leaves that networks read, by their index among all.
        self.read = {i: leaf for i, leaf in enumerate(self.leaves) if keys is None or leaf.path[0] in keys}
        # The shapes and dtypes of what `__call__` takes. All but images and discrete leaves are float32, so that they
        # can go into a compiled step as one tensor.
        self.shapes = [leaf.shape for leaf in self.leaves]
        self.dtypes = [
            np.dtype(np.float32) if not leaf.is_image and not hasattr(leaf.space, "start") else leaf.dtype
            for leaf in self.leaves
        ]
        shapes = {leaf.key: _shape(leaf) for leaf in self.read.values()}
        self.shape: InputShape = shapes[""] if self.observations.plain else shapes
        if history > 1:
            if PAST_ACTIONS in shapes:
                raise UsageError(
                    f"With history, no key of the observation may be {PAST_ACTIONS!r}. Rename it."
                )
            self.shapes = [*((history, *shape) for shape in self.shapes), (history - 1, action_width)]
            self.dtypes.append(np.dtype(np.float32))
            self.shape = self._shape_with_history((history - 1) * action_width)

    def _shape_with_history(self, action_numbers: int) -> InputShape:
        shapes = {leaf.key or "observation": _joined_shape(leaf, self.history) for leaf in self.read.values()}
        if self.observations.plain and len(shapes["observation"]) == 1:
            return (shapes["observation"][0] + action_numbers,)
        return {**shapes, PAST_ACTIONS: (action_numbers,)}

    def specs(self, rows: int | None = None) -> list[tf.TensorSpec]:
        return [
            tf.TensorSpec((rows, *shape), dtype)
            for shape, dtype in zip(self.shapes, self.dtypes, strict=True)
        ]

    def __call__(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor | dict[str, tf.Tensor]:
        if self.history == 1:
            parts = {leaf.key: self._encode(leaves[i], leaf) for i, leaf in self.read.items()}
            return parts[""] if self.observations.plain else parts
        parts = {
            leaf.key or "observation": self._encode_window(leaves[i], leaf) for i, leaf in self.read.items()
        }
        parts[PAST_ACTIONS] = tf.reshape(leaves[-1], [-1, math.prod(self.shapes[-1])])
        return parts if isinstance(self.shape, dict) else tf.concat(list(parts.values()), 1)

    def zeros(self, count: int) -> tf.Tensor | dict[str, tf.Tensor]:
        if isinstance(self.shape, dict):
            return {key: tf.zeros((count, *shape)) for key, shape in self.shape.items()}
        return tf.zeros((count, *self.shape))

    def _encode_window(self, window: tf.Tensor, leaf: Leaf) -> tf.Tensor:
        """From [batch, history, *leaf.shape] to [batch, *``_joined_shape``]."""
        steps = self._encode(tf.reshape(window, [-1, *leaf.shape]), leaf)
        if leaf.channels_first and not leaf.is_image:
            steps = tf.transpose(steps, [0, 2, 3, 1])
        if steps.shape.rank > 2:  # The axis of time goes in front of the channels.
            channels = 1 if steps.shape.rank == 3 else steps.shape[-1]
            places = math.prod(steps.shape[1:]) // channels
            steps = tf.transpose(tf.reshape(steps, [-1, self.history, places, channels]), [0, 2, 1, 3])
        return tf.reshape(steps, [-1, *_joined_shape(leaf, self.history)])

    def _encode(self, part: tf.Tensor, leaf: Leaf) -> tf.Tensor:
        space = leaf.space
        if isinstance(space, spaces.Discrete):
            return tf.one_hot(tf.cast(part, tf.int64) - int(space.start), int(space.n))
        if isinstance(space, spaces.MultiDiscrete):
            columns = tf.unstack(tf.reshape(tf.cast(part, tf.int64), [-1, space.nvec.size]), axis=1)
            parts = zip(columns, space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
            return tf.concat([tf.one_hot(column - start, n) for column, start, n in parts], 1)
        if leaf.is_image and leaf.channels_first:
            part = tf.transpose(part, [0, 2, 3, 1])
        part = tf.cast(part, tf.float32)
        if self._normalize_images and leaf.holds_pixels:
            return part * (1 / 255)
        return part if leaf.shape else part[:, None]


def _shape(leaf: Leaf) -> Shape:
    if isinstance(leaf.space, spaces.Discrete):
        return (int(leaf.space.n),)
    if isinstance(leaf.space, spaces.MultiDiscrete):
        return (int(leaf.space.nvec.sum()),)
    if leaf.is_image and leaf.channels_first:
        return (*leaf.shape[1:], leaf.shape[0])
    return leaf.shape or (1,)


def _joined_shape(leaf: Leaf, history: int) -> Shape:
    """The shape of that many steps of a leaf side by side. A grey picture gets a channel for each."""
    shape = (*leaf.shape[1:], leaf.shape[0]) if leaf.channels_first else _shape(leaf)
    return (*shape, history) if len(shape) == 2 else (*shape[:-1], shape[-1] * history)
