"""Pictures with their channels first."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Observations, space_of
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import Step, VecEnv
from tf2rl_offpolicy.envs._wrapper import VecEnvWrapper


@saved_as("VecTransposeImage")
class VecTransposeImage(VecEnvWrapper):
    """Turns uint8 pictures from (height, width, channels) to (channels, height, width), unless ``skip``.

    Models take either order, so only a script that counts on this one needs it.
    """

    def __init__(self, venv: VecEnv, skip: bool = False) -> None:
        super().__init__(venv)
        self.skip, self._codec = skip, Observations(self.venv.observation_space)
        leaves = self._codec.leaves
        self._turned = [
            i for i, leaf in enumerate(leaves) if leaf.is_image and not (skip or leaf.channels_first)
        ]
        if self._codec.plain and not (self._turned or skip):
            raise UsageError(
                f"VecTransposeImage needs uint8 pictures with their channels last, but the env's are {leaves[0].space}."
            )
        parts = [
            self.transpose_space(leaf.space) if i in self._turned else leaf.space
            for i, leaf in enumerate(leaves)
        ]
        self.observation_space = space_of(self._codec.join(parts))

    @staticmethod
    def transpose_image(image: Array) -> Array:
        """One picture, or a batch."""
        return np.moveaxis(image, -1, -3)

    @staticmethod
    def transpose_space(observation_space: spaces.Box) -> spaces.Box:
        """The space of such pictures."""
        low, high = (np.moveaxis(bound, -1, 0) for bound in (observation_space.low, observation_space.high))
        return spaces.Box(low, high, dtype=np.uint8)

    def transpose_observations(self, observations: Any) -> Any:
        """The env's observations, with their pictures turned."""
        parts = enumerate(self._codec.split(observations))
        return self._codec.join(
            [self.transpose_image(part) if i in self._turned else part for i, part in parts]
        )

    def reset(self) -> Any:
        return self.transpose_observations(self.venv.reset())

    def step_wait(self) -> Step:
        observations, rewards, dones, infos = self.venv.step_wait()
        for i in dones.nonzero()[0]:
            infos[i]["terminal_observation"] = self.transpose_observations(infos[i]["terminal_observation"])
        return self.transpose_observations(observations), rewards, dones, infos

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        """Frames that were stacked along the channels still are. Replay holds any other stack whole."""
        return {
            i: (0 if i in self._turned else axis, count)
            for i, (axis, count) in self.venv.frame_stacking().items()
            if axis == -1 or i not in self._turned
        }
