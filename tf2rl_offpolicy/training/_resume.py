"""Whole-state checkpoints of a run: when they are written, and how a run is taken up again."""

from __future__ import annotations

import collections
import contextlib
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import InexactResumeWarning, NonFiniteError, UsageError
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.envs._attributes import reports_state
from tf2rl_offpolicy.networks._calls import is_cpu
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook, crossed
from tf2rl_offpolicy.training._logger import Logger
from tf2rl_offpolicy.training._runner import Runner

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


class Checkpointer(Hook):
    """``identity`` is what a resumed run must have in common with the saved one, as flat JSON."""

    def __init__(
        self, folder: Checkpoints, every: int | None, strict: bool, identity: Mapping[str, Any], total: int
    ) -> None:
        self._folder, self._every, self._strict, self._identity = folder, every, strict, dict(identity)
        self._total = total
        self._saved: State | None = None
        self._file = folder.folder
        self.notes: State = {}  # The caller's own, kept from one process to the next.
        self._signal: int | None = None
        self._signalled_at = 0.0
        self._handlers: dict[int, Any] = {}
        self._written_at: tuple[int, int] | None = None
        self._started = False
        if found := folder.load():
            self._saved, self._file = found
            with _archive.blaming(self._file):
                differences = self._differences(self._saved)
                self.notes = self._saved["notes"]
            if differences:
                raise UsageError(
                    f"{folder.folder} holds a run with other settings:\n"
                    + "".join(f"  {line}\n" for line in differences)
                    + "Use the saved settings to resume it, or another folder to start anew."
                )

    @property
    def resuming(self) -> bool:
        return self._saved is not None

    def _differences(self, saved: State) -> list[str]:
        # A setting that only one side has is of another algorithm, or of a later release.
        before, now = saved["identity"], self._identity
        lines = [
            f"{name}: was {before[name]!r}, is now {now[name]!r}"
            for name in now
            if name in before and before[name] != now[name]
        ]
        if self._total < saved["total"]:
            lines.append(f"total steps: was {saved['total']}, is now {self._total} (it may only grow)")
        return lines

    def prepare(self, run: Runner, hooks: Sequence[Hook], logger: Logger) -> None:
        """Have the envs record what a restore needs, and restore all that is not the hooks' own."""
        self._run, self._hooks, self._logger = run, by_kind(hooks), logger
        problems, logger._torn = run.start_recording(), False
        device = run.learner.algorithm.device
        if self._strict and not is_cpu(device):
            raise UsageError(
                "strict_resume needs device='cpu'. A GPU adds numbers in an order that varies, so not even two "
                "unbroken runs are equal bit for bit."
            )
        if self._saved is None:
            self._report(problems, "If this run is interrupted, it cannot be resumed exactly")
            return
        learner, saved = run.learner, self._saved
        upgrades = [
            f"{name} was {saved['versions'][name]}, and is now {version}"
            for name, version in _versions(device).items()
            if saved["versions"].get(name, version) != version
        ]
        if self._strict:
            self._report([*problems, *upgrades], "This run cannot be resumed exactly")
        self._report(
            upgrades, "The run resumes, but perhaps not exactly", "Results may be rounded otherwise."
        )
        with _archive.blaming(self._file):
            learner.set_state(saved["learner"])
            learner.experience.buffer.set_state(saved.pop("replay"))
            if saved["replay_wrapper"] is not None:
                learner.experience.front.set_state(saved["replay_wrapper"])
        self._report(
            run.set_state(saved["runner"]), f"The run resumed at step {learner.clock.steps}, but not exactly"
        )
        logger._set_state(saved["logger"])
        self._logged = logger._get_state()
        self._written_at = (
            (learner.clock.steps, learner.clock.updates) if self._total == saved["total"] else None
        )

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
        if self._saved is None:
            self.save()  # A folder that cannot be written fails now, not hours from now.
        else:
            for name in self._hooks.keys() & self._saved["hooks"].keys():
                self._hooks[name].set_state(self._saved["hooks"][name])
            # Once more, since what the hooks have logged on starting was logged by the first process too.
            self._logger._set_state(self._logged)
            self._saved = {}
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
            whole = self._started and self._run.savable and not self._logger._torn
            if whole and error and not isinstance(error, NonFiniteError):
                with _as_note(error):
                    self.save()
        finally:
            self._release_signals()

    def save(self) -> Path | None:
        run, learner = self._run, self._run.learner
        moment = (learner.clock.steps, learner.clock.updates)
        if moment == self._written_at:
            return None
        state = learner.get_state()
        for name, value in state["algorithm"]["parameters"].items():
            if not np.isfinite(value).all():
                raise NonFiniteError(
                    f"Training diverged by step {moment[0]}: {name} is not finite. "
                    "No checkpoint was replaced."
                )
        front, buffer = learner.experience.front, learner.experience.buffer
        self._written_at = moment  # Before the write, so that a full disk is not tried twice.
        return self._folder.save(
            {
                "identity": self._identity,
                "versions": _versions(learner.algorithm.device),
                "total": self._total,
                "notes": self.notes,
                "learner": state,
                "replay": buffer.get_state(),
                "replay_wrapper": front.get_state() if front is not buffer and reports_state(front) else None,
                "runner": run.get_state(),
                "hooks": {name: hook.get_state() for name, hook in self._hooks.items()},
                "logger": self._logger._get_state(),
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
