"""Questions about spaces, as Stable-Baselines3's ``preprocessing`` answers them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._spaces import Array, Observations, Space


def is_image_space_channels_first(observation_space: Space) -> bool:
    """Whether the first axis is the shortest."""
    return int(np.argmin(observation_space.shape or ())) == 0


def is_image_space(
    observation_space: Space, check_channels: bool = False, normalized_image: bool = False
) -> bool:
    """Whether it is a Box with three axes, of uint8 from 0 to 255 unless ``normalized_image``.

    ``check_channels`` also asks for 1, 3 or 4 channels.
    """
    space = observation_space
    if not isinstance(space, spaces.Box) or len(space.shape) != 3:
        return False
    if not normalized_image and not (
        space.dtype == np.uint8 and space.low.max() == 0 and space.high.min() == 255
    ):
        return False
    return not check_channels or space.shape[0 if is_image_space_channels_first(space) else -1] in (1, 3, 4)


def maybe_transpose(observation: Array, observation_space: Space) -> Array:
    """A picture or a batch with its channels first, if that is what makes it fit the space."""
    if is_image_space(observation_space) and observation.shape[-3:] != observation_space.shape:
        turned = np.moveaxis(observation, -1, -3)
        return turned if turned.shape[-3:] == observation_space.shape else observation
    return observation


def get_obs_shape(observation_space: Space) -> Any:
    """An observation's shape, which for a Discrete is ``(1,)``, or a dict of those."""
    if isinstance(observation_space, spaces.Dict):
        return {key: get_obs_shape(part) for key, part in observation_space.spaces.items()}
    if observation_space.shape is None:
        raise NotImplementedError(f"The observations of {observation_space} have no one shape.")
    return (1,) if isinstance(observation_space, spaces.Discrete) else observation_space.shape


def get_flattened_obs_dim(observation_space: Space) -> int:
    """The number of a network's inputs, with discrete parts one-hot."""
    return sum(spaces.flatdim(leaf.space) for leaf in Observations(observation_space).leaves)


def get_action_dim(action_space: Space) -> int:
    """The count of numbers in an action, which for a Discrete is 1."""
    if action_space.shape is None:
        raise NotImplementedError(f"The actions of {action_space} are not one array.")
    return math.prod(action_space.shape)


def check_for_nested_spaces(obs_space: Space) -> None:
    """Raise ``NotImplementedError`` for a Dict or Tuple inside another. The models here take those all the same."""
    if any(len(leaf.path) > 1 for leaf in Observations(obs_space).leaves):
        raise NotImplementedError(f"{obs_space} has a Dict or Tuple inside another.")
