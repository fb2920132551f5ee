"""The settings for what a run logs, and where."""

import dataclasses

from tf2rl_offpolicy._settings import Settings, flag, integer, optional, path, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogSettings(Settings):
    verbose: int = setting(
        0, integer(), "1 prints the log; 2 also prints how the step was compiled.", host=True
    )
    tensorboard_log: str | None = setting(None, optional(path), "The folder for TensorBoard runs.")
    full_tensorboard_log: bool = setting(False, flag, "Also log histograms of the weights.")
    stats_window_size: int = setting(100, integer(1), "Episodes in the logged means.", fixed=True)
