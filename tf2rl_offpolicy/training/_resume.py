"""Whole-state checkpoints of a run: when they are written, and how a run is taken up again."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy._errors import InexactResumeWarning, LostReplayError, NonFiniteError, UsageError
from tf2rl_offpolicy._settings import checked
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.logs._logger import Logger
from tf2rl_offpolicy.networks._calls import is_cpu
from tf2rl_offpolicy.replay._salvage import drop_lost_rows
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook, StateKey
from tf2rl_offpolicy.training._identity import LOST_REPLAY, differences, excuses, is_excused, refuse
from tf2rl_offpolicy.training._run import Run
from tf2rl_offpolicy.training._signals import DeferredSignals
from tf2rl_offpolicy.training._stages import Bookmark, Course, Mark, decide, with_last_stage

CHECKPOINT_FREQ = 10_000


def _versions(device: str) -> dict[str, str]:
    """What the rounding of results depends on, as far as it can be told."""
    return {
        "the device": device.rpartition("device:")[2],
        "tf2rl_offpolicy": __version__,
        **{each.__name__: each.__version__ for each in (tf, keras, np, gym)},
    }


class Resume(NamedTuple):
    """How a run keeps checkpoints."""

    path: PathLike | None = None
    every: int | None = CHECKPOINT_FREQ
    strict: bool = False
    despite: str | Sequence[str] | None = None  # The user's `resume_despite`.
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
        run: Run,
        resume: Resume,
        describe: Callable[[], State],
        total: int,
        counts_on: bool,
    ) -> None:
        self._bookmark, self._folder, self._run, self.describe = bookmark, bookmark.folder, run, describe
        self._every, self._strict = resume.every, resume.strict
        self._despite = checked("resume_despite", resume.despite, excuses) or []
        self._problems = run.source.start_recording()
        self._identity = {
            **resume.identity,
            **run.source.identity(),
            "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        }
        self._total, self._counts_on = total, counts_on
        self._signals = DeferredSignals()
        self._written_at: tuple[int, int] | None = None
        self._started = self._env_failed = False
        self._lost_rows = 0
        self._saved: State = {}
        self._mark = Mark.of(run)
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
            state_names = [*self._saved.get("env_state", ()), *self._run.source.state_names()]
            changes = differences(self._decision.expected, self._identity, state_names)
            if unclaimed := self._saved.get("hooks", {}).keys() - get_args(StateKey):
                raise ValueError(f"it has state that no part of a run claims, under {sorted(unclaimed)}")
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
            for name, version in _versions(self._run.algorithm.device).items()
            if before.get(name, version) != version
        ]

    def _require_exact(self) -> None:
        if not is_cpu(self._run.algorithm.device):
            raise UsageError(
                "strict_resume needs device='cpu'. A GPU adds numbers in an order that varies, so not even two "
                "unbroken runs are equal bit for bit."
            )
        if self.course is Course.RESUME:
            self._report([*self._problems, *self._upgrades()], "This run cannot be resumed exactly")

    def _load(self) -> tuple[State, Path] | None:
        buffer = self._run.replay.buffer
        try:
            return self._folder.load(buffer.release if len(buffer) else None)
        except LostReplayError:
            if LOST_REPLAY not in self._despite:
                raise
        state = self._folder.salvage(self._file)
        self._lost_rows = drop_lost_rows(state["replay"])
        return state, self._file

    def _restore(self) -> list[str]:
        """Give the run, replay and the envs their state. Returns the reasons why the envs are not as they were."""
        with _archive.blaming(self._file):
            self._run.restore(self._saved)
        return self._run.restore_source(self._saved)

    def pass_over(self) -> State:
        """Leave the model as the checkpoint has it. Returns the settings that callbacks changed in this stage."""
        bookmark, number, run = self._bookmark, self._decision.stage, self._run
        if not bookmark.passed:
            self._saved["learner"]["algorithm"]["frozen"] = (
                None  # The script freezes layers itself, in later stages.
            )
            self._restore()
            self._say(f"Resuming from step {run.clock.steps:,}. Calls that end before it take no step.")
        stage = self._saved["stages"][number]
        bookmark.file, bookmark.passed, bookmark.lead = (
            self._file,
            number + 1,
            run.clock.steps - stage["reached"],
        )
        return stage["settings"]

    def _say(self, text: str) -> None:
        changes = f" Changed since: {'; '.join(self._changes)}." if self._changes else ""
        lost = f" {self._lost_rows:,} transitions of replay are lost." if self._lost_rows else ""
        print(f"{self._folder.folder}: {text}{changes}{lost}", file=sys.stderr)

    def prepare(self, hooks: Sequence[Hook], logger: Logger) -> None:
        """Restore all that is not the hooks' own, if the run resumes."""
        self._hooks = {hook.state_key: hook for hook in hooks if hook.state_key}
        self._logger, logger.has_lost_row = logger, False
        run, saved = self._run, self._saved
        self._stages = saved.get("stages", [])
        if self.course is Course.RESUME:
            self._resume()
        else:
            self._report(self._problems, "If this run is interrupted, it cannot be resumed exactly")
        if self._decision.is_new_stage:
            self._stages = with_last_stage(saved, run.clock.steps, saved["hooks"].get("settings", {}))
        if self.course is Course.GO_ON:
            self._go_on()
        if self._saved:
            logger.set_state(saved["logger"])
            self._logged = logger.get_state()

    def _go_on(self) -> None:
        """The model stays as it is. Hooks and logs carry on from the checkpoint only in the same call, at its step."""
        run, saved = self._run, self._saved
        is_at_checkpoint = run.clock.steps == saved["learner"]["clock"]["steps"]
        if self._file != self._bookmark.file:
            self._say(f"Going on from the model's own step {run.clock.steps:,}, to {self.end:,}.")
            if is_at_checkpoint and not len(run.replay) and (found := self._load()):
                run.replay.buffer.set_state(found[0]["replay"])  # A model's file has no replay.
        elif run.clock.steps >= self.end:
            self._say(f"The model is at step {run.clock.steps:,} of {self.end:,}, so it takes no step.")
        if self._counts_on or not is_at_checkpoint:
            self._saved = {}

    def _resume(self) -> None:
        run, saved, is_own = self._run, self._saved, self._file == self._bookmark.file
        self._report(
            self._upgrades(), "The run resumes, but perhaps not exactly", "Results may be rounded otherwise."
        )
        problems, steps = self._restore(), run.clock.steps
        self._report(problems, f"The run resumed at step {steps}, but not exactly")
        if self.end == self.notes["first_step"] + saved["total"] and not (self._lost_rows or self._changes):
            self._written_at = steps, run.clock.updates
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

    def on_start(self, run: Run) -> None:
        if self._saved:
            for name in self._hooks.keys() & self._saved["hooks"].keys():
                self._hooks[name].set_state(self._saved["hooks"][name])
            # Once more, since what the hooks have logged on starting was logged by the first process too.
            self._logger.set_state(self._logged)
        self._saved, self._bookmark.file, self._bookmark.passed = {}, self._file, 0
        if self.course is not Course.RESUME or self._lost_rows:
            self.save()  # A folder that cannot be written fails now, not hours from now.
        self._started = True
        self._signals.catch()

    def on_wait(self, run: Run) -> None:
        if self._signals.received is not None:
            self.save()
            self._leave()

    def on_step(self, run: Run) -> None:
        self.on_wait(run)
        if crossed(run.steps_before, run.clock.steps, self._every):
            self.save()

    def on_end(self, run: Run) -> None:
        self.save()
        self._started = False
        if self._signals.received is not None:
            self._leave()
        self._signals.release()

    def _leave(self) -> None:
        steps, folder = self._run.clock.steps, self._folder.folder
        print(f"Stopped at step {steps}. Run the same again to resume from {folder}.", file=sys.stderr)
        self._signals.deliver()

    def close(self) -> None:
        """If an env or a hook has raised, keep everything up to that step."""
        try:
            error, source = sys.exception(), self._run.source
            is_whole = (self._run.is_between_steps or source.is_at_rest) and not self._logger.has_lost_row
            is_wanted = self._started and not self._signals.is_impatient
            if is_whole and is_wanted and error and not isinstance(error, NonFiniteError):
                self._env_failed = source.has_failed and isinstance(error, Exception)
                with _as_note(error):
                    self.save()
        finally:
            self._signals.release()
            steps = self._run.clock.steps
            self._bookmark.lead = steps - (self.end - self._total) if steps < self.end else 0

    def save(self) -> None:
        run = self._run
        moment = (run.clock.steps, run.clock.updates)
        if moment == self._written_at and not self._env_failed:
            return
        model = self.describe()  # First, since that may start a random stream.
        state = run.checkpoint()
        self._written_at = moment  # Before the write, so that a full disk is not tried twice.
        self._bookmark.file = self._folder.save(
            {
                "identity": self._identity,
                "versions": _versions(run.algorithm.device),
                "total": self.end - self.notes["first_step"],
                "stages": self._stages,
                "model": model,
                "notes": self.notes,
                **state,
                "env_state": run.source.state_names(),
                "env_failed": self._env_failed,
                "hooks": {name: hook.get_state() for name, hook in self._hooks.items()},
                "logger": self._logger.get_state(),
            },
            run.clock.steps,
        )


@contextlib.contextmanager
def _as_note(error: BaseException) -> Iterator[None]:
    """A failure in here must not hide ``error``, which is what the user needs to see."""
    try:
        yield
    except Exception as second:
        error.add_note(f"No checkpoint could be written for this step: {second}")
