"""The vector env interface of Stable-Baselines, through which a run steps its envs."""

from __future__ import annotations

import abc
import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Space, numeric_part
from tf2rl_offpolicy.envs._description import Wrapper
from tf2rl_offpolicy.envs._window import Window
from tf2rl_offpolicy.envs._wrapper_statistics import WrapperStatistics
from tf2rl_offpolicy.state._tree import State

Infos = list[dict[str, Any]]
Step = tuple[Any, Array, Array, Infos]  # Observations, rewards (n,), dones (n,) and infos.
Indices = int | Iterable[int] | None

OTHER_ENVS = "the number of envs, or the wrappers around them, have changed"


class VecEnv(abc.ABC):
    """Several envs stepped together.

    ``reset()`` returns a batch of observations. ``step(actions)`` returns ``(observations, rewards, dones,
    infos)``. An env that is done is reset at once; its info then has ``terminal_observation``, and
    ``TimeLimit.truncated`` says whether it was only cut short.

    ``num_envs``, ``observation_space`` and ``action_space`` describe it, and ``reset_infos`` has the latest reset's
    infos. ``step`` is ``step_async`` and then ``step_wait``.
    """

    # The keys of the envs' observations that hold no numbers, and that `observation_space` leaves out.
    text_keys: Sequence[str] = ()
    # Whether the latest step failed and was taken back, so that `snapshot_envs` gives the moment before that step.
    took_step_back = False
    # The number of steps and resets so far. A model reads it to notice that someone else has played in its env.
    call_count = 0
    # Whether this layer is a `VecMonitor`.
    is_monitor = False

    def __init__(self, num_envs: int, observation_space: Space, action_space: Space) -> None:
        self.num_envs = num_envs
        self.observation_space, self.text_keys = numeric_part(observation_space)
        self.action_space = action_space
        self.reset_infos: Infos = [{} for _ in range(num_envs)]
        self._seeds: list[int | None] = [None] * num_envs
        self._options: list[dict[str, Any] | None] = [None] * num_envs

    @abc.abstractmethod
    def reset(self) -> Any: ...

    def step_async(self, actions: Any) -> None:
        self._actions, self.took_step_back = actions, False
        self.call_count += 1

    @abc.abstractmethod
    def step_wait(self) -> Step: ...

    def step(self, actions: Any) -> Step:
        self.step_async(actions)
        return self.step_wait()

    @abc.abstractmethod
    def close(self) -> None:
        """Close the envs."""

    @abc.abstractmethod
    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        """An attribute of each env, or of those at ``indices``."""

    @abc.abstractmethod
    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        """Set an attribute of each env."""

    @abc.abstractmethod
    def env_method(self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any) -> list[Any]:
        """The result of a method of each env."""

    @abc.abstractmethod
    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        """Whether each env has a wrapper of this class."""

    def has_attr(self, attr_name: str) -> bool:
        """Whether the envs have this attribute."""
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
        """What each env renders."""
        return self.env_method("render")

    @functools.cached_property
    def render_mode(self) -> str | None:
        """That of the first env."""
        return self.get_attr("render_mode", 0)[0]

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        """That of the first env."""
        return self.get_attr("metadata", 0)[0]

    def render(self, mode: str | None = None) -> Array | None:
        """Render every env. Pictures are returned side by side, or with ``mode="human"`` shown in a window."""
        shows_pictures = (mode, self.render_mode) == ("human", "rgb_array")
        if mode not in (None, self.render_mode) and not shows_pictures:
            warnings.warn(
                f"The envs have render_mode={self.render_mode!r}. Make them with render_mode={mode!r} instead.",
                stacklevel=2,
            )
            return None
        images = self.get_images()
        if not isinstance(images[0], np.ndarray):
            return None
        picture: Array = np.concatenate(images, axis=1)
        if not shows_pictures:
            return picture
        self._window.show(picture)
        return None

    @functools.cached_property
    def _window(self) -> Window:
        return Window(self.metadata.get("render_fps") or 30)

    @property
    def unwrapped(self) -> VecEnv:
        """The innermost vector env."""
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

    def _reset_arguments_state(self) -> State:
        """The next reset's seeds, and which envs have options for it. A resumed script sets the options again."""
        return {"seeds": list(self._seeds), "options": [each is not None for each in self._options]}

    def _restore_reset_arguments(self, state: State) -> None:
        self._seeds = list(state["seeds"])
        self._options = [
            options if unused else None
            for options, unused in zip(self._options, state["options"], strict=True)
        ]

    # What the package asks of an env beyond Stable-Baselines' interface.

    @property
    def only_reset(self) -> Array | None:
        """A mask (n,) of the envs that the latest step only reset, as Gymnasium's vector envs do, or None."""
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

    def describe_envs(self) -> tuple[str | None, list[Wrapper]]:
        """The first env's id or class, and its wrappers from the outside in."""
        return None, []

    def wrapper_statistics(self) -> list[WrapperStatistics]:
        """The statistics of each env's ``NormalizeObservation``. Without that wrapper the list is empty."""
        return []

    def give_wrapper_statistics(self, mean: Array, var: Array, samples: float) -> None:
        """Set each ``NormalizeObservation``'s statistics. ``mean`` and ``var`` have one observation's shape."""

    def start_recording(self) -> list[str]:
        """Get ready for ``snapshot_envs``. Returns the reasons why a restore would not be exact."""
        return [f"{type(self).__name__} is a vector env whose state is unknown"]

    def take_settings(self) -> dict[str, str]:
        """The envs' present settings, as texts by name. ``_fingerprint`` says what goes into them."""
        return {}

    def state_names(self) -> list[str]:
        """The names from ``take_settings`` whose values change in play, and so are no settings after all."""
        return []

    def snapshot_envs(self) -> State:
        return {}

    def restore_envs(self, state: State) -> list[str]:
        """Returns the reasons why the envs are not as they were. If there are any, the caller must reset."""
        return self.start_recording()


def layers(env: VecEnv) -> Iterator[VecEnv]:
    """``env``, and the vector envs that it wraps, from the outside in."""
    yield env
    if env.unwrapped is not env:
        yield from layers(env.venv)  # type: ignore[attr-defined]
