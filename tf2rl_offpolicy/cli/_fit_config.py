"""From a command line and a config file to the settings of a run of ``fit``."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_offpolicy import _registry
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import Settings, integer, number, setting
from tf2rl_offpolicy.cli import _config
from tf2rl_offpolicy.logged._split import HOLDOUT, UPDATES


@dataclasses.dataclass(frozen=True, kw_only=True)
class FitSettings(Settings):
    updates: int = setting(UPDATES, integer(1), "Updates in all. A larger number extends a run.")
    holdout: float = setting(HOLDOUT, number(0, 0.5), "The share of the log that is kept for the estimate.")
    checkpoint_freq: int = setting(10_000, integer(1), "Updates between checkpoints.")


@dataclasses.dataclass(frozen=True)
class FitPlan:
    """All that decides a run of ``fit``."""

    algo: str
    log: str
    run: FitSettings
    model: dict[str, Any]  # As typed.

    @property
    def model_name(self) -> str:
        return _registry.command_names()[self.algo]

    def default_folder(self) -> Path:
        name = re.sub(r"[^\w.-]+", "_", Path(self.log).stem)
        return Path("runs", f"{self.algo}-{name}-seed{self.model['seed']}")


def plan(
    algo: str | None, log: str, file: Path | None, assignments: Sequence[str], flags: Mapping[str, Any]
) -> FitPlan:
    """Flags win over ``--set``, which wins over the file."""
    algo, written = _config.read_settings(algo, file, default="iql")
    if "versions" in written and written.get("env"):
        raise UsageError(f"{file} holds the settings of a run of train, and not of fit.")
    written.pop("log", None)
    model = {"seed": 0, **_config.own_settings("fit", written, assignments, flags)}
    run = FitSettings(**{name: model.pop(name) for name in FitSettings.fields() if name in model})
    return FitPlan(algo, log, run, model)
