"""Hooks see a run between its steps. No action is pending there, so what they change takes effect at once."""

from __future__ import annotations

from typing import ClassVar, Literal

from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._run import Run

# The keys under which checkpoints hold the state of hooks. They are part of the format: to rename or remove one,
# add a migration.
StateKey = Literal[
    "settings", "callbacks", "trials", "collapse", "reporter", "deepq_returns", "sac_learner", "evaluations"
]


class Hook:
    """Only the methods that a subclass overrides are called. Any of them may call ``run.stop()``."""

    state_key: ClassVar[StateKey | None] = None  # A hook that has state needs one.
    may_set_weights = True  # If no hook sets them, acting need not read the weights anew at each step.

    def on_start(self, run: Run) -> None: ...

    def on_rollout_start(self, run: Run) -> None: ...

    def before_step(self, run: Run) -> None: ...

    def on_step(self, run: Run) -> None:
        """``run.latest`` is stored, and ``run.episodes.just_ended`` has the episodes that it ended."""

    def on_episode_end(self, run: Run) -> None:
        """Called before ``on_step``, if ``run.episodes.just_ended`` is not empty."""

    def on_rollout_end(self, run: Run) -> None: ...

    def on_wait(self, run: Run) -> None:
        """For the checkpointer alone: the run is between two steps, and waits for remote actors."""

    def on_end(self, run: Run) -> None:
        """The run has finished or was stopped."""

    def close(self) -> None:
        """The run is over, even if by an exception."""

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """Called after ``on_start``."""
