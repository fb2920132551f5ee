"""Gymnasium wrappers that say when an episode of a goal task ends, and report on it."""

from __future__ import annotations

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._settings import checked, one_of
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._member import require_gymnasium

Step = tuple[Any, Any, bool, bool, dict[str, Any]]

_SUCCESS_TOLERANCE = 1e-8  # A reward this close to 0 is a success.


class _Wrapper(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        require_gymnasium(env)
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, env)


def _terminate_on_success(step: Step) -> Step:
    observation, reward, terminated, truncated, info = step
    if abs(reward) <= _SUCCESS_TOLERANCE:
        return observation, reward, True, False, {**info, "is_success": True}
    # Failures are reported too, or a success rate would count only the successes.
    return observation, reward, terminated, truncated, {"is_success": False, **info}


def _is_terminal(env: gym.Env[Any, Any], achieved_goal: Array, desired_goal: Array, info: Any) -> Any:
    ends = (
        np.abs(env.get_wrapper_attr("compute_reward")(achieved_goal, desired_goal, info))
        <= _SUCCESS_TOLERANCE
    )
    if env.has_wrapper_attr("compute_terminated"):
        return np.logical_or(
            ends, env.get_wrapper_attr("compute_terminated")(achieved_goal, desired_goal, info)
        )
    return ends


@saved_as("FirstVisitDoneWrapper")
class FirstVisitDoneWrapper(_Wrapper):
    """A reward of 0 terminates the episode and sets ``is_success``, even on the last step that is allowed.

    Like ``SelfPlayWrapper``, it has a ``compute_terminated``, so that hindsight ends episodes as it does.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def step(self, action: Any) -> Step:
        return _terminate_on_success(self.env.step(action))

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Any:
        """Whether goals of (goal,) or (batch, goal) end the episode. Hindsight replay asks this of swapped goals."""
        return _is_terminal(self.env, achieved_goal, desired_goal, info)


class _ReportingWrapper(_Wrapper):
    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        super().__init__(env, **arguments)
        self._return = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._return = 0.0
        return self.env.reset(**kwargs)

    def _with_report(self, step: Step) -> Step:
        observation, reward, terminated, truncated, info = step
        self._return += float(reward)
        info = {**info, "terminal_state": bool(terminated), "episodic_return": None}
        if terminated or truncated:
            info.update(done_observation=copy.deepcopy(observation), episodic_return=self._return)
        return observation, reward, terminated, truncated, info


@saved_as("ReturnAndObsWrapper", {"return": "_return"})
class ReturnAndObsWrapper(_ReportingWrapper):
    """Puts ``done_observation``, ``terminal_state`` and ``episodic_return`` into an episode's last info.

    ``terminal_state`` is False for a time limit. On other steps it is False, and ``episodic_return`` is None.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)

    def step(self, action: Any) -> Step:
        return self._with_report(self.env.step(action))


@saved_as("SelfPlayWrapper", {"return": "_return"}, settings={"mode": "_mode"})
class SelfPlayWrapper(_ReportingWrapper):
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
            return self._with_report(_terminate_on_success(step))
        return self._with_report((observation, reward, False, truncated, info))

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Any:
        return _is_terminal(self.env, achieved_goal, desired_goal, info) & (self._mode == "Bob")
