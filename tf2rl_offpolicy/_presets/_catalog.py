"""The presets that the package has, and choosing among them."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy.state import _yaml

NONE = "none"
ANY_ENV = "*"

_SAME_KEY = {"layers": "net_arch", "act_fun": "activation_fn"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    description: str
    algos: Sequence[str]
    envs: Sequence[str] = ()  # None at all: it is a variant, to lay over an env's own preset.
    settings: Mapping[str, Any]
    scores: Sequence[Mapping[str, Any]] = ()

    def fit(self, env_id: str) -> int:
        """How many characters of ``env_id`` its best pattern spells out, or -1 if none matches."""
        matching = (pattern for pattern in self.envs if fnmatch.fnmatchcase(env_id, pattern))
        return max((len(re.sub(r"[*?]|\[.*?\]", "", pattern)) for pattern in matching), default=-1)


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, and dicts are merged key by key."""
    values: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = values.get(key)
            if isinstance(value, Mapping) and isinstance(below, Mapping):
                replaced = {_SAME_KEY.get(name) for name in value} if key == "policy_kwargs" else set()
                value = merged({name: each for name, each in below.items() if name not in replaced}, value)
            values[key] = value
    return values


@functools.cache
def shipped() -> dict[str, Preset]:
    files = {path.stem: _yaml.read(path) for path in sorted(Path(__file__).parent.glob("*.yaml"))}

    def settings(name: str) -> dict[str, Any]:
        parent = files[name].get("extends")
        return merged(settings(parent) if parent else {}, files[name]["settings"])

    return {
        name: Preset(
            **{key: value for key, value in file.items() if key not in ("extends", "settings")},
            name=name,
            settings=settings(name),
        )
        for name, file in files.items()
    }


def find(name: str, algo: str | None = None) -> Preset:
    known = {key: each for key, each in shipped().items() if algo is None or algo in each.algos}
    preset = shipped().get(key := str(name).lower().replace("_", "-")) or known.get(f"{algo}-{key}")
    if preset is None:
        raise UsageError(f"There is no preset {name!r}. {suggest(name, [*known, *[NONE] * bool(algo)])}")
    if preset.name not in known:
        raise UsageError(f"The preset {preset.name} is for {' or '.join(preset.algos)}, not for {algo}.")
    return preset


def choose(algo: str, env_id: str, names: Sequence[str]) -> list[Preset]:
    """The env's own preset, unless ``names`` has another such or "none", and then the variants."""
    named = [find(name, algo) for name in names if str(name).lower() != NONE]
    if len(named) == len(names) and not any(each.envs for each in named):
        fitting = [each for each in shipped().values() if algo in each.algos and each.fit(env_id) >= 0]
        named += sorted(fitting, key=lambda each: each.fit(env_id))[-1:]
    return sorted(named, key=lambda each: not each.envs)
