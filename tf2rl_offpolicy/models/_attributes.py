"""What scripts read and set on a model: settings, counters, networks and weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.models import _policies
from tf2rl_offpolicy.models._core import ModelCore
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.training import _prefill


class ModelAttributes(ModelCore):
    def _parts(self) -> dict[str, Any]:
        algorithm = self._learner.algorithm
        targets = {f"{name}_target": target for name, target in algorithm.targets.items()}
        curiosity = self._learner.guide.parts if self._learner.guide else {}
        return {**curiosity, **algorithm.networks, **algorithm.variables, **targets}

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and "_first_config" in vars(self):
            if name in self._config.fields() and name != "policy":
                return getattr(self._config, name)
            if self._built and name in (parts := self._parts()):
                return parts[name]
        return super().__getattribute__(name)  # Raises the usual error, or the one from inside a property.

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or "_first_config" not in vars(self):
            super().__setattr__(name, value)
        elif field := self._config.fields().get(name):
            if field.metadata["fixed"]:
                raise UsageError(
                    f"{name} cannot change once a model is made. Pass it to {self._name}(...) or to load."
                )
            self._learner.reconfigure({name: value})
            self._missing.pop(name, None)
        elif self._built and name in self._parts():
            raise UsageError(f"{name} cannot be replaced. Set its weights with set_parameters.")
        else:
            super().__setattr__(name, value)

    @property
    def policy(self) -> Any:
        """The Keras model that acts, but with the ``predict`` of this model, as in Stable-Baselines3."""
        return PolicyView(self._learner.algorithm.policy.network, self.predict, self._parts())

    @property
    def preset(self) -> Any:
        """The constructor's argument. A loaded model has the settings themselves, and None here."""
        return self._preset

    @property
    def policy_class(self) -> type:
        return getattr(_policies, self._config.policy)

    @property
    def policy_base(self) -> type:
        return self._policy_base or _policies.BasePolicy

    @property
    def n_envs(self) -> int:
        return self._env.num_envs if self._env else self._learner.envs

    @property
    def num_timesteps(self) -> int:
        return self._learner.clock.steps

    @num_timesteps.setter
    def num_timesteps(self, steps: int) -> None:
        self._learner.clock.steps = checked("num_timesteps", steps, integer())

    @property
    def n_updates(self) -> int:
        return self._learner.clock.updates

    _n_updates = n_updates

    @property
    def _episode_num(self) -> int:
        return self._learner.clock.episodes

    @property
    def _total_timesteps(self) -> int:
        return self._learner.clock.horizon

    @property
    def _current_progress_remaining(self) -> float:
        return self._learner.clock.progress_remaining

    @property
    def lr_schedule(self) -> Callable[[float], float]:
        """``learning_rate`` as a function of the remaining progress. Setting one sets the other."""
        rate = self._config.learning_rate
        return rate if callable(rate) else lambda progress_remaining: rate

    @lr_schedule.setter
    def lr_schedule(self, schedule: Callable[[float], float]) -> None:
        self.learning_rate = schedule

    @property
    def ep_info_buffer(self) -> Any:
        return self._learner.episodes.recent

    @property
    def ep_success_buffer(self) -> Any:
        return self._learner.episodes.successes

    @property
    def replay_buffer(self) -> Any:
        return self._learner.experience.front

    @replay_buffer.setter
    def replay_buffer(self, buffer: ReplayBuffer) -> None:
        self._require_idle("Setting replay_buffer")
        if self._learner._experience is None or buffer is not self.replay_buffer:
            self._use_buffer(buffer)
            self._learner.reconfigure({"buffer_size": buffer.buffer_size})

    def prefill(self, source: Any) -> int:
        """Add logged transitions, in env units, to replay: all of them or none. Returns their number."""
        is_default = "buffer_size" not in self._chosen_settings() and not self._loaded
        count = _prefill.prefill(self._learner, source, may_grow=is_default)
        if is_default:
            self._first_config = dataclasses.replace(self._first_config, buffer_size=self._config.buffer_size)
        return count

    def get_parameters(self) -> dict[str, Array]:
        """Copies of all weights, targets and non-trainable ones included, under names that never change."""
        return self._learner.algorithm.get_parameters()

    def get_parameter_list(self) -> list[Any]:
        """The variables behind ``get_parameters``, in its order."""
        algorithm = self._learner.algorithm
        online = algorithm._online()
        return [
            online[name] if name in online else TargetWeight(algorithm, name, value)
            for name, value in self.get_parameters().items()
        ]


class PolicyView:
    """Passes for the Keras model ``network``. Its ``predict`` gives actions, and it has the model's ``parts``."""

    def __init__(self, network: Any, predict: Any, parts: dict[str, Any]) -> None:
        vars(self).update(parts, network=network, predict=predict)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.network)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.network, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.network, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)


class TargetWeight:
    """One weight of a target network, which shares its variable with others."""

    trainable = False

    def __init__(self, algorithm: Algorithm[Any], name: str, like: Array) -> None:
        self._algorithm, self.name, self.shape, self.dtype = algorithm, name, like.shape, like.dtype.name

    def numpy(self) -> Array:
        return self._algorithm.get_parameters()[self.name]

    def assign(self, value: Any) -> None:
        self._algorithm.set_parameters({self.name: value}, exact_match=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)
