"""The base class of wrappers around a vector env."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2rl_offpolicy._spaces import Array, Space
from tf2rl_offpolicy.envs._attributes import WrapperState, saved_name
from tf2rl_offpolicy.envs._base import OTHER_ENVS, Indices, Step, VecEnv
from tf2rl_offpolicy.envs._fingerprint import Fingerprint
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.envs._wrapper_statistics import WrapperStatistics
from tf2rl_offpolicy.state._tree import State


class VecEnvWrapper(VecEnv):
    """Passes everything on to ``venv``. A subclass overrides ``reset`` and ``step_wait``."""

    # Whether an exported policy reproduces what this wrapper does to observations. Only then can the policy also
    # take over a `NormalizeObservation` from further in.
    _exportable = False
    # Both are made on first use, when a subclass has set its attributes.
    _recorded: WrapperState | None = None
    _fingerprint: Fingerprint | None = None

    def __init__(
        self, venv: VecEnv, observation_space: Space | None = None, action_space: Space | None = None
    ) -> None:
        self.venv = venv = as_vec_env(venv, monitor=False)
        self.num_envs = venv.num_envs
        self.observation_space = venv.observation_space if observation_space is None else observation_space
        self.action_space = venv.action_space if action_space is None else action_space

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "venv":
            raise AttributeError(name)
        return getattr(self.venv, name)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_async(self, actions: Any) -> None:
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
    def render_mode(self) -> str | None:
        return self.venv.render_mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self.venv.render_mode = mode

    @property
    def metadata(self) -> dict[str, Any]:
        return self.venv.metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        self.venv.metadata = metadata

    def get_images(self) -> list[Any]:
        return self.venv.get_images()

    def render(self, mode: str | None = None) -> Array | None:
        return self.venv.render(mode)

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

    def wrapper_statistics(self) -> list[WrapperStatistics]:
        statistics = self.venv.wrapper_statistics()
        if self._exportable:
            return statistics
        return [each._replace(obstacle=type(self).__name__) for each in statistics]

    def call_one(self, method_name: str, *args: Any) -> Any:
        return self.venv.call_one(method_name, *args)

    def records_episodes(self) -> bool:
        return self.venv.records_episodes()

    def _wrapper_state(self) -> WrapperState:
        if self._recorded is None:
            self._recorded = WrapperState(self, skip=("venv", "_recorded", "_fingerprint"))
        return self._recorded

    def _wrapper_problems(self) -> list[str]:
        problem = self._wrapper_state().problem
        return [problem] if problem else []

    def start_recording(self) -> list[str]:
        self._wrapper_state().start()
        return self.venv.start_recording() + self._wrapper_problems()

    def take_settings(self) -> dict[str, str]:
        if type(self).__module__.startswith("tf2rl_offpolicy."):  # A run compares our wrappers by itself.
            return self.venv.take_settings()
        self._fingerprint = self._fingerprint or Fingerprint([self])
        return {**self.venv.take_settings(), **self._fingerprint.take(f"env.{saved_name(self)}")}

    def state_names(self) -> list[str]:
        own = self._fingerprint.state_names(f"env.{saved_name(self)}") if self._fingerprint else []
        return self.venv.state_names() + own

    def snapshot_envs(self) -> State:
        wrapper = self._wrapper_state().get_state()
        return {"kind": saved_name(self), "wrapper": wrapper, "venv": self.venv.snapshot_envs()}

    def restore_envs(self, state: State) -> list[str]:
        if state.get("kind") != saved_name(self):
            return [OTHER_ENVS]
        self._wrapper_state().set_state(state["wrapper"])
        return self.venv.restore_envs(state["venv"]) + self._wrapper_problems()
