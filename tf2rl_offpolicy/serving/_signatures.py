"""What an export computes, in any format: the acting graph, from raw observations to actions in env units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Actions, Array, Leaves
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.serving._graph_file import leaves_read

GREEDY, SAMPLE = "serving_default", "sample"
Run = Callable[[dict[str, Array]], dict[str, Array]]  # A signature in a runtime: inputs to outputs, by name.

# Primes below 2³¹, so that a product fits an int64. Modulo the first, cubing is a permutation.
_PRIME, _OTHER_PRIME = 2_147_483_579, 2_147_483_647


class Signature(NamedTuple):
    inputs: dict[str, Any]  # A TensorSpec for each name, in the order of `function`'s arguments.
    function: Callable[..., dict[str, Any]]


class Arithmetic:
    """The two steps around the acting graph, in float64 as training takes them."""

    def standardize(self, part: Any, mean: Array, std: Array) -> Any:
        return tf.cast((tf.cast(part, tf.float64) - mean) / std, tf.float32)

    def rescale(self, action: Any, actions: Actions) -> Any:
        scaled = tf.cast(action, tf.float64) * actions.radius + actions.centre
        return tf.minimum(tf.maximum(scaled, actions.low), actions.high)


def uniform_by_row(seed: Any, count: int) -> Any:
    """``count`` numbers in (0, 1) for each seed, so that a row's result does not depend on its batch.

    It adds and cubes in rounds like MiMC (Albrecht et al. 2016), because every runtime can add, multiply and
    take a remainder in int64, and not all can shift bits.
    """
    # Runtimes disagree on the sign of a negative number's remainder.
    x, key = ((seed[:, None] % prime + prime) % prime for prime in (_PRIME, _OTHER_PRIME))
    for addend in (1_327_217_885, key, np.arange(1, count + 1), 889_516_851):
        x = (x + addend) % _PRIME
        x = x * x % _PRIME * x % _PRIME
    return (tf.cast(x % 2**23, tf.float32) + 0.5) * 2.0**-23


def served(dtype: Any) -> np.dtype[Any]:
    """The dtype that an export has for values of ``dtype``. TF Serving's REST API lacks two."""
    return np.dtype({"uint16": np.int32, "float16": np.float32}.get(np.dtype(dtype).name, dtype))


def feeds_of(acting: Acting, leaves: Leaves) -> dict[str, Array]:
    """An export's inputs for raw observations."""
    return {name: leaves[i].astype(served(leaves[i].dtype)) for i, name in input_names(acting).items()}


def input_names(acting: Acting) -> dict[int, str]:
    """The name of each leaf that the policy reads, by its index. The others are not inputs."""
    names = {i: acting.observations.leaves[i].input_name for i in leaves_read(acting)}
    if len({*names.values(), "seed"}) <= len(names):
        raise UsageError(
            f"An export's inputs need different names, and not 'seed', but they are {list(names.values())}."
        )
    return names


def signatures(
    acting: Acting, weights: Sequence[Any], exploration: float, arithmetic: Arithmetic
) -> dict[str, Signature]:
    leaves, actions = acting.observations.leaves, acting.actions
    names, scales = input_names(acting), acting.standardizations()
    # However the normaliser clips, raw or standardised, it comes to where the two infinities end up.
    lows, highs = (
        [np.nan_to_num(each) for each in acting.normalize(tuple(np.full(leaf.shape, end) for leaf in leaves))]
        for end in (-np.inf, np.inf)
    )

    def prepare(given: Sequence[Any]) -> list[Any]:
        parts = dict(zip(names, given, strict=True))
        for i in sorted(scales.keys() & parts.keys()):
            parts[i] = tf.minimum(tf.maximum(arithmetic.standardize(parts[i], *scales[i]), lows[i]), highs[i])
        return [
            tf.cast(parts[i], dtype) if i in parts else tf.zeros([tf.shape(given[0])[0], *leaf.shape], dtype)
            for i, (leaf, dtype) in enumerate(zip(leaves, acting.dtypes, strict=True))
        ]

    def in_env_units(action: Any) -> Any:
        moved = action + actions.start if actions.discrete else arithmetic.rescale(action, actions)
        return tf.reshape(tf.cast(moved, served(actions.space.dtype)), [-1, *actions.space.shape])

    def greedy(*given: Any) -> dict[str, Any]:
        action, *rest = acting.greedy(list(weights), prepare(given))
        return acting.named(in_env_units(action), rest)

    def sample(*given: Any) -> dict[str, Any]:
        uniform, scale = uniform_by_row(given[-1], acting.randoms), tf.constant(exploration, tf.float32)
        return {"action": in_env_units(acting.sample(list(weights), prepare(given[:-1]), uniform, scale)[0])}

    specs = {
        name: tf.TensorSpec((None, *leaves[i].shape), served(leaves[i].dtype)) for i, name in names.items()
    }
    return {
        GREEDY: Signature(specs, greedy),
        SAMPLE: Signature({**specs, "seed": tf.TensorSpec([None], tf.int64)}, sample),
    }
