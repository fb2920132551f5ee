"""A trainer's logger: the user's own, or one that follows ``verbose`` and ``tensorboard_log``."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tf2rl_offpolicy.logs._logger import Logger, configure
from tf2rl_offpolicy.logs._settings import LogSettings
from tf2rl_offpolicy.logs._tensorboard import run_folder
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.training._reports import Reporter


class Logs:
    def __init__(self) -> None:
        # Of the training, or of the user's own loop, that is under way.
        self.reporter: Reporter | None = None
        # An interface's own, which TensorBoard shows beside the run's.
        self.other_settings: dict[str, Any] = {}
        self.additions: list[Callable[[Logger], None]] = []  # Each records further values just before a dump.
        self._logger: Logger | None = None
        self._is_given = False

    def logger(self, settings: LogSettings) -> Logger:
        if self._logger is None:
            self._logger = configure(None, ["stdout"] if settings.verbose else [])
        return self._logger

    def folder(self) -> str | None:
        return self._logger.dir if self._logger else None

    def use(self, logger: Logger) -> None:
        """Log there from now on, whatever the settings say."""
        self._logger, self._is_given, self.reporter = logger, True, None

    def open(self, settings: LogSettings, name: str, is_new: bool, resumed: str | None = None) -> str | None:
        """Make the logger for a run. Returns the name of its folder under ``tensorboard_log``, if it has one.

        ``resumed`` is what this returned when the run began.
        """
        if self._is_given:
            return None
        formats, folder = ["stdout"] if settings.verbose else [], None
        if settings.tensorboard_log is not None:
            formats.append("tensorboard")
            root = local(settings.tensorboard_log)
            folder = self._run_folder(root, name, is_new, resumed)
        earlier, self._logger = self._logger, configure(folder, formats)
        if earlier:
            earlier.close()
            for key, value in earlier.recorded.items():
                self._logger.record(key, value, earlier.name_to_excluded.get(key))
        return str(folder.relative_to(root)) if folder else None

    def _run_folder(self, root: Path, name: str, is_new: bool, resumed: str | None) -> Path:
        if resumed and not Path(resumed).is_absolute() and ".." not in Path(resumed).parts:
            return root / resumed
        if not is_new and (folder := self.folder()):
            current, wanted = Path(folder), root / name
            if current.parent == wanted.parent and current.name.rpartition("_")[0] == wanted.name:
                return current
        return run_folder(root, name, is_new)
