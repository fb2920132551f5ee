"""The settings that a run's caller left out. Its checkpoints keep them, so that the same call resumes the run
even if the defaults or a preset have changed since."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy.networks._policy_options import canonical_policy_kwargs
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _portable

# The keys in a checkpoint's notes: the model's defaults, and those of an interface with a config of its own.
OF_MODEL, OF_INTERFACE = "defaults", "interface_defaults"


def to_store(settings: Mapping[str, Any], given: Mapping[str, Any]) -> State:
    """The ``settings`` that were not ``given``."""
    left_out = {name: value for name, value in settings.items() if name not in (*given, "resume_despite")}
    if "policy_kwargs" in given and "policy_kwargs" in settings:
        own = canonical_policy_kwargs(given["policy_kwargs"])
        left_out["policy_kwargs"] = {k: v for k, v in settings["policy_kwargs"].items() if k not in own}
    return {name: _portable.to_json(name, value, {}, {}) for name, value in left_out.items()}


def stored_in(folder: PathLike | None, key: str) -> State:
    """What ``to_store`` gave when the run in ``folder`` began. It is empty if there is no run."""
    return {} if folder is None else Checkpoints(folder).notes().get(key, {})


def changes(stored: State, settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that must replace some of ``settings`` for them to have the ``stored`` defaults."""
    now = to_store(settings, given)
    found = {
        name: _portable.from_json(name, stored[name], {})
        for name in now
        if stored.get(name, now[name]) != now[name]
    }
    if "policy_kwargs" in found:
        found["policy_kwargs"].update(canonical_policy_kwargs(given.get("policy_kwargs")))
    return found
