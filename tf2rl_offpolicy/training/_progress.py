"""The progress bar."""

from __future__ import annotations

import time

from rich import progress
from rich.console import Console

from tf2rl_offpolicy.training._episodes import safe_mean
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run


class ProgressBar(Hook):
    """On standard error. Where that is no terminal, it prints a plain line every ten seconds instead."""

    may_set_weights = False

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._bar = progress.Progress(
            progress.TaskProgressColumn(),
            progress.BarColumn(bar_width=24),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            auto_refresh=False,  # A thread would compete with training for the interpreter.
            redirect_stdout=Console().is_terminal,
            disable=not self._console.is_terminal,
        )
        self._pause = 0.2 if self._console.is_terminal else 10.0

    def on_start(self, run: Run) -> None:
        self._first, self._started = run.clock.steps, time.monotonic()
        self._next = self._started + self._pause
        self._task = self._bar.add_task("", total=run.total, completed=self._first)
        self._bar.start()

    def on_step(self, run: Run) -> None:
        if time.monotonic() >= self._next:
            self._show(run)

    def on_end(self, run: Run) -> None:
        self._show(run)

    def _show(self, run: Run) -> None:
        now, steps, recent = time.monotonic(), run.clock.steps, run.episodes.recent
        self._next = now + self._pause
        text = (
            f"{steps:,}/{run.total:,} steps  {(steps - self._first) / max(now - self._started, 1e-9):,.0f}/s"
        )
        if recent:
            text += f"  return {safe_mean([episode['r'] for episode in recent]):.1f}"
        if self._console.is_terminal:
            self._bar.update(self._task, completed=steps, description=text, refresh=True)
        else:
            self._console.print(f"{steps / max(run.total, 1):4.0%}  {text}", soft_wrap=True)

    def close(self) -> None:
        if self._console.is_terminal:
            self._bar.stop()
