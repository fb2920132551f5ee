"""Atari games, prepared as in Mnih et al. 2015.

From the inside out: the emulator, Gymnasium's preprocessing, a ``Monitor``, then lives and reward clipping. So
the monitor, and with it every log and evaluation, sees whole games and their true scores.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError, import_extra
from tf2rl_offpolicy._settings import Settings, flag, fraction, integer, optional, setting
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._description import describe
from tf2rl_offpolicy.envs._gymnasium_private import frameskip
from tf2rl_offpolicy.envs._make import Env, is_atari, make_env, make_vec_env, require_env_maker
from tf2rl_offpolicy.envs._member import require_gymnasium
from tf2rl_offpolicy.envs._monitor import Monitor
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.state._files import PathLike

_FIRE = 1
_STACK = 4
_FRAMES_A_SECOND = 60


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtariOptions(Settings):
    noop_max: int = setting(30, integer(), "A game starts with up to this many frames of doing nothing.")
    frame_skip: int = setting(4, integer(1), "Frames for each action.")
    screen_size: int = setting(84, integer(1), "The side of the grey, square frame.")
    terminal_on_life_loss: bool = setting(True, flag, "For the learner, a lost life ends the episode.")
    clip_reward: bool = setting(True, flag, "The learner gets the sign of each reward.")
    action_repeat_probability: float | None = setting(
        None, optional(fraction), "How often a frame repeats the action before. None: as the id says."
    )


@saved_as("AtariLives", {"lives": "_lives", "next_life": "_next_life"})
class AtariLives(gym.Wrapper[Any, Any, Any, Any]):
    """Presses FIRE to start each life. With ``terminal``, each life is an episode, and the game goes on."""

    def __init__(self, env: Env, terminal: bool) -> None:
        super().__init__(env)
        self.terminal = terminal
        self._fires = env.get_wrapper_attr("get_action_meanings")()[_FIRE : _FIRE + 1] == ["FIRE"]
        self._lives = 0
        # The next life's first observation and info, kept from the loss of a life until the reset.
        self._next_life: tuple[Array, dict[str, Any]] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        start, self._next_life = self._next_life, None
        if start is not None and seed is None and not options:
            return start[0], dict(start[1])
        observation, info = self.env.reset(seed=seed, options=options)
        if self._fires:
            observation, _, _, _, fire_info = self.env.step(_FIRE)
            info = {**info, **fire_info}
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        total_reward, self._next_life = float(reward), None
        # Some games show no lives left for a while before they end.
        lost_life = 0 < info["lives"] < self._lives
        if lost_life and self._fires and not (terminated or truncated):
            # FIRE is pressed here, because reset could report neither a reward nor the end of the game.
            observation, reward, terminated, truncated, info = self.env.step(_FIRE)
            total_reward += float(reward)
        self._lives = info["lives"]
        if lost_life and self.terminal:
            if not (terminated or truncated):
                self._next_life = (observation.copy(), dict(info))
            terminated = True
        return observation, total_reward, terminated, truncated, info


@saved_as("SignOfReward")
class SignOfReward(gym.RewardWrapper[Any, Any]):
    def reward(self, reward: Any) -> float:
        return float(reward > 0) - float(reward < 0)


@saved_as("AtariFrames", {"stack": "_stack"})
class AtariFrames(gym.ObservationWrapper[Any, Any, Any]):
    """Stacks the frames of one env exactly as ``VecFrameStack(env, 4)`` does, so that a model works with both."""

    frame_stack_layout = (-1, _STACK)  # The axis and the number of frames.

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        shape = (*(env.observation_space.shape or ())[:-1], _STACK)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self._stack = np.zeros(shape, np.uint8)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._stack = np.zeros_like(self._stack)
        return super().reset(**kwargs)

    def observation(self, observation: Array) -> Array:
        self._stack = np.concatenate([self._stack[..., 1:], observation], -1)
        return self._stack.copy()

    def close(self) -> None:
        super().close()
        # If anything still holds the env when Python exits, the emulator's bindings print a page about leaks.
        vars(self.unwrapped).pop("ale", None)


def _preprocessed(env_id: str | Callable[..., Env], options: AtariOptions, /, **kwargs: Any) -> Env:
    if options.action_repeat_probability is not None:
        kwargs["repeat_action_probability"] = options.action_repeat_probability
    if not isinstance(env_id, str):
        env = env_id(**kwargs)
    elif is_atari(env_id):
        # The preprocessing reads the screen by itself, and grey is the cheapest picture to throw away.
        env = make_env(env_id, prefer_pictures=True, **{"frameskip": 1, "obs_type": "grayscale", **kwargs})
    else:
        env = make_env(env_id, **kwargs)  # Raises a clear error if the id does not exist.
    return _with_preprocessing(env, options)


def _with_preprocessing(env: Env, options: AtariOptions) -> Env:
    import_extra("cv2", "atari", "An Atari game")
    require_gymnasium(env)
    core = env.unwrapped
    if not hasattr(core, "ale"):
        raise UsageError(
            f"{describe([*chain(env)])[0]} is not an Atari game like 'ALE/Pong-v5'. Use make_vec_env."
        )
    if frameskip(core) != 1 and options.frame_skip > 1:
        raise UsageError(
            f"The game has frameskip={frameskip(core)}, so frames would be skipped twice. Make it with "
            "frameskip=1, and choose the skip with frame_skip."
        )
    if len(env.observation_space.shape or ()) < 2 or not isinstance(env.action_space, gym.spaces.Discrete):
        raise UsageError(
            f"Atari's preprocessing needs the screen and discrete actions, but the game has "
            f"{env.observation_space} and {env.action_space}. Use make_vec_env."
        )
    env = gym.wrappers.AtariPreprocessing(
        env, options.noop_max, options.frame_skip, options.screen_size, grayscale_newaxis=True
    )
    for screen in env.obs_buffer:
        screen.fill(0)  # The buffers go into checkpoints, and Gymnasium leaves them uninitialised.
    env.metadata = {**env.metadata, "render_fps": max(_FRAMES_A_SECOND // options.frame_skip, 1)}
    return env


def _for_learning(env: Env, options: AtariOptions) -> Env:
    env = AtariLives(env, options.terminal_on_life_loss)
    return SignOfReward(env) if options.clip_reward else env


@saved_as("AtariWrapper")
class AtariWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """Prepares one game as ``make_atari_env`` does. The game must have ``frameskip=1``, unless ``frame_skip`` is 1."""

    def __init__(
        self,
        env: Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        terminal_on_life_loss: bool = True,
        clip_reward: bool = True,
        action_repeat_probability: float = 0.0,
    ) -> None:
        options = AtariOptions(
            noop_max=noop_max,
            frame_skip=frame_skip,
            screen_size=screen_size,
            terminal_on_life_loss=terminal_on_life_loss,
            clip_reward=clip_reward,
            action_repeat_probability=action_repeat_probability,
        )
        if action_repeat_probability:
            env = gym.wrappers.StickyAction(env, action_repeat_probability)
        super().__init__(_for_learning(_with_preprocessing(env, options), options))


def make_game(env_id: str, /, *, training: bool, **kwargs: Any) -> Env:
    """One monitored game with stacked frames. ``kwargs`` has ``AtariOptions`` and the emulator's arguments.

    Unless it is for ``training``, an episode is a whole game and rewards are the game's own.
    """
    options = AtariOptions(**{name: kwargs.pop(name) for name in AtariOptions.fields() if name in kwargs})
    if not training:
        options = dataclasses.replace(options, terminal_on_life_loss=False, clip_reward=False)
    return AtariFrames(_for_learning(Monitor(_preprocessed(env_id, options, **kwargs)), options))


def make_atari_env(
    env_id: str | Callable[..., Env],
    n_envs: int = 1,
    seed: int | None = None,
    start_index: int = 0,
    monitor_dir: PathLike | None = None,
    wrapper_kwargs: Mapping[str, Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    vec_env_cls: Callable[..., VecEnv] | None = None,
    vec_env_kwargs: Mapping[str, Any] | None = None,
    monitor_kwargs: Mapping[str, Any] | None = None,
) -> VecEnv:
    """Like ``make_vec_env``, for an Atari game. Wrap the result in ``VecFrameStack(env, 4)``.

    Observations are grey 84×84×1 frames, one for every four of the game, whichever kind of id names it. The
    learner gets an episode for each life and the sign of each reward; logs and ``evaluate_policy`` get whole
    games and their scores. ``wrapper_kwargs`` takes ``noop_max``, ``frame_skip``, ``screen_size``,
    ``terminal_on_life_loss``, ``clip_reward`` and ``action_repeat_probability``.
    """
    require_env_maker(env_id)
    options = AtariOptions.create("wrapper_kwargs", wrapper_kwargs or {})
    return make_vec_env(
        functools.partial(_preprocessed, env_id, options),
        n_envs,
        seed,
        start_index,
        monitor_dir,
        functools.partial(_for_learning, options=options),
        env_kwargs,
        vec_env_cls,
        vec_env_kwargs,
        monitor_kwargs,
    )
