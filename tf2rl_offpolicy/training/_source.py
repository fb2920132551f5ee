"""Where a run's steps come from."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.replay._steps import Steps
from tf2rl_offpolicy.state._tree import State


class Source(abc.ABC):
    envs: int  # The rows of each `Steps`.
    is_monitored = False  # Whether an episode's last info has its return and length, under "episode".

    # Whether the next step needs the explorer's actions. If so, these are the observations to act on.
    takes_actions = False
    raw: Leaves = ()
    normalized: Leaves = ()

    needs_reset = False
    has_failed = False  # Whether the latest step was broken off, so that the open episodes cannot go on.
    is_at_rest = False  # Whether a step that is under way, or has failed, has changed nothing so far.

    @abc.abstractmethod
    def step(self, action: Array | None, cut_short: Sequence[int]) -> Steps:
        """The next step. ``action`` is in model units, or None unless ``takes_actions``.

        The envs in ``cut_short`` are to end their episodes with it.
        """

    def reset(self, seed: int | None = None) -> bool:
        """Start new episodes, and return whether that was done."""
        return False

    def running(self, total: int, on_wait: Callable[[], None]) -> contextlib.AbstractContextManager[None]:
        """The context of a loop that steps to ``total``. A source that has to wait calls ``on_wait`` meanwhile."""
        return contextlib.nullcontext()

    def wrapper_statistics(self) -> State | None:
        """The description of the statistics of Gymnasium's ``NormalizeObservation``, if that wraps the envs."""
        return None

    # For checkpoints.

    def start_recording(self) -> list[str]:
        """Get ready for ``get_state``. Returns the reasons why a restore would not be exact."""
        return []

    def identity(self) -> dict[str, Any]:
        """What a resumed run's source must have in common with this one, as flat JSON."""
        return {}

    def state_names(self) -> list[str]:
        """The names in ``identity`` that have turned out to change in play, and so are not to be compared."""
        return []

    @abc.abstractmethod
    def get_state(self) -> State: ...

    @abc.abstractmethod
    def set_state(self, state: State) -> list[str]:
        """Returns the reasons why the open episodes could not be restored."""


class NoSource(Source):
    """The source of a run that has no env: one that is given its steps."""

    envs = 1

    def step(self, action: Array | None, cut_short: Sequence[int]) -> Steps:
        raise UsageError("The run has no env to step.")

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> list[str]:
        return []


class LogOnly(NoSource):
    """The source of a run whose steps are updates from a log. No update has an action to compute beside it."""

    envs = 0
