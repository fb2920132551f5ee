"""The ``state`` of a policy with history: what its caller keeps from one step to the next.

A policy with ``history=k`` takes *windows*: each leaf as [batch, k, *shape], oldest first, and then the actions between
them as [batch, k − 1, action width]. Before an episode's k-th step, its first observation fills the window, and the
actions are zeros.

A state is one float32 vector: a flag that is 0 before an episode's first step, the earlier k − 1 observations as the
networks get them, and the actions. The acting graph makes windows from it, and the next state from those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.networks._choices import Choices
from tf2rl_offpolicy.networks._inputs import Inputs


class StateLayout:
    def __init__(self, inputs: Inputs, actions: Actions) -> None:
        self._inputs, self._actions, self._earlier = inputs, actions, inputs.history - 1
        # The size of each leaf that the networks read. The others are not kept.
        self._sizes = {i: math.prod(leaf.shape) for i, leaf in inputs.read.items()}
        self._widths = [1, *(self._earlier * size for size in (*self._sizes.values(), actions.size))]
        self.size = sum(self._widths)

    def windows(self, leaves: Sequence[tf.Tensor], state: tf.Tensor) -> list[tf.Tensor]:
        """From the present observation's ``leaves``, each [batch, *shape], and ``state``, [batch, size]."""
        flag, *kept, actions = tf.split(state, self._widths, 1)
        kept, has_begun, windows = dict(zip(self._sizes, kept, strict=True)), flag > 0, []
        for i, (part, leaf) in enumerate(zip(leaves, self._inputs.leaves, strict=True)):
            present = tf.reshape(tf.cast(part, tf.float32), [-1, math.prod(leaf.shape)])
            earlier = tf.concat([present] * self._earlier, 1)
            if i in kept:
                earlier = tf.where(has_begun, kept[i], earlier)
            window = tf.reshape(tf.concat([earlier, present], 1), [-1, self._earlier + 1, *leaf.shape])
            windows.append(tf.cast(window, part.dtype))
        actions = tf.where(has_begun, actions, 0.0)
        return [*windows, tf.reshape(actions, [-1, self._earlier, self._actions.size])]

    def next_state(self, windows: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        """The state after ``action``, which is in model units."""
        encoded, width = self._encoded(action), self._actions.size
        parts = [tf.ones_like(encoded[:, :1])]
        for i, size in self._sizes.items():
            parts.append(
                tf.reshape(tf.cast(windows[i], tf.float32), [-1, (self._earlier + 1) * size])[:, size:]
            )
        actions = tf.concat([tf.reshape(windows[-1], [-1, self._earlier * width]), encoded], 1)
        return tf.concat([*parts, actions[:, width:]], 1)

    def _encoded(self, action: tf.Tensor) -> tf.Tensor:
        """``Actions.encoded`` as tensor code."""
        actions = self._actions
        if not actions.has_choices:
            return action
        vector = tf.reshape(tf.cast(action, tf.float32), [-1, math.prod(actions.shape)])
        one_hot = Choices(actions.choice_sizes).one_hot(vector[:, actions.box_size :])
        return tf.concat([vector[:, : actions.box_size], one_hot], 1) if actions.box_size else one_hot

    def state_before(self, windows: Leaves) -> Array:
        """In NumPy: the state from which the newest observation of ``windows`` gives those windows."""
        rows = len(windows[0])
        parts = [np.ones((rows, 1)), *(windows[i][:, :-1] for i in self._sizes), windows[-1]]
        return np.concatenate([part.reshape(rows, -1) for part in parts], 1).astype(np.float32)
