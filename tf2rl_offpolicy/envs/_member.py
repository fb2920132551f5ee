"""One env of a vector env, in this process or in a worker, and what the two kinds of vector env share."""

from __future__ import annotations

import abc
import contextlib
import copy
import inspect
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._actions import by_env
from tf2rl_offpolicy._errors import UsageError, WorkerError
from tf2rl_offpolicy._spaces import Array, Observations, Space, as_reward
from tf2rl_offpolicy.envs._base import OTHER_ENVS, Indices, Step, VecEnv
from tf2rl_offpolicy.envs._description import Wrapper, describe
from tf2rl_offpolicy.envs._fingerprint import env_name
from tf2rl_offpolicy.envs._gymnasium_private import separate_episodes
from tf2rl_offpolicy.envs._recorder import Recorder, abandon_episode, chain
from tf2rl_offpolicy.envs._wrapper_statistics import WrapperStatistics, give_statistics, statistics_in
from tf2rl_offpolicy.state._tree import State

_OLD_GYM = (
    "the old Gym interface. In Gymnasium, reset(seed=None, options=None) returns (observation, info) and "
    "step returns five values: (observation, reward, terminated, truncated, info). Port the env to "
    "gymnasium.Env, or wrap it with shimmy's GymV21CompatibilityV0."
)


def require_gymnasium(env: object) -> None:
    if isinstance(env, gym.Env):
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise UsageError(
                    f"{type(env.unwrapped).__name__}.{name} must be a space from gymnasium.spaces."
                )
        return
    if hasattr(env, "step") and hasattr(env, "reset") and not isinstance(env, type):
        raise UsageError(f"{type(env).__name__} is not a gymnasium.Env; it may have {_OLD_GYM}")
    raise UsageError(
        f"env must be a Gymnasium env, a vector env or an id such as 'CartPole-v1', but is {env!r}."
    )


def _is_reset_result(result: object) -> bool:
    return isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)


def _has_old_reset(env: gym.Env[Any, Any], error: Exception) -> bool:
    """Whether ``env.reset`` raised ``error`` because it takes no seed and options, or returns no info."""
    if "unexpected keyword argument" in str(error):
        try:
            for layer in chain(env):
                inspect.signature(layer.reset).bind(seed=None, options=None)
        except TypeError:
            return True
    return "values to unpack" in str(error) and not _is_reset_result(env.unwrapped.reset())


def stacking_of(env: gym.Env[Any, Any]) -> dict[int, tuple[int, int]]:
    """``VecEnv.frame_stacking`` for one env."""
    for layer in chain(env):
        if hasattr(layer, "frame_stack_layout"):
            layout = layer.frame_stack_layout
        elif isinstance(layer, gym.wrappers.FrameStackObservation):
            layout = (0, layer.stack_size)
        else:
            continue
        if layer.observation_space == env.observation_space:
            return dict.fromkeys(range(len(Observations(env.observation_space).leaves)), layout)
    return {}


class Member:
    """One env, with all that a vector env asks of it. Arguments and results can cross a pipe to a worker."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        require_gymnasium(env)
        separate_episodes(env)
        self.env = env
        self._outermost: gym.Env[Any, Any] = env  # The recorder, once there is one.
        self._recorder: Recorder | None = None
        self._truncate_next = False  # Whether the next step ends the episode, whatever the env says.

    def spaces(self) -> tuple[Space, Space]:
        return self.env.observation_space, self.env.action_space

    def _old_gym_error(self) -> UsageError:
        return UsageError(f"{type(self.env.unwrapped).__name__} has {_OLD_GYM}")

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        try:
            result = self._outermost.reset(seed=seed, **({"options": options} if options else {}))
        except (TypeError, ValueError) as error:
            if _has_old_reset(self.env, error):
                raise self._old_gym_error() from error
            raise
        if not _is_reset_result(result):
            raise self._old_gym_error()
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, dict[str, Any], dict[str, Any] | None]:
        """Returns the observation, reward, done and info, and the reset's info if there was one."""
        try:
            observation, reward, terminated, truncated, info = self._outermost.step(action)
        except ValueError as error:
            if "(expected 5, got 4)" in str(error):  # Whoever unpacked the step got four values.
                raise self._old_gym_error() from error
            raise
        if self._truncate_next:
            truncated, self._truncate_next = True, False
        info = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
        if not (terminated or truncated):
            return observation, reward, False, info, None
        info["terminal_observation"] = copy.deepcopy(observation)  # The reset may write into the same array.
        observation, reset_info = self.reset()
        return observation, reward, True, info, reset_info

    def truncate_next(self) -> None:
        self._truncate_next = True

    def get_attr(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)

    def has_attr(self, name: str) -> bool:
        return self.env.has_wrapper_attr(name)

    def set_attr(self, name: str, value: Any) -> None:
        self.env.set_wrapper_attr(name, value)

    def call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.env.get_wrapper_attr(name)(*args, **kwargs)

    def is_wrapped(self, wrapper_class: type) -> bool:
        return any(isinstance(layer, wrapper_class) for layer in chain(self.env))

    def stacking(self) -> dict[int, tuple[int, int]]:
        return stacking_of(self.env)

    def description(self) -> tuple[str | None, list[Wrapper]]:
        return describe(list(chain(self.env)))

    def wrapper_statistics(self) -> WrapperStatistics | None:
        return statistics_in(list(chain(self.env)))

    def give_wrapper_statistics(self, mean: Array, var: Array, samples: float) -> None:
        give_statistics(list(chain(self.env)), mean, var, samples)

    def _recording(self) -> Recorder:
        if self._recorder is None:
            self._outermost = self._recorder = Recorder(self.env)
        return self._recorder

    def start_recording(self) -> list[str]:
        return self._recording().start()

    def settings(self, prefix: str) -> dict[str, str]:
        return self._recording().fingerprint.take(prefix)

    def state_names(self, prefix: str) -> list[str]:
        return self._recording().fingerprint.state_names(prefix)

    def take_back(self) -> None:
        if self._recorder:
            self._recorder.take_back()

    def snapshot(self) -> State:
        return self._recording().get_state()

    def restore(self, state: State | None) -> list[str]:
        return self._recording().set_state(state) if state else ["its worker process had died"]

    def abandon_episode(self) -> None:
        abandon_episode(self.env)

    def close(self) -> None:
        self.env.close()


class MemberVecEnv(VecEnv):
    """A vector env that can call any method of its ``Member``s."""

    def __init__(self, num_envs: int) -> None:
        if not num_envs:
            raise UsageError("A vector env needs at least one env.")
        self.num_envs = num_envs
        spaces = self._call_all("spaces")
        for index, pair in enumerate(spaces):
            if pair != spaces[0]:
                raise UsageError(f"Env {index} has the spaces {pair}, but env 0 has {spaces[0]}.")
        super().__init__(num_envs, *spaces[0])
        self._codec = Observations(self.observation_space)
        # The description and the latest statistics are kept here, since a closed env cannot be asked.
        self._description = self._call_all("description", indices=0)[0]
        self._statistics: list[WrapperStatistics] = []

    @abc.abstractmethod
    def _call_each(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        """Call ``method`` on the members that ``arguments`` has an entry for."""

    def _call_all(self, method: str, *args: Any, indices: Indices = None) -> list[Any]:
        return self._call_each(method, dict.fromkeys(self._indices(indices), args))

    def _by_env(self, actions: Any) -> Any:
        """A Dict or Tuple space's actions may come as a batch of each part, or as a list with each env's."""
        if type(actions) is np.ndarray or not isinstance(
            self.action_space, (gym.spaces.Dict, gym.spaces.Tuple)
        ):
            return actions
        return by_env(actions, self.num_envs)

    def _batch(self, results: Sequence[tuple[Any, ...]]) -> Step:
        """The results of each ``Member.step`` as one step of the vector env."""
        observations, rewards, dones, infos, reset_infos = zip(*results, strict=False)
        if True in dones:
            for index, reset_info in enumerate(reset_infos):
                if reset_info is not None:
                    self.reset_infos[index] = reset_info
        reward_array = np.array([as_reward(reward) for reward in rewards])
        return self._codec.stack(observations), reward_array, np.array(dones), list(infos)

    def reset(self) -> Any:
        results = self._call_each("reset", dict(enumerate(self._take_reset_arguments())))
        self.reset_infos = [info for _, info in results]
        return self._codec.stack([observation for observation, _ in results])

    def reset_some(self, indices: Indices) -> dict[int, Any]:
        """Reset just these envs. Returns their observations, by index."""
        self.call_count += 1
        chosen = self._indices(indices)
        results = self._call_all("reset", indices=chosen)
        return {index: observation for index, (observation, _) in zip(chosen, results, strict=True)}

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self._call_all("get_attr", attr_name, indices=indices)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._call_all("has_attr", attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._call_all("set_attr", attr_name, value, indices=indices)

    def env_method(self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any) -> list[Any]:
        return self._call_all("call", method_name, args, kwargs, indices=indices)

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return self._call_all("is_wrapped", wrapper_class, indices=indices)

    def describe_envs(self) -> tuple[str | None, list[Wrapper]]:
        return self._description

    def wrapper_statistics(self) -> list[WrapperStatistics]:
        if not any(wrapper.normalizes for wrapper in self._description[1]):
            return []
        with contextlib.suppress(UsageError, WorkerError):  # The workers may have ended.
            self._statistics = list(filter(None, self._call_all("wrapper_statistics")))
        return self._statistics

    def give_wrapper_statistics(self, mean: Array, var: Array, samples: float) -> None:
        self._call_all("give_wrapper_statistics", mean, var, samples)

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        return self._call_all("stacking", indices=0)[0]

    def truncate_next(self, indices: Indices) -> None:
        self._call_all("truncate_next", indices=indices)

    def start_recording(self) -> list[str]:
        return [problem for problems in self._call_all("start_recording") for problem in problems]

    def take_settings(self) -> dict[str, str]:
        each_env = self._call_each("settings", {i: (env_name(i),) for i in range(self.num_envs)})
        return {name: text for settings in each_env for name, text in settings.items()}

    def state_names(self) -> list[str]:
        each_env = self._call_each("state_names", {i: (env_name(i),) for i in self._alive()})
        return [name for names in each_env for name in names]

    def _alive(self) -> list[int]:
        return list(range(self.num_envs))

    def snapshot_envs(self) -> State:
        alive = self._alive()
        states = dict(zip(alive, self._call_all("snapshot", indices=alive), strict=True))
        envs = [states.get(index) for index in range(self.num_envs)]
        return {"kind": "members", "envs": envs, "pending": self._reset_arguments_state()}

    def restore_envs(self, state: State) -> list[str]:
        if state.get("kind") != "members" or len(state["envs"]) != self.num_envs:
            return [OTHER_ENVS]
        results = self._call_each("restore", {index: (saved,) for index, saved in enumerate(state["envs"])})
        if any(results):
            self._call_all("abandon_episode")
        else:
            self._restore_reset_arguments(state["pending"])
        return [problem for problems in results for problem in problems]
