"""Fitted Q evaluation (Le et al. 2019, arXiv 1903.08738), whose last layer is then solved exactly.

Gradient descent leaves a small mean error in the Bellman equation, which the horizon multiplies. Solving the last
layer by least-squares temporal differences removes that. It also gives each transition's weight in the result, and
from those follow a standard error and a measure of how few transitions the result rests on.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.estimation._networks import Networks
from tf2rl_offpolicy.logged._moments import Moments
from tf2rl_offpolicy.networks._scaling import ValueScale
from tf2rl_offpolicy.networks._tensorflow_private import CPU

MEMBERS = 4  # Each learns its features without one quarter of the log.
UPDATES = 4000
_HORIZONS = 5  # Values are carried back by this many horizons.
# Of a direction among the features, beside the largest. Fainter ones are not solved for.
_LEAST_VARIANCE = 1e-5
# Over the horizon. It keeps the solution near the network's where the equations hardly fix it.
_DAMPING = 0.1


class Fit(NamedTuple):
    """In the units of the log's rewards. Each array has a leading axis for the members."""

    state_values: Array  # By moment: the value of following the policy from there.
    errors: Array  # By row: the temporal-difference error.
    weights: Array  # By row: how much the value of the starts grows with its reward. 0 for a row that was not used.


def fit_values(
    moments: Moments,
    inputs: tuple[Array, Array, int],
    chosen: Array,
    discount: Array,
    starts: Array,
    usable: Array,
    blocks: Array,
    rng: np.random.Generator,
) -> Fit:
    """``chosen`` has the policy's action at each moment. The rest is by row; only ``usable`` rows are learned from."""
    (numbers, ids, id_count), log, count = inputs, moments.log, len(discount)
    as_logged = np.hstack([numbers[:count], moments.actions.encoded(log.action)]).astype(np.float32)
    as_chosen = np.hstack([numbers, moments.actions.encoded(chosen)]).astype(np.float32)
    scale, used = ValueScale(), np.flatnonzero(usable)
    scale.add(log.reward, discount)
    reward, horizon = scale.rewards(log.reward, discount).astype(np.float32), 1 / np.mean(1 - discount)
    included = (rng.permutation(blocks[-1] + 1)[blocks, None] % MEMBERS != np.arange(MEMBERS)).astype(
        np.float32
    )
    networks = Networks(MEMBERS, as_logged.shape[1], id_count, 1, rng)
    with tf.device(CPU):
        targets = [tf.Variable(each.value) for each in networks.variables]
    tau = float(np.clip(_HORIZONS * horizon / UPDATES, 0.05, 1))
    bound = float(abs(reward).max() * horizon * _HORIZONS)

    def batch_of(indices: Array) -> list[Array]:
        after = moments.next[rows := used[indices]]
        return [
            as_logged[rows],
            ids[rows],
            reward[rows],
            discount[rows],
            as_chosen[after],
            ids[after],
            included[rows],
        ]

    def loss(*batch: tf.Tensor) -> tf.Tensor:
        numbers, ids, reward, discount, next_numbers, next_ids, included = batch
        next_value = tf.clip_by_value(networks(next_numbers, next_ids, targets)[0][..., 0], -bound, bound)
        return tf.transpose(included) * tf.square(
            networks(numbers, ids)[0][..., 0] - reward - discount * next_value
        )

    def move_targets() -> None:
        for target, variable in zip(targets, networks.variables, strict=True):
            target.assign_add(tau * (variable.value - target), read_value=False)

    networks.train(loss, batch_of, len(used), UPDATES, rng, move_targets)
    members = zip(*networks.evaluate(as_logged, ids[:count]), *networks.evaluate(as_chosen, ids), strict=True)
    solved = [_solved(*member, moments.next, reward, discount, starts, usable, horizon) for member in members]
    values, errors, weights = map(np.array, zip(*solved, strict=True))
    return Fit(scale.to_env(values), scale.unit * errors, weights)


def _solved(
    q: Array,
    features: Array,
    v: Array,
    state_features: Array,
    following: Array,
    reward: Array,
    discount: Array,
    starts: Array,
    usable: Array,
    horizon: float,
) -> tuple[Array, Array, Array]:
    """One member's part of a ``Fit``. ``q`` and ``features`` are of logged actions, and the next two of its own."""
    q, v, used = q[:, 0].astype(np.float64), v[:, 0].astype(np.float64), np.flatnonzero(usable)
    mean = features[used].mean(0, dtype=np.float64)
    variances, directions = np.linalg.eigh(np.cov((features[used] - mean).T, bias=True))
    kept = variances > max(_LEAST_VARIANCE * variances[-1], 1e-12)
    basis = directions[:, kept] / np.sqrt(variances[kept])
    here, there = (
        np.column_stack([np.ones(len(each)), (each - mean) @ basis]) for each in (features, state_features)
    )

    change = here - discount[:, None] * there[following]
    equations = here[used].T @ change[used] / len(used)
    inverse = np.linalg.solve(
        equations.T @ equations + (_DAMPING / horizon) ** 2 * np.eye(len(equations)), equations.T
    )
    errors = reward + discount * v[following] - q
    step = inverse @ (here[used].T @ errors[used]) / len(used)
    weights = usable * (here @ (there[starts].mean(0) @ inverse)) / len(used)
    return v + there @ step, errors - change @ step, weights
