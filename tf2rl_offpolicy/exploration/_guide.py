"""What an explorer asks of something that sets its goals. ``goals/`` has the only one."""

from __future__ import annotations

from typing import Any, Protocol

from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.replay._steps import Steps
from tf2rl_offpolicy.state._tree import State


class Guide(Protocol):
    """A guide is part of the explorer and not a hook, so that it also works in a loop that the user owns."""

    parts: dict[str, Any]  # By name.

    @property
    def cuts_episodes(self) -> bool:
        """Whether it may add to the explorer's ``cut_short``."""

    def begin_episodes(self) -> None:
        """All envs have been reset."""

    def aim(self, raw: Leaves) -> Leaves:
        """The networks' inputs for these observations, with the goals that the policy is to pursue."""

    def vary(self, inputs: Leaves, actions: Array) -> Array:
        """The actions to take in place of the explorer's."""

    def follow(self, steps: Steps) -> None:
        """Take note of a step that has been stored."""

    def optimize(self, updates: int) -> None:
        """So many updates have fallen due, or would have but for warm-up."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...
