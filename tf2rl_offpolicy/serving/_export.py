"""Exporting: write under a hidden name, check the result against the live policy, then give it its number."""

from __future__ import annotations

import contextlib
import errno
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import ExportError, UsageError
from tf2rl_offpolicy._settings import checked, one_of
from tf2rl_offpolicy._spaces import Array, Leaf, Leaves, Observations
from tf2rl_offpolicy.serving import _assets, _saved_model
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.state._files import naming, partial_path, sync

_PROBES = 32


class Reference(NamedTuple):
    """What an export is checked against."""

    greedy: Callable[[Leaves], Sequence[Array]]  # The policy's own outputs for raw observations.
    seen: Callable[[int], Leaves | None]  # That many observations from training, if there are any.


def _probe(leaf: Leaf, count: int, rng: np.random.Generator) -> Array:
    space, shape = leaf.space, (count, *leaf.shape)
    if hasattr(space, "start"):
        values = space.start + rng.integers(space.nvec if hasattr(space, "nvec") else space.n, size=shape)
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


def export(
    acting: Acting,
    exploration: float,
    about: dict[str, Any],
    reference: Reference,
    directory: Path,
    format: str,
) -> Path:
    checked("format", format, one_of("saved_model"))
    if directory.is_file():
        raise UsageError(f"{directory} is a file. Name the folder that holds the model's versions.")
    acting.refresh()
    leaves = probes(acting.observations, _PROBES)
    if seen := reference.seen(_PROBES):
        leaves = tuple(np.concatenate(pair) for pair in zip(seen, leaves, strict=True))

    staging, is_new = partial_path(directory / "export"), not directory.exists()
    with naming(directory):
        staging.mkdir(parents=True)
        try:
            _saved_model.write(acting, exploration, staging)
            _assets.write(
                acting, exploration, about, tuple(part[:3] for part in leaves), staging / "assets.extra"
            )
            _verify(acting, exploration, about, reference, leaves, staging)
            for path in (*staging.rglob("*"), staging):
                sync(path)
            return _publish(staging, directory)
        except tf.errors.OpError as error:
            raise ExportError(
                f"The export to {directory} failed, and nothing was written: {error.message}"
            ) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if is_new:
                with contextlib.suppress(OSError):  # Unless it now holds a version.
                    directory.rmdir()


def _publish(staging: Path, directory: Path) -> Path:
    while True:
        taken = [
            int(path.name) for path in directory.iterdir() if path.name.isascii() and path.name.isdigit()
        ]
        version = directory / str(max(taken, default=0) + 1)
        try:
            staging.rename(version)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Else another export has just taken it.
                raise
        else:
            sync(directory)
            return version


def _verify(
    acting: Acting,
    exploration: float,
    about: dict[str, Any],
    reference: Reference,
    leaves: Leaves,
    folder: Path,
) -> None:
    tolerance = 5e-2 if about.get("precision") == "bfloat16" else 1e-4
    with _saved_model.running(folder) as run:
        for batch in (tuple(part[:1] for part in leaves), leaves):
            feeds = {
                leaf.input_name: part for leaf, part in zip(acting.observations.leaves, batch, strict=True)
            }
            expected = dict(zip(acting.outputs, reference.greedy(batch), strict=True))
            _compare(acting, "serving_default", run("serving_default", feeds), expected, tolerance)
        seeds = np.arange(len(leaves[0]))
        served = run("sample", {**feeds, "seed": seeds})["action"]
    with tf.device(acting.device):
        (wanted,) = acting.sample(
            acting.variables,
            list(map(tf.constant, leaves)),
            tf.constant(seeds),
            tf.constant(exploration, tf.float32),
        )
    if acting.actions.discrete:  # Either may have broken a near tie its own way.
        served = np.where(
            _as_good(expected, served - acting.actions.start, tolerance) & (wanted == expected["action"]),
            wanted,
            served,
        )
    _compare(acting, "sample", {"action": served}, {"action": wanted.numpy()}, tolerance)


def _as_good(expected: dict[str, Array], indices: Array, tolerance: float) -> Array:
    q_values = expected["q_values"]
    chosen = np.take_along_axis(q_values, indices.clip(0, q_values.shape[1] - 1)[:, None], 1)[:, 0]
    return q_values.max(1) - chosen <= 2 * tolerance * (1 + abs(q_values).max(1))


def _compare(
    acting: Acting, signature: str, served: dict[str, Array], expected: dict[str, Array], tolerance: float
) -> None:
    actions = acting.actions
    for name in (name for name, wanted in expected.items() if not np.isfinite(wanted).all()):
        raise ExportError(f"The policy's {name!r} is not finite, so nothing was written.")
    for name, wanted in expected.items():
        found = served[name]
        if found.shape != wanted.shape:
            close = np.array(False)
        elif name != "action":
            close = abs(found - wanted) <= tolerance * (1 + abs(wanted).max(1, keepdims=True))
        elif not actions.discrete:
            slack = tolerance * actions.radius + 1e-6 * abs(actions.centre)
            close = abs(found - wanted).reshape(len(wanted), -1) <= slack
        elif "q_values" in expected:
            close = _as_good(expected, found - actions.start, tolerance) & np.isin(
                found - actions.start, range(actions.size)
            )
        else:
            close = found == wanted
        if not close.all():
            raise ExportError(
                f"The export's {name!r} from {signature} differs from the policy's, so nothing was written."
            )
