"""What an export computes, in any format: the acting graph, from raw observations to actions in env units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaf, Leaves
from tf2rl_offpolicy.serving._acting import STATE, Acting
from tf2rl_offpolicy.serving._graph_file import leaves_read

GREEDY, SAMPLE = "serving_default", "sample"
SignatureCall = Callable[[dict[str, Array]], dict[str, Array]]  # A signature, loaded in a runtime.

# Primes below 2³¹, so that a product fits an int64. Modulo the first, cubing is a permutation.
_PRIME, _OTHER_PRIME = 2_147_483_579, 2_147_483_647


class Signature(NamedTuple):
    inputs: dict[str, tf.TensorSpec]  # In the order of `function`'s arguments.
    function: Callable[..., dict[str, tf.Tensor]]


class Arithmetic:
    """Standardising observations and rescaling actions as tensor code, in float64 as in training."""

    def standardize(self, part: tf.Tensor, mean: Array, std: Array) -> tf.Tensor:
        return tf.cast((tf.cast(part, tf.float64) - mean) / std, tf.float32)

    def rescale(self, action: tf.Tensor, actions: Actions) -> tf.Tensor:
        """From model units, for the ``actions`` of one Box."""
        scaled = tf.cast(action, tf.float64) * actions.radius + actions.centre
        return tf.minimum(tf.maximum(scaled, actions.low), actions.high)


def uniform_by_row(seed: tf.Tensor, count: int) -> tf.Tensor:
    """``[batch, count]`` numbers in (0, 1) from ``seed`` ``[batch]``, so that no row depends on its batch.

    The hash adds and cubes in rounds like MiMC (Albrecht et al. 2016), because every runtime can add, multiply and
    take a remainder in int64, and not all can shift bits.
    """
    # Runtimes disagree on the sign of a negative number's remainder.
    x, key = ((seed[:, None] % prime + prime) % prime for prime in (_PRIME, _OTHER_PRIME))
    for addend in (1_327_217_885, key, np.arange(1, count + 1), 889_516_851):
        x = (x + addend) % _PRIME
        x = x * x % _PRIME * x % _PRIME
    return (tf.cast(x % 2**23, tf.float32) + 0.5) * 2.0**-23


def served_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype that an export has for values of ``dtype``. TF Serving's REST API lacks uint16 and float16."""
    return np.dtype({"uint16": np.int32, "float16": np.float32}.get(np.dtype(dtype).name, dtype))


def feeds_of(acting: Acting, leaves: Leaves) -> dict[str, Array]:
    """An export's inputs for raw observations, each at the start of an episode."""
    feeds = {name: leaves[i].astype(served_dtype(leaves[i].dtype)) for i, name in input_names(acting).items()}
    if acting.state_size:
        feeds[STATE] = np.zeros((len(leaves[0]), acting.state_size), np.float32)
    return feeds


def input_name(leaf: Leaf, has_state: bool) -> str:
    """A Dict key that is spelt like the input of the state gives way to it."""
    return leaf.field if has_state and leaf.input_name == STATE else leaf.input_name


def input_names(acting: Acting) -> dict[int, str]:
    """The name of each leaf that the policy reads, by its index. The others are not inputs."""
    names = {i: input_name(acting.observations.leaves[i], acting.state_size > 0) for i in leaves_read(acting)}
    if len({*names.values(), "seed"}) <= len(names):
        raise UsageError(
            f"An export's inputs need different names, and not 'seed', but they are {list(names.values())}."
        )
    return names


def signatures(
    acting: Acting, weights: Sequence[tf.Variable | Array], exploration: float, arithmetic: Arithmetic
) -> dict[str, Signature]:
    leaves, actions = acting.observations.leaves, acting.actions
    names, scales = input_names(acting), acting.standardizations()
    # The clipping bounds are found by normalising ±∞, which covers clips of raw and of standardised values.
    lows, highs = (
        [np.nan_to_num(each) for each in acting.normalize(tuple(np.full(leaf.shape, end) for leaf in leaves))]
        for end in (-np.inf, np.inf)
    )

    def graph_inputs(given: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        parts = dict(zip(names, given, strict=False))
        for i in sorted(scales.keys() & parts.keys()):
            parts[i] = tf.minimum(tf.maximum(arithmetic.standardize(parts[i], *scales[i]), lows[i]), highs[i])
        inputs = [
            tf.cast(parts[i], dtype) if i in parts else tf.zeros([tf.shape(given[0])[0], *leaf.shape], dtype)
            for i, (leaf, dtype) in enumerate(zip(leaves, acting.dtypes, strict=True))
        ]
        return [*inputs, *given[len(names) :]]  # The state, if there is one.

    def in_env_units(action: tf.Tensor) -> list[tf.Tensor]:
        arrays = []
        for part in actions.parts:
            values = action[:, part.columns] if actions.has_parts else action
            if part.is_box:
                values = arithmetic.rescale(values, Actions(part.leaf.space))
            else:
                values = tf.cast(values, tf.int64) + actions.starts_of(part)
            arrays.append(tf.reshape(tf.cast(values, served_dtype(part.leaf.dtype)), [-1, *part.leaf.shape]))
        return arrays

    def greedy(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        action, *rest = acting.greedy(*weights, *graph_inputs(given))
        return acting.named(in_env_units(action), rest)

    def sample(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        uniform, scale = uniform_by_row(given[-1], acting.randoms), tf.constant(exploration, tf.float32)
        action, *rest = acting.sample(*weights, *graph_inputs(given[:-1]), uniform, scale)
        return acting.named(in_env_units(action), rest)

    dtypes = [served_dtype(leaf.dtype) for leaf in leaves]
    specs = {name: tf.TensorSpec((None, *leaves[i].shape), dtypes[i]) for i, name in names.items()}
    if acting.state_size:
        specs[STATE] = acting.specs[-1]
    return {
        GREEDY: Signature(specs, greedy),
        SAMPLE: Signature({**specs, "seed": tf.TensorSpec([None], tf.int64)}, sample),
    }
