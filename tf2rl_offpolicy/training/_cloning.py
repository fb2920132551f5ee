"""Behaviour cloning: fitting the policy to recorded actions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._calls import compile_function
from tf2rl_offpolicy.networks._discrete import DiscretePolicy
from tf2rl_offpolicy.replay._expert import demonstrations
from tf2rl_offpolicy.training._run import Run


def clone(
    run: Run, source: Any, epochs: int, rate: float, eps: float, interval: int
) -> Iterator[dict[str, float]]:
    """Train with an Adam of its own. Every ``interval`` epochs, yields the training and validation loss."""
    algorithm, actions, normalizer = run.algorithm, run.actions, run.normalizer
    policy = algorithm.policy
    leaves, targets, batching = demonstrations(source, run.observations, actions)
    if policy.mask and not (legal := policy.mask.legal_array(leaves)[np.arange(len(targets)), targets]).all():
        raise UsageError(
            f"The demonstrations' action in row {np.argmin(legal)} (counting from 0) is one that its action "
            "mask forbids. Correct the mask, or delete the row."
        )
    if normalizer:  # Without statistics now, the policy would learn a scale that the first steps overturn.
        normalizer.start_observations(leaves)
    if run.scale_tracker:
        run.scale_tracker.add_observations(leaves)

    def tensors_of(rows: Array) -> list[Any]:
        parts = tuple(leaf[rows] for leaf in leaves)
        return [tf.constant(each) for each in (targets[rows], *run.network_inputs(parts))]

    def losses(target: Any, *parts: Any, training: bool) -> tuple[Any, Any]:
        """The loss to minimise, and the one to report."""
        if isinstance(policy, DiscretePolicy):
            logits = policy.masked(policy.scores(parts, training), parts)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(target, logits))
            return loss, loss
        # In env units, an action with a wide range would leave a narrow one no say in the shared layers.
        squares = tf.square(policy.greedy(parts, training)["action"] - target)
        return tf.reduce_mean(squares), tf.reduce_mean(squares * np.square(actions.radius, dtype=np.float32))

    if not policy.network.trainable_variables:
        raise UsageError("The policy has no trainable weights: every layer is frozen.")
    with tf.device(algorithm.device):
        optimizer = Adam(policy.network.trainable_variables, eps=eps)

    def train(*tensors: Any) -> list[Any]:
        with optimizer.tape() as tape:
            loss, reported = losses(*tensors, training=True)
        optimizer.minimize(loss, tape, rate)
        return [reported]

    specs = [tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in tensors_of(np.arange(1))]
    eager = algorithm.config.run_eagerly
    fit = compile_function(train, specs, algorithm.device, eager=eager)
    score = compile_function(
        lambda *tensors: [losses(*tensors, training=False)[1]], specs, algorithm.device, eager=eager
    )

    def mean_loss(call: Any, rows: Array, rng: np.random.Generator | None) -> float:
        batches = batching.row_batches(rows, rng)
        return sum(len(each) * float(call(tensors_of(each))[0]) for each in batches) / len(rows)

    rng = run.streams["pretrain"]
    training, validation = batching.split_rows(rng)
    for epoch in range(1, epochs + 1):
        report = {"epoch": epoch, "training_loss": mean_loss(fit, training, rng)}
        if not math.isfinite(report["training_loss"]):
            raise NonFiniteError(f"Pretraining diverged in epoch {epoch}. Lower its learning_rate.")
        if epoch % interval == 0:
            yield (
                {**report, "validation_loss": mean_loss(score, validation, None)}
                if len(validation)
                else report
            )
    for target in algorithm.targets.values():
        target.follow(1.0)
