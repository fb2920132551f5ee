"""The public replay buffers, which join a storage, a way to draw rows, and batches made from those rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import NonFiniteError, UsageError
from tf2rl_offpolicy._settings import checked, flag, fraction, integer, number, optional
from tf2rl_offpolicy._spaces import (
    Array,
    Leaves,
    Observations,
    Space,
    as_array,
    same_layout,
    space_from_json,
    space_to_json,
)
from tf2rl_offpolicy.replay import _transitions, _views
from tf2rl_offpolicy.replay._history import History
from tf2rl_offpolicy.replay._observations import Stacking
from tf2rl_offpolicy.replay._priorities import Priorities
from tf2rl_offpolicy.replay._sb3_form import ReplayBufferSamples
from tf2rl_offpolicy.replay._storage import ONGOING, TERMINATED, TRUNCATED, Storage
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._memory import room_for_replay
from tf2rl_offpolicy.state._tree import State

LOGGED_LANE = -1  # The lane of transitions from `prefill`.


class Samples(NamedTuple):
    observations: Any
    actions: Array
    rewards: Array
    next_observations: Any
    dones: Array


class PrioritizedSamples(NamedTuple):
    observations: Any
    actions: Array
    rewards: Array
    next_observations: Any
    dones: Array
    weights: Array
    indices: Array


def _space_like(value: Any) -> Space:
    """A space for values like this one. A Python number may be followed by any other, so it gets float64."""
    if isinstance(value, Mapping):
        return spaces.Dict([(key, _space_like(part)) for key, part in value.items()])
    array = as_array(value)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"A replay buffer stores numbers, not {value!r}.")
    dtype = array.dtype if isinstance(value, (np.ndarray, np.generic)) else np.dtype(np.float64)
    return spaces.Box(0, 1, array.shape, dtype.type)


class ReplayBuffer:
    """A ring of ``size`` transitions, sampled uniformly with replacement.

    Without spaces, shapes and dtypes are those of the first transition. With an ``action_space``, ``add`` and
    ``sample`` have actions as a model stores them (in [-1, 1], or an index from 0), while ``to_arrays`` and
    ``prefill`` have them in env units.

    The further arguments are Stable-Baselines3's, in which ``size`` is ``buffer_size``. Without
    ``handle_timeout_termination``, a time limit is stored as a termination. ``device``, ``n_envs`` and
    ``optimize_memory_usage`` are kept as attributes for a subclass: whatever they are, the ring is in host memory,
    takes any number of envs, and holds each observation once.
    """

    def __init__(
        self,
        size: int | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        buffer_size: int | None = None,
        seed: int | None = None,
    ) -> None:
        if size is not None and buffer_size is not None:
            raise UsageError("size and buffer_size mean the same. Give one.")
        self.buffer_size: int = checked("size", buffer_size if size is None else size, integer(1))
        self.device, self.optimize_memory_usage = device, optimize_memory_usage
        self.n_envs: int = checked("n_envs", n_envs, integer(1))
        self.handle_timeout_termination = checked(
            "handle_timeout_termination", handle_timeout_termination, flag
        )
        self.observation_space, self.action_space = observation_space, action_space
        self._actions = None if action_space is None else Actions(action_space)
        self._rng = np.random.default_rng(checked("seed", seed, optional(integer())))
        self._stacking: Stacking = {}
        self._storage: Storage | None = None
        self._spare_bytes = 0  # Free memory at the time that the storage was made.
        self._longest_episode = math.inf  # In steps, by the env's time limit.
        # Where `add` writes each env's step. Empty: in lane 0, 1, 2 and so on.
        self.lanes: Sequence[int] = ()

    def __len__(self) -> int:
        return self._storage.size if self._storage else 0

    def size(self) -> int:
        """The number of transitions held."""
        return len(self)

    @property
    def added(self) -> int:
        """The number of transitions ever added, overwritten ones included."""
        return self._storage.added if self._storage else 0

    @property
    def pos(self) -> int:
        """The index that the next transition gets."""
        return self.added % self.buffer_size

    @property
    def full(self) -> bool:
        """Whether it holds ``buffer_size`` transitions."""
        return len(self) == self.buffer_size

    def can_sample(self, batch_size: int) -> bool:
        """Whether it holds that many transitions."""
        return len(self) >= batch_size

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        done: Any,
        info: Any = None,
        *,
        truncated: bool = False,
        infos: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Store a transition. ``done`` means terminated; for a time limit, pass ``truncated`` instead.

        ``info["TimeLimit.truncated"]`` marks a time limit too, whatever ``done`` says. With a list of infos
        this is Stable-Baselines3's ``add(obs, next_obs, action, reward, done, infos)``, for a step of each env.
        """
        if isinstance(info, (list, tuple)):
            next_obs, action, reward, infos = action, reward, next_obs, info
        if infos is None:
            self._add_checked(
                self.lanes[0] if self.lanes else 0, obs, action, reward, next_obs, done, info, truncated
            )
            return
        columns = [_by_env(each, len(infos)) for each in (obs, action, reward, next_obs, done)]
        lanes = self.lanes if len(self.lanes) == len(infos) else range(len(infos))
        for lane, *transition, each_info in zip(lanes, *columns, infos, strict=True):
            self._add_checked(lane, *transition, info=each_info, truncated=False)  # type: ignore[misc]

    def extend(self, *columns: Any) -> None:
        """``add`` for each row of its arguments."""
        for row in zip(*columns, strict=True):
            self.add(*row)

    def reset(self) -> None:
        """Forget every transition."""
        self.set_state({"size": self.buffer_size, "rng": self._rng.bit_generator.state, "storage": None})

    def _add_checked(
        self,
        lane: int,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        done: Any,
        info: Any,
        truncated: bool,
    ) -> None:
        storage = self._storage or self._create_storage(obs, action)
        observation, next_observation = self._as_leaves(obs), self._as_leaves(next_obs)
        if self.action_space is not None and len(self.action_space.shape or ()) > 1:
            action = as_array(action).ravel()  # Actions are held flat.
        action = _checked_array(action, storage.action.shape[1:], storage.action.dtype, "action")
        reward = _checked_array(reward, (), storage.reward.dtype, "reward").item()
        if self._actions and not self._actions.holds(action):
            ranges = ["from -1 to 1"] if self._actions.box_size else []
            ranges += [f"from 0 to {size - 1}" for size in dict.fromkeys(self._actions.choice_sizes.tolist())]
            raise UsageError(
                f"add takes actions as a model stores them, {' or '.join(ranges)}, but this is {action}. "
                "prefill takes them in env units."
            )
        if info and info.get("TimeLimit.truncated"):
            done, truncated = False, True
        ending = TERMINATED if done else TRUNCATED if truncated else ONGOING
        with self.rebuilding_on_interrupt():
            self.store_row(lane, observation, action, reward, next_observation, ending, info)

    def sample(self, batch_size: int, env: Any = ...) -> Any:
        """``(observations, actions, rewards, next_observations, dones)``.

        With an ``env``, even None, it is Stable-Baselines3's ``ReplayBufferSamples``. A ``VecNormalize``
        normalises those.
        """
        rows = self.draw_rows(1, self._checked_size(batch_size), 0.0)[0]
        if env is ... and not self.has_own_get_samples:
            return self._samples(rows)
        return self._get_samples(rows, None if env is ... else env)

    def _get_samples(self, batch_inds: Array, env: Any = None) -> ReplayBufferSamples:
        """The transitions at these indices. Subclasses of Stable-Baselines3's buffers call and override it."""
        observations, actions, rewards, next_observations, dones = self._samples(
            np.asarray(batch_inds, np.intp)
        )
        if env is not None:
            observations, next_observations = map(env.normalize_obs, (observations, next_observations))
            rewards = env.normalize_reward(rewards).astype(np.float32)
        actions = actions.reshape(len(actions), -1)
        return ReplayBufferSamples(observations, actions, next_observations, dones[:, None], rewards[:, None])

    @property
    def has_own_get_samples(self) -> bool:
        return getattr(self._get_samples, "__func__", None) is not ReplayBuffer._get_samples

    def to_arrays(self) -> dict[str, Array]:
        """A copy of every transition, env by env and oldest first, in the format that ``prefill`` takes."""
        if self._storage is None and (self.observation_space is None or self._actions is None):
            raise UsageError("The replay buffer is empty, and has no spaces to take its fields from.")
        storage = self._storage or self._create_storage()
        rows = storage.rows_in_order()
        batch = _views.n_step(storage, rows, 1.0, 1)
        arrays = {}
        for i, leaf in enumerate(self._codec.leaves):
            arrays[leaf.field], arrays[f"next_{leaf.field}"] = batch.observation[i], batch.next_observation[i]
        if self._actions:
            names = (part.name for part in self._actions.parts)
            arrays.update(zip(names, self._actions.parts_in_env_units(batch.action), strict=True))
        else:
            arrays["action"] = batch.action
        return {
            **arrays,
            "reward": batch.reward,
            "terminated": storage.ending[rows] == TERMINATED,
            "truncated": storage.ending[rows] == TRUNCATED,
        }

    def prefill(self, source: Any) -> int:
        """Add logged transitions, all or none, from a dict, an ``.npz`` or CSV file, or a Minari data set.

        Returns their number.
        """
        if self.observation_space is None or self._actions is None:
            raise UsageError(
                "prefill needs a buffer that was given an observation_space and an action_space."
            )
        if self._storage is None:
            self._create_storage()
        log = _transitions.read(source, self._codec, self._actions)
        endings = np.where(log.terminated, TERMINATED, np.where(log.truncated, TRUNCATED, ONGOING)).tolist()
        observations = zip(*log.observation, strict=True)
        next_observations = zip(*log.next_observation, strict=True)
        transitions = zip(observations, log.action, log.reward, next_observations, endings, strict=True)
        with self.rebuilding_on_interrupt():
            for transition in transitions:
                self.store_row(LOGGED_LANE, *transition)
        self.cut_episodes(LOGGED_LANE)
        return len(endings)

    def get_state(self) -> State:
        """The contents, as views that are valid until the buffer next changes."""
        state: State = {"size": self.buffer_size, "rng": dict(self._rng.bit_generator.state), "storage": None}
        if self._storage:
            action = self._storage.action
            state["observation_space"] = space_to_json(self._codec.space)
            state["action_space"] = None if self.action_space is None else space_to_json(self.action_space)
            state["action"] = np.zeros(action.shape[1:], action.dtype)
            state["stacking"] = dict(self._storage.stacking)
            state["storage"] = self._storage.get_state()
        return state

    def set_state(self, state: State) -> None:
        """Replace the contents, taking over the arrays of ``state``. If it does not fit, nothing changes."""
        if state["size"] != self.buffer_size:
            raise UsageError(
                f"the saved buffer_size is {state['size']:,}, but this one is {self.buffer_size:,}."
            )
        storage = None
        if state["storage"]:
            own_spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
            for name, ours in own_spaces.items():
                saved = state[name] and space_from_json(state[name])
                if ours is not None and not same_layout(ours, saved):
                    raise UsageError(f"the saved buffer's {name} is {saved}, but this one's is {ours}.")
            codec, action = Observations(space_from_json(state["observation_space"])), state["action"]
            storage = Storage(self.buffer_size, codec.leaves, action.shape, action.dtype, state["stacking"])
            storage.set_state(state["storage"])
        self._set_sampler_state(state, storage.size if storage else 0)
        self._storage = storage
        if storage:
            self._codec = codec

    # The interface for training, which does not check its arguments.

    def take_spaces(self, observation_space: Space, action_space: Space) -> None:
        """Give these spaces to an empty buffer that was made without any."""
        if self._storage is None and self.observation_space is None and self.action_space is None:
            self.observation_space, self.action_space = observation_space, action_space
            self._actions = Actions(action_space)

    def connect(self, rng: np.random.Generator, stacking: Stacking, longest_episode: float) -> None:
        """Sample with a run's ``rng``, and create the storage for its env if there is none yet."""
        self._rng = rng
        if self._storage is None:
            self._stacking, self._longest_episode = stacking, longest_episode
            self._create_storage()

    def _create_storage(self, observation: Any = None, action: Any = None) -> Storage:
        space = _space_like(observation) if self.observation_space is None else self.observation_space
        self._codec = Observations(space)
        like: Any = self._actions or _space_like(action)
        dtype = np.int64 if isinstance(action, int) and not self._actions else like.dtype
        storage = Storage(self.buffer_size, self._codec.leaves, like.shape, dtype, self._stacking)
        self._spare_bytes = room_for_replay()
        storage.require_room(self._spare_bytes, self._longest_episode)
        self._storage = storage
        return storage

    def require_room(self, episode_steps: float) -> None:
        """Refuse to go on if the ring will outgrow the memory, now that episodes are known to be this long."""
        if self._storage and self._spare_bytes:
            self._storage.require_room(self._spare_bytes, episode_steps)

    def rebuild_indices(self) -> None:
        """Rebuild priorities and indices from the rows. An interrupt may leave those behind, but never harms a row."""

    @contextlib.contextmanager
    def rebuilding_on_interrupt(self) -> Iterator[None]:
        try:
            yield
        except UsageError:  # A refused call has changed nothing.
            raise
        except BaseException:
            self.rebuild_indices()
            raise

    def release(self) -> None:
        """Free the storage's memory, before ``set_state`` brings other contents."""
        self._storage = None

    def store_row(
        self,
        lane: int,
        observation: Leaves,
        action: Any,
        reward: float,
        next_observation: Leaves,
        ending: int,
        info: Mapping[str, Any] | None = None,
    ) -> int:
        """Store one transition of ``lane``, whose leaves have no batch axis. Returns its row."""
        storage = self._storage or self._create_storage()
        if ending == TRUNCATED and not self.handle_timeout_termination:
            ending = TERMINATED
        return storage.add(lane, observation, action, reward, next_observation, ending)

    def ends_with_log(self) -> bool:
        """Whether the newest transition came from ``prefill``."""
        return bool(self._storage and len(self) and self._storage.lane[self.pos - 1] == LOGGED_LANE)

    def cut_episodes(self, lane: int | None = None) -> None:
        if self._storage:
            self._storage.cut(lane)

    def draw_rows(self, batches: int, batch_size: int, beta: float) -> tuple[Array, Array | None]:
        """Rows ``[batches * batch_size]``, batch after batch, and their importance weights or None."""
        return (self._rng.random(batches * batch_size) * len(self)).astype(np.intp), None

    def view_rows(
        self,
        rows: Array,
        gamma: float,
        steps: int,
        scale: _views.RewardScale | None = None,
        history: History | None = None,
    ) -> Batch:
        return _views.n_step(
            self._storage or self._create_storage(), rows, gamma, steps, scale, None, history
        )

    training_batch = view_rows  # Hindsight overrides this name, to relabel goals at random.

    def use_env(self, env: Any) -> None:
        """Name the vector env that the transitions come from, or None. Hindsight asks it for rewards."""

    def _set_sampler_state(self, state: State, size: int) -> None:
        self._rng.bit_generator.state = state["rng"]

    def _as_leaves(self, observation: Any) -> Leaves:
        parts = zip(self._codec.split(observation), self._codec.leaves, strict=True)
        return tuple(_checked_array(part, leaf.shape, leaf.dtype, leaf.field) for part, leaf in parts)

    def _checked_size(self, batch_size: int) -> int:
        if not len(self):
            raise UsageError("The replay buffer is empty. Add transitions before sampling.")
        return checked("batch_size", batch_size, integer(1))

    def _samples(self, rows: Array) -> Samples:
        batch, join = self.training_batch(rows, 1.0, 1), self._codec.join
        observations, next_observations = join(batch.observation), join(batch.next_observation)
        return Samples(observations, batch.action, batch.reward, next_observations, 1 - batch.discount)


def _by_env(value: Any, count: int) -> list[Any]:
    """The rows of a batch, or of a dict of batches. One env's values need no batch axis."""
    if isinstance(value, Mapping):
        columns = [_by_env(part, count) for part in value.values()]
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if count > 1 and as_array(value).shape[:1] != (count,):
        raise UsageError(
            f"add was given {count} infos, so each argument needs {count} rows, but one is {value!r}."
        )
    return list(value) if count > 1 else [value[0] if np.shape(value)[:1] == (1,) else value]


def _checked_array(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any], field: str) -> Array:
    """``value`` as an array of this shape and dtype, if that loses no more than a float's last digits."""
    array = as_array(value)
    if array.dtype.kind not in "biuf" or np.squeeze(array).shape != tuple(n for n in shape if n != 1):
        raise UsageError(f"The {field} must be numbers of shape {shape}, but is {value!r}.")
    if not np.isfinite(array).all():
        raise NonFiniteError(f"The {field} must be finite, but is {value!r}.")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype).reshape(shape)
    if (np.isinf(converted) if dtype.kind == "f" else converted.ravel() != array.ravel()).any():
        raise UsageError(f"This buffer holds each {field} as {dtype}, which cannot hold {value!r}.")
    return converted


class PrioritizedReplayBuffer(ReplayBuffer):
    """A ring that draws transition i with a probability proportional to priority_i^alpha.

    A new transition gets the largest priority seen so far.
    """

    def __init__(
        self,
        size: int,
        alpha: float = 0.6,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        *,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(size, observation_space, action_space, seed=seed, **options)
        self._use_alpha(alpha)

    def _use_alpha(self, alpha: float) -> None:
        self._priorities = Priorities(self.buffer_size, checked("alpha", alpha, number(0)))

    @property
    def alpha(self) -> float:
        """The exponent on priorities. It cannot be set, since the buffer holds only their powers."""
        return self._priorities.alpha

    def sample(self, batch_size: int, beta: float = 0.4) -> PrioritizedSamples:
        """The fields of ``ReplayBuffer.sample``, then importance weights of at most 1, then indices."""
        rows, weights = self.draw_rows(1, self._checked_size(batch_size), checked("beta", beta, fraction))
        return PrioritizedSamples(*self._samples(rows), weights, rows)

    def update_priorities(self, idxes: Sequence[int] | Array, priorities: Sequence[float] | Array) -> None:
        """Set the priorities of the indices that ``sample`` gave."""
        rows, values = np.array(idxes), np.asarray(priorities, np.float64)
        if rows.ndim != 1 or rows.shape != values.shape:
            raise UsageError(f"Give one priority per index, not {values.shape} for {rows.shape}.")
        if not len(rows):
            return
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(self):
            raise UsageError(f"Indices must be whole numbers from 0 to {len(self) - 1}, but are {rows}.")
        if not (np.isfinite(values) & (values > 0)).all():
            raise UsageError(f"Priorities must be finite and above 0, but are {values}. Send |error| + eps.")
        with np.errstate(over="ignore", under="ignore"):
            masses = values**self.alpha
            if not (np.isfinite(masses * self.buffer_size) & (masses > 0)).all():
                raise UsageError(f"The priorities {values} are too extreme to raise to alpha={self.alpha:g}.")
        self._priorities.update(rows.astype(np.intp), values)

    def get_state(self) -> State:
        return {**super().get_state(), "priorities": self._priorities.get_state()}

    def store_row(
        self,
        lane: int,
        observation: Leaves,
        action: Any,
        reward: float,
        next_observation: Leaves,
        ending: int,
        info: Mapping[str, Any] | None = None,
    ) -> int:
        row = super().store_row(lane, observation, action, reward, next_observation, ending)
        self._priorities.add(row)
        return row

    def set_priorities(self, rows: Array, priorities: Array) -> None:
        """``update_priorities`` without its checks."""
        self._priorities.update(rows, priorities)

    def rebuild_indices(self) -> None:
        super().rebuild_indices()
        self._priorities.rebuild(len(self))

    def draw_rows(self, batches: int, batch_size: int, beta: float) -> tuple[Array, Array]:
        return self._priorities.sample(self._rng, batches, batch_size, beta)

    def _set_sampler_state(self, state: State, size: int) -> None:
        saved = state.get("priorities") or {"mass": np.ones(size), "largest": 1.0, "alpha": self.alpha}
        if len(saved["mass"]) != size:
            raise ValueError("the number of priorities is not the number of transitions")
        priorities = Priorities(self.buffer_size, self.alpha)
        priorities.set_state(saved)
        super()._set_sampler_state(state, size)
        self._priorities = priorities
