"""What a user's Keras model does with its inputs and outputs, which decides whether they may be scaled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._calls import trace
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._keras_private import layers_in

# Ops whose outputs are their inputs' numbers in another layout.
_REARRANGEMENTS = {
    *("Identity", "Reshape", "Squeeze", "ExpandDims", "Transpose", "Cast", "GatherV2"),
    *("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "Pack", "ConcatV2"),
}
_READS_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
# A learned matrix can undo any scale, and a learned bias any shift.
_PRODUCTS = {"MatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
_SUMS = {"BiasAdd", "AddV2", "Add", "Sub"}


def _rearranges_floats(op: tf.Operation) -> bool:
    return op.type in _REARRANGEMENTS and all(output.dtype.is_floating for output in op.outputs)


def _used_outside_products(tensor: tf.Tensor) -> Iterator[tf.Tensor]:
    """``tensor`` or rearranged parts of it, each time that one goes into an op other than a matrix product."""
    for op in tensor.consumers():
        if _rearranges_floats(op):
            for output in op.outputs:
                yield from _used_outside_products(output)
        elif op.type not in _PRODUCTS | _READS_SHAPE:
            yield tensor


def features_read_raw(call: Callable[[Any], Any], inputs: Inputs, leaves: Sequence[int]) -> dict[int, Array]:
    """For the float leaves at these indices: a mask of the features that ``call`` uses outside dense layers.

    Such a feature may be an id for an embedding, a mask, or a reading that the model normalises itself.
    """
    starts = {i: getattr(leaf.space, "start", 0) for i, leaf in enumerate(inputs.leaves)}
    rows = [
        tf.constant(np.zeros((2, *shape), dtype) + starts.get(i, 0), dtype)
        for i, (shape, dtype) in enumerate(zip(inputs.shapes, inputs.dtypes, strict=True))
    ]
    raw_leaves: list[int] = []

    def traced(*parts: tf.Tensor) -> list[tf.Tensor]:
        call(inputs(parts))
        uses = {i: list(_used_outside_products(parts[i])) for i in leaves}
        raw_leaves.extend(i for i in leaves if uses[i])
        # The gradient of a sum of rearranged numbers counts how often each feature is among them.
        return [tf.convert_to_tensor(tf.gradients(uses[i], parts[i])[0]) for i in raw_leaves]

    function = trace(traced, rows)
    counts = function(*rows) if raw_leaves else []
    steps = (0, 1) if inputs.history > 1 else 0  # The axes before a leaf's own.
    return {i: count.numpy().any(steps) for i, count in zip(raw_leaves, counts, strict=True)}


def has_linear_output(call: Callable[[Any], Any], inputs: Inputs) -> bool:
    """Whether ``call`` ends in a product or a sum. After tanh or a factor, values have the user's own range."""

    def is_linear(op: tf.Operation) -> bool:
        if _rearranges_floats(op):
            return all(is_linear(each.op) for each in op.inputs if each.dtype.is_floating)
        return op.type in _PRODUCTS | _SUMS

    return is_linear(trace(lambda: call(inputs.zeros(2)), []).outputs[0].op)


def is_untrained(model: keras.Layer) -> bool:
    """Whether nothing is frozen, and the weights are still those that the layers' initialisers give.

    A Keras initialiser keeps its seed, so it gives the same numbers again. A model whose layers show no
    initialiser counts as trained, since it cannot be checked.
    """
    checked = False
    for layer in layers_in(model):
        if not layer.trainable and layer.weights:
            return False
        for name in ("kernel", "embeddings"):
            weight, initializer = getattr(layer, name, None), getattr(layer, f"{name}_initializer", None)
            if isinstance(weight, keras.Variable) and callable(initializer):
                checked = True
                if not np.allclose(weight.numpy(), initializer(weight.shape, weight.dtype), atol=1e-6):
                    return False
    return checked
