"""Whole-state checkpoints of a run: when they are written, and how a run is taken up again."""

from __future__ import annotations

import collections
import contextlib
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import InexactResumeWarning, LostReplayError, NonFiniteError, UsageError
from tf2rl_offpolicy._settings import checked
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.envs._attributes import reports_state
from tf2rl_offpolicy.networks._calls import is_cpu
from tf2rl_offpolicy.replay._salvage import drop_lost_rows
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook, crossed
from tf2rl_offpolicy.training._identity import LOST_REPLAY, differences, excuses, is_excused, refuse
from tf2rl_offpolicy.training._logger import Logger
from tf2rl_offpolicy.training._runner import Runner
from tf2rl_offpolicy.training._stages import Bookmark, Course, Mark, decide, with_last_stage

CHECKPOINT_FREQ = 10_000
SETTINGS_HOOK = "_Changes/0"  # Its state is the settings that callbacks have changed.
# `timeout` and many launchers pass one Ctrl-C on twice. Only one this many seconds later is a second one.
_ECHO = 1.0


def _versions(device: str) -> dict[str, str]:
    """What the rounding of results depends on, as far as it can be told."""
    return {
        "the device": device.rpartition("device:")[2],
        "tf2rl_offpolicy": __version__,
        **{each.__name__: each.__version__ for each in (tf, keras, np, gym)},
    }


def by_kind(things: Sequence[Any]) -> dict[str, Any]:
    """Names that survive adding or removing a thing of another class."""
    seen: collections.Counter[str] = collections.Counter()
    named = {}
    for thing in things:
        kind = type(thing).__name__
        named[f"{kind}/{seen[kind]}"] = thing
        seen[kind] += 1
    return named


class Resume(NamedTuple):
    """How a run keeps checkpoints."""

    path: PathLike | None = None
    every: int | None = CHECKPOINT_FREQ
    strict: bool = False
    despite: Any = None  # The user's `resume_despite`.
    identity: Mapping[str, Any] = {}  # What an interface adds to the model's settings.
    defaults: Mapping[str, Any] = {}  # The interface's own settings that the user left out.


class Checkpointer(Hook):
    """Takes a run up from its folder, and writes its checkpoints.

    ``resume.identity`` is what the run must have in common with the saved one. ``describe`` gives the rest of a
    model's file, so that a checkpoint can be loaded as one. With ``counts_on``, ``total`` counts from the present step.
    """

    def __init__(
        self,
        bookmark: Bookmark,
        run: Runner,
        resume: Resume,
        describe: Callable[[], State],
        total: int,
        counts_on: bool,
    ) -> None:
        self._bookmark, self._folder, self._run, self.describe = bookmark, bookmark.folder, run, describe
        self._every, self._strict = resume.every, resume.strict
        self._despite = checked("resume_despite", resume.despite, excuses) or []
        self._problems = run.start_recording()
        self._identity = {
            **resume.identity,
            **run.env.take_settings(),
            "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        }
        self._total, self._counts_on = total, counts_on
        self._signal: int | None = None
        self._signalled_at = 0.0
        self._handlers: dict[int, Any] = {}
        self._written_at: tuple[int, int] | None = None
        self._started = self._env_failed = False
        self._lost_rows = 0
        self._saved: State = {}
        self._mark = Mark.of(run.learner)
        self._decide(self._folder.head() or self._folder.load())
        if self._strict:
            self._require_exact()
        if self.course is Course.RESUME or (self.course is Course.PASS and not bookmark.passed):
            self._decide(self._load())  # It may be an earlier checkpoint, if the newest is damaged.
        # The caller's own, kept from one process to the next.
        self.notes: State = self._saved.get("notes", {"first_step": self.end - total})

    def _decide(self, found: tuple[State, Path] | None) -> None:
        self._saved, self._file = found or ({}, self._folder.folder)
        with _archive.blaming(self._file, refusals=False):
            self._decision = decide(found, self._total, self._counts_on, self._mark, self._bookmark)
            self.course, self.end = self._decision.course, self._decision.end
            state_names = [*self._saved.get("env_state", ()), *self._run.env.state_names()]
            changes = differences(self._decision.expected, self._identity, state_names)
            if self._decision.objection:
                changes["total"] = self._decision.objection
            # A run that an error in its env has ended can only go on with a mended one.
            is_mended = self._saved.get("env_failed") and not self._strict
        despite = [*self._despite, *(["env"] if is_mended else [])]
        self._changes = [line for name, line in changes.items() if is_excused(name, despite)]
        refuse(
            self._folder.folder,
            {name: line for name, line in changes.items() if not is_excused(name, despite)},
        )

    def _upgrades(self) -> list[str]:
        before = self._saved["versions"]
        return [
            f"{name} was {before[name]}, and is now {version}"
            for name, version in _versions(self._run.learner.algorithm.device).items()
            if before.get(name, version) != version
        ]

    def _require_exact(self) -> None:
        if not is_cpu(self._run.learner.algorithm.device):
            raise UsageError(
                "strict_resume needs device='cpu'. A GPU adds numbers in an order that varies, so not even two "
                "unbroken runs are equal bit for bit."
            )
        if self.course is Course.RESUME:
            self._report([*self._problems, *self._upgrades()], "This run cannot be resumed exactly")

    def _load(self) -> tuple[State, Path] | None:
        buffer = self._run.learner.experience.buffer
        try:
            return self._folder.load(buffer.release if len(buffer) else None)
        except LostReplayError:
            if LOST_REPLAY not in self._despite:
                raise
        state = self._folder.salvage(self._file)
        self._lost_rows = drop_lost_rows(state["replay"])
        return state, self._file

    def _restore(self) -> list[str]:
        """Give the learner, replay and the envs their state. Returns the reasons why the envs are not as they were."""
        learner, saved = self._run.learner, self._saved
        with _archive.blaming(self._file):
            learner.set_state(saved["learner"])
            learner.experience.buffer.set_state(saved.pop("replay"))
            if saved["replay_wrapper"] is not None:
                learner.experience.front.set_state(saved["replay_wrapper"])
        return self._run.set_state(saved["runner"])

    def pass_over(self) -> State:
        """Leave the model as the checkpoint has it. Returns the settings that callbacks changed in this stage."""
        bookmark, number, learner = self._bookmark, self._decision.stage, self._run.learner
        if not bookmark.passed:
            self._saved["learner"]["algorithm"]["frozen"] = None  # The script has yet to come to that.
            self._restore()
            self._say(f"Resuming from step {learner.clock.steps:,}. Calls that end before it take no step.")
        stage = self._saved["stages"][number]
        bookmark.file, bookmark.passed, bookmark.lead = (
            self._file,
            number + 1,
            learner.clock.steps - stage["reached"],
        )
        return stage["settings"]

    def _say(self, text: str) -> None:
        changes = f" Changed since: {'; '.join(self._changes)}." if self._changes else ""
        lost = f" {self._lost_rows:,} transitions of replay are lost." if self._lost_rows else ""
        print(f"{self._folder.folder}: {text}{changes}{lost}", file=sys.stderr)

    def prepare(self, hooks: Sequence[Hook], logger: Logger) -> None:
        """Restore all that is not the hooks' own, if the run resumes."""
        self._hooks, self._logger, logger.has_lost_row = by_kind(hooks), logger, False
        learner, saved = self._run.learner, self._saved
        self._stages = saved.get("stages", [])
        if self.course is Course.RESUME:
            self._resume()
        else:
            self._report(self._problems, "If this run is interrupted, it cannot be resumed exactly")
        if self._decision.is_new_stage:
            self._stages = with_last_stage(saved, learner.clock.steps, saved["hooks"].get(SETTINGS_HOOK, {}))
        if self.course is Course.GO_ON:
            self._go_on()
        if self._saved:
            logger.set_state(saved["logger"])
            self._logged = logger.get_state()

    def _go_on(self) -> None:
        """The model stays as it is. Hooks and logs carry on from the checkpoint only in the same call, at its step."""
        learner, saved = self._run.learner, self._saved
        is_at_checkpoint = learner.clock.steps == saved["learner"]["clock"]["steps"]
        if self._file != self._bookmark.file:
            self._say(f"Going on from the model's own step {learner.clock.steps:,}, to {self.end:,}.")
            if is_at_checkpoint and not len(learner.experience) and (found := self._load()):
                learner.experience.buffer.set_state(found[0]["replay"])  # A model's file lacks it.
        elif learner.clock.steps >= self.end:
            self._say(f"The model is at step {learner.clock.steps:,} of {self.end:,}, so it takes no step.")
        if self._counts_on or not is_at_checkpoint:
            self._saved = {}

    def _resume(self) -> None:
        learner, saved, is_own = self._run.learner, self._saved, self._file == self._bookmark.file
        self._report(
            self._upgrades(), "The run resumes, but perhaps not exactly", "Results may be rounded otherwise."
        )
        problems, steps = self._restore(), learner.clock.steps
        self._report(problems, f"The run resumed at step {steps}, but not exactly")
        if self.end == self.notes["first_step"] + saved["total"] and not (self._lost_rows or self._changes):
            self._written_at = steps, learner.clock.updates
        more = " To train on, raise the total or pass reset_num_timesteps=False." if is_own else ""
        finished = f" The run has finished, so no step is taken.{more}" if steps >= self.end else ""
        self._say(f"Resuming from step {steps:,} of {self.end:,}.{finished}")

    def _report(
        self,
        problems: Sequence[str],
        what: str,
        effect: str = "A resumed run keeps all else, and starts new episodes.",
    ) -> None:
        if problems:
            message = f"{what}: {'; '.join(dict.fromkeys(problems))}."
            if self._strict:
                raise UsageError(f"{message} strict_resume=True refuses that.")
            warnings.warn(f"{message} {effect}", InexactResumeWarning, stacklevel=5)

    def on_start(self, run: Runner) -> None:
        if self._saved:
            for name in self._hooks.keys() & self._saved["hooks"].keys():
                self._hooks[name].set_state(self._saved["hooks"][name])
            # Once more, since what the hooks have logged on starting was logged by the first process too.
            self._logger.set_state(self._logged)
        self._saved, self._bookmark.file, self._bookmark.passed = {}, self._file, 0
        if self.course is not Course.RESUME or self._lost_rows:
            self.save()  # A folder that cannot be written fails now, not hours from now.
        self._started = True
        if threading.current_thread() is threading.main_thread():
            wanted = [
                each
                for each in (signal.SIGINT, signal.SIGTERM)
                if signal.getsignal(each) not in (None, signal.SIG_IGN)
            ]
            self._handlers = {each: signal.signal(each, self._on_signal) for each in wanted}

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signal is None:
            self._signal, self._signalled_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._signalled_at >= _ECHO:
            self._started = False  # A second Ctrl-C: the user will not wait.
            raise KeyboardInterrupt

    def on_wait(self, run: Runner) -> None:
        if self._signal is not None:
            self.save()
            self._leave()

    def on_step(self, run: Runner) -> None:
        self.on_wait(run)
        if crossed(run.steps_before, run.learner.clock.steps, self._every):
            self.save()

    def on_end(self, run: Runner) -> None:
        self.save()
        self._started = False
        if self._signal is not None:
            self._leave()
        self._release_signals()

    def _leave(self) -> None:
        number, handler = self._signal, self._handlers[self._signal or 0]
        self._release_signals()
        steps, folder = self._run.learner.clock.steps, self._folder.folder
        print(f"Stopped at step {steps}. Run the same again to resume from {folder}.", file=sys.stderr)
        if callable(handler):
            handler(number, None)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + signal.SIGTERM)

    def _release_signals(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self._handlers = {}

    def close(self) -> None:
        """If an env or a hook has raised, keep everything up to that step."""
        try:
            error = sys.exception()
            whole = self._started and self._run.savable and not self._logger.has_lost_row
            if whole and error and not isinstance(error, NonFiniteError):
                self._env_failed = self._run.env_failed and isinstance(error, Exception)
                with _as_note(error):
                    self.save()
        finally:
            self._release_signals()
            steps = self._run.learner.clock.steps
            self._bookmark.lead = steps - (self.end - self._total) if steps < self.end else 0

    def save(self) -> None:
        run, learner = self._run, self._run.learner
        moment = (learner.clock.steps, learner.clock.updates)
        if moment == self._written_at and not self._env_failed:
            return
        model = self.describe()  # First, since that may start a random stream.
        state = learner.get_state()
        for name, value in state["algorithm"]["parameters"].items():
            if not np.isfinite(value).all():
                raise NonFiniteError(
                    f"Training diverged by step {moment[0]}: {name} is not finite. "
                    "No checkpoint was replaced."
                )
        front, buffer = learner.experience.front, learner.experience.buffer
        self._written_at = moment  # Before the write, so that a full disk is not tried twice.
        self._bookmark.file = self._folder.save(
            {
                "identity": self._identity,
                "versions": _versions(learner.algorithm.device),
                "total": self.end - self.notes["first_step"],
                "stages": self._stages,
                "model": model,
                "notes": self.notes,
                "learner": state,
                "replay": buffer.get_state(),
                "replay_wrapper": front.get_state() if front is not buffer and reports_state(front) else None,
                "runner": run.get_state(),
                "env_state": sorted(run.env.state_names()),
                "env_failed": self._env_failed,
                "hooks": {name: hook.get_state() for name, hook in self._hooks.items()},
                "logger": self._logger.get_state(),
            },
            learner.clock.steps,
        )


@contextlib.contextmanager
def _as_note(error: BaseException) -> Iterator[None]:
    """A failure in here must not hide ``error``, which is what the user needs to see."""
    try:
        yield
    except Exception as second:
        error.add_note(f"No checkpoint could be written for this step: {second}")
