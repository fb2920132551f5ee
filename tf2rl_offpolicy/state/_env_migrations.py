"""Bringing the env state of a version 1 checkpoint up to version 2."""

from __future__ import annotations

import numpy as np

from tf2rl_offpolicy.state._tree import State

# By the saved name of our wrapper: the attributes that version 1 stored, with their keys in version 2.
_KEYS = {
    "Monitor": {
        "_log": "log",
        "_return": "return",
        "_length": "length",
        "_running": "in_episode",
        "_reset_values": "reset_values",
        "total_steps": "total_steps",
    },
    "VecMonitor": {"_log": "log", "_returns": "returns", "_lengths": "lengths"},
    "VecFrameStack": {"_stacks": "stacks"},
    "VecNormalize": {
        "_moments": "observation_moments",
        "ret_rms": "return_moments",
        "returns": "returns",
        "old_obs": "raw_observations",
        "old_reward": "raw_rewards",
        "_raw_finals": "raw_terminal_observations",
        "_pooled": "pooled_leaves",
    },
    "AtariLives": {"_lives": "lives", "_next_life": "next_life"},
    "AtariFrames": {"_stack": "stack"},
    "ReturnAndObsWrapper": {"_return": "return"},
    "SelfPlayWrapper": {"_return": "return", "_mode": "mode"},
}


def upgrade_envs_1(state: State) -> None:
    """Upgrade in place what a vector env's ``snapshot_envs`` gave in version 1.

    The file has only each wrapper's class name, which does not tell a user's subclass of our wrapper from a
    stranger with attributes of the same names. So each wrapper gets the ``state`` None here, and
    ``upgrade_wrapper_1`` fills that in when the wrapper is at hand.
    """
    wrappers = []
    while "venv" in state:
        wrappers.append(state["wrapper"])
        state = state["venv"]
    if "layers" in state:  # One of Gymnasium's vector envs.
        wrappers += state["layers"]
        count = len(state["ended"])
        state.update(returns=np.zeros(count), lengths=np.zeros(count, np.int64))
    for env in filter(None, state.get("envs", ())):  # An env whose worker had died is None.
        wrappers += env["anchor"]["wrappers"]
        env.update(globals={}, samples={})
        env["anchor"].update(globals={}, inner_generators=[])
    for wrapper in wrappers:
        wrapper["state"] = None


def upgrade_wrapper_1(saved: State, base: str) -> None:
    """Move the attributes of our wrapper ``base`` to their keys, in place. A subclass's own attributes stay."""
    attributes = saved.get("attributes", {})
    keys = _KEYS.get(base, {})
    saved["state"] = {key: attributes.pop(name) for name, key in keys.items() if name in attributes}
    if "log" in saved["state"]:
        saved["state"]["log"]["object"].update(heading=None, waiting="")
