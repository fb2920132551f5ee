"""One env of a vector env, in this process or in a worker, and what the two kinds of vector env share."""

from __future__ import annotations

import abc
import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError, WorkerError
from tf2rl_offpolicy._spaces import Array, Observations, Space, as_reward
from tf2rl_offpolicy.envs._base import OTHER_ENVS, Indices, Step, VecEnv
from tf2rl_offpolicy.envs._description import Wrapper, describe
from tf2rl_offpolicy.envs._fingerprint import env_name, named
from tf2rl_offpolicy.envs._recorder import Recorder, abandon_episode, chain, separate_episodes
from tf2rl_offpolicy.envs._wrapper_statistics import WrapperStatistics, give_statistics, statistics_in
from tf2rl_offpolicy.state._tree import State

OLD_GYM = (
    "the old Gym interface. In Gymnasium, reset(seed=None, options=None) returns (observation, info) and "
    "step returns five values: (observation, reward, terminated, truncated, info). Port the env to "
    "gymnasium.Env, or wrap it with shimmy's GymV21CompatibilityV0."
)
_OUR_FRAMES = ("gymnasium.", "tf2rl_offpolicy.")


def require_gymnasium(env: Any) -> None:
    if isinstance(env, gym.Env):
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise UsageError(
                    f"{type(env.unwrapped).__name__}.{name} must be a space from gymnasium.spaces."
                )
        return
    if hasattr(env, "step") and hasattr(env, "reset") and not isinstance(env, type):
        raise UsageError(f"{type(env).__name__} is not a gymnasium.Env; it may have {OLD_GYM}")
    raise UsageError(
        f"env must be a Gymnasium env, a vector env or an id such as 'CartPole-v1', but is {env!r}."
    )


def stacking_of(env: gym.Env[Any, Any]) -> dict[int, tuple[int, int]]:
    for layer in chain(env):
        if hasattr(layer, "_stacking") and layer.observation_space == env.observation_space:
            return {0: layer._stacking}
        if (
            isinstance(layer, gym.wrappers.FrameStackObservation)
            and layer.observation_space == env.observation_space
        ):
            return dict.fromkeys(
                range(len(Observations(env.observation_space).leaves)), (0, layer.stack_size)
            )
    return {}


class Member:
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        require_gymnasium(env)
        separate_episodes(env)
        self.env = env
        self._driven: gym.Env[Any, Any] = env
        self._recorder: Recorder | None = None
        self._last_step = False  # Whether the next step ends the episode, whatever the env says.

    def spaces(self) -> tuple[Space, Space]:
        return self.env.observation_space, self.env.action_space

    def _refuse_old_gym(self, error: Exception) -> None:
        """Gymnasium's wrappers fail on an old env in ways that do not say so."""
        signs = (
            "values to unpack",
            "unexpected keyword argument 'seed'",
            "unexpected keyword argument 'options'",
        )
        if any(sign in str(error) for sign in signs):
            trace = error.__traceback__
            while trace and trace.tb_next:
                trace = trace.tb_next
            if trace and trace.tb_frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
                raise UsageError(f"{type(self.env.unwrapped).__name__} has {OLD_GYM}") from error

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        try:
            result = self._driven.reset(seed=seed, **({"options": options} if options else {}))
        except (TypeError, ValueError) as error:
            self._refuse_old_gym(error)
            raise
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
            raise UsageError(f"{type(self.env.unwrapped).__name__} has {OLD_GYM}")
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, dict[str, Any], dict[str, Any] | None]:
        """Returns the observation, reward, done and info, and the reset's info if there was one."""
        try:
            observation, reward, terminated, truncated, info = self._driven.step(action)
        except ValueError as error:
            self._refuse_old_gym(error)
            raise
        if self._last_step:
            truncated, self._last_step = True, False
        info = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
        if not (terminated or truncated):
            return observation, reward, False, info, None
        info["terminal_observation"] = copy.deepcopy(observation)  # The reset may write into the same array.
        observation, reset_info = self.reset()
        return observation, reward, True, info, reset_info

    def truncate_next(self) -> None:
        self._last_step = True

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
            self._driven = self._recorder = Recorder(self.env)
        return self._recorder

    def start_recording(self) -> list[str]:
        return self._recording().start()

    def settings(self) -> dict[str, str]:
        return self._recording().fingerprint.take()

    def state_names(self) -> list[str]:
        fingerprint = self._recording().fingerprint
        fingerprint.look()
        return sorted(fingerprint.state)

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
        spaces = self._all("spaces")
        for index, pair in enumerate(spaces):
            if pair != spaces[0]:
                raise UsageError(f"Env {index} has the spaces {pair}, but env 0 has {spaces[0]}.")
        super().__init__(num_envs, *spaces[0])
        self._codec = Observations(self.observation_space)
        self._described = self._all("description", indices=0)[0]  # Kept, since a closed env cannot be asked.
        self._statistics: list[WrapperStatistics] = []

    @abc.abstractmethod
    def _each(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        """Call ``method`` on the members that ``arguments`` has an entry for."""

    def _all(self, method: str, *args: Any, indices: Indices = None) -> list[Any]:
        return self._each(method, dict.fromkeys(self._indices(indices), args))

    def _gather(self, results: Sequence[tuple[Any, ...]]) -> Step:
        observations, rewards, dones, infos, reset_infos = zip(*results, strict=False)
        if True in dones:
            for index, reset_info in enumerate(reset_infos):
                if reset_info is not None:
                    self.reset_infos[index] = reset_info
        earned = np.array([as_reward(reward) for reward in rewards])
        return self._codec.stack(observations), earned, np.array(dones), list(infos)

    def reset(self) -> Any:
        results = self._each("reset", dict(enumerate(self._take_reset_arguments())))
        self.reset_infos = [info for _, info in results]
        return self._codec.stack([observation for observation, _ in results])

    def reset_some(self, indices: Indices) -> dict[int, Any]:
        """Reset just these envs. Returns their observations, by index."""
        self.call_count += 1
        chosen = self._indices(indices)
        return {
            index: result[0] for index, result in zip(chosen, self._all("reset", indices=chosen), strict=True)
        }

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return self._all("get_attr", attr_name, indices=indices)

    def has_attr(self, attr_name: str) -> bool:
        return all(self._all("has_attr", attr_name))

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._all("set_attr", attr_name, value, indices=indices)

    def env_method(self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any) -> list[Any]:
        return self._all("call", method_name, args, kwargs, indices=indices)

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return self._all("is_wrapped", wrapper_class, indices=indices)

    def describe_envs(self) -> tuple[str | None, list[Wrapper]]:
        return self._described

    def wrapper_statistics(self) -> list[WrapperStatistics]:
        if not any(wrapper.normalizes for wrapper in self._described[1]):
            return []
        with contextlib.suppress(UsageError, WorkerError):  # Its workers have ended.
            self._statistics = list(filter(None, self._all("wrapper_statistics")))
        return self._statistics

    def give_wrapper_statistics(self, mean: Array, var: Array, samples: float) -> None:
        self._all("give_wrapper_statistics", mean, var, samples)

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        return self._all("stacking", indices=0)[0]

    def truncate_next(self, indices: Indices) -> None:
        self._all("truncate_next", indices=indices)

    def start_recording(self) -> list[str]:
        return [problem for problems in self._all("start_recording") for problem in problems]

    def take_settings(self) -> dict[str, str]:
        return {
            k: v for i, each in enumerate(self._all("settings")) for k, v in named(env_name(i), each).items()
        }

    def state_names(self) -> list[str]:
        alive = self._alive()
        found = zip(alive, self._all("state_names", indices=alive), strict=True)
        return [f"{env_name(index)}.{name}" for index, names in found for name in names]

    def _alive(self) -> list[int]:
        return list(range(self.num_envs))

    def snapshot_envs(self) -> State:
        return {"kind": "members", "envs": self._member_states(), "pending": self._pending()}

    def _member_states(self) -> list[State | None]:
        return self._all("snapshot")

    def restore_envs(self, state: State) -> list[str]:
        if state.get("kind") != "members" or len(state["envs"]) != self.num_envs:
            return [OTHER_ENVS]
        results = self._each("restore", {index: (saved,) for index, saved in enumerate(state["envs"])})
        if any(results):
            self._all("abandon_episode")
        else:
            self._restore_pending(state["pending"])
        return [problem for problems in results for problem in problems]
