"""Action masks: a part of the observation that is 1 for each legal value of a choice, and 0 for the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.networks._choices import Choices
from tf2rl_offpolicy.networks._inputs import Inputs


class ActionMask:
    """The leaf named ``key``. A choice with no legal value, as many envs show when an episode ends, allows all."""

    def __init__(self, inputs: Inputs, actions: Actions, key: str) -> None:
        observations, self._has_history = inputs.observations, inputs.history > 1
        self.choices = Choices(actions.choice_sizes)
        keys, total = [leaf.key for leaf in observations.leaves], self.choices.total
        if observations.plain:
            raise UsageError(
                f"action_mask_key needs Dict observations, but the env's are {observations.space}. Have it "
                f"return {{'observation': ..., {key!r}: mask}}, with the mask a MultiBinary({total})."
            )
        if key not in keys:
            is_tuple = any(each.startswith(f"{key}.") for each in keys)
            fix = f"Join its parts into one MultiBinary({total})." if is_tuple else suggest(key, keys)
            raise UsageError(f"action_mask_key is {key!r}, which the observation lacks as one array. {fix}")
        self.index = keys.index(key)  # Among the leaves.
        if (leaf := observations.leaves[self.index]).shape != (total,):
            what = "actions" if actions.discrete else "values of the choices, one choice after another"
            raise UsageError(
                f"The action mask {key!r} needs one entry for each of the {total} {what}, as in "
                f"MultiBinary({total}), but its space is {leaf.space}."
            )

    def _newest(self, leaves: Sequence[Any]) -> Any:
        return leaves[self.index][:, -1] if self._has_history else leaves[self.index]

    def legal(self, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """Ones and zeros in float32: ``[batch, values]``."""
        legal = tf.cast(tf.cast(self._newest(leaves), tf.float32) > 0, tf.float32)
        if self.choices.count > 1:
            return self.choices.or_all(legal)
        return legal + (1 - tf.reduce_max(legal, 1, keepdims=True))

    def legal_array(self, leaves: Leaves) -> Array:
        """``legal`` in NumPy, as booleans."""
        return self.choices.or_all_array(np.asarray(self._newest(leaves)) > 0)

    def require_legal(self, masks: Array, chosen: Array, whose: str) -> None:
        """Refuse logged choices, [rows, choices], that their ``masks``, [rows, values], forbid."""
        legal = self.choices.entries_array(self.choices.or_all_array(masks > 0), chosen).all(1)
        if not legal.all():
            raise UsageError(
                f"{whose} action in row {np.argmin(legal)} (counting from 0) is one that its action mask forbids. "
                "Correct the mask, or delete the row."
            )
