"""Action masks: a part of the observation that is 1 for each legal action and 0 for the others."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Actions, Array, Leaves, Observations


class ActionMask:
    """The leaf named ``key``. A mask of all zeros, as many envs show when an episode ends, allows every action."""

    def __init__(self, observations: Observations, actions: Actions, key: str) -> None:
        keys = [leaf.key for leaf in observations.leaves]
        if observations.plain:
            raise UsageError(
                f"action_mask_key needs Dict observations, but the env's are {observations.space}. Have it "
                f"return {{'observation': ..., {key!r}: mask}}, with the mask a MultiBinary({actions.size})."
            )
        if key not in keys:
            raise UsageError(f"action_mask_key is {key!r}, which the observation lacks. {suggest(key, keys)}")
        self.index = keys.index(key)  # Among the leaves.
        if (leaf := observations.leaves[self.index]).shape != (actions.size,):
            raise UsageError(
                f"The action mask {key!r} needs one entry for each of the {actions.size} actions, as in "
                f"MultiBinary({actions.size}), but its space is {leaf.space}."
            )

    def legal(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """Ones and zeros in float32: ``[batch, actions]``."""
        legal = tf.cast(tf.cast(leaves[self.index], tf.float32) > 0, tf.float32)
        return legal + (1 - tf.reduce_max(legal, 1, keepdims=True))

    def legal_array(self, leaves: Leaves) -> Array:
        """``legal`` in NumPy, as booleans."""
        legal = np.asarray(leaves[self.index]) > 0
        return legal | ~legal.any(1, keepdims=True)
