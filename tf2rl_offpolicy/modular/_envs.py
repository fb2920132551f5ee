"""The modules that hold envs, and the one that normalises what they show."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, flag, integer, number, optional
from tf2rl_offpolicy._spaces import Array, Leaves, Observations
from tf2rl_offpolicy.envs import VecEnv, VecFrameStack, VecNormalize, make_atari_env, make_vec_env
from tf2rl_offpolicy.envs._make import is_atari
from tf2rl_offpolicy.envs._member import MemberVecEnv
from tf2rl_offpolicy.envs._normalize import clip_limit
from tf2rl_offpolicy.modular._blueprint import Blueprint
from tf2rl_offpolicy.modular._module import Experience, Module

_COUNT_KEYS = {"env": "num_envs", "eval_env": "num_eval_envs"}
_ATARI_FRAMES = 4


class EnvModule(Module):
    """``num_envs`` copies of an env, from its id or from a function that makes one.

    Of a Dict observation, the networks get the ``modalities`` and then the ``goal_modalities``, side by side. An
    Atari id gets the usual preprocessing, with an episode for each life if ``episode_life``. Further keywords
    are those of ``make_vec_env``, such as ``env_kwargs`` and ``vec_env_cls``.

    Attributes:
        env (VecEnv): The vector env, to which ``render``, ``close`` and ``compute_reward`` are passed on.
        state (numpy.ndarray): The raw observations that the policy sees next.
        state_dim (int): With ``goal_dim`` and ``action_dim``, the flat sizes of ``observation_space`` and
            ``action_space``.
        max_action (numpy.ndarray): Half the width of a Box's bounds.
        goal_env (bool): Whether the observation has a ``desired_goal``.
    """

    def __init__(
        self,
        env: str | Callable[..., Any],
        num_envs: int = 1,
        seed: int | None = None,
        name: str | None = None,
        modalities: Sequence[str] = ("observation",),
        goal_modalities: Sequence[str] = ("desired_goal",),
        episode_life: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(name or "env", locals=locals())
        self.num_envs: int = checked("num_envs", num_envs, integer(1))
        self.seed: int | None = checked("seed", seed, optional(integer()))
        lives = {"terminal_on_life_loss": checked("episode_life", episode_life, flag)}
        self.env: VecEnv
        if isinstance(env, str) and is_atari(env):
            options["wrapper_kwargs"] = {**lives, **options.get("wrapper_kwargs", {})}
            self.env = VecFrameStack(make_atari_env(env, self.num_envs, self.seed, **options), _ATARI_FRAMES)
        else:
            self.env = make_vec_env(env, self.num_envs, self.seed, **options)
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        self.observations, actions = Observations(self.observation_space), Actions(self.action_space)
        if actions.has_parts or (actions.has_choices and not actions.discrete):
            raise UsageError(
                f"An agent's modules take a Discrete or Box action space, not {self.action_space}. Use DQN or SAC "
                "from the top of the package."
            )
        keys = [leaf.key for leaf in self.observations.leaves]
        self.goal_env = "desired_goal" in keys
        self.modalities = self._keys("modalities", modalities, "observation", not self.observations.plain)
        self.goal_modalities = self._keys("goal_modalities", goal_modalities, "desired_goal", self.goal_env)
        self._read = [keys.index(key) for key in (*self.modalities, *self.goal_modalities)] or [0]
        sizes = [int(spaces.flatdim(self.observations.leaves[index].space)) for index in self._read]
        self.goal_dim = sum(sizes[len(sizes) - len(self.goal_modalities) :])
        self.state_dim = sum(sizes) - self.goal_dim
        self.action_dim: int = actions.size
        # Half the width of the bounds: one number if that is the same in all dimensions.
        self.max_action: Any = None
        if not actions.discrete:
            self.max_action = float(actions.radius[0]) if np.ptp(actions.radius) == 0 else actions.radius
        self.state: Any = None  # The raw observations that the policy sees next.

    def _keys(self, name: str, given: Sequence[str], default: str, applies: bool) -> list[str]:
        wanted, known = (
            [given] if isinstance(given, str) else list(given),
            [e.key for e in self.observations.leaves],
        )
        if not applies and wanted == [default]:
            return []
        for key in wanted:
            if self.observations.plain or key not in known:
                fix = "It is only for Dict observations." if self.observations.plain else suggest(key, known)
                raise UsageError(f"{name} has {key!r}, which the observation lacks. {fix}")
        return wanted

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        if key := _COUNT_KEYS.get(self.module_name):
            if key in blueprint.given and blueprint[key] != self.num_envs:
                raise UsageError(
                    f"The config has {key}={blueprint[key]}, but the module {self.module_name!r} has "
                    f"{self.num_envs}. Pass num_envs={blueprint[key]} to EnvModule, or leave {key} out."
                )
            blueprint.derived[key] = self.num_envs
        if self.module_name == "env" and not self.observations.plain:
            blueprint.policy_kwargs["observation_keys"] = [*self.modalities, *self.goal_modalities]

    def _setup(self) -> None:
        if self.state is None:
            if self.seed is None:
                self.env.seed(self.config.seed)
            self.reset()

    def reset(self, indices: Iterable[int] | int | None = None) -> Any:
        """Reset these envs, or all. Returns ``state``."""
        if indices is None or self.state is None:
            self.state = self.env.reset()
            return self.state
        core = self.env
        if not isinstance(core, MemberVecEnv):
            raise UsageError("Envs with stacked frames can only be reset together. Use train.reset_next.")
        leaves = [part.copy() for part in self.observations.split(self.state)]
        for lane, observation in core.reset_some(indices).items():
            for part, value in zip(leaves, self.observations.split(observation), strict=True):
                part[lane] = value
        self.state = self.observations.join(leaves)
        return self.state

    def step(self, action: Any) -> tuple[Any, Array, Array, list[dict[str, Any]]]:
        """As a vector env's: the new ``state``, rewards, whether each episode is over, and infos."""
        step = self.env.step(np.asarray(action))
        self.state = step[0]
        return step

    def experience(self, action: Any) -> Experience:
        """Like ``step``, with the result in the form that ``agent.process_experience`` takes."""
        state = self.state
        after, rewards, over, infos = self.step(action)
        rows = [
            info["terminal_observation"] if over[i] else self.observations.row(after, i)
            for i, info in enumerate(infos)
        ]
        done = over & ~np.array([info["TimeLimit.truncated"] for info in infos])
        return Experience(
            state, np.asarray(action), rewards, self.observations.stack(rows), done, over, infos, after
        )

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Any:
        return self.env.env_method("compute_reward", achieved_goal, desired_goal, info, indices=0)[0]

    def render(self) -> Array | None:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def join_state(self, leaves: Leaves) -> Array:
        """A batch of observations as the networks get it: one part as it is, and several flat, side by side."""
        parts = [leaves[index] for index in self._read]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=np.float32)

    def split_state(self, states: Any) -> Leaves:
        """The inverse of ``_join``. The parts that no network reads are 0."""
        flat, leaves = np.reshape(states, (len(states), -1)), self.observations.leaves
        parts = [np.zeros((len(flat), *leaf.shape), np.float32) for leaf in leaves]
        ends = np.cumsum([math.prod(leaves[index].shape) for index in self._read])
        if flat.shape[1] != ends[-1]:
            raise UsageError(f"A state has {ends[-1]} numbers, but these have shape {np.shape(states)}.")
        for index, piece in zip(self._read, np.split(flat, ends[:-1], 1), strict=True):
            parts[index] = piece.reshape(parts[index].shape)
        return tuple(parts)


class Normalizer(Module):
    """Clips the observation and the goal, standardises them, and clips them again.

    The statistics follow the states that the policy acts on in training mode, unless ``read_only``. They go
    into saves and exports.
    """

    def __init__(
        self,
        read_only: bool = False,
        clip_before: float = 200.0,
        clip_after: float = 5.0,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__("state_normalizer", ["env", "algorithm"], locals())
        self.read_only: bool = checked("read_only", read_only, flag)
        self._options: dict[str, Any] = {
            "clip_raw_obs": clip_limit("clip_before", clip_before),
            "clip_obs": clip_limit("clip_after", clip_after),
            "epsilon": checked("epsilon", epsilon, number(0)),
        }

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        blueprint.wrap_env = functools.partial(VecNormalize, norm_reward=False, **self._options)

    def follow_mode(self) -> VecNormalize:
        """Let the wrapper that has the statistics learn only if the agent's mode allows it, and return it."""
        wrapper = self.agent.model.trainer.run.normalizer
        assert isinstance(wrapper, VecNormalize)
        wrapper.training = self.agent.training and not self.read_only
        return wrapper

    def __call__(self, state: Any) -> Array:
        """A batch of raw observations as the networks get it. The statistics stay as they are."""
        env = self.agent.env
        joined: Array = env.join_state(
            self.follow_mode().normalize_leaves(env.observations.as_batch(state)[0])
        )
        return joined
