"""What a learner asks of something that sets its goals. ``goals/`` has the one that there is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.state._tree import State


class Guide(Protocol):
    """It is part of the learner and not a hook, so that it also works in a loop that the user owns."""

    parts: dict[str, Any]  # By name.

    @property
    def cuts_episodes(self) -> bool:
        """Whether it may add to the learner's ``cut_short``."""

    def begin_episodes(self) -> None:
        """All envs have been reset."""

    def aim(self, raw: Leaves) -> Leaves:
        """The observations for the policy: normalised, and with the goals that it is to pursue."""

    def vary(self, leaves: Leaves, actions: Array) -> Array:
        """The actions to take in place of the algorithm's."""

    def follow(
        self,
        first: Leaves,
        second: Leaves,
        finals: Mapping[int, Leaves],
        infos: Sequence[dict[str, Any]],
        filler: Array | None,
    ) -> None:
        """A step of every env has been stored. The arguments are those of ``Learner.observe``."""

    def optimize(self, updates: int) -> None:
        """So many updates have fallen due, or would have but for warm-up."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...
