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

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaf, Leaves, Observations, as_array
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._history import StateLayout
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._scaling import Scaling
from tf2rl_offpolicy.networks._weights import using
from tf2rl_offpolicy.state._tree import State

TensorFunction = Callable[..., list[tf.Tensor]]

STATE, NEXT_STATE = "state", "next_state"  # Their names in an export.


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
    # With history it is above 0. Both functions then take a state as their last input, and give the next one last.
    state_size: int
    randoms: int
    adjustable: bool  # Whether `sample` reads `exploration`.
    device: str
    frozen_weights: list[Array] | None = None  # The values of `variables`, if nothing can change them.
    graphs: dict[str, State] = dataclasses.field(default_factory=dict)  # The cache of `graphs_of`.

    @property
    def specs(self) -> list[tf.TensorSpec]:
        pairs = zip(self.observations.leaves, self.dtypes, strict=True)
        specs = [tf.TensorSpec((None, *leaf.shape), dtype) for leaf, dtype in pairs]
        return [*specs, tf.TensorSpec([None, self.state_size], tf.float32)] if self.state_size else specs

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

    def named(self, action_parts: Sequence[Any], rest: Sequence[Any]) -> dict[str, Any]:
        """An export's outputs by name, from an action in env units and the other results of ``greedy`` or ``sample``.

        Q-values are converted to the env's units.
        """
        results = dict(zip((part.name for part in self.actions.parts), action_parts, strict=True))
        results.update(zip(self.outputs[len(self.outputs) - len(rest) :], rest, strict=True))
        if self.scaling and "q_values" in results:
            results["q_values"] = self.scaling.values.to_env(results["q_values"])
        return results


def acting_of(
    policy: Policy, normalizer: Normalizer | None, device: str, wrapper_normalizer: Normalizer | None = None
) -> Acting:
    """The graph of a live policy. It reads the policy's own variables, so it follows training."""
    variables, count = policy.variables, len(policy.variables)
    normalizer = normalizer if normalizer and normalizer.scales() else None

    layout = StateLayout(policy.inputs, policy.actions) if policy.inputs.history > 1 else None

    def run(
        tensors: Sequence[tf.Tensor], act: Callable[[Sequence[tf.Tensor]], list[tf.Tensor]]
    ) -> list[tf.Tensor]:
        inputs = layout.windows(tensors[count:-1], tensors[-1]) if layout else tensors[count:]
        with using(variables, tensors[:count]):
            results = act(inputs)
        return [*results, layout.next_state(inputs, results[0])] if layout else results

    def greedy(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return run(tensors, lambda inputs: list(map(policy.greedy(inputs).__getitem__, policy.outputs)))

    def sample(*tensors: tf.Tensor) -> list[tf.Tensor]:
        uniform = tf.maximum(tensors[-2], 2.0**-24)  # A generator may draw 0, whose quantile is infinite.
        return run(tensors[:-2], lambda inputs: [policy.sample(inputs, uniform, tensors[-1])])

    innermost = wrapper_normalizer or normalizer
    return Acting(
        observations=innermost.raw_observations if innermost else policy.inputs.observations,
        wrapper_normalizer=wrapper_normalizer,
        normalizer=normalizer,
        scaling=policy.scaling,
        dtypes=policy.inputs.dtypes[: len(policy.inputs.leaves)],
        actions=policy.actions,
        variables=[variable.value for variable in variables],
        outputs=[*policy.outputs, NEXT_STATE] if layout else list(policy.outputs),
        state_size=layout.size if layout else 0,
        greedy=greedy,
        sample=sample,
        randoms=policy.randoms,
        adjustable=policy.adjustable,
        device=device,
    )


def checked_state(state: Any, episode_start: Any, size: int, rows: int) -> tuple[Array, ...]:
    """The graph's input for a caller's ``state``, [rows, size], in a tuple. That is empty for a policy without history.

    Rows that begin an episode are zeros.
    """
    if not size:
        if state is not None:
            # It may be a later argument: `state` comes second in Stable-Baselines' `predict`.
            raise UsageError(
                "state is for a policy with history, so it must be None. Pass the arguments after it by keyword."
            )
        return ()
    array = np.zeros((rows, size)) if state is None else as_array(state)
    if array.dtype.kind not in "iuf" or array.shape not in ((rows, size), (size,) if rows == 1 else None):
        found = f"has shape {array.shape}" if array.dtype.kind in "iuf" else f"is {state!r}"
        wanted = f"({size},)" if rows == 1 else f"({rows}, {size})"
        raise UsageError(
            f"state must have shape {wanted}, but {found}. Pass what predict last returned for these envs, or None "
            "to begin an episode."
        )
    array = array.astype(np.float32).reshape(rows, size)
    if episode_start is not None:
        starts = as_array(episode_start)
        if starts.dtype.kind not in "biuf" or starts.size not in (1, rows):
            raise UsageError(
                f"episode_start needs a flag for each of the {rows} observations, but is {episode_start!r}."
            )
        array[np.broadcast_to(starts.ravel() != 0, rows)] = 0
    if not np.isfinite(array).all():
        raise UsageError("state holds a NaN or an infinity. Pass what predict last returned.")
    return (array,)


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
