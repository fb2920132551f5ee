"""``SACLearner``, and what it puts around the model's envs and replay."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._sac_learner._config import SACLearnerConfig
from tf2rl_offpolicy._sac_learner._output import Output
from tf2rl_offpolicy._settings import (
    checked,
    path,
)
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs import Monitor, VecEnv, VecNormalize
from tf2rl_offpolicy.envs._fingerprint import code_in
from tf2rl_offpolicy.envs._make import as_vec_env, share_an_env
from tf2rl_offpolicy.envs._normalize import find_normalizer
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.logs._logger import configure
from tf2rl_offpolicy.models._algorithms import SAC
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.serving import ActWrapper
from tf2rl_offpolicy.state._files import PathLike, local
from tf2rl_offpolicy.trainer import _defaults, _training
from tf2rl_offpolicy.trainer._evaluator import require_fit
from tf2rl_offpolicy.training._resume import Resume


class SACLearner:
    """SAC on ``env`` as in yarll, with all output in the folder ``monitor_path``. It trains the ``SAC`` ``model``."""

    def __init__(self, env: Any, monitor_path: PathLike, **config: Any) -> None:
        own = SACLearnerConfig.create("SACLearner", config)
        self.env, self.monitor_path = env, local(checked("monitor_path", monitor_path, path))
        if self.monitor_path.is_file():
            raise UsageError(f"monitor_path must be a folder, but {self.monitor_path} is a file.")
        self._resume_folder = own.checkpoint_path or (
            self.monitor_path / "resume" if own.checkpoints else None
        )
        stored = _defaults.stored_in(self._resume_folder, _defaults.OF_INTERFACE)
        self._config = own = dataclasses.replace(own, **_defaults.changes(stored, own.as_dict(), config))
        self._defaults = _defaults.to_store(own.as_dict(), config)
        vector = as_vec_env(env, monitor=True)
        if own.normalize_inputs and find_normalizer(vector):
            raise UsageError("The env has a VecNormalize already. Leave normalize_inputs out.")
        vector = VecNormalize(vector, norm_reward=False) if own.normalize_inputs else vector
        self.model = SAC("MlpPolicy", vector, **own.for_model())
        if own.transition_preprocessor:
            self.model.trainer.run.use_buffer(
                self.model.replay_buffer, lambda buffer: _Preprocessing(buffer, own.transition_preprocessor)
            )
        test_env = None
        if own.test_frequency:
            test_env = as_vec_env(_second_env(env) if own.test_env is None else own.test_env, monitor=True)
            if share_an_env(vector, test_env):
                raise UsageError("The env to evaluate on is the training env. Make a second one.")
            require_fit(self.model.trainer, test_env)
        self._output = Output(self.model, own, self.monitor_path, test_env)

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the settings in force."""
        return self._config.as_dict()

    def learn(self) -> ActWrapper:
        """Train to ``max_steps``, from a checkpoint if there is one, and return ``act``."""
        config, model = self._config, self.model
        self.monitor_path.mkdir(parents=True, exist_ok=True)
        model.set_logger(configure(self.monitor_path, ["tensorboard"] if config.summaries else []))
        identity = {name: getattr(config, name) for name in ("test_frequency", "n_test_episodes")}
        identity["transition_preprocessor"] = config.transition_preprocessor is not None
        identity |= code_in("code.transition_preprocessor", config.transition_preprocessor)
        _training.train(
            model.trainer,
            config.max_steps,
            [self._output],
            Resume(
                self._resume_folder,
                config.checkpoint_freq,
                config.strict_resume,
                config.resume_despite,
                identity,
                self._defaults,
            ),
            restart=not model.num_timesteps,
            log_interval=config.env_summaries_every_episodes or 1,
            progress_bar=config.progress_bar,
        )
        return self.act

    run = learn

    @property
    def act(self) -> ActWrapper:
        """The policy, which follows further training."""
        return self.model.act

    def action(self, state: Any) -> Array:
        """An exploring action in [-1, 1] for a raw observation."""
        return self._scaled(self.act(state))

    def deterministic_actions(self, states: Any) -> Array:
        """The greedy actions in [-1, 1] for a batch of raw observations."""
        return self._scaled(self.act(states, stochastic=False))

    def get_env_action(self, action: Any) -> Array:
        """An action in [-1, 1], or a batch of them, in env units."""
        actions, array = self.model.trainer.run.actions, np.asarray(action)
        return actions.to_env(array.reshape(-1, actions.size)).reshape(array.shape)

    def _scaled(self, action: Array) -> Array:
        return self.model.trainer.run.actions.from_env(action).reshape(action.shape)

    def get_parameters(self) -> dict[str, Array]:
        """Copies of all weights, by name."""
        return self.model.get_parameters()

    def export(self, directory: PathLike, format: str = "saved_model", *, force: bool = False) -> Path:
        """Write ``directory/<n>/`` for TF Serving, checked against the live policy, and return its path."""
        return self.model.export(directory, format, force=force)


def _second_env(env: Any) -> Any:
    if isinstance(env, str):
        return env
    if not isinstance(env, (VecEnv, gym.vector.VectorEnv)):
        try:
            second = copy.deepcopy(env)
        except Exception:  # It holds a lock or a connection, or is a Box2D env.
            second = None
            with contextlib.suppress(ValueError):  # A wrapper has not recorded its arguments.
                second = env.spec and gym.make(env.spec)
        if second is not None:
            for layer in chain(second):
                if isinstance(layer, Monitor):
                    layer.leave_file()  # That file is for the training episodes.
            return second
    raise UsageError("test_frequency needs a second env, and this one cannot be copied. Pass test_env.")


class Transition(NamedTuple):
    state: Any
    action: Any
    reward: float
    next_state: Any
    done: bool


class _Preprocessing:
    """A wrapper around the replay buffer, which passes each transition through the user's function."""

    def __init__(self, buffer: ReplayBuffer, preprocess: Any) -> None:
        self._buffer, self._preprocess = buffer, preprocess

    def add(self, obs: Any, action: Any, reward: float, next_obs: Any, done: bool, info: Any = None) -> None:
        result = self._preprocess(copy.deepcopy(Transition(obs, action, reward, next_obs, done)))
        if not isinstance(result, (tuple, list)) or len(result) != len(Transition._fields):
            raise UsageError(
                f"transition_preprocessor must return ({', '.join(Transition._fields)}), not {result!r}."
            )
        self._buffer.add(*result)

    def __len__(self) -> int:
        return len(self._buffer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)
