"""A model's logger, and the standard log that goes into it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.models._acting import ActingModel
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.training._logger import ONLY_TENSORBOARD, Logger, configure
from tf2rl_offpolicy.training._reports import Reporter, training_values
from tf2rl_offpolicy.training._tensorboard import run_folder


class LoggingModel(ActingModel):
    _own_logger = False  # Whether the user has set it.
    _reporter: Reporter | None = None  # Of the run, or of the user's own loop, that is under way.
    _run_settings: Mapping[str, Any] = {}  # What an interface shows beside the model's own settings.

    @property
    def logger(self) -> Logger:
        if self._logger is None:
            self._logger = configure(None, ["stdout"] * bool(self._config.verbose))
        self._logger.latest = self._latest_values
        return self._logger

    def _latest_values(self) -> dict[str, float]:
        learner = self._built
        return (
            {**learner.algorithm.gauges(), **training_values(learner)}
            if learner and learner.clock.updates
            else {}
        )

    def set_logger(self, logger: Logger) -> None:
        """Log there from now on, in place of what ``verbose`` and ``tensorboard_log`` ask for."""
        self._require_idle("set_logger")
        if not isinstance(logger, Logger):
            raise UsageError(f"logger must be what configure(folder, formats) returns, but is {logger!r}.")
        self._logger, self._own_logger, self._reporter = logger, True, None

    def dump_logs(self) -> None:
        """Write the standard log now, with whatever else has been recorded."""
        (self._reporter or self._new_reporter(None)).dump()

    def get_metrics(self) -> dict[str, float]:
        """The losses and other means of the latest updates, which the log shows under ``train/``."""
        return self._learner.metrics()

    def _open_log(self, name: str, new: bool, resumed: str | None) -> str | None:
        """Returns the name of the TensorBoard run, if the model chose one."""
        if self._own_logger:
            return None
        formats, folder = ["stdout"] * bool(self._config.verbose), None
        if self._config.tensorboard_log is not None:
            formats.append("tensorboard")
            root = local(self._config.tensorboard_log)
            folder = self._run_folder(root, name, new, resumed)
        pending, self._logger = self._logger, configure(folder, formats)
        if pending:
            pending.close()
            for key, value in pending.recorded.items():
                self._logger.record(key, value, pending.name_to_excluded.get(key))
        return str(folder.relative_to(root)) if folder else None

    def _run_folder(self, root: Path, name: str, new: bool, resumed: str | None) -> Path:
        if resumed and not Path(resumed).is_absolute() and ".." not in Path(resumed).parts:
            return root / resumed
        if not new and self._logger and self._logger.dir:
            current, wanted = Path(self._logger.dir), root / name
            if current.parent == wanted.parent and current.name.rpartition("_")[0] == wanted.name:
                return current
        return run_folder(root, name, new)

    def _new_reporter(self, interval: int | None) -> Reporter:
        hyperparameters = {"algorithm": self._name, "env": self._about()["env"], **self._described()}
        hyperparameters.update(self._run_settings)
        return Reporter(self._learner, self.logger, interval, hyperparameters, self._before_dump)

    def _before_dump(self, logger: Logger) -> None:
        if self._config.full_tensorboard_log:
            self._record_weights()
        self._log_more(logger)

    def _record_weights(self) -> None:
        for name, value in self.get_parameters().items():
            if "target" not in name:
                self.logger.record(f"weights/{name}", value, ONLY_TENSORBOARD)

    def _log_more(self, logger: Logger) -> None:
        """For a subclass: record further values just before a dump."""
