"""Demonstrations for behaviour cloning."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, number
from tf2rl_offpolicy._spaces import Array, Leaves, Observations
from tf2rl_offpolicy.replay._transitions import read, read_decisions, read_npz

_FIELDS = ("obs", "actions", "rewards", "episode_starts", "episode_returns")


@dataclasses.dataclass(eq=False, repr=False)
class Batching:
    """Which rows train and which validate, and in what batches."""

    num_transition: int
    train_fraction: float = 0.9
    batch_size: int = 64
    randomize: bool = True

    def split_rows(self, rng: np.random.Generator) -> tuple[Array, Array]:
        rows = rng.permutation(self.num_transition) if self.randomize else np.arange(self.num_transition)
        count = max(1, int(self.train_fraction * len(rows)))
        return rows[:count], rows[count:]

    def row_batches(self, rows: Array, rng: np.random.Generator | None) -> Iterator[Array]:
        rows = rng.permutation(rows) if rng and self.randomize else rows
        return (rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size))


class ExpertDataset(Batching):
    """Recorded observations and actions, split into a training and a validation part.

    Give either ``expert_path`` (an ``.npz`` file) or ``traj_data`` (a dict), with the fields ``obs``,
    ``actions`` (in env units), ``rewards``, ``episode_starts`` and ``episode_returns``. For Dict
    observations, ``obs`` is a dict, or the fields are ``obs.KEY``; likewise ``actions``.
    A positive ``traj_limitation`` keeps that many episodes. The share ``train_fraction`` of the rows trains, in
    batches of ``batch_size``. With ``randomize``, the split and each epoch are shuffled, by the model's seed.

    Attributes:
        observations (numpy.ndarray): With ``actions``, the ``num_transition`` steps that were kept.
        returns (numpy.ndarray): Those of their ``num_traj`` episodes.
    """

    def __init__(
        self,
        expert_path: str | os.PathLike[str] | None = None,
        traj_data: Mapping[str, Any] | None = None,
        train_fraction: float = 0.7,
        batch_size: int = 64,
        traj_limitation: int = -1,
        randomize: bool = True,
        verbose: int = 1,
    ) -> None:
        if (expert_path is None) == (traj_data is None):
            raise UsageError("Give exactly one of expert_path and traj_data.")
        self.train_fraction = checked("train_fraction", train_fraction, number(0, 1, above=True))
        self.batch_size = checked("batch_size", batch_size, integer(1))
        self.randomize = checked("randomize", randomize, flag)
        limit = checked("traj_limitation", traj_limitation, integer(-1))

        data: dict[str, Any] = dict(traj_data or {}) if expert_path is None else read_npz(expert_path)
        for field in ("obs", "actions"):
            prefix = f"{field}."
            if keyed := {
                name.removeprefix(prefix): value for name, value in data.items() if name.startswith(prefix)
            }:
                data[field] = keyed
        if missing := [name for name in _FIELDS if name not in data]:
            raise UsageError(f"The demonstrations lack {', '.join(missing)}. They need {', '.join(_FIELDS)}.")
        parts = data["obs"] if isinstance(data["obs"], Mapping) else {"": data["obs"]}
        actions = data["actions"] if isinstance(data["actions"], Mapping) else {"": data["actions"]}
        stepwise = (*parts.values(), *actions.values(), data["episode_starts"])
        lengths = {
            len(x) if isinstance(x, Sized) and getattr(x, "shape", None) != () else 0 for x in stepwise
        }
        if len(lengths) > 1 or 0 in lengths:
            raise UsageError(
                f"obs, actions and episode_starts need one entry per step, but have {sorted(lengths)}."
            )

        starts = np.union1d([0], np.flatnonzero(data["episode_starts"]))  # Step 0 always starts an episode.
        steps = int(starts[limit]) if 0 < limit < len(starts) else len(data["episode_starts"])
        parts = {key: np.asarray(part)[:steps] for key, part in parts.items()}
        self.observations: Any = parts.get("", parts)
        actions = {key: np.asarray(part)[:steps] for key, part in actions.items()}
        self.actions: Any = actions.get("", actions)
        self.first_rows = starts[starts < steps]
        self.num_transition, self.num_traj = steps, int((starts < steps).sum())
        self.returns = np.asarray(data["episode_returns"], np.float64)[: self.num_traj]
        if verbose:
            mean = f", mean return {self.returns.mean():.2f}" if self.returns.size else ""
            print(f"Demonstrations: {self.num_traj} episodes, {steps} steps{mean}")


class Demonstrations(NamedTuple):
    observation: Leaves
    action: Array  # In model units.
    previous_rows: Array  # The row before each in its episode, or −1.
    batching: Batching


def demonstrations(
    source: object, codec: Observations, actions: Actions, with_episodes: bool
) -> Demonstrations:
    """``source``, checked. A log needs to have whole transitions only ``with_episodes``."""
    if isinstance(source, ExpertDataset):
        leaves, chosen = read_decisions(
            {"observation": source.observations, "action": source.actions}, codec, actions
        )
        previous = np.arange(len(chosen)) - 1
        previous[source.first_rows] = -1
        return Demonstrations(leaves, chosen, previous, source)
    if with_episodes:
        log = read(source, codec, actions)
        leaves, chosen, previous = log.observation, log.action, log.previous_rows()
    else:
        leaves, chosen = read_decisions(source, codec, actions)
        previous = np.full(len(chosen), -1)
    if not len(chosen):
        raise UsageError("The demonstrations have no rows.")
    return Demonstrations(leaves, chosen, previous, Batching(len(chosen)))
