"""Named sets of settings, one YAML file each in ``presets/``, and which of them a run gets."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Observations, Space
from tf2rl_offpolicy.cli import _yaml
from tf2rl_offpolicy.cli._table import table

NONE = "none"

_ANY_ENV = "*"
_GOALS = {"achieved_goal", "desired_goal"}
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
    files = {
        path.stem: _yaml.read(path) for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))
    }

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


def settings_of(presets: Sequence[Preset], observation_space: Space) -> dict[str, Any]:
    """A preset for any env cannot know the observations, so what they call for is added to it."""
    layers = [
        merged(each.settings, _called_for(observation_space)) if _ANY_ENV in each.envs else each.settings
        for each in presets
    ]
    return merged(*layers)


def vectors(space: Space) -> list[str]:
    """The keys of the observation's parts that are numbers of unknown scale."""
    boxes = (leaf for leaf in Observations(space).leaves if isinstance(leaf.space, spaces.Box))
    return [
        leaf.key
        for leaf in boxes
        if len(leaf.shape) < 3 and (leaf.dtype.kind == "f" or leaf.space.high.max() > 1)  # Not flags.
    ]


def _called_for(space: Space) -> dict[str, Any]:
    leaves = Observations(space).leaves
    settings: dict[str, Any] = {}
    if isinstance(space, spaces.Dict) and space.spaces.keys() >= _GOALS:
        settings["replay_buffer_class"] = "HerReplayBuffer"
    if scaled := vectors(space):
        settings["normalize"] = len(scaled) == len(leaves) or scaled
    if any(len(leaf.shape) >= 3 for leaf in leaves):
        settings.update(buffer_size=100_000, learning_rate=1e-4, batch_size=32)
    return settings


def _score(score: Mapping[str, Any]) -> str:
    figures = [f"{score['mean_return']:g}"] if "mean_return" in score else []
    figures += [f"{score['success_rate']:.0%} successes"] if "success_rate" in score else []
    seeds = "a single run" if score["seeds"] == 1 else f"{score['seeds']} seeds"
    run = f"{score['algo']} on {score['env']}, {score['steps']:,} steps, {seeds}"
    return f"{', '.join(figures)} ({run})"


def listing() -> str:
    rows = [("Preset", "Algorithms", "Chosen for", "Measured")]
    for each in shipped().values():
        envs = ["any other env"] if _ANY_ENV in each.envs else list(each.envs) or ["only by --preset"]
        columns = (
            [each.name],
            [", ".join(each.algos)],
            envs,
            list(map(_score, each.scores)) or ["unmeasured"],
        )
        rows += itertools.zip_longest(*columns, fillvalue="")
    return f"{table(rows)}\n\nSee one's settings with: tf2rl-offpolicy presets NAME"


def as_config(preset: Preset) -> str:
    """Text that ``--config`` takes."""
    notes = [preset.description, *(f"Measured: {_score(each)}" for each in preset.scores)]
    lines = [_yaml.dump({key: value}).strip() for key, value in preset.settings.items()]
    return "\n".join(
        [*(f"# {note}" for note in notes), *(re.sub(r"^\{(.*)\}$", r"\1", line) for line in lines)]
    )
