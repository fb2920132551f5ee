"""Checking an export, in its own runtime, against the policy that it was made from."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import ExportError
from tf2rl_offpolicy._spaces import Array, Leaf, Leaves, Observations
from tf2rl_offpolicy.networks._calls import compile_function
from tf2rl_offpolicy.networks._tensorflow_private import CPU
from tf2rl_offpolicy.serving import _formats
from tf2rl_offpolicy.serving._acting import NEXT_STATE, STATE, Acting
from tf2rl_offpolicy.serving._conversion import cause, silence
from tf2rl_offpolicy.serving._graph_file import all_nodes, graph_def_of, graphs_of
from tf2rl_offpolicy.serving._signatures import GREEDY, SAMPLE, feeds_of, served_dtype, uniform_by_row

Results = dict[str, dict[str, Array]]  # By signature and output.

# By precision: the tolerance, as a share of an output's range, and a generous size of one rounding error.
_TOLERANCES = {"float32": (1e-4, 2.0**-20), "float16": (1e-2, 2.0**-10), "bfloat16": (5e-2, 2.0**-7)}
_PERTURBATIONS = 16


def _probe(leaf: Leaf, count: int, rng: np.random.Generator) -> Array:
    space, shape = leaf.space, (count, *leaf.shape)
    if leaf.count is not None:
        values = space.start + rng.integers(leaf.count, size=shape)
    elif not hasattr(space, "low"):
        values = rng.integers(2, size=shape)
    else:
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        bounded = np.maximum(abs(low), abs(high)) < 1e9
        inside = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 1), shape)
        values = np.where(bounded, inside, rng.standard_normal(shape).clip(low, high))
    return values.astype(leaf.dtype)


def probes(observations: Observations, count: int) -> Leaves:
    """Observations from the space, the same every time."""
    rng = np.random.default_rng(0)
    return tuple(_probe(leaf, count, rng) for leaf in observations.leaves)


def typical(acting: Acting, count: int) -> Leaves:
    """Like ``probes``, but around the normaliser's mean. Far from it, clipping would hide every error."""
    parts, rng = list(probes(acting.observations, count)), np.random.default_rng(1)
    for i, (mean, std) in acting.standardizations().items():
        leaf = acting.observations.leaves[i]
        drawn = rng.normal(mean, std, parts[i].shape)
        parts[i] = drawn.clip(leaf.space.low, leaf.space.high).astype(leaf.dtype)
    return tuple(parts)


def _precision_of(acting: Acting) -> str:
    """The coarsest type that the graph computes in. A user's own layers may have any."""
    nodes = all_nodes(graph_def_of(graphs_of(acting)["greedy"]))
    types = {attribute.type for node in nodes for attribute in node.attr.values()}
    half_types = (each.name for each in (tf.bfloat16, tf.float16) if each.as_datatype_enum in types)
    return next(half_types, "float32")


class Verifier:
    """Compares exports with the policy's answers to ``leaves``, which use training's own change of units.

    The policy runs on the CPU, as the export's runtime does. A GPU may round products to three digits.
    """

    def __init__(self, acting: Acting, exploration: float, leaves: Leaves) -> None:
        self._acting = acting
        self._tolerance, self._rounding = _TOLERANCES[_precision_of(acting)]
        seeds = np.random.default_rng(0).integers(-(2**63), 2**63, len(leaves[0]))
        feeds = feeds_of(acting, leaves)
        self._weights = [np.asarray(variable.numpy()) for variable in acting.variables]
        inputs = [tf.constant(part) for part in map(np.asarray, acting.normalize(leaves), acting.dtypes)]
        randomness = [uniform_by_row(tf.constant(seeds), acting.randoms), tf.constant(exploration)]
        self._call = compile_function(
            lambda *tensors: [*acting.sample(*tensors), *acting.greedy(*tensors[:-2])],
            [*(tf.TensorSpec(each.shape, each.dtype) for each in self._weights), *acting.sample_specs],
            CPU,
        )
        self._inputs = [*inputs, *randomness]
        if acting.state_size:
            # Every other row goes on from another row's step, and the rest begin an episode.
            self._inputs = [*inputs, tf.constant(feeds[STATE]), *randomness]
            feeds[STATE][::2] = self._answers(self._weights)[GREEDY][NEXT_STATE][::-2]
            self._inputs = [*inputs, tf.constant(feeds[STATE]), *randomness]
        self._feeds = {GREEDY: feeds, SAMPLE: {**feeds, "seed": seeds}}
        self._expected = self._answers(self._weights)

    def _answers(self, weights: list[Array]) -> Results:
        acting, results = self._acting, self._call([*map(tf.constant, weights), *self._inputs])
        sampled, greedy = results[: -len(acting.outputs)], results[-len(acting.outputs) :]
        for name, each in zip(["action", *acting.outputs], [sampled[0], *greedy], strict=True):
            if not np.isfinite(each).all():
                raise ExportError(f"The policy's {name!r} is not finite, so nothing was written.")
        return {
            signature: acting.named(acting.actions.parts_in_env_units(action), rest)
            for signature, (action, *rest) in ((GREEDY, greedy), (SAMPLE, sampled))
        }

    @functools.cached_property
    def _perturbed_answers(self) -> list[Results]:
        """Answers from weights that are off by a rounding error.

        Runtimes add in different orders. On large inputs, or where two actions nearly tie, that alone can
        exceed any fixed tolerance. These answers show how far each output can move.
        """
        rng = np.random.default_rng(0)

        def perturb(weight: Array) -> Array:
            if weight.dtype.kind != "f":
                return weight
            return np.asarray(weight * rng.normal(1, self._rounding, weight.shape), weight.dtype)

        return [self._answers([perturb(each) for each in self._weights]) for _ in range(_PERTURBATIONS)]

    def check(self, folder: Path, format: str) -> None:
        for signature, feeds in self._feeds.items():
            for rows, answers in _serve(folder, format, signature, feeds):
                for name in self._expected[signature]:
                    if name not in answers or not self._agrees(signature, name, rows, answers[name]):
                        raise ExportError(
                            f"The {format} export's {name!r} from {signature} differs from the policy's, so "
                            "nothing was written."
                        )

    def _agrees(self, signature: str, name: str, rows: slice, found: Array) -> bool:
        actions, wanted = self._acting.actions, self._expected[signature][name][rows]
        if (found.shape, found.dtype) != (wanted.shape, served_dtype(wanted.dtype)):
            return False

        def error(values: Array) -> Array:
            return abs(values.astype(np.float64) - wanted).reshape(len(wanted), -1)

        def spread() -> Array:
            return np.max([error(each[signature][name][rows]) for each in self._perturbed_answers], 0)

        part = next((each for each in actions.parts if each.name == name), None)
        slack: Any
        if part is None:
            unit = self._acting.scaling.values.unit if self._acting.scaling and name != NEXT_STATE else 1
            slack = self._tolerance * (unit + abs(wanted).reshape(len(wanted), -1).max(1, keepdims=True))
        elif part.is_box:
            centre, radius = actions.centre[part.columns], actions.radius[part.columns]
            slack = self._tolerance * radius + 4 * np.finfo(wanted.dtype).eps * (abs(centre) + radius / 4)
        else:
            if actions.outside(part, found.reshape(len(found), -1)).any():
                return False
            return bool((found == wanted).all() or ((error(found) == 0) | (spread() > 0)).all())
        return bool((error(found) <= slack).all() or (error(found) <= slack + 2 * spread()).all())


def _serve(
    folder: Path, format: str, signature: str, feeds: dict[str, Array]
) -> list[tuple[slice, dict[str, Array]]]:
    """The export's answers to the first row alone, and to all rows."""
    try:
        with silence():
            run = _formats.runner(_formats.path_of(folder, format, signature), format, signature)
            batches = slice(1), slice(None)
            return [(rows, run({name: part[rows] for name, part in feeds.items()})) for rows in batches]
    except Exception as error:  # The runtimes' exceptions have no common base.
        raise ExportError(
            f"The {format} export does not run, so nothing was written: {cause(error)}."
        ) from error
