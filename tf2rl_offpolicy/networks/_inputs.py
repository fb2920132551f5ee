"""From the leaves of an observation to a network's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Leaf, Observations, Space

Shape = tuple[int, ...]
InputShape = Shape | dict[str, Shape]


class Inputs:
    """One-hot encodes discrete leaves, scales images to [0, 1] with channels last, and casts to float32.

    Leaves are ``[batch, *leaf.shape]``. A network gets one tensor, or for Dict and Tuple observations a flat dict.
    ``keys`` limits it to those parts of a Dict.
    """

    def __init__(
        self, space: Space, normalize_images: bool = True, keys: Sequence[str] | None = None
    ) -> None:
        self.observations = Observations(space)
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
        self.shape: InputShape = self._structure([_shape(leaf) for leaf in self.read.values()])
        # The leaves' dtypes in a compiled step. All but images and discrete leaves are float32, to share one tensor.
        self.dtypes = [
            np.dtype(np.float32) if not leaf.is_image and not hasattr(leaf.space, "start") else leaf.dtype
            for leaf in self.leaves
        ]

    def _structure(self, parts: Sequence[Any]) -> Any:
        if self.observations.plain:
            return parts[0]
        return {leaf.key: part for leaf, part in zip(self.read.values(), parts, strict=True)}

    def __call__(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor | dict[str, tf.Tensor]:
        return self._structure([self._encode(leaves[i], leaf) for i, leaf in self.read.items()])

    def zeros(self, count: int) -> tf.Tensor | dict[str, tf.Tensor]:
        return self._structure([tf.zeros((count, *_shape(leaf))) for leaf in self.read.values()])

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
        if self._normalize_images and _holds_pixels(leaf):
            return part * (1 / 255)
        return part if leaf.shape else part[:, None]


def _holds_pixels(leaf: Leaf) -> bool:
    """True for grey frames and stacks of colour frames too, but not for a uint8 grid of flags or small counts."""
    is_box = isinstance(leaf.space, spaces.Box)
    return is_box and leaf.dtype == np.uint8 and len(leaf.shape) >= 2 and leaf.space.high.max() == 255


def _shape(leaf: Leaf) -> Shape:
    if isinstance(leaf.space, spaces.Discrete):
        return (int(leaf.space.n),)
    if isinstance(leaf.space, spaces.MultiDiscrete):
        return (int(leaf.space.nvec.sum()),)
    if leaf.is_image and leaf.channels_first:
        return (*leaf.shape[1:], leaf.shape[0])
    return leaf.shape or (1,)
