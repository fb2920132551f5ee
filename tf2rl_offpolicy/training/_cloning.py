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
from tf2rl_offpolicy.replay import ExpertDataset
from tf2rl_offpolicy.replay._transitions import check_leaf
from tf2rl_offpolicy.training._learner import Learner


def clone(
    learner: Learner, dataset: ExpertDataset, epochs: int, rate: float, eps: float, interval: int
) -> Iterator[dict[str, float]]:
    """Train with an Adam of its own. Every ``interval`` epochs, yields the training and validation loss."""
    algorithm, actions, normalizer = learner.algorithm, learner.actions, learner.normalizer
    policy = algorithm.policy
    if missing := [leaf.key for leaf in learner.observations.leaves if leaf.key not in dataset._parts]:
        raise UsageError(
            f"The demonstrations' obs do not fit {learner.observations.space}: they lack {missing[0]!r}."
        )
    leaves = tuple(check_leaf("obs", dataset._parts[leaf.key], leaf) for leaf in learner.observations.leaves)
    targets = actions.from_env(dataset.actions)
    if len(targets) != len(leaves[0]):
        raise UsageError(
            f"The demonstrations' actions have shape {dataset.actions.shape[1:]}, which does not fit "
            f"{actions.space}."
        )
    if normalizer:
        if normalizer._is_fresh():  # Or the policy would be fitted to a scale that the first steps overturn.
            for i, moments in normalizer._moments.items():
                moments.update(leaves[i])
        leaves = normalizer._normalize(leaves)

    def loss_of(target: Any, *parts: Any, training: bool) -> Any:
        outputs = policy.greedy(parts, training)
        if actions.discrete:
            return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(target, outputs["q_values"]))
        return tf.reduce_mean(tf.square((outputs["action"] - target) * actions.radius.astype(np.float32)))

    with tf.device(algorithm.device):
        optimizer = Adam(policy.network.trainable_variables, eps=eps)

    def train(*tensors: Any) -> list[Any]:
        with optimizer.tape() as tape:
            loss = loss_of(*tensors, training=True)
        optimizer.minimize(loss, tape, rate)
        return [loss]

    columns = (targets, *leaves)
    specs = [tf.TensorSpec((None, *column.shape[1:]), column.dtype) for column in columns]
    eager = algorithm.config.run_eagerly
    fit = compile_function(train, specs, algorithm.device, eager=eager)
    score = compile_function(
        lambda *tensors: [loss_of(*tensors, training=False)], specs, algorithm.device, eager=eager
    )

    def mean_loss(call: Any, rows: Array, rng: np.random.Generator | None) -> float:
        batches = dataset._batches(rows, rng)
        return sum(
            len(each) * float(call([tf.constant(column[each]) for column in columns])[0]) for each in batches
        ) / len(rows)

    rng = learner.streams["pretrain"]
    training, validation = dataset._split(rng)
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
