"""Moving a policy's scaling into its weights, for a Keras model that the user holds and may call by itself."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import keras
import numpy as np

from tf2rl_offpolicy._spaces import Leaf
from tf2rl_offpolicy.networks._scaling import Scaling
from tf2rl_offpolicy.networks._weights import Target

_PASSIVE = (keras.layers.InputLayer, keras.layers.Flatten)
_DIGITS = 1e5  # A float32 this many times its spread has two digits left for its changes.


def can_fold(model: Any, leaf: Leaf) -> bool:
    """Whether ``model`` is a built one whose dense layers can take over the scaling of its one observation."""
    return len(leaf.shape) <= 1 and _outer_layers(model) is not None


def _outer_layers(model: Any) -> tuple[keras.layers.Dense, keras.layers.Dense] | None:
    """The first and the last layer, if ``model`` is a plain chain that begins and ends with a dense layer."""
    if not isinstance(model, (keras.Sequential, keras.Function)):
        return None
    if not isinstance(model, keras.Sequential) and not _is_chain(model):
        return None
    layers = [layer for layer in model.layers if not isinstance(layer, _PASSIVE)]
    ends = layers[:1] + layers[-1:]
    fit = ends and all(
        type(layer) is keras.layers.Dense and layer.use_bias and layer.trainable for layer in ends
    )
    return (ends[0], ends[1]) if fit else None


def _is_chain(model: Any) -> bool:
    """Whether each operation of a functional model takes just what the one before it gave."""
    steps = model.operations
    return all(after.input is before.output for before, after in itertools.pairwise(steps)) and (
        len(steps) == len(model.layers) and model.outputs[0] is steps[-1].output
    )


def fold(scaling: Scaling, target: Target, leaf: Leaf) -> None:
    """Change the weights of ``target.model`` so that it maps raw observations to values in the env's units.

    ``scaling`` is left with nothing to do, and the target network as a copy of the model.
    """
    layers = _outer_layers(target.model)
    assert layers
    first, last = layers
    if leaf.dtype == np.float64 and any(
        (abs(mean) > _DIGITS * std).any() for mean, std in scaling.maps().values()
    ):
        warnings.warn(
            "The observations vary too little for float32 to hold, so your Keras model still takes them "
            "standardised. Call act, debug['q_values'] or an export instead: those take them raw.",
            stacklevel=3,
        )
        return
    for scale in scaling.features.values():
        kernel, bias = (each.astype(np.float64) for each in first.get_weights())
        kernel = (kernel * (scale.varies / scale.divisor).reshape(-1, 1)).astype(np.float32)
        first.set_weights([kernel, bias - scale.shift.ravel() @ kernel])
    kernel, bias = last.get_weights()
    last.set_weights([kernel * scaling.values.unit, scaling.values.to_env(bias)])
    scaling.leave_raw()
    target.follow(1.0)
