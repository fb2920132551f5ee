"""Running normalisation of observations and rewards."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, flag, fraction, number, positive
from tf2rl_offpolicy._spaces import (
    Array,
    Leaves,
    Observations,
    Space,
    require_finite,
    same_layout,
    space_from_json,
    space_of,
    space_to_json,
)
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import Infos, Step, VecEnv, layers
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.envs._wrapper import VecEnvWrapper
from tf2rl_offpolicy.envs._wrapper_statistics import pooled
from tf2rl_offpolicy.sb3_files import _normalizer as sb3
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._tree import State, same_shape

_PRIOR_COUNT = 1e-4
_FROZEN_COUNT = -1.0  # Marks moments that are never updated.
_FAR_FROM_PRIOR = 10.0
_EPSILON = 1e-8
_CHUNK_VALUES = 1 << 22  # Values of a log to take at a time, since images grow eightfold in float64.
_SETTINGS = (
    *("norm_obs", "norm_reward", "clip_obs", "clip_reward"),
    *("gamma", "epsilon", "norm_obs_keys", "clip_raw_obs"),
)


class RunningMeanStd:
    """Mean and population variance in float64, merged exactly batch by batch.

    As in Stable-Baselines3, they start from 0 ± 1 with a weight of 1e-4. That prior would swamp a small spread
    for a long time, so it gives way to what is known of the values: its variance shrinks with an ``epsilon``
    below 1e-8, its mean moves to a first batch that is over 10 away, and a whole log replaces it.
    """

    def __init__(self, shape: tuple[int, ...] = (), epsilon: float = _EPSILON) -> None:
        self.mean: Array = np.zeros(shape)
        self.var: Array = np.full(shape, min(1.0, max(epsilon, 1e-30) / _EPSILON))
        self.count = _PRIOR_COUNT

    def start_from(self, chunks: Iterator[Array]) -> None:
        """Replace the prior by a log, in chunks of (rows, *shape). Moments that have had an update stay."""
        if self.count != _PRIOR_COUNT:
            return
        for chunk in chunks:
            if self.count == _PRIOR_COUNT:
                self.mean, self.var = np.array(chunk[0], np.float64), self.var * 1e-12
            self.update(chunk)

    def update(self, batch: Array) -> None:
        """Merge in a batch of (rows, *shape)."""
        if self.count == _FROZEN_COUNT:
            return
        size = len(batch)
        mean, var = (batch[0], 0.0) if size == 1 else (batch.mean(0, np.float64), batch.var(0, np.float64))
        if self.count == _PRIOR_COUNT:
            self.mean = np.where(abs(mean - self.mean) > _FAR_FROM_PRIOR, mean, self.mean)
        shift, total = mean - self.mean, self.count + size
        self.mean = self.mean + shift * (size / total)
        self.var = (self.var * self.count + var * size + shift * shift * (self.count * size / total)) / total
        self.count = total

    def get_state(self) -> State:
        return {"mean": np.asarray(self.mean), "var": np.asarray(self.var), "count": self.count}

    def set_state(self, state: State) -> None:
        self.mean, self.var = (
            same_shape(f"The running {n}", state[n], self.mean).copy() for n in ("mean", "var")
        )
        self.count = float(state["count"])


def _chunks(*arrays: Array) -> Iterator[Array]:
    for values in arrays:
        rows = max(1, _CHUNK_VALUES // math.prod(values.shape[1:]))
        yield from (values[start : start + rows] for start in range(0, len(values), rows))


def clip_limit(name: str, value: float) -> float:
    return float(value if value == np.inf else checked(name, value, positive))


class Normalizer:
    """The statistics and settings of a ``VecNormalize``: all that a model or an export needs of it."""

    training = True

    def __init__(
        self,
        raw_space: Space,
        norm_obs: bool,
        norm_reward: bool,
        clip_obs: float,
        clip_reward: float,
        gamma: float,
        epsilon: float,
        norm_obs_keys: Sequence[str] | None,
        clip_raw_obs: float = np.inf,
    ) -> None:
        self.norm_obs: bool = checked("norm_obs", norm_obs, flag)
        self.norm_reward: bool = checked("norm_reward", norm_reward, flag)
        self.clip_obs = clip_limit("clip_obs", clip_obs)
        self.clip_raw_obs = clip_limit("clip_raw_obs", clip_raw_obs)
        self.clip_reward = clip_limit("clip_reward", clip_reward)
        self.gamma: float = checked("gamma", gamma, fraction)
        self.epsilon: float = checked("epsilon", epsilon, number(0))
        self.norm_obs_keys = None if norm_obs_keys is None else list(norm_obs_keys)
        self.ret_rms = RunningMeanStd()

        self.raw_observations = Observations(raw_space)
        leaves, plain = self.raw_observations.leaves, self.raw_observations.plain
        boxes = {leaf.key: i for i, leaf in enumerate(leaves) if isinstance(leaf.space, spaces.Box)}
        if self.norm_obs and not boxes:
            raise UsageError(
                f"Only Box observations can be normalised, not {raw_space}. Pass norm_obs=False."
            )
        for key in self.norm_obs_keys or ():
            if plain or key not in boxes:
                fix = "It is only for Dict observations." if plain else suggest(key, boxes)
                raise UsageError(f"norm_obs_keys has {key!r}, which is not a Box of the observation. {fix}")
        keys = () if not self.norm_obs else boxes if self.norm_obs_keys is None else self.norm_obs_keys
        # By leaf: a second leaf whose values also go into the first one's moments. Hindsight replay needs that,
        # since it swaps achieved goals in for desired ones.
        self.pooled_leaves: dict[int, int] = {}
        self._moments = {boxes[key]: RunningMeanStd(leaves[boxes[key]].shape, self.epsilon) for key in keys}

    @property
    def obs_rms(self) -> Any:
        """The running moments: one object, or one per key for Dict observations."""
        if self.raw_observations.plain:
            return self._moments.get(0)
        return {self.raw_observations.leaves[i].key: moments for i, moments in self._moments.items()}

    @obs_rms.setter
    def obs_rms(self, value: Any) -> None:
        self._moments = {
            i: value if self.raw_observations.plain else value[self.raw_observations.leaves[i].key]
            for i in self._moments
        }

    def scales(self) -> dict[int, tuple[Array, Array]]:
        """Mean and standard deviation, by index of leaf."""
        moments = self._moments if self.norm_obs else {}
        return {i: (each.mean, np.sqrt(each.var + self.epsilon)) for i, each in moments.items()}

    def _clip_raw(self, part: Array) -> Array:
        limit = self.clip_raw_obs
        return part if limit == np.inf else np.minimum(np.maximum(part, -limit), limit)

    def _values_for(self, i: int, leaves: Leaves) -> list[Array]:
        """The batches among ``leaves`` that go into the moments of leaf ``i``."""
        return [leaves[i], leaves[self.pooled_leaves[i]]] if i in self.pooled_leaves else [leaves[i]]

    def start_observations(self, logged: Leaves) -> None:
        """Start the observations' moments from a log of (rows, *shape) for each leaf, if they are still fresh."""
        if self.training and self.norm_obs:
            for i, moments in self._moments.items():
                moments.start_from(map(self._clip_raw, _chunks(*self._values_for(i, logged))))

    def start_returns(self, rewards: Array, ends: Array) -> None:
        """Start the discounted returns' moments from a log's ``rewards`` and episode ``ends``, both (rows,)."""
        if self.training and self.norm_reward:
            returns, total = np.empty(len(rewards)), 0.0
            for row, (reward, ended) in enumerate(zip(rewards.tolist(), ends.tolist(), strict=True)):
                returns[row] = total = total * self.gamma + reward
                if ended:
                    total = 0.0
            self.ret_rms.start_from(_chunks(returns))

    def normalize_leaves(self, leaves: Leaves) -> Leaves:
        parts = list(leaves)
        for i, (mean, std) in self.scales().items():
            scaled = (self._clip_raw(parts[i]) - mean) / std
            parts[i] = np.minimum(np.maximum(scaled, -self.clip_obs), self.clip_obs).astype(np.float32)
        return tuple(parts)

    def _normalized_space(self) -> Space:
        boxes = [
            spaces.Box(-self.clip_obs, self.clip_obs, leaf.shape)
            if i in self._moments and leaf.dtype.kind != "f"
            else leaf.space
            for i, leaf in enumerate(self.raw_observations.leaves)
        ]
        return space_of(self.raw_observations.join(boxes))

    def normalize_obs(self, obs: Any) -> Any:
        """Normalise without changing the statistics."""
        return self.raw_observations.join(self.normalize_leaves(self.raw_observations.split(obs)))

    def unnormalize_obs(self, obs: Any) -> Any:
        """Undo ``normalize_obs``, but for its clipping."""
        parts = list(self.raw_observations.split(obs))
        for i, (mean, std) in self.scales().items():
            parts[i] = parts[i] * std + mean
        return self.raw_observations.join(parts)

    def normalize_reward(self, reward: Array) -> Array:
        """Scale without changing the statistics."""
        if not self.norm_reward:
            return reward
        scaled = reward / np.sqrt(self.ret_rms.var + self.epsilon)
        return np.minimum(np.maximum(scaled, -self.clip_reward), self.clip_reward)

    def unnormalize_reward(self, reward: Array) -> Array:
        """Undo ``normalize_reward``, but for its clipping."""
        return reward * np.sqrt(self.ret_rms.var + self.epsilon) if self.norm_reward else reward

    def keep_raw(self, leaf: int) -> None:
        """Freeze this leaf's moments at 0 ± 1. The mark is in the moments, so copies and exports have it too."""
        if leaf in self._moments:
            self._moments[leaf] = RunningMeanStd(self.raw_observations.leaves[leaf].shape)
            self._moments[leaf].count = _FROZEN_COUNT

    def is_fresh(self) -> bool:
        """Whether no moments have had an update."""
        return all(
            each.count in (_PRIOR_COUNT, _FROZEN_COUNT) for each in (self.ret_rms, *self._moments.values())
        )

    def describe(self) -> State:
        """The space, settings and statistics, as files hold them."""
        return {
            "space": space_to_json(self.raw_observations.space),
            "settings": {name: getattr(self, name) for name in _SETTINGS},
            "observations": {i: moments.get_state() for i, moments in self._moments.items()},
            "returns": self.ret_rms.get_state(),
        }

    def take_statistics(self, description: State) -> None:
        if not same_layout(space := space_from_json(description["space"]), self.raw_observations.space):
            raise UsageError(
                f"the statistics are for the space {space}, but the env's is {self.raw_observations.space}."
            )
        for i in self._moments.keys() & description["observations"].keys():
            self._moments[i].set_state(description["observations"][i])
        self.ret_rms.set_state(description["returns"])

    @staticmethod
    def from_description(description: State) -> Normalizer:
        normalizer = Normalizer(space_from_json(description["space"]), **description["settings"])
        normalizer.take_statistics(description)
        return normalizer


@saved_as(
    "VecNormalize",
    {
        "observation_moments": "_moments",
        "return_moments": "ret_rms",
        "returns": "returns",
        "raw_observations": "old_obs",
        "raw_rewards": "old_reward",
        "raw_terminal_observations": "raw_finals",
    },
    settings={"pooled_leaves": "pooled_leaves"},
)
class VecNormalize(Normalizer, VecEnvWrapper):
    """Standardises Box observations, and scales rewards by the spread of the discounted return.

    The statistics move only while ``training``. A model stores raw values in replay and normalises them as it
    samples. Its saved file, its ``act`` and its exports all carry the statistics. ``clip_raw_obs`` clips values
    before they are standardised, so that an outlier cannot spoil the statistics.

    Attributes:
        ret_rms (object): The ``mean``, ``var`` and ``count`` of the discounted return. ``obs_rms`` has the
            observations'.
        returns (numpy.ndarray): Each env's discounted return.
        old_obs (numpy.ndarray): The latest raw observations themselves, and ``old_reward`` the rewards.
    """

    _exportable = True

    def __init__(
        self,
        venv: VecEnv,
        training: bool = True,
        norm_obs: bool = True,
        norm_reward: bool = True,
        clip_obs: float = 10.0,
        clip_reward: float = 10.0,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        norm_obs_keys: Sequence[str] | None = None,
        clip_raw_obs: float = np.inf,
    ) -> None:
        VecEnvWrapper.__init__(self, venv)
        Normalizer.__init__(
            self,
            self.venv.observation_space,
            norm_obs,
            norm_reward,
            clip_obs,
            clip_reward,
            gamma,
            epsilon,
            norm_obs_keys,
            clip_raw_obs,
        )
        self.training = training
        self.observation_space = self._normalized_space()
        self.returns = np.zeros(self.num_envs)
        self.old_obs: Any = None
        self.old_reward: Array = np.zeros(self.num_envs)
        self.raw_finals: dict[int, Any] = {}  # The latest step's terminal observations, by env.

    def learn_from(self, observations: Any) -> Any:
        """Update the moments with a raw batch, if ``training``, and return the batch normalised."""
        leaves = self.raw_observations.split(observations)
        self.raw_observations.require_finite(leaves)
        self.old_obs = observations
        if self.training and self.norm_obs:
            for i, moments in self._moments.items():
                for values in self._values_for(i, leaves):
                    moments.update(self._clip_raw(values))
        return self.raw_observations.join(self.normalize_leaves(leaves))

    def reset(self) -> Any:
        self.returns = np.zeros(self.num_envs)
        return self.learn_from(self.venv.reset())

    def step_wait(self) -> Step:
        return self.take_step(*self.venv.step_wait(), self.only_reset)

    def take_step(
        self, observations: Any, rewards: Array, dones: Array, infos: Infos, only_reset: Array | None
    ) -> Step:
        """Update the moments with a raw step, and return it normalised. The arrays are (n,), one entry per env."""
        ended = dones.nonzero()[0].tolist()
        self.raw_finals = {i: infos[i]["terminal_observation"] for i in ended}
        require_finite(rewards, "reward")  # Every check comes before any statistic moves.
        if ended:
            finals = self.raw_observations.stack(list(self.raw_finals.values()))
            self.raw_observations.require_finite(self.raw_observations.split(finals))
        observations = self.learn_from(observations)
        self.old_reward = rewards
        if self.training and self.norm_reward:
            self.returns = self.returns * self.gamma + rewards
            returns = self.returns if only_reset is None else self.returns[~only_reset]
            if len(returns):
                self.ret_rms.update(returns)
        for i in ended:
            infos[i]["terminal_observation"] = self.normalize_obs(self.raw_finals[i])
            self.returns[i] = 0
        return observations, self.normalize_reward(rewards), dones, infos

    def get_original_obs(self) -> Any:
        """The latest observations, before normalisation."""
        return copy.deepcopy(self.old_obs)

    def get_original_reward(self) -> Array:
        """The latest rewards, before scaling."""
        return self.old_reward.copy()

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        return self.venv.frame_stacking()  # Replay holds the raw observations.

    def save(self, save_path: _archive.File) -> None:
        """Write the statistics and settings, under exactly this name. The file is not a pickle."""
        _archive.write(save_path, "normalizer", {**self.describe(), "training": self.training})

    @classmethod
    def load(cls, load_path: _archive.File, venv: VecEnv) -> Self:
        """Wrap ``venv`` with what ``save`` wrote, here or in Stable-Baselines3. No code is run."""
        venv, pickled = as_vec_env(venv, monitor=False), _archive.pickle_in(load_path, sb3.MOST_BYTES)
        description = {} if pickled else _archive.read(load_path, "normalizer")
        with _archive.blaming(load_path):
            if pickled:
                description = sb3.description(pickled, venv.observation_space)
            return cls.around(venv, description)

    @classmethod
    def around(cls, venv: VecEnv, description: State) -> Self:
        """Wrap ``venv``, with the settings and statistics that ``describe`` gave."""
        wrapper = cls(venv, description.get("training", True), **description["settings"])
        wrapper.take_statistics(description)
        return wrapper


def find_normalizer(env: VecEnv | None) -> VecNormalize | None:
    return next((each for each in layers(env) if isinstance(each, VecNormalize)), None) if env else None


def wrapper_normalizer(env: VecEnv | None) -> Normalizer | None:
    """A ``Normalizer`` equal to the envs' ``NormalizeObservation``, if they have one that a policy can take over."""
    each_env = env.wrapper_statistics() if env else []
    if not each_env or each_env[0].obstacle:
        return None
    found = pooled(each_env)
    normalizer = Normalizer(found.space, True, False, found.clip, np.inf, 1.0, found.epsilon, None)
    normalizer.obs_rms.set_state({"mean": found.mean, "var": found.var, "count": found.samples})
    return normalizer


def sync_envs_normalization(env: VecEnv, eval_env: VecEnv) -> None:
    """Copy the statistics of the ``VecNormalize`` in ``env`` to the one in ``eval_env``."""
    source, target = find_normalizer(env), find_normalizer(eval_env)
    if source and not target:
        raise UsageError("The training env is normalised but eval_env is not. Wrap it in VecNormalize too.")
    if source and target:
        target.take_statistics(source.describe())
