"""Gymnasium wrappers that say when an episode of a goal task ends, and report on it."""

from __future__ import annotations

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._settings import checked, one_of
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._member import require_gymnasium

Step = tuple[Any, Any, bool, bool, dict[str, Any]]

_ZERO = 1e-8  # A reward this close to 0 is a success.


class _Wrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        require_gymnasium(env)
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, env)


def _ended_by_success(step: Step) -> Step:
    observation, reward, terminated, truncated, info = step
    if abs(reward) <= _ZERO:
        return observation, reward, True, False, {**info, "is_success": True}
    # Failures are reported too, or a success rate would count only the successes.
    return observation, reward, terminated, truncated, {"is_success": False, **info}


def _ends_by_success(env: gym.Env[Any, Any], achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
    ends = np.abs(env.get_wrapper_attr("compute_reward")(achieved_goal, desired_goal, info)) <= _ZERO
    if env.has_wrapper_attr("compute_terminated"):
        return np.logical_or(
            ends, env.get_wrapper_attr("compute_terminated")(achieved_goal, desired_goal, info)
        )
    return ends


class FirstVisitDoneWrapper(_Wrapper):
    """A reward of 0 terminates the episode and sets ``is_success``, even on the last step that is allowed."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def step(self, action: Any) -> Step:
        return _ended_by_success(self.env.step(action))

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Any:
        """For one pair of goals or a batch, so that hindsight replay ends episodes in the same way."""
        return _ends_by_success(self.env, achieved_goal, desired_goal, info)


class _Reporting(_Wrapper):
    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        super().__init__(env, **arguments)
        self._return = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._return = 0.0
        return self.env.reset(**kwargs)

    def _reported(self, step: Step) -> Step:
        observation, reward, terminated, truncated, info = step
        self._return += float(reward)
        info = {**info, "terminal_state": bool(terminated), "episodic_return": None}
        if terminated or truncated:
            info.update(done_observation=copy.deepcopy(observation), episodic_return=self._return)
        return observation, reward, terminated, truncated, info


class ReturnAndObsWrapper(_Reporting):
    """Puts ``done_observation``, ``terminal_state`` and ``episodic_return`` into an episode's last info.

    ``terminal_state`` is False for a time limit. On other steps it is False, and ``episodic_return`` is None.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def step(self, action: Any) -> Step:
        return self._reported(self.env.step(action))


class SelfPlayWrapper(_Reporting):
    """For asymmetric self-play (Sukhbaatar et al. 2018), in which Alice sets the goals that Bob has to reach.

    While ``mode`` is ``"Bob"``, the first success ends the episode. While it is ``"Alice"``, only the time limit
    does, and no state is terminal. Infos are as from ``ReturnAndObsWrapper``.
    """

    def __init__(self, env: gym.Env[Any, Any], mode: str = "Bob") -> None:
        super().__init__(env, mode=mode)
        self.mode = mode

    @property
    def mode(self) -> str:
        return self._mode

    @mode.setter
    def mode(self, mode: str) -> None:
        self._mode: str = checked("mode", mode, one_of("Alice", "Bob"))

    def step(self, action: Any) -> Step:
        step = observation, reward, _, truncated, info = self.env.step(action)
        if self._mode == "Bob":
            return self._reported(_ended_by_success(step))
        return self._reported((observation, reward, False, truncated, info))

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Any:
        return _ends_by_success(self.env, achieved_goal, desired_goal, info) & (self._mode == "Bob")
