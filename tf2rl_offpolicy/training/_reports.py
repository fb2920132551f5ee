"""The standard log: returns, losses, exploration and speed."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy.logs._logger import ONLY_TENSORBOARD, Logger, chart
from tf2rl_offpolicy.logs._tensorboard import HParam
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._episodes import safe_mean
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run

_LONGEST_SILENCE = 10_000  # Steps between two dumps, for envs whose episodes are long or never end.


def training_values(run: Run) -> dict[str, float]:
    """All that the log shows under ``train/``. It is empty before the first update."""
    if not (metrics := run.metrics()):
        return {}
    values = {"n_updates": run.clock.updates, "learning_rate": run.learner.rates()[0]}
    if run.config.prioritized:
        values["prioritized_replay_beta"] = run.learner.beta()
    return {f"train/{name}": value for name, value in {**values, **metrics}.items()}


def record_weights(run: Run, logger: Logger) -> None:
    """A histogram of each online weight."""
    for name, value in run.algorithm.get_parameters().items():
        if "target" not in name:
            logger.record(f"weights/{name}", value, ONLY_TENSORBOARD)


class Reporter(Hook):
    """Dumps the log every ``interval`` episodes or updates of ``fit`` (None: never), and at the end of the run.

    Each of ``additions`` records further values just before a dump.
    """

    state_key = "reporter"
    may_set_weights = False

    def __init__(
        self,
        run: Run,
        logger: Logger,
        interval: int | None,
        hyperparameters: Mapping[str, Any],
        additions: Sequence[Callable[[Logger], None]],
    ) -> None:
        self._run, self._logger, self._interval = run, logger, interval
        self._hyperparameters, self._additions = hyperparameters, additions
        self._begin()

    def _begin(self) -> None:
        clock = self._run.clock
        self._episodes, self._dumped_at, self._introduced = clock.episodes, clock.steps, False
        self._first_step, self._started, self._earlier_seconds = clock.steps, time.perf_counter(), 0.0

    def on_start(self, run: Run) -> None:
        self._begin()

    def on_step(self, run: Run) -> None:
        clock = self._run.clock
        if clock.episodes != self._episodes:
            before, self._episodes = self._episodes, clock.episodes
            for episode in self._run.episodes.just_ended:
                values = {"rollout/episode_return": episode["r"], "rollout/episode_length": episode["l"]}
                chart(self._logger, values, clock.steps)
            if crossed(before, clock.episodes, self._interval):
                self.dump()
        longest = self._interval if run.replay.only_log else _LONGEST_SILENCE
        if self._interval and longest and clock.steps - self._dumped_at >= longest:
            self.dump()

    def on_end(self, run: Run) -> None:
        if self._interval and self._run.clock.steps > self._dumped_at:
            self.dump()

    def close(self) -> None:
        self._logger.close()

    def dump(self) -> None:
        run, clock, record = self._run, self._run.clock, self._logger.record
        since, self._dumped_at = self._dumped_at, clock.steps
        if not self._introduced:
            self._introduced = True
            rows = "".join(f"| {name} | `{value}` |\n" for name, value in self._hyperparameters.items())
            record("hyperparameters", f"| Setting | Value |\n|---|---|\n{rows}", ONLY_TENSORBOARD)
            self._record_hparams()
        if recent := run.episodes.recent:
            record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in recent]))
            record("rollout/ep_len_mean", safe_mean([episode["l"] for episode in recent]))
        if run.episodes.successes:
            record("rollout/success_rate", safe_mean(run.episodes.successes))
        for tag, value in run.explorer.gauges().items():
            record(tag, value)
        seconds = self._seconds()
        record("time/fps", int((clock.steps - self._first_step) / max(seconds, 1e-9)))
        record("time/episodes", clock.episodes, "tensorboard")
        record("time/time_elapsed", int(seconds), "tensorboard")
        record("time/total_timesteps", clock.steps, "tensorboard")
        for tag, value in training_values(run).items():
            record(tag, value)
        for report in run.reports:
            report(self._logger, since)
        if run.config.full_tensorboard_log:
            record_weights(run, self._logger)
        for add in self._additions:
            add(self._logger)
        self._logger.dump(clock.steps)

    def _record_hparams(self) -> None:
        """TensorBoard shows one set for each run, so a set that the user has recorded is joined with ours."""
        pending = self._logger.recorded
        key = next((key for key, value in pending.items() if isinstance(value, HParam)), None)
        own = HParam({}, {}) if key is None else pending[key]
        joined = HParam({**self._hyperparameters, **own.hparam_dict}, own.metric_dict)
        self._logger.record(key or "_hparams", joined, ONLY_TENSORBOARD)

    def _seconds(self) -> float:
        return self._earlier_seconds + time.perf_counter() - self._started

    def get_state(self) -> State:
        return {
            "dumped_at": self._dumped_at,
            "introduced": self._introduced,
            "first_step": self._first_step,
            "seconds": self._seconds(),
        }

    def set_state(self, state: State) -> None:
        self._dumped_at, self._introduced = state["dumped_at"], state["introduced"]
        self._first_step, self._earlier_seconds = state["first_step"], state["seconds"]
