"""The logger module, on the core's logger."""

from __future__ import annotations

import time
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._settings import checked, flag, integer
from tf2rl_offpolicy.logs._logger import Logger as CoreLogger
from tf2rl_offpolicy.logs._logger import configure
from tf2rl_offpolicy.logs._writers import Appender, Writer, scalar, table
from tf2rl_offpolicy.modular._blueprint import Blueprint
from tf2rl_offpolicy.modular._module import Module
from tf2rl_offpolicy.state._files import naming
from tf2rl_offpolicy.state._text import csv_lines
from tf2rl_offpolicy.state._tree import State

_HEADER = csv_lines([["wall_time", "step", "value"]])


class _TagFiles(Writer):
    """A CSV file for each tag: ``Test/Success`` goes to ``Test__Success.csv``."""

    format = "csv"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, Appender] = {}

    def _open(self, tag: str) -> Appender:
        return Appender(self._folder / f"{urllib.parse.quote(tag.replace('/', '__'), safe=' ')}.csv")

    def write_values(self, values: Mapping[str, Any], step: int) -> None:
        for tag, value in values.items():
            if (number := scalar(value)) is not None:
                header = "" if tag in self._files else _HEADER
                file = self._files.setdefault(tag, self._open(tag))
                file.append(header + csv_lines([[round(time.time(), 3), step, number]]))

    def get_state(self) -> State:
        return {tag: file.get_state() for tag, file in self._files.items()}

    def set_state(self, state: State) -> None:
        self._files = {tag: self._open(tag) for tag in state}
        for tag, file in self._files.items():
            file.set_state(state[tag])
        self._files = {tag: file for tag, file in self._files.items() if file.path.exists()}
        kept = {file.path for file in self._files.values()}
        for path in set(self._folder.glob("*.csv")) - kept:  # Tags that were first logged after the save.
            with naming(path):
                with path.open("rb") as later:
                    ours = later.readline() == _HEADER.encode()
                if ours:
                    path.unlink()


class _OpenLogger(CoreLogger):
    def close(self) -> None:
        """Each call of ``train`` would start another TensorBoard file. Every write is flushed anyway."""


class Logger(Module):
    """Every ``log_every`` steps: a table on the console, TensorBoard events, and a row in each tag's CSV file.

    The core's own tags are among them, with means over the last ``average_every`` episodes.
    """

    def __init__(self, average_every: int = 100, console: bool = True) -> None:
        super().__init__("logger", locals=locals())
        self.average_every: int = checked("average_every", average_every, integer(1))
        self.console: bool = checked("console", console, flag)
        self.core_logger = _OpenLogger(None, [])
        # After a load, the files are cut back only once training goes on. A load to evaluate loses no rows.
        self._loaded: State | None = None
        self._held: list[tuple[dict[str, Any], int]] = []  # The dumps until then.

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        blueprint.reads("log_every")
        blueprint.settings["stats_window_size"] = self.average_every

    def _setup(self) -> None:
        folder = self.agent.agent_folder
        writers = configure(
            folder, ["stdout", "tensorboard"] if self.console else ["tensorboard"]
        ).output_formats
        self.core_logger.dir, self.core_logger.output_formats = folder, [*writers, _TagFiles(Path(folder))]

    def add_scalar(self, tag: str, value: float) -> None:
        """The next dump shows the mean of the values since the last one."""
        self.core_logger.record_mean(tag, value)

    def add_histogram(self, tag: str, values: Any) -> None:
        """For TensorBoard. The next dump shows the latest."""
        self.core_logger.record(tag, np.array(values, ndmin=1))

    def dump(self) -> None:
        """Write what has been added, now."""
        if self._loaded is None:
            self.core_logger.dump(self.config.env_steps)
            return
        self._held.append((dict(self.core_logger.name_to_value), self.config.env_steps))
        if self.console:
            print(table(self.core_logger.name_to_value))
        self.core_logger.clear()

    def before_step(self) -> None:
        """Training goes on, so files that a load has left as they were are now cut back to the save."""
        if self._loaded is not None:
            self.core_logger.set_state(self._loaded)
            for writer in self.core_logger.output_formats[self.console :]:
                for values, step in self._held:
                    writer.write(values, {}, step)
            self._loaded, self._held = None, []

    def after_step(self, before: int) -> None:
        if crossed(before, self.config.env_steps, self.config.log_every):
            if self.agent.assembly.model is None:
                self.dump()
            else:
                self.agent.model.dump_logs()

    def get_state(self) -> State:
        return self.core_logger.get_state() if self._loaded is None else self._loaded

    def set_state(self, state: State) -> None:
        self.core_logger.clear()
        self._loaded, self._held = state, []
