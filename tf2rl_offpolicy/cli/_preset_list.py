"""``presets``: the list of presets, and one of them as a config file."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._presets import ANY_ENV, Preset, shipped
from tf2rl_offpolicy.cli._table import table
from tf2rl_offpolicy.state import _yaml


def _score(score: Mapping[str, Any]) -> str:
    figures = [f"{score['mean_return']:g}"] if "mean_return" in score else []
    figures += [f"{score['success_rate']:.0%} successes"] if "success_rate" in score else []
    seeds = "a single run" if score["seeds"] == 1 else f"{score['seeds']} seeds"
    run = f"{score['algo']} on {score['env']}, {score['steps']:,} steps, {seeds}"
    return f"{', '.join(figures)} ({run})"


def as_data() -> list[dict[str, Any]]:
    return [vars(each) for each in shipped().values()]


def listing() -> str:
    rows = [("Preset", "Algorithms", "Chosen for", "Measured")]
    for each in shipped().values():
        envs = ["any other env"] if ANY_ENV in each.envs else list(each.envs) or ["only by --preset"]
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
