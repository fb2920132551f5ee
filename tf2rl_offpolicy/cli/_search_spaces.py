"""What ``tune`` searches: for each setting, a range or a list of choices."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, number, refuse_unknown
from tf2rl_offpolicy.cli._config import Plan
from tf2rl_offpolicy.state import _yaml

SearchSpace = dict[str, Any]

# The networks' size and the ratio of updates to steps are left out, so that all trials cost about the same.
_SHARED: SearchSpace = {
    "learning_rate": {"low": 3e-5, "high": 3e-3, "log": True},
    "gamma": [0.95, 0.98, 0.99, 0.995],
    "batch_size": [64, 128, 256],
    "n_steps": [1, 3, 5],
}
_WITH_TARGETS: SearchSpace = {**_SHARED, "tau": {"low": 0.002, "high": 0.05, "log": True}}
_WITH_ACTION_NOISE: SearchSpace = {**_WITH_TARGETS, "action_noise": {"low": 0.03, "high": 0.5, "log": True}}
_EPSILON: SearchSpace = {
    "exploration_fraction": {"low": 0.02, "high": 0.5},
    "exploration_final_eps": {"low": 0.005, "high": 0.1, "log": True},
}
DEFAULTS: dict[str, SearchSpace] = {
    "dqn": {
        **_SHARED,
        **_EPSILON,
        "batch_size": [32, 64, 128],
        "target_update_interval": {"low": 10, "high": 5000, "log": True},
    },
    "sac": _WITH_TARGETS,
    "tqc": {**_WITH_TARGETS, "top_quantiles_to_drop_per_net": {"low": 0, "high": 5}},
    "crossq": {**_SHARED, "policy_delay": [1, 2, 3]},
    "td3": _WITH_ACTION_NOISE,
    "ddpg": _WITH_ACTION_NOISE,
    "iql": {**_WITH_TARGETS, "expectile": [0.7, 0.8, 0.9]},
    "cql": {**_SHARED, "conservatism": {"low": 0.01, "high": 1.0, "log": True}},
}


def space_for(plan: Plan, file: Path | None, held: set[str]) -> SearchSpace:
    """The space in ``file``, or else the algorithm's. ``held`` are the settings that the command line has fixed."""
    if file:
        space = dict(_entries(_yaml.read(file), file))
        if clashes := space.keys() & {*held, "seed", "steps"}:
            raise UsageError(f"{file} searches {min(clashes)}, which is fixed for all trials. Leave it out.")
    else:
        fixed = {key.partition(".")[0] for key in held}
        if plan.model.get("noisy"):  # Noisy layers replace ε.
            fixed.update(_EPSILON)
        if plan.model.get("replay_buffer_class") == "HerReplayBuffer":
            # Hindsight biases n-step returns, whose later steps were taken for another goal.
            fixed.add("n_steps")
        space = {key: entry for key, entry in DEFAULTS.get(plan.algo, {}).items() if key not in fixed}
    if not space:
        raise UsageError(
            "There is nothing to search. Give a --space with a line such as 'gamma: [0.98, 0.99]'."
        )
    return space


def _entries(values: Mapping[str, Any], file: Path, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, entry in values.items():
        key = f"{prefix}{name}"
        if isinstance(entry, dict) and entry.keys() & {"low", "high"}:
            refuse_unknown(f"The range of {key}", entry, ("low", "high", "log"))
            log = checked(f"{key}.log", entry.get("log", False), flag)
            low = checked(f"{key}.low", entry.get("low"), number(0, above=True) if log else number())
            checked(f"{key}.high", entry.get("high"), number(low))
            yield key, entry
        elif isinstance(entry, dict) and entry:
            yield from _entries(entry, file, f"{key}.")
        elif isinstance(entry, list) and entry:
            yield key, entry
        else:
            raise UsageError(
                f"In {file}, {key} must be a list of choices, or a range such as {{low: 1e-4, high: 1e-2, "
                f"log: true}}, but is {entry!r}. A fixed value goes in --set."
            )


def draw(trial: Any, space: SearchSpace) -> dict[str, Any]:
    """The settings of an Optuna trial. A range between whole numbers gives whole numbers."""
    drawn = {}
    for key, entry in space.items():
        if isinstance(entry, list):  # A study stores only plain values, and a choice may be a list.
            drawn[key] = json.loads(trial.suggest_categorical(key, [json.dumps(each) for each in entry]))
        elif isinstance(entry["low"], int) and isinstance(entry["high"], int):
            drawn[key] = trial.suggest_int(key, **entry)
        else:
            drawn[key] = float(f"{trial.suggest_float(key, **entry):.3g}")
    return drawn
