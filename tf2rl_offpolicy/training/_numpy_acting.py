"""Choosing actions in NumPy, for steps that have no update to share a compiled call with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.networks._calls import is_cpu
from tf2rl_offpolicy.networks._weights import using
from tf2rl_offpolicy.serving._caller import FEW_ROWS
from tf2rl_offpolicy.serving._graph_file import serialize
from tf2rl_offpolicy.serving._numpy_graph import in_numpy

# A function that acts, from the policy's weights, observations and noise.
Act = Callable[[list[Array], Leaves, Array | None], Array]


def numpy_act(algorithm: Algorithm, envs: int) -> Act | None:
    """``algorithm.act``, or None if TensorFlow has to run it."""
    eager = algorithm.config.run_eagerly or tf.config.functions_run_eagerly()
    if eager or envs > FEW_ROWS or not is_cpu(algorithm.device):
        return None
    variables, inputs = algorithm.policy.variables, algorithm.policy.inputs
    n, dtypes, noise_shape = len(variables), inputs.dtypes, algorithm.act_noise_shape(envs)
    specs = [
        *(tf.TensorSpec(variable.shape, variable.dtype) for variable in variables),
        *inputs.specs(envs),
        tf.TensorSpec(noise_shape or (), tf.float32),
    ]

    def traced(*tensors: Any) -> list[Any]:
        with using(variables, tensors[:n]):
            return [algorithm.act(tensors[n:-1], tensors[-1] if noise_shape else None)]

    try:
        run = in_numpy(serialize(traced, specs))
    except UsageError:  # The network does more than compute.
        return None
    return run and (
        lambda weights, leaves, noise: run([*weights, *map(np.asarray, leaves, dtypes), noise])[0]
    )
