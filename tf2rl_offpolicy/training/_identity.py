"""Comparing a run with the one in its checkpoint. An *identity* is all that they must share, as flat JSON."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import Expected
from tf2rl_offpolicy.envs._fingerprint import is_under

LOST_REPLAY = "lost_replay"
# The names that a user may choose to resume despite.
_EXCUSABLE = ("env", "env_kwargs", "code", "prefill", LOST_REPLAY)
_MOST_SHOWN = 12


def excuses(value: Any) -> list[str] | None:
    """The check of the setting ``resume_despite``."""
    names = () if value is None else [value] if isinstance(value, str) else value
    if not isinstance(names, (list, tuple)) or not all(is_under(str(name), _EXCUSABLE) for name in names):
        raise Expected(
            f"'env', a part of it such as 'env.g', 'code', 'prefill', '{LOST_REPLAY}', or a list of those"
        )
    return list(names) or None


def differences(before: Mapping[str, Any], now: Mapping[str, Any], ignored: Iterable[str]) -> dict[str, str]:
    """A line for each name that has changed. A name that only one side has is of another algorithm or release."""
    ignored = [*ignored]
    if before.get("python") != now.get("python"):
        # Another Python compiles the same code to other instructions.
        ignored += ["python", *(name for name in now if "<code" in str(now[name]))]
    return {
        name: f"{name}: was {_shown(name, before[name])}, is now {_shown(name, value)}"
        for name, value in now.items()
        if name in before and before[name] != value and not is_under(name, ignored)
    }


def _shown(name: str, value: Any) -> str:
    return str(value) if name.startswith(("env.", "env[", "code.")) else repr(value)


def is_excused(name: str, despite: Iterable[str]) -> bool:
    return is_under(name, despite) or (name == "env_kwargs" and "env" in despite)


def refuse(folder: Path, lines: Mapping[str, str]) -> None:
    if not lines:
        return
    shown = list(lines.values())
    if len(shown) > _MOST_SHOWN:
        shown[_MOST_SHOWN:] = ["..."]
    advice = "Use the saved settings to resume it, or another folder to start anew."
    if all(is_under(name, _EXCUSABLE) for name in lines):
        groups = sorted({re.split(r"\W|_", name)[0] for name in lines})
        advice += (
            f" To go on regardless, pass resume_despite={groups}, or to train --resume-despite {groups[0]}."
        )
    raise UsageError(
        f"{folder} holds a run with other settings:\n" + "".join(f"  {each}\n" for each in shown) + advice
    )
