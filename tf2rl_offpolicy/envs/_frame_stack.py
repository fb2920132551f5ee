"""The latest few observations as one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, integer, one_of
from tf2rl_offpolicy._spaces import Array, Observations, space_of
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import Step, VecEnv
from tf2rl_offpolicy.envs._wrapper import VecEnvWrapper


@saved_as("VecFrameStack", {"stacks": "_stacks"})
class VecFrameStack(VecEnvWrapper):
    """Joins the latest ``n_stack`` observations, oldest first, with zeros before an episode's start.

    ``channels_order`` is ``"last"`` or ``"first"`` (the axis to join along), or a dict of those by key. By
    default images are joined along their channels and everything else along its last axis.
    """

    def __init__(
        self, venv: VecEnv, n_stack: int, channels_order: str | Mapping[str, str] | None = None
    ) -> None:
        super().__init__(venv)
        self.n_stack: int = checked("n_stack", n_stack, integer(1))
        self._codec = Observations(self.venv.observation_space)
        keys = [leaf.key for leaf in self._codec.leaves]
        orders = (
            channels_order if isinstance(channels_order, Mapping) else dict.fromkeys(keys, channels_order)
        )
        for key in orders:
            if key not in keys:
                raise UsageError(
                    f"channels_order has {key!r}, which the observation lacks. {suggest(key, keys)}"
                )
        self._axes, boxes = [], []
        for leaf in self._codec.leaves:
            if not isinstance(leaf.space, spaces.Box) or not leaf.shape:
                raise UsageError(
                    f"VecFrameStack stacks Box observations, but the {leaf.field} is {leaf.space}."
                )
            order = orders.get(leaf.key)
            checked("channels_order", order, one_of("first", "last", None))
            axis = 0 if order == "first" or (order is None and leaf.channels_first) else -1
            low, high = (
                np.concatenate([bound] * self.n_stack, axis) for bound in (leaf.space.low, leaf.space.high)
            )
            self._axes.append(axis)
            boxes.append(spaces.Box(low, high, dtype=leaf.dtype.type))
        self.observation_space = space_of(self._codec.join(boxes))
        self._stacks = [np.zeros((self.num_envs, *box.shape), box.dtype) for box in boxes]

    def _pushed(self, stacks: list[Array], observations: Any) -> list[Array]:
        """New stacks, one (n, *stacked shape) for each leaf, that drop the oldest frame and add ``observations``."""
        pushed = []
        for stack, frame, axis in zip(stacks, self._codec.split(observations), self._axes, strict=True):
            kept = stack[:, frame.shape[1] :] if axis == 0 else stack[..., frame.shape[-1] :]
            pushed.append(np.concatenate([kept, frame], 1 if axis == 0 else -1))
        return pushed

    @property
    def channels_order(self) -> dict[str, str]:
        """``"first"`` or ``"last"``, for each part of the observation."""
        pairs = zip(self._codec.leaves, self._axes, strict=True)
        return {leaf.key: "last" if axis else "first" for leaf, axis in pairs}

    def reset(self) -> Any:
        self._stacks = self._pushed([np.zeros_like(stack) for stack in self._stacks], self.venv.reset())
        return self._codec.join([stack.copy() for stack in self._stacks])

    def step_wait(self) -> Step:
        observations, rewards, dones, infos = self.venv.step_wait()
        for i in dones.nonzero()[0]:
            final = self._codec.stack([infos[i]["terminal_observation"]])
            stacks = self._pushed([stack[i : i + 1] for stack in self._stacks], final)
            infos[i]["terminal_observation"] = self._codec.join([stack[0] for stack in stacks])
        for stack in self._stacks:
            stack[dones if self.only_reset is None else dones | self.only_reset] = 0
        self._stacks = self._pushed(self._stacks, observations)
        return self._codec.join([stack.copy() for stack in self._stacks]), rewards, dones, infos

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        return {index: (axis, self.n_stack) for index, axis in enumerate(self._axes)}
