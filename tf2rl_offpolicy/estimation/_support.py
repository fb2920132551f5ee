"""Whether the log has tried what a policy would do, by a model of the policy that wrote the log."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.estimation._networks import Networks
from tf2rl_offpolicy.logged._moments import Moments
from tf2rl_offpolicy.networks._choices import Choices

UPDATES = 2000
_RARE = 0.05  # A choice is untried if its chance is below this share of a uniform one's.
_FAR = 2.5  # A Box component is untried this many standard deviations from the logged ones.
# Of a component in [-1, 1]. Smaller departures make no difference that a log could show.
_LEAST_SPREAD = 0.02
_BEYOND_RANGE = 1.02


def untried(
    moments: Moments, inputs: tuple[Array, Array, int], chosen: Array, rng: np.random.Generator
) -> Array:
    """By row: whether the policy's action is unlike all that was logged in such states. ``chosen`` is by moment."""
    actions, (numbers, ids, id_count), count = moments.actions, inputs, len(moments.next)
    size, choices = actions.box_size, Choices(actions.choice_sizes)
    logged, wanted = actions.encoded(moments.log.action).astype(np.float32), actions.encoded(chosen[:count])
    numbers = numbers if numbers.shape[1] else np.zeros((len(numbers), 1), np.float32)
    tables = max(choices.total, 1)  # Each value of each choice has a Gaussian of its own.
    networks = Networks(1, numbers.shape[1], id_count, choices.total + 2 * size * tables, rng)

    def gaussian(outputs: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and the standard deviation of the Box components, given the action's choices."""
        by_value = tf.reshape(outputs[:, choices.total :], [-1, 2 * size, tables])
        shares = action[:, None, size:] / choices.count if choices.count else 1.0
        mean, spread = tf.split(tf.reduce_sum(by_value * shares, 2), 2, 1)
        return mean, _LEAST_SPREAD + tf.nn.softplus(spread)

    def loss(numbers: tf.Tensor, ids: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        outputs, total = networks(numbers, ids)[0][0], 0.0
        if choices.count:
            total -= tf.reduce_sum(choices.log_softmax(outputs[:, : choices.total]) * action[:, size:], 1)
        if size:
            mean, spread = gaussian(outputs, action)
            total += tf.reduce_sum(
                0.5 * tf.square((action[:, :size] - mean) / spread) + tf.math.log(spread), 1
            )
        return total

    networks.train(loss, lambda rows: (numbers[rows], ids[rows], logged[rows]), count, UPDATES, rng)
    outputs, found = networks.evaluate(numbers[:count], ids[:count])[0][0], np.zeros(count, bool)
    if choices.count:
        chances = np.array(choices.softmax(tf.constant(outputs[:, : choices.total])))
        found |= (
            choices.entries_array(chances, chosen[:count].reshape(count, -1)[:, size:]) * choices.sizes
            < _RARE
        ).any(1)
    if size:
        mean, spread = map(np.array, gaussian(tf.constant(outputs), tf.constant(wanted, tf.float32)))
        found |= (abs(wanted[:, :size] - mean) > _FAR * spread).any(1) | (
            abs(wanted[:, :size]) > _BEYOND_RANGE
        ).any(1)
    return found & (wanted != logged).any(1)
