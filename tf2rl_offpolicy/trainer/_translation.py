"""A config in another library's words, as the settings of a trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._settings import Settings


def model_settings(config: Settings, target: type[Settings], renamed: Mapping[str, str]) -> dict[str, Any]:
    """The entries of ``config`` that ``target`` has too, once ``renamed``. None leaves the model's default."""
    entries = {renamed.get(name, name): value for name, value in config.as_dict().items()}
    return {name: value for name, value in entries.items() if name in target.fields() and value is not None}
