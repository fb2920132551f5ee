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
from tf2rl_offpolicy.networks._choices import Choices
from tf2rl_offpolicy.networks._discrete import DiscretePolicy
from tf2rl_offpolicy.networks._several import ChoicesPolicy, MixedPolicy
from tf2rl_offpolicy.replay._expert import demonstrations
from tf2rl_offpolicy.training._run import Run


def clone(
    run: Run, source: Any, epochs: int, rate: float, eps: float, interval: int
) -> Iterator[dict[str, float]]:
    """Train with an Adam of its own. Every ``interval`` epochs, yields the training and validation loss."""
    algorithm, actions, normalizer = run.algorithm, run.actions, run.normalizer
    policy = algorithm.policy
    history = run.replay.history
    leaves, targets, previous_rows, batching = demonstrations(
        source, run.observations, actions, bool(history)
    )
    if policy.mask:
        chosen = targets.reshape(len(targets), -1)[:, actions.box_size :]
        policy.mask.require_legal(leaves[policy.mask.index], chosen, "The demonstrations'")
    if normalizer:  # Without statistics now, the policy would learn a scale that the first steps overturn.
        normalizer.start_observations(leaves)
    if run.scale_tracker:
        run.scale_tracker.add_observations(leaves)

    def tensors_of(rows: Array) -> list[Any]:
        if history:
            chains, exists = history.chains(rows, previous_rows.take)
            parts = (
                *(leaf[chains] for leaf in leaves),
                history.past_actions(targets[chains[:, :-1]], exists[:, :-1]),
            )
        else:
            parts = tuple(leaf[rows] for leaf in leaves)
        return [tf.constant(each) for each in (targets[rows], *run.network_inputs(parts))]

    def losses(target: Any, *parts: Any, training: bool) -> tuple[Any, Any]:
        """The loss to minimise, and the one to report."""
        box, loss = None, 0.0
        if isinstance(policy, ChoicesPolicy):
            outputs = policy.forward(parts, training)
            logits = policy.logits(outputs, parts)
            if isinstance(policy, MixedPolicy):
                logged = policy.choices.one_hot(target[:, actions.box_size :])
                box = tf.tanh(policy.gaussian(outputs, logged)[0])
        elif isinstance(policy, DiscretePolicy):
            logits = policy.masked(policy.scores(parts, training), parts)
        else:
            box = policy.greedy(parts, training)["action"]
        if actions.discrete:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(target, logits))
        elif actions.has_choices:
            choices = Choices(actions.choice_sizes)
            log_chances = choices.log_softmax(logits) * choices.one_hot(target[:, actions.box_size :])
            loss = -tf.reduce_mean(tf.reduce_sum(log_chances, 1))
        if box is None:
            return loss, loss
        # In env units, an action with a wide range would leave a narrow one no say in the shared layers.
        squares = tf.square(box - target[:, : actions.box_size])
        in_env_units = squares * np.square(actions.radius, dtype=np.float32)
        return loss + tf.reduce_mean(squares), loss + tf.reduce_mean(in_env_units)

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
