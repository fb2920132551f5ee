"""The statistics of Gymnasium's ``NormalizeObservation``, without which a policy that trained under it is no use.

Training takes observations as that wrapper gives them. The statistics are copied from it into the model, so that
``act``, saved files and exports take raw observations, as they do under ``VecNormalize``.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._spaces import Array, Space

NORMALIZERS = (gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)
REWARD_SCALERS = (gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward)
_TRANSFORMS = (gym.wrappers.TransformObservation, gym.wrappers.vector.TransformObservation)
_HUGE = 1e9


class WrapperStatistics(NamedTuple):
    space: Space  # Of the raw observations.
    mean: Array
    var: Array
    samples: float
    epsilon: float
    clip: float  # The bound that a wrapper further out puts on the result.
    # A wrapper further out that changes the result in any other way. The statistics then cannot go into the policy.
    obstacle: str | None

    def undo(self, observation: Array) -> Array:
        """The raw value of a normalised observation, or of a batch."""
        return observation * np.sqrt(self.var + self.epsilon) + self.mean


def reward_unit(scaler: Any) -> float:
    """What Gymnasium's ``NormalizeReward`` has divided the latest reward by."""
    return float(np.sqrt(scaler.return_rms.var + scaler.epsilon))


def _keeps_observations(wrapper: object) -> bool:
    """Whether ``wrapper`` is known to pass observations on as they come."""
    bases = (
        gym.ActionWrapper,
        gym.RewardWrapper,
        gym.vector.VectorActionWrapper,
        gym.vector.VectorRewardWrapper,
    )
    names = ("Monitor", "Recorder", "RecordEpisodeStatistics", "RecordVideo", "NormalizeReward", "TimeLimit")
    return isinstance(wrapper, bases) or type(wrapper).__name__ in (*names, "DictInfoToList")


def clip_of(wrapper: object) -> float | None:
    """The bound c, if ``wrapper`` clips observations to [−c, c], as scripts often do after normalising."""
    if not isinstance(wrapper, _TRANSFORMS):
        return None
    transform = wrapper.observation if isinstance(wrapper, gym.Wrapper) else wrapper.observations
    ones = np.ones(wrapper.env.observation_space.shape or (), np.float32)
    with contextlib.suppress(Exception):  # The function is the user's, and need not take these values.
        bound = float(np.max(transform(ones * _HUGE)))
        trials = [ones * bound * share for share in (-3, -0.9, -0.1, 0, 0.3, 0.8, 2)]
        if bound > 0 and all(np.array_equal(transform(each), each.clip(-bound, bound)) for each in trials):
            return bound
    return None


def statistics_in(layers: Sequence[Any]) -> WrapperStatistics | None:
    """The statistics of the outermost ``NormalizeObservation`` in ``layers``, which run from the outside in."""
    found = [number for number, layer in enumerate(layers) if isinstance(layer, NORMALIZERS)]
    if not found:
        return None
    wrapper, clip, obstacle = layers[found[0]], np.inf, "NormalizeObservation" if found[1:] else None
    for layer in layers[: found[0]]:
        if bound := clip_of(layer):
            clip = min(clip, bound)
        elif not _keeps_observations(layer):
            obstacle = type(layer).__name__
    space = getattr(wrapper.env, "single_observation_space", wrapper.env.observation_space)
    moments = wrapper.obs_rms
    mean, var = (np.array(each, np.float64) for each in (moments.mean, moments.var))
    return WrapperStatistics(space, mean, var, float(moments.count), float(wrapper.epsilon), clip, obstacle)


def give_statistics(layers: Sequence[Any], mean: Array, var: Array, samples: float) -> None:
    """Set the statistics of the outermost ``NormalizeObservation``, unless that wrapper has seen more samples."""
    moments = next((layer.obs_rms for layer in layers if isinstance(layer, NORMALIZERS)), None)
    if moments and moments.count < samples:
        dtype = moments.mean.dtype
        moments.mean, moments.var, moments.count = mean.astype(dtype), var.astype(dtype), samples


def pooled(each_env: Sequence[WrapperStatistics]) -> WrapperStatistics:
    """The statistics of a whole vector env, merged from those of each env's own wrapper."""
    weights = [each.samples for each in each_env]
    mean = np.average([each.mean for each in each_env], 0, weights)
    var = np.average([each.var + (each.mean - mean) ** 2 for each in each_env], 0, weights)
    return each_env[0]._replace(mean=mean, var=var, samples=float(np.mean(weights)))
