"""The acting graph: a policy's inputs in, actions in model units out, and the weights as arguments.

``ActWrapper``, its files, ``predict`` and every export run this one graph, traced from the policy that
training uses. In Python, training's own NumPy code normalises before it and converts to env units after it.
An export has those two steps as tensor code, from ``_signatures``.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Actions, Array, Leaf, Leaves, Observations
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._scaling import Scaling
from tf2rl_offpolicy.networks._weights import using
from tf2rl_offpolicy.state._tree import State

TensorFunction = Callable[..., list[tf.Tensor]]


@dataclasses.dataclass(kw_only=True)
class Acting:
    """A policy without its learner: the graph's two functions, the weights, and the units on either side."""

    observations: Observations  # Raw, as the env gives them.
    wrapper_normalizer: Normalizer | None  # That of a `NormalizeObservation` around the env. Applied first.
    normalizer: Normalizer | None  # The env's `VecNormalize`.
    scaling: Scaling | None  # The policy's own, for what the env's normaliser leaves raw.
    dtypes: list[np.dtype[Any]]  # The dtype of each of the graph's inputs, which are normalised leaves.
    actions: Actions
    variables: list[tf.Variable]
    outputs: list[str]  # The names of `greedy`'s results.
    greedy: TensorFunction  # (*weights, *inputs), with each input [batch, *leaf.shape].
    sample: TensorFunction  # (*weights, *inputs, uniform [batch, randoms], scalar exploration) to [action].
    randoms: int
    adjustable: bool  # Whether `sample` reads `exploration`.
    device: str
    frozen_weights: list[Array] | None = None  # The values of `variables`, if nothing can change them.
    graphs: dict[str, State] = dataclasses.field(default_factory=dict)  # The cache of `graphs_of`.

    @property
    def specs(self) -> list[tf.TensorSpec]:
        pairs = zip(self.observations.leaves, self.dtypes, strict=True)
        return [tf.TensorSpec((None, *leaf.shape), dtype) for leaf, dtype in pairs]

    @property
    def sample_specs(self) -> list[tf.TensorSpec]:
        return [*self.specs, tf.TensorSpec([None, self.randoms], tf.float32), tf.TensorSpec([], tf.float32)]

    def normalize(self, leaves: Leaves) -> Leaves:
        """The graph's inputs, from raw observations."""
        if self.wrapper_normalizer:
            leaves = self.wrapper_normalizer.normalize_leaves(leaves)
        leaves = self.normalizer.normalize_leaves(leaves) if self.normalizer else leaves
        return self.scaling.observations(leaves) if self.scaling else leaves

    def standardizations(self) -> dict[int, tuple[Array, Array]]:
        """The mean and the standard deviation that ``normalize`` uses, for each leaf that it changes."""
        own = self.scaling.maps() if self.scaling else {}
        maps = {**own, **(self.normalizer.scales() if self.normalizer else {})}
        for i, (mean, std) in (self.wrapper_normalizer.scales() if self.wrapper_normalizer else {}).items():
            later_mean, later_std = maps.get(i, (0.0, 1.0))
            maps[i] = mean + later_mean * std, std * later_std
        return maps

    def frozen_copy(self) -> Acting:
        """The same graph on copies of the weights and statistics, which training does not change."""
        weights = [np.array(variable.numpy()) for variable in self.variables]
        with tf.device(self.device):
            variables = [tf.Variable(weight, trainable=False) for weight in weights]
        return dataclasses.replace(
            self,
            variables=variables,
            frozen_weights=weights,
            wrapper_normalizer=copy.deepcopy(self.wrapper_normalizer),
            normalizer=self.normalizer and Normalizer.from_description(self.normalizer.describe()),
            scaling=copy.deepcopy(self.scaling),
        )

    def named(self, action: Any, rest: Sequence[Any]) -> dict[str, Any]:
        """The results of ``greedy``, arrays or tensors, by name. Q-values are converted to the env's units."""
        results = dict(zip(self.outputs, [action, *rest], strict=True))
        if self.scaling and "q_values" in results:
            results["q_values"] = self.scaling.values.to_env(results["q_values"])
        return results


def acting_of(
    policy: Policy, normalizer: Normalizer | None, device: str, wrapper_normalizer: Normalizer | None = None
) -> Acting:
    """The graph of a live policy. It reads the policy's own variables, so it follows training."""
    variables, count = policy.variables, len(policy.variables)
    normalizer = normalizer if normalizer and normalizer.scales() else None

    def greedy(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with using(variables, tensors[:count]):
            results = policy.greedy(tensors[count:])
        return [results[name] for name in policy.outputs]

    def sample(*tensors: tf.Tensor) -> list[tf.Tensor]:
        *inputs, uniform, exploration = tensors[count:]
        with using(variables, tensors[:count]):  # A generator may draw 0, whose quantile is infinite.
            return [policy.sample(inputs, tf.maximum(uniform, 2.0**-24), exploration)]

    innermost = wrapper_normalizer or normalizer
    return Acting(
        observations=innermost.raw_observations if innermost else policy.inputs.observations,
        wrapper_normalizer=wrapper_normalizer,
        normalizer=normalizer,
        scaling=policy.scaling,
        dtypes=list(policy.inputs.dtypes),
        actions=policy.actions,
        variables=[variable.value for variable in variables],
        outputs=list(policy.outputs),
        greedy=greedy,
        sample=sample,
        randoms=policy.randoms,
        adjustable=policy.adjustable,
        device=device,
    )


def refuse_state(state: Any) -> None:
    """Catch a later argument in the place of ``state``, which comes second in Stable-Baselines' ``predict``."""
    if state is not None:
        raise UsageError(
            "state is for recurrent policies, so it must be None. Pass the arguments after it by keyword."
        )


def checked_leaves(observations: Observations, observation: Any) -> tuple[Leaves, bool]:
    """A caller's observation or batch as batched leaves in their spaces' dtypes, and whether it was a single one."""
    if type(observation) is np.ndarray and observations.plain:  # A fast path for the usual call.
        leaf = observations.leaves[0]
        fits = observation.shape == leaf.shape and observation.dtype == leaf.dtype
        if fits and leaf.dtype.kind == "f" and math.isfinite(np.vdot(observation, observation)):
            return (observation[None],), True
    leaves, single = observations.as_batch(observation)
    return tuple(map(_in_dtype, leaves, observations.leaves)), single


def _in_dtype(part: Array, leaf: Leaf) -> Array:
    if part.dtype.kind == "f" and not np.isfinite(part).all():
        raise UsageError(f"The {leaf.field} holds a NaN or an infinity.")
    if part.dtype == leaf.dtype:
        return part
    with np.errstate(over="ignore", invalid="ignore"):
        converted = part.astype(leaf.dtype)
    if (np.isinf(converted) if leaf.dtype.kind == "f" else converted != part).any():
        raise UsageError(
            f"The {leaf.field} has values that its space, {leaf.space}, cannot hold. Pass it raw."
        )
    return converted
