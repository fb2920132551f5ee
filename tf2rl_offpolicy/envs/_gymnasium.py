"""Gymnasium's own vector envs, behind the ``VecEnv`` interface."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from tf2rl_offpolicy._errors import StepError, UsageError
from tf2rl_offpolicy._spaces import Array, Observations, as_reward
from tf2rl_offpolicy.envs._attributes import WrapperState, equal
from tf2rl_offpolicy.envs._base import OTHER_ENVS, Indices, Infos, Step, VecEnv
from tf2rl_offpolicy.envs._description import Wrapper, as_json, describe
from tf2rl_offpolicy.envs._fingerprint import Fingerprint, env_name
from tf2rl_offpolicy.envs._gymnasium_private import separate_episodes
from tf2rl_offpolicy.envs._member import stacking_of
from tf2rl_offpolicy.envs._recorder import Recorder, abandon_episode, chain, is_deterministic
from tf2rl_offpolicy.envs._wrapper_statistics import (
    REWARD_SCALERS,
    WrapperStatistics,
    give_statistics,
    reward_unit,
    statistics_in,
)
from tf2rl_offpolicy.state._tree import State


def _info_of(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """One env's part of a dict of arrays, in which ``_key`` marks the envs that have ``key``."""
    return {
        key: _info_of(value, index) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if not (key.startswith("_") and key[1:] in infos)
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


class GymnasiumVecEnv(VecEnv):
    """Works in all three autoreset modes.

    In next-step mode, an env that is done is reset by its next step. Not every vector env can be reset one
    env at a time, so that step is taken as it comes and marked in ``only_reset``.
    """

    def __init__(self, envs: gym.vector.VectorEnv[Any, Any, Any]) -> None:
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.vector_env = envs
        self._core: Any = envs.unwrapped
        self._codec = Observations(self.observation_space)
        # An instance's own attribute comes first: `metadata` may be shared with envs in other modes.
        mode = getattr(self._core, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._due_reset = np.zeros(self.num_envs, bool)  # The envs that the next step will only reset.
        self._only_reset: Array | None = None
        self._layer_states: list[WrapperState] = []
        self._recorders: list[Recorder] = []
        self._in_step = False  # Stays True after a step that raised.
        for env in self._local_envs():
            separate_episodes(env)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, np.int64)
        scalers = [
            [each for each in layers if isinstance(each, REWARD_SCALERS)] for layers in self._layers_of_each()
        ]
        self._scalers = scalers if any(scalers) and not self._has_episode_statistics() else []
        # The wrappers and settings of envs in other processes, as far as their spec tells.
        self._remote_wrappers: list[Wrapper] = []
        self._remote_settings: dict[str, str] = {}
        if isinstance(self._core, gym.vector.AsyncVectorEnv) and (spec := self.get_attr("spec")[0]):
            specs = reversed(spec.additional_wrappers)
            self._remote_wrappers = [Wrapper(each.name, as_json(each.kwargs or {})) for each in specs]
            self._remote_settings = {
                f"env.kwargs.{key}": repr(as_json(each)) for key, each in spec.kwargs.items()
            }
            self._remote_settings["env.wrappers"] = repr([spec.max_episode_steps, *self._remote_wrappers])

    def _copy(self, observations: Any) -> Any:
        parts = zip(self._codec.split(observations), self._codec.leaves, strict=True)
        return self._codec.join([np.array(part, leaf.dtype) for part, leaf in parts])

    def _infos(self, infos: Any) -> Infos:
        return [
            dict(infos[i]) if isinstance(infos, list) else _info_of(infos, i) for i in range(self.num_envs)
        ]

    def reset(self) -> Any:
        (seed, options), *others = self._take_reset_arguments()
        if not all(equal(options, other) for _, other in others):
            raise UsageError("A Gymnasium vector env takes the same reset options for all of its envs.")
        observations, infos = self.vector_env.reset(seed=seed, options=options)
        self.reset_infos = self._infos(infos)
        self._returns[:] = self._lengths[:] = 0
        self._due_reset, self._only_reset, self._in_step = np.zeros(self.num_envs, bool), None, False
        return self._copy(observations)

    def step_wait(self) -> Step:
        self._in_step, actions = True, self._actions
        if isinstance(actions, list) and isinstance(self.action_space, (gym.spaces.Dict, gym.spaces.Tuple)):
            actions = Observations(self.action_space).stack(actions)  # Gymnasium takes a batch of each part.
        try:
            observations, rewards, terminated, truncated, batched_infos = self.vector_env.step(actions)
        except ValueError as error:  # Gymnasium fails as it writes the reward into an array.
            if str(error).startswith("setting an array element with a sequence"):
                raise StepError(f"an env's reward or flag may not be one number: {error}") from error
            raise
        observations, infos = self._copy(observations), self._infos(batched_infos)
        rewards, dones = np.array([as_reward(each) for each in rewards]), np.logical_or(terminated, truncated)
        for index, info in enumerate(infos):
            if self._scalers and not self._due_reset[index]:
                self._count_return(index, rewards[index], dones[index], info)
            if dones[index] and self._mode is AutoresetMode.SAME_STEP:
                final = info.pop("final_obs")
                infos[index], self.reset_infos[index] = info.pop("final_info", {}), info
                infos[index].update({key: info.pop(key) for key in ("episode",) if key in info})
                infos[index]["terminal_observation"] = self._copy(final)
            elif dones[index]:
                info["terminal_observation"] = self._copy(self._codec.row(observations, index))
            elif self._due_reset[index]:
                self.reset_infos[index] = dict(info)
            infos[index]["TimeLimit.truncated"] = bool(truncated[index] and not terminated[index])
        if self._mode is AutoresetMode.NEXT_STEP:
            self._only_reset, self._due_reset = (
                self._due_reset if self._due_reset.any() else None,
                dones.copy(),
            )
        elif self._mode is AutoresetMode.DISABLED and dones.any():
            reset_observations, batched_infos = self.vector_env.reset(options={"reset_mask": dones.copy()})
            reset_infos = self._infos(batched_infos)
            for part, reset_part in zip(
                *map(self._codec.split, (observations, reset_observations)), strict=True
            ):
                part[dones] = reset_part[dones]
            for index in dones.nonzero()[0].tolist():
                self.reset_infos[index] = reset_infos[index]
        self._in_step = False
        return observations, rewards, dones, infos

    def _count_return(self, index: int, reward: float, done: bool, info: dict[str, Any]) -> None:
        """Follow an env's return in its own units, which ``NormalizeReward`` hides and nothing else records."""
        self._returns[index] += reward * math.prod(map(reward_unit, self._scalers[index]))
        self._lengths[index] += 1
        if done:
            info["episode"] = {"r": float(self._returns[index]), "l": int(self._lengths[index])}
            self._returns[index] = self._lengths[index] = 0

    def close(self) -> None:
        self.vector_env.close()

    def _select(self, values: Any, indices: Indices) -> list[Any]:
        return [values[index] for index in self._indices(indices)]

    def _require_all(self, indices: Indices, what: str) -> None:
        if self._indices(indices) != self._indices(None):
            raise UsageError(f"A Gymnasium vector env can only {what} in all of its envs at once.")

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        if hasattr(self._core, "call"):
            # Gymnasium's `get_attr` would call an attribute that is a method, and a missing one ends its workers.
            if not self.has_attr(attr_name):
                raise AttributeError(f"The envs have no attribute {attr_name!r}.")
            return self._select(self._core.call("get_wrapper_attr", attr_name), indices)
        return self._select([getattr(self._core, attr_name)] * self.num_envs, indices)

    def has_attr(self, attr_name: str) -> bool:
        if hasattr(self._core, "call"):
            return all(self._core.call("has_wrapper_attr", attr_name))
        return hasattr(self._core, attr_name)

    def call_one(self, method_name: str, *args: Any) -> Any:
        if envs := self._local_envs():
            return envs[0].get_wrapper_attr(method_name)(*args)
        if hasattr(self._core, "call"):
            return self._core.call(method_name, *args)[0]
        return getattr(self._core, method_name)(*args)

    def records_episodes(self) -> bool:
        return bool(self._scalers) or self._has_episode_statistics()

    def _has_episode_statistics(self) -> bool:
        """Whether there is a ``RecordEpisodeStatistics``."""
        if any(
            isinstance(each, gym.wrappers.vector.RecordEpisodeStatistics) for each in chain(self.vector_env)
        ):
            return True
        return self.has_attr("return_queue") and self.has_attr("length_queue")  # One is around each env.

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._require_all(indices, "set an attribute")
        if hasattr(self._core, "set_attr"):
            self._core.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(self._core, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any) -> list[Any]:
        self._require_all(indices, "call a method")
        if not hasattr(self._core, "call"):
            raise UsageError(f"{type(self._core).__name__} has no single envs to call {method_name} on.")
        return list(self._core.call(method_name, *args, **kwargs))

    def get_images(self) -> list[Any]:
        return list(self.vector_env.render() or [None])

    def _local_envs(self) -> list[gym.Env[Any, Any]]:
        """The single envs, if they are in this process. This is the vector env's own list, not a copy."""
        return self._core.envs if isinstance(self._core, gym.vector.SyncVectorEnv) else []

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        found = [any(isinstance(layer, wrapper_class) for layer in chain(env)) for env in self._local_envs()]
        return self._select(found or [False] * self.num_envs, indices)

    @property
    def only_reset(self) -> Array | None:
        return self._only_reset

    def _layers_of_each(self) -> list[list[Any]]:
        """For each env its wrappers from the outside in, those of the vector env first, and then the env itself."""
        *outer, core = chain(self.vector_env)
        return [[*outer, *chain(env)] for env in self._local_envs()] or [[*outer, core]] * self.num_envs

    def describe_envs(self) -> tuple[str | None, list[Wrapper]]:
        name, wrappers = describe(self._layers_of_each()[0])
        return name, wrappers + self._remote_wrappers

    def wrapper_statistics(self) -> list[WrapperStatistics]:
        found = list(filter(None, map(statistics_in, self._layers_of_each())))
        if found or "NormalizeObservation" not in (wrapper.name for wrapper in self._remote_wrappers):
            return found
        # The statistics are in other processes, out of reach. These stand-ins only name the obstacle.
        zeros = np.zeros(self.observation_space.shape or ())
        hidden = WrapperStatistics(
            self.observation_space, zeros, zeros + 1, 1, 0, np.inf, type(self._core).__name__
        )
        return [hidden] * self.num_envs

    def give_wrapper_statistics(self, mean: Array, var: Array, samples: float) -> None:
        for layers in self._layers_of_each():
            give_statistics(layers, mean, var, samples)

    def frame_stacking(self) -> dict[int, tuple[int, int]]:
        envs = self._local_envs()
        if envs and envs[0].observation_space == self.observation_space:
            return stacking_of(envs[0])
        return {}

    def start_recording(self) -> list[str]:
        if not self._layer_states:
            self._layer_states = [WrapperState(layer, skip=("envs",)) for layer in chain(self.vector_env)]
            self._recorders = [
                env if isinstance(env, Recorder) else Recorder(env) for env in self._local_envs()
            ]
            self._local_envs()[:] = self._recorders
            self._fingerprint = Fingerprint(list(chain(self.vector_env)))
        for layer in self._layer_states:
            layer.start()
        return self._problems() + [problem for recorder in self._recorders for problem in recorder.start()]

    def _fingerprints(self) -> dict[str, Fingerprint]:
        if not self._layer_states:
            self.start_recording()
        own = {env_name(index): recorder.fingerprint for index, recorder in enumerate(self._recorders)}
        return {"env.vector": self._fingerprint, **own}

    def take_settings(self) -> dict[str, str]:
        settings: dict[str, str] = {}
        for prefix, fingerprint in self._fingerprints().items():
            settings.update(fingerprint.take(prefix))
        return {**settings, **self._remote_settings}

    def state_names(self) -> list[str]:
        return [name for prefix, each in self._fingerprints().items() for name in each.state_names(prefix)]

    def _problems(self) -> list[str]:
        problems = [layer.problem for layer in self._layer_states if layer.problem]
        if not self._recorders and not is_deterministic(self._core):
            problems.append(
                f"the envs inside {type(self._core).__name__} are out of reach; use SubprocVecEnv"
            )
        return problems

    def snapshot_envs(self) -> State:
        if not self._layer_states:
            self.start_recording()
        problems = self._problems()
        if self._in_step:
            problems.append("the vector env failed in the middle of a step")
        return {
            "kind": type(self._core).__name__,
            "pending": self._reset_arguments_state(),
            "problems": problems,
            "ended": self._due_reset,
            "returns": self._returns.copy(),
            "lengths": self._lengths.copy(),
            "layers": [layer.get_state() for layer in self._layer_states],
            "envs": [recorder.get_state() for recorder in self._recorders],
        }

    def restore_envs(self, state: State) -> list[str]:
        if not self._layer_states:
            self.start_recording()
        shape = (type(self._core).__name__, self.num_envs, len(self._layer_states))
        if (state.get("kind"), len(state.get("ended", ())), len(state.get("layers", ()))) != shape:
            return [OTHER_ENVS]
        problems = list(state["problems"])
        for recorder, saved in zip(self._recorders, state["envs"], strict=True):
            problems += recorder.set_state(saved)
        if problems:
            for recorder in self._recorders:
                abandon_episode(recorder)
            return problems
        for layer, saved in zip(self._layer_states, state["layers"], strict=True):
            layer.set_state(saved)
        self._restore_reset_arguments(state["pending"])
        self._returns, self._lengths = state["returns"], state["lengths"]
        self._due_reset, self._only_reset, self._in_step = state["ended"], None, False
        return []
