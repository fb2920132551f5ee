"""Hooks see a run at its boundaries, where no action is pending, so their changes take effect at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tf2rl_offpolicy.state._tree import State

if TYPE_CHECKING:
    from tf2rl_offpolicy.training._runner import Runner


class Hook:
    """Only the methods that a subclass overrides are called. Any of them may call ``run.stop()``."""

    may_set_weights = True  # Between two steps. If no hook does, acting need not read them anew at each.

    def on_start(self, run: Runner) -> None: ...

    def on_rollout_start(self, run: Runner) -> None: ...

    def before_step(self, run: Runner) -> None: ...

    def on_step(self, run: Runner) -> None:
        """The step is stored. ``run.learner.episodes.just_ended`` has the episodes that it ended."""

    def on_rollout_end(self, run: Runner) -> None: ...

    def on_wait(self, run: Runner) -> None:
        """For the checkpointer alone: the run is between two steps, and waits for remote actors."""

    def on_end(self, run: Runner) -> None:
        """The run has finished or was stopped."""

    def close(self) -> None:
        """The run is over, even if by an exception."""

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """Called after ``on_start``."""


def crossed(before: int, after: int, period: int | None) -> bool:
    """Whether a count passed a multiple of ``period`` on its way from ``before`` to ``after``."""
    return period is not None and after // period > before // period
