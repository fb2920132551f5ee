"""The pickle that Stable-Baselines3's ``VecNormalize.save`` writes."""

from __future__ import annotations

from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Observations, Space, space_to_json
from tf2rl_offpolicy.sb3_files._pickles import (
    Record,
    as_array,
    as_dict,
    as_plain,
    described,
    name_of,
    unpickle,
)
from tf2rl_offpolicy.state._tree import State

MOST_BYTES = 256 << 20
_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


def description(content: bytes, space: Space) -> State:
    """The settings and statistics in the form of our own files, for an env whose raw observations are ``space``."""
    saved = unpickle(content)
    if name_of(saved, "stable_baselines3") != "VecNormalize":
        raise UsageError(f"it holds {described(saved)}, and not Stable-Baselines3's VecNormalize.")
    state = saved.state
    settings = {name: as_plain(state[name]) for name in _SETTINGS}
    # Without `norm_obs` there may be statistics all the same, since a script can switch it off later.
    moments = state.get("obs_rms") if settings["norm_obs"] else {}
    by_key: dict[str, Any] = {"": moments} if name_of(moments, "stable_baselines3") else as_dict(moments)
    positions = {leaf.key: i for i, leaf in enumerate(Observations(space).leaves)}
    if by_key.keys() - positions.keys():
        what = "one array" if "" in by_key else f"the keys {list(by_key)}"
        raise UsageError(f"its statistics are for {what}, but the env's space is {space}.")
    return {
        "space": space_to_json(space),
        "settings": {**settings, "norm_obs_keys": [key for key in by_key if key] or None},
        "observations": {positions[key]: _moments(each) for key, each in by_key.items()},
        "returns": _moments(state["ret_rms"]),
        "training": bool(state["training"]),
    }


def _moments(record: Record) -> dict[str, Any]:
    return {name: as_array(record.state[name]).astype(float) for name in ("mean", "var", "count")}
