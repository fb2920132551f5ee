"""The vector env interface of Stable-Baselines, which the runner drives."""

from __future__ import annotations

import abc
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Space, numeric_part
from tf2rl_offpolicy.envs._attributes import Attributes
from tf2rl_offpolicy.envs._description import Wrapper
from tf2rl_offpolicy.envs._fingerprint import Fingerprint, named
from tf2rl_offpolicy.envs._wrapper_statistics import WrapperStatistics
from tf2rl_offpolicy.state._tree import State

Infos = list[dict[str, Any]]
Step = tuple[Any, Array, Array, Infos]
Indices = int | Iterable[int] | None

OTHER_ENVS = "the number of envs, or the wrappers around them, have changed"


class VecEnv(abc.ABC):
    """Several envs stepped together.

    ``reset()`` returns a batch of observations. ``step(actions)`` returns ``(observations, rewards, dones,
    infos)``. An env that is done is reset at once; its info then has ``terminal_observation``, and
    ``TimeLimit.truncated`` says whether it was only cut short.
    """

    def __init__(self, num_envs: int, observation_space: Space, action_space: Space) -> None:
        self.num_envs = num_envs
        self.observation_space, self.text_keys = numeric_part(observation_space)
        self.action_space = action_space
        self.reset_infos: Infos = [{} for _ in range(num_envs)]
        self._seeds: list[int | None] = [None] * num_envs
        self._options: list[dict[str, Any] | None] = [None] * num_envs

    @abc.abstractmethod
    def reset(self) -> Any: ...

    def step_async(self, actions: Array) -> None:
        self._actions, self.took_step_back = actions, False
        self.call_count += 1

    @abc.abstractmethod
    def step_wait(self) -> Step: ...

    def step(self, actions: Array) -> Step:
        self.step_async(actions)
        return self.step_wait()

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]: ...

    @abc.abstractmethod
    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None: ...

    @abc.abstractmethod
    def env_method(
        self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any
    ) -> list[Any]: ...

    @abc.abstractmethod
    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]: ...

    def has_attr(self, attr_name: str) -> bool:
        try:
            self.get_attr(attr_name)
        except AttributeError:
            return False
        return True

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Give env i the seed ``seed + i`` at the next reset."""
        first = int(np.random.default_rng().integers(2**31)) if seed is None else int(seed)
        self._seeds = [first + i for i in range(self.num_envs)]
        return list(self._seeds)

    def set_options(self, options: dict[str, Any] | Sequence[dict[str, Any]] | None = None) -> None:
        """Options for the next reset: one dict for all envs, or one each."""
        if isinstance(options, Sequence) and len(options) != self.num_envs:
            raise UsageError(f"Give one dict of options, or {self.num_envs} of them, not {len(options)}.")
        self._options = list(options) if isinstance(options, Sequence) else [options] * self.num_envs

    def get_images(self) -> list[Any]:
        return self.env_method("render")

    def render(self, mode: str | None = None) -> Array | None:
        """Render every env. Pictures are returned side by side."""
        own = self.get_attr("render_mode", 0)[0]
        if mode not in (None, own):
            warnings.warn(
                f"The envs have render_mode={own!r}. Make them with render_mode={mode!r} instead.",
                stacklevel=2,
            )
            return None
        images = self.get_images()
        return np.concatenate(images, axis=1) if isinstance(images[0], np.ndarray) else None

    @property
    def unwrapped(self) -> VecEnv:
        return self

    def _indices(self, indices: Indices) -> list[int]:
        if indices is None:
            return list(range(self.num_envs))
        return [int(indices)] if isinstance(indices, (int, np.integer)) else list(indices)

    def _take_reset_arguments(self) -> list[tuple[int | None, dict[str, Any] | None]]:
        self.call_count += 1
        arguments = list(zip(self._seeds, self._options, strict=True))
        self._seeds, self._options = [None] * self.num_envs, [None] * self.num_envs
        return arguments

    def _pending(self) -> State:
        """What the next reset is to be given. Options are the script's own, so only their presence counts."""
        return {"seeds": list(self._seeds), "options": [each is not None for each in self._options]}

    def _restore_pending(self, state: State) -> None:
        self._seeds = list(state["seeds"])
        self._options = [
            each if due else None for each, due in zip(self._options, state["options"], strict=True)
        ]

    # What the package asks of an env beyond Stable-Baselines' interface.

    @property
    def only_reset(self) -> Array | None:
        """Marks the envs whose latest step only reset them, as Gymnasium's vector envs do by default."""
        return None

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        """By observation leaf: the axis along which frames are stacked, and how many."""
        return {}

    def truncate_next(self, indices: Indices) -> None:
        """End these envs' episodes with their next step, as a time limit would."""
        raise UsageError(
            f"A {type(self).__name__} cannot cut an episode short. Use DummyVecEnv or SubprocVecEnv."
        )

    def call_one(self, method_name: str, *args: Any) -> Any:
        """The result of a method that changes nothing, and gives the same in every env."""
        return self.env_method(method_name, *args, indices=[0])[0]

    def records_episodes(self) -> bool:
        """Whether Gymnasium's ``RecordEpisodeStatistics`` puts each episode's return into its last info."""
        return all(self.env_is_wrapped(gym.wrappers.RecordEpisodeStatistics))

    # The keys of the envs' observations that hold no numbers, and that `observation_space` leaves out.
    text_keys: Sequence[str] = ()
    # Whether the latest step failed and was taken back, so that `_snapshot` is of the moment before it.
    took_step_back = False
    # Counts steps and resets, so that a model notices when someone else has played in its env.
    call_count = 0

    def describe_envs(self) -> tuple[str | None, list[Wrapper]]:
        """The first env's id or class, and its wrappers from the outside in."""
        return None, []

    def wrapper_statistics(self) -> list[WrapperStatistics]:
        """Those of each env's ``NormalizeObservation``, or none."""
        return []

    def give_wrapper_statistics(self, mean: Array, var: Array, samples: float) -> None: ...

    def start_recording(self) -> list[str]:
        """Get ready for ``_snapshot``. Returns the reasons why a restore would not be exact."""
        return [f"{type(self).__name__} is a vector env whose state is unknown"]

    def take_settings(self) -> dict[str, str]:
        """What the envs are like now, as texts by name. ``_fingerprint`` says what goes into them."""
        return {}

    def state_names(self) -> list[str]:
        """The names among those that have turned out to be state."""
        return []

    def snapshot_envs(self) -> State:
        return {}

    def restore_envs(self, state: State) -> list[str]:
        """Returns the reasons why the envs are not as they were. If there are any, the caller must reset."""
        return self.start_recording()


class VecEnvWrapper(VecEnv):
    """Passes everything on to ``venv``. A subclass overrides ``reset`` and ``step_wait``."""

    def __init__(
        self, venv: VecEnv, observation_space: Space | None = None, action_space: Space | None = None
    ) -> None:
        from tf2rl_offpolicy.envs._make import as_vec_env  # Which needs this module first.

        self.venv = venv = as_vec_env(venv, monitor=False)
        self.num_envs = venv.num_envs
        self.observation_space = venv.observation_space if observation_space is None else observation_space
        self.action_space = venv.action_space if action_space is None else action_space
        self._recorded: Attributes | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "venv":
            raise AttributeError(name)
        return getattr(self.venv, name)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_async(self, actions: Array) -> None:
        self.venv.step_async(actions)

    def step_wait(self) -> Step:
        return self.venv.step_wait()

    def close(self) -> None:
        self.venv.close()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self.venv.get_attr(attr_name, indices)

    def has_attr(self, attr_name: str) -> bool:
        return self.venv.has_attr(attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self.venv.set_attr(attr_name, value, indices)

    def env_method(self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any) -> list[Any]:
        return self.venv.env_method(method_name, *args, indices=indices, **kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return self.venv.env_is_wrapped(wrapper_class, indices)

    def seed(self, seed: int | None = None) -> list[int | None]:
        return self.venv.seed(seed)

    def set_options(self, options: dict[str, Any] | Sequence[dict[str, Any]] | None = None) -> None:
        self.venv.set_options(options)

    @property
    def unwrapped(self) -> VecEnv:
        return self.venv.unwrapped

    @property
    def only_reset(self) -> Array | None:
        return self.venv.only_reset

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        return self.venv.frame_stacking() if self.observation_space == self.venv.observation_space else {}

    def truncate_next(self, indices: Indices) -> None:
        self.venv.truncate_next(indices)

    _fingerprint: Fingerprint | None = None
    _keeps_observations = False  # Whether a policy may take the envs' own `NormalizeObservation` past it.

    def wrapper_statistics(self) -> list[WrapperStatistics]:
        inner = self.venv.wrapper_statistics()
        return (
            inner
            if self._keeps_observations
            else [each._replace(obstacle=type(self).__name__) for each in inner]
        )

    def call_one(self, method_name: str, *args: Any) -> Any:
        return self.venv.call_one(method_name, *args)

    def records_episodes(self) -> bool:
        return self.venv.records_episodes()

    def _attributes(self) -> Attributes:
        if self._recorded is None:
            self._recorded = Attributes(self, skip=("venv", "_recorded", "_fingerprint"))
        return self._recorded

    def start_recording(self) -> list[str]:
        self._attributes().start()
        problem = self._attributes().problem
        return self.venv.start_recording() + ([problem] if problem else [])

    def take_settings(self) -> dict[str, str]:
        if type(self).__module__.startswith("tf2rl_offpolicy."):  # A run compares those by itself.
            return self.venv.take_settings()
        self._fingerprint = self._fingerprint or Fingerprint([self])
        return {**self.venv.take_settings(), **named(f"env.{type(self).__name__}", self._fingerprint.take())}

    def state_names(self) -> list[str]:
        if not self._fingerprint:
            return self.venv.state_names()
        self._fingerprint.look()
        return [
            *self.venv.state_names(),
            *(f"env.{type(self).__name__}.{each}" for each in self._fingerprint.state),
        ]

    def snapshot_envs(self) -> State:
        wrapper = self._attributes().get_state()
        return {"kind": type(self).__name__, "wrapper": wrapper, "venv": self.venv.snapshot_envs()}

    def restore_envs(self, state: State) -> list[str]:
        if state.get("kind") != type(self).__name__:
            return [OTHER_ENVS]
        self._attributes().set_state(state["wrapper"])
        problem = self._attributes().problem
        return self.venv.restore_envs(state["venv"]) + ([problem] if problem else [])


def layers(env: VecEnv) -> Iterator[VecEnv]:
    """``env``, and the vector envs that it wraps, from the outside in."""
    yield env
    if isinstance(env, VecEnvWrapper):
        yield from layers(env.venv)
