"""Removing from a buffer's saved state the transitions that were in damaged files."""

from __future__ import annotations

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._storage import TRUNCATED
from tf2rl_offpolicy.state._tree import State, Table


def _is_lost(table: Table) -> Array:
    return table.stamps < 0


def _rows_of(table: Table, rows: Array) -> Table:
    return Table({name: column[rows] for name, column in table.columns.items()}, np.arange(1, len(rows) + 1))


def _keep_slots(slots: State, used: Array) -> None:
    """Free every slot but those in ``used``."""
    stamps = slots["slots"].stamps
    slots["free"] = np.setdiff1d(np.arange(len(stamps)), used)
    stamps[stamps < 0] = 0


def drop_lost_rows(state: State) -> int:
    """Drop in place each transition that needs a lost row, marked by a stamp below 0. Returns their number."""
    storage, hindsight = state["storage"], state.get("hindsight") or {"behavioural": None, "infos": {}}
    table, observations = storage["rows"], storage["observations"]
    stacks = observations["slots"].columns
    lost_observations = _is_lost(observations["slots"])
    for name, frames in observations["frames"].items():
        lost_observations |= _is_lost(frames["slots"])[stacks[name]].any(1)
    lost = _is_lost(table) | lost_observations[table.columns["slots"]].any(1)
    for side in filter(None, (hindsight["behavioural"], *hindsight["infos"].values())):
        lost |= _is_lost(side)

    oldest_first = np.arange(storage["added"] - len(lost), storage["added"]) % state["size"]
    kept = oldest_first[~lost[oldest_first]]
    new_row = np.full(len(lost) + 1, -1, np.int32)  # By old row. The last entry is for "no successor".
    new_row[kept] = np.arange(len(kept))
    storage["rows"] = table = _rows_of(table, kept)
    successors = table.columns["successor"]
    table.columns["ending"][(successors >= 0) & (new_row[successors] < 0)] = TRUNCATED
    successors[:] = new_row[successors]
    storage["added"] = len(kept)
    storage["open_rows"] = [int(new_row[row]) for row in storage["open_rows"] if new_row[row] >= 0]

    used = np.unique(table.columns["slots"])
    _keep_slots(observations, used)
    for name, frames in observations["frames"].items():
        _keep_slots(frames, stacks[name][used])
    if "priorities" in state:
        state["priorities"]["mass"] = state["priorities"]["mass"][kept]
    hindsight["behavioural"] = hindsight["behavioural"] and _rows_of(hindsight["behavioural"], kept)
    hindsight["infos"] = {key: _rows_of(each, kept) for key, each in hindsight["infos"].items()}
    hindsight["entropy"] = None
    return int(lost.sum())
