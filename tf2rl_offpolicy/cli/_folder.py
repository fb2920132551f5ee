"""A run folder's own files and their version, without TensorFlow."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from tf2rl_offpolicy._errors import NewerFormatError
from tf2rl_offpolicy.state import _yaml
from tf2rl_offpolicy.state._files import atomic_write
from tf2rl_offpolicy.state._migrations import SETTINGS_OF_VERSION_1

CONFIG, REPORT = "config.yaml", "estimate.png"
# The format version of a run folder and of the names of a sweep's runs. It is `versions.format` in CONFIG.
VERSION = 2
_FINISHED = Path("checkpoints", "finished.json")  # Only a shortcut: a run without it is resumed to its end.


class _Resumable(Protocol):
    """The part of a run's ``Plan`` that compares it with a folder's config."""

    def resuming(self, config: Mapping[str, Any], /) -> Self: ...

    def differences(self, config: Mapping[str, Any], /) -> list[str]: ...


_Plan = TypeVar("_Plan", bound=_Resumable)


class Result(NamedTuple):
    steps: int
    mean_return: float | None  # Of the last evaluation, if there was one.
    best_return: float | None
    success_rate: float | None
    export: Path | None
    stopped: bool = False


def require_known_format(record: Mapping[str, Any], file: Path | None, newest: int = VERSION) -> None:
    """Refuse ``record``, the content of ``file``, if a later release wrote it. A user's own needs no ``versions``."""
    versions = record.get("versions")
    if isinstance(versions, dict) and isinstance(found := versions.get("format"), int) and found > newest:
        raise NewerFormatError(
            f"{file} has format version {found}, and this release reads up to version {newest}. Upgrade "
            f"tf2rl_offpolicy to {versions.get('tf2rl_offpolicy')} or newer."
        )


def upgraded(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record of settings as this release would have written it."""
    versions = record.get("versions")
    if isinstance(versions, dict) and versions.get("format") == 1:
        return {**SETTINGS_OF_VERSION_1, "given": None, **record}
    return dict(record)


def read_config(folder: Path) -> dict[str, Any] | None:
    """The settings recorded in ``folder``, or None if that is no run folder. Those of ``fit`` have the env None."""
    config = _yaml.read(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    require_known_format(config, folder / CONFIG)
    return upgraded(config) if config.keys() >= {"algo", "env", "versions"} else None


def has_checkpoint(folder: Path) -> bool:
    return any(folder.glob("checkpoints/checkpoint-*.zip"))


def resuming(plan: _Plan, folder: Path) -> _Plan:
    """``plan`` with the defaults of the run in ``folder``, if there is one to resume."""
    config = read_config(folder)
    return plan.resuming(config) if config and has_checkpoint(folder) else plan


def mark(folder: Path, result: Result | None) -> None:
    """Note that the run has finished with ``result``, or with None that it is under way."""
    if result is None or result.export is None:
        (folder / _FINISHED).unlink(missing_ok=True)
        return
    with atomic_write(folder / _FINISHED) as file:
        noted = {"result": result[:4], "export": result.export.name}
        file.write(json.dumps(noted).encode())


def finished(plan: _Resumable, folder: Path) -> Result | None:
    """The result of the run in ``folder``, if it has these settings and is complete."""
    if not (config := read_config(folder)):
        return None
    try:
        noted = json.loads((folder / _FINISHED).read_bytes())
        export = folder / "export" / noted["export"]
        is_complete = (
            export.is_dir()
            and (folder / "model.zip").is_file()
            and not plan.resuming(config).differences(config)
        )
        return Result._make([*noted["result"], export, False]) if is_complete else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
