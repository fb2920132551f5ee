"""Small wrappers of vector envs, and finding a wrapper among others."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import NonFiniteError, UsageError, suggest
from tf2rl_offpolicy._spaces import Observations
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import Step, VecEnv, layers
from tf2rl_offpolicy.envs._normalize import VecNormalize
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.envs._wrapper import VecEnvWrapper

Kind = TypeVar("Kind")


def unwrap_wrapper(env: gym.Env[Any, Any], wrapper_class: type[Kind]) -> Kind | None:
    """The outermost wrapper of this class around an env, or None."""
    return next((each for each in chain(env) if isinstance(each, wrapper_class)), None)


def is_wrapped(env: gym.Env[Any, Any], wrapper_class: type) -> bool:
    """Whether ``unwrap_wrapper`` finds one."""
    return unwrap_wrapper(env, wrapper_class) is not None


def unwrap_vec_wrapper(env: VecEnv, vec_wrapper_class: type[Kind]) -> Kind | None:
    """The outermost wrapper of this class around a vector env, or None."""
    return next((each for each in layers(env) if isinstance(each, vec_wrapper_class)), None)


def unwrap_vec_normalize(env: VecEnv) -> VecNormalize | None:
    """``unwrap_vec_wrapper`` for ``VecNormalize``."""
    return unwrap_vec_wrapper(env, VecNormalize)


def is_vecenv_wrapped(env: VecEnv, vec_wrapper_class: type) -> bool:
    """Whether ``unwrap_vec_wrapper`` finds one."""
    return unwrap_vec_wrapper(env, vec_wrapper_class) is not None


@saved_as("VecExtractDictObs")
class VecExtractDictObs(VecEnvWrapper):
    """Keeps one ``key`` of Dict observations."""

    def __init__(self, venv: VecEnv, key: str) -> None:
        super().__init__(venv)
        parts = dict(getattr(self.venv.observation_space, "spaces", {}))
        if key not in parts:
            raise UsageError(f"The observation has no key {key!r}. {suggest(key, parts) if parts else ''}")
        self.key, self.observation_space = key, parts[key]

    def reset(self) -> Any:
        return self.venv.reset()[self.key]

    def step_wait(self) -> Step:
        observations, rewards, dones, infos = self.venv.step_wait()
        for i in dones.nonzero()[0]:
            infos[i]["terminal_observation"] = infos[i]["terminal_observation"][self.key]
        return observations[self.key], rewards, dones, infos


@saved_as("VecCheckNan", {"has_warned": "_has_warned"})
class VecCheckNan(VecEnvWrapper):
    """Warns of a NaN in an action, observation or reward, or raises ``ValueError``. Training checks by itself."""

    _exportable = True

    def __init__(
        self, venv: VecEnv, raise_exception: bool = False, warn_once: bool = True, check_inf: bool = True
    ) -> None:
        super().__init__(venv)
        self.raise_exception, self.warn_once, self.check_inf = raise_exception, warn_once, check_inf
        self._has_warned = False

    def _check(self, what: str, space: Any, batch: Any) -> None:
        parts = Observations(space).split(batch) if space else [batch]
        if not any(np.isnan(part).any() or (self.check_inf and np.isinf(part).any()) for part in parts):
            return
        problem = f"There is a NaN or an infinity in the {what}: {batch}"
        if self.raise_exception:
            raise NonFiniteError(problem)
        if not (self._has_warned and self.warn_once):
            warnings.warn(problem, stacklevel=3)
        self._has_warned = True

    def reset(self) -> Any:
        self._check("observations of a reset", self.observation_space, observations := self.venv.reset())
        return observations

    def step_async(self, actions: Any) -> None:
        self._check("actions", self.action_space, actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Step:
        step = self.venv.step_wait()
        self._check("observations", self.observation_space, step[0])
        self._check("rewards", None, step[1])
        return step
