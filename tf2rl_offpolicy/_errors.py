"""The exceptions and warnings of the package."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class UsageError(ValueError):
    """A mistake by the caller. The message names the cause and the fix.

    It is also a ``FileNotFoundError`` for a missing file, an ``ImportError`` for a missing extra, and a ``TypeError``
    for an unknown setting.
    """


class UnknownSettingError(UsageError, TypeError):
    """A misspelt setting: a ``TypeError`` like any unknown keyword, and a ``ValueError`` like any bad key."""


class StepError(UsageError):
    """An env's step returned an invalid value, such as a reward that is not one number."""


class FileFormatError(UsageError):
    """A file that is cut off, altered, too large or of another kind."""


class NewerFormatError(FileFormatError):
    """A sound file that a later release wrote."""


class LostReplayError(FileFormatError):
    """A checkpoint whose only damage is in its replay segments."""


class MissingFileError(UsageError, FileNotFoundError):
    """A file to load does not exist."""


class MissingExtraError(UsageError, ImportError):
    """An optional dependency is not installed."""


class NonFiniteError(ValueError, FloatingPointError):
    """A NaN or an infinity, from the env or in a loss."""


class ExportError(RuntimeError):
    """An export that does not act like the policy that it was made from."""


class WorkerError(RuntimeError):
    """An env in a worker process or a remote actor raised, or the process died."""


class InexactResumeWarning(UserWarning):
    """A run can be resumed, but not bit for bit."""


def missing_extra(purpose: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f'{purpose} needs a package that is not installed. Install it with: pip install "tf2rl_offpolicy[{extra}]"'
    )


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """``module``, which comes with ``extra``. ``purpose`` begins the error's sentence, as in "ONNX export"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of ``known``, or else lists them."""
    options = sorted(known)
    lowered = {option.lower(): option for option in options}
    near = difflib.get_close_matches(str(name).lower(), lowered, n=1)
    return f"Did you mean {lowered[near[0]]!r}?" if near else f"Choose from: {', '.join(options)}."
