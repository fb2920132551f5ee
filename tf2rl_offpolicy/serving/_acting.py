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


@dataclasses.dataclass(kw_only=True)
class Acting:
    observations: Observations  # Raw.
    wrapper_normalizer: Normalizer | None  # That of a `NormalizeObservation` around the env. It comes first.
    normalizer: Normalizer | None  # The env's `VecNormalize`.
    scaling: Scaling | None  # The policy's own, for what the env's normaliser leaves raw.
    dtypes: list[np.dtype[Any]]  # Of the graph's inputs: one per leaf, already normalised.
    actions: Actions
    variables: list[Any]
    outputs: list[str]  # The names of `greedy`'s results.
    greedy: Callable[[Sequence[Any], Sequence[Any]], list[Any]]  # (weights, inputs)
    sample: Callable[..., list[Any]]  # (weights, inputs, uniform, exploration)
    randoms: int  # The width of `uniform`.
    adjustable: bool  # Whether `sample` has a use for `exploration`.
    device: str
    frozen: list[Array] | None = None  # The values of `variables`, if nothing can change them.
    graphs: dict[str, Any] = dataclasses.field(default_factory=dict)  # Serialised, once they have been.

    @property
    def specs(self) -> list[Any]:
        pairs = zip(self.observations.leaves, self.dtypes, strict=True)
        return [tf.TensorSpec((None, *leaf.shape), dtype) for leaf, dtype in pairs]

    @property
    def sample_specs(self) -> list[Any]:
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
        """The same graph on copies of the weights and statistics, which training does not move."""
        weights = [np.array(variable.numpy()) for variable in self.variables]
        with tf.device(self.device):
            variables = [tf.Variable(weight, trainable=False) for weight in weights]
        normalizer = self.normalizer and Normalizer.from_description(self.normalizer.describe())
        return dataclasses.replace(
            self,
            variables=variables,
            frozen=weights,
            wrapper_normalizer=copy.deepcopy(self.wrapper_normalizer),
            normalizer=normalizer,
            scaling=copy.deepcopy(self.scaling),
        )

    def named(self, action: Any, rest: Sequence[Any]) -> dict[str, Any]:
        """The results of ``greedy`` by name, with values in the env's units. They are arrays or tensors."""
        results = dict(zip(self.outputs, [action, *rest], strict=True))
        if self.scaling and "q_values" in results:
            results["q_values"] = self.scaling.values.to_env(results["q_values"])
        return results


def acting_of(
    policy: Policy, normalizer: Normalizer | None, device: str, wrapper_normalizer: Normalizer | None = None
) -> Acting:
    """The graph of a live policy. It reads the policy's own variables, so it follows training."""
    own = policy.variables
    normalizer = normalizer if normalizer and normalizer.scales() else None

    def greedy(weights: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        with using(own, weights):
            results = policy.greedy(inputs)
        return [results[name] for name in policy.outputs]

    def sample(weights: Sequence[Any], inputs: Sequence[Any], uniform: Any, exploration: Any) -> list[Any]:
        with using(own, weights):  # A generator may draw 0, whose quantile is infinite.
            return [policy.sample(inputs, tf.maximum(uniform, 2.0**-24), exploration)]

    first = wrapper_normalizer or normalizer
    return Acting(
        observations=first.raw_observations if first else policy.inputs.observations,
        wrapper_normalizer=wrapper_normalizer,
        normalizer=normalizer,
        scaling=policy.scaling,
        dtypes=list(policy.inputs.dtypes),
        actions=policy.actions,
        variables=[variable.value for variable in own],
        outputs=list(policy.outputs),
        greedy=greedy,
        sample=sample,
        randoms=policy.randoms,
        adjustable=policy.adjustable,
        device=device,
    )


def refuse_state(state: Any) -> None:
    """``state`` comes second in Stable-Baselines' calls, where a later argument is easily put by mistake."""
    if state is not None:
        raise UsageError(
            "state is for recurrent policies, so it must be None. Pass the arguments after it by keyword."
        )


def checked_leaves(observations: Observations, observation: Any) -> tuple[Leaves, bool]:
    """A caller's observation or batch as batched leaves in their spaces' dtypes, and whether it was a single one."""
    if type(observation) is np.ndarray and observations.plain:  # The usual call, in a third of the time.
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
