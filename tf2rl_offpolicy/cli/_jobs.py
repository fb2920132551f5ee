"""Whole runs as Dask tasks, one for each worker at a time: what ``sweep`` and ``tune`` have in common."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import json
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_offpolicy import _presets
from tf2rl_offpolicy._errors import UsageError, WorkerError
from tf2rl_offpolicy._settings import checked, optional
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.cli import _config, _process
from tf2rl_offpolicy.cli._config import Plan
from tf2rl_offpolicy.cli._folder import Result
from tf2rl_offpolicy.distributed import _cluster
from tf2rl_offpolicy.distributed._host import require_release
from tf2rl_offpolicy.distributed._messages import Failure
from tf2rl_offpolicy.state import _yaml

_PAUSE = 0.1
# Keras keeps global state while it builds, so a worker with several threads still has one run at a time.
_ONE_RUN = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Base:
    """The arguments that all runs of a sweep or a study share."""

    algo: str
    env: str
    config: Path | None
    assignments: Sequence[str]
    flags: Mapping[str, Any]
    presets: Sequence[str]

    @property
    def held(self) -> set[str]:
        """The settings that ``--set`` or a flag gives."""
        return {*(_yaml.setting_name(each.partition("=")[0]) for each in self.assignments), *self.flags}

    def plan(self, settings: Mapping[str, Any] = {}) -> Plan:
        """The plan of one run, with ``settings`` added. Their keys may be dotted."""
        flags = _presets.merged(*(_config.nested(*each) for each in settings.items()), self.flags)
        plan = _config.plan(self.algo, self.env, self.config, self.assignments, flags, self.presets)
        if plan.run.actors:
            raise UsageError(
                "Here each run has one worker to itself, so it cannot have actors. Set actors=0."
            )
        return plan


def seeded(plan: Plan, seed: int) -> Plan:
    return dataclasses.replace(
        plan, model={**plan.model, "seed": seed}, given=plan.given and {**plan.given, "seed": seed}
    )


def default_folder(plan: Plan, kind: str) -> Path:
    folder = plan.default_folder()
    return folder.with_name(f"{folder.name.rpartition('-seed')[0]}-{kind}")


def shown(settings: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={json.dumps(value, default=str, separators=(',', ':'))}" for key, value in settings.items()
    )


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Jobs:
    """The jobs that are under way on a Dask cluster."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.running: dict[Any, Any] = {}  # Futures, by the caller's keys.
        self._said: set[str] = set()

    def has_room(self) -> bool:
        """Whether a worker is free. No job is queued, since Dask blames a worker's crash on its queued jobs too."""
        workers = len(_cluster.workers_of(self.client))
        if not workers and not self.running:
            self._say_once("The cluster has no workers. Waiting for one to join.")
        return len(self.running) < workers

    def submit(self, key: Any, job: Callable[..., Result], *arguments: Any) -> None:
        self.running[key] = self.client.submit(_work, __version__, job, arguments, pure=False)

    def ended(self) -> Iterator[tuple[Any, Result | Failure]]:
        """Waits a moment, and gives the jobs that have ended by then."""
        time.sleep(_PAUSE)
        _cluster.workers_of(self.client)  # Raises if the scheduler is gone.
        for key in [key for key, future in self.running.items() if future.done()]:
            try:
                outcome, warned = self.running.pop(key).result()
            except _cluster.import_dask().KilledWorker:
                outcome, warned = Failure(WorkerError, "Its worker died each time that it was tried."), []
            for message in warned:
                self._say_once(f"Warning: {message}")
            yield key, outcome

    def report(self, name: str, failure: Failure) -> str:
        """Tell the user of ``failure``, in full unless another job has had the same. Returns it in one line."""
        lines = failure.text.splitlines() or [""]
        line = lines[-1] if failure.kind is WorkerError else " ".join(map(str.strip, lines))
        say(f"{name} failed: {line}")
        if len(lines) > 1 and failure.kind is WorkerError:
            self._say_once(failure.text)
        return line

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


def checked_scheduler(scheduler: Any, workers: int | None) -> Any:
    if scheduler is not None and workers:
        raise UsageError("--workers is for a cluster on this machine. With --scheduler, all of its are used.")
    return checked("--scheduler", scheduler, optional(_cluster.scheduler_or_client))


@contextlib.contextmanager
def jobs_on(scheduler: Any, workers: int | None, job_count: int) -> Iterator[Jobs]:
    """Connect to ``scheduler``, or else start a local cluster with no more workers than ``job_count``."""
    with _cluster.connect(scheduler, min(workers or _cluster.cores(), job_count)) as client:
        jobs = Jobs(client)
        try:
            yield jobs
        finally:
            jobs.running.clear()


# The functions below run on a worker.


def _work(
    release: str, job: Callable[..., Result], arguments: Sequence[Any]
) -> tuple[Result | Failure, list[str]]:
    outcome: Result | Failure
    with _ONE_RUN, warnings.catch_warnings(record=True) as warned:
        try:
            require_release(release)
            outcome = job(*arguments)
        except (Exception, SystemExit) as error:
            outcome = Failure.of(error)
        gc.collect()  # Frees this run's replay before the next run allocates its own.
    return outcome, [str(each.message) for each in warned]


def train(
    plan: Plan, folder: Path, should_continue: Callable[[int, float], bool] = lambda *_: True
) -> Result:
    """One run. ``should_continue`` gets the step and the mean return of each evaluation, and may stop the run."""
    if plan.run.eval_video:
        _process.without_display()
    _process.start_tensorflow(plan, alone=False)
    from tf2rl_offpolicy.cli import _train

    def listen(step: int, mean: float, _: Any) -> bool:
        return not _cluster.is_cancelled() and should_continue(step, mean)

    return _train.train(plan, folder, quiet=True, on_evaluation=listen)
