"""The config-style SAC of yarll, as a thin layer on ``SAC``."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    Settings,
    checked,
    flag,
    function,
    integer,
    number,
    optional,
    path,
    setting,
    with_default,
)
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._sac_config import SACConfig
from tf2rl_offpolicy.envs import Monitor, VecEnv, VecNormalize
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.envs._normalize import find_normalizer
from tf2rl_offpolicy.envs._recorder import chain
from tf2rl_offpolicy.models._algorithms import SAC
from tf2rl_offpolicy.models._evaluation_callbacks import evaluate_now, require_own_env
from tf2rl_offpolicy.models._model import Resume
from tf2rl_offpolicy.networks._architecture import activation
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.serving import ActWrapper
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.state._text import csv_lines
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook, crossed
from tf2rl_offpolicy.training._logger import configure
from tf2rl_offpolicy.training._runner import Runner
from tf2rl_offpolicy.training._writers import Appender


def _like(name: str, default: Any) -> Any:
    return with_default(SACConfig, name, default)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Config(Settings):
    max_steps: int = setting(100_000, integer(1), "Env steps to train for.")
    actor_learning_rate: Any = _like("learning_rate", 3e-4)
    softq_learning_rate: Any = _like("learning_rate", 3e-4)
    alpha_learning_rate: Any = _like("learning_rate", 1e-4)
    reward_scale: float = _like("reward_scale", 1.0)
    n_hidden_layers: int = setting(2, integer(), "Hidden layers in each network.")
    n_hidden_units: int = setting(256, integer(1), "Units in each of them.")
    hidden_layer_activation: Any = setting("relu", activation, "A Keras activation.")
    gamma: float = _like("gamma", 0.99)
    batch_size: int = _like("batch_size", 256)
    tau: float = _like("tau", 0.005)
    init_log_alpha: float = setting(0.1, number(), "The first log α: 0.1 is α = 1.105.")
    actor_update_frequency: int = _like("policy_delay", 1)
    critic_target_update_frequency: int = _like("target_update_interval", 2)
    target_entropy: float | None = setting(None, optional(number()), "None: minus the action's size.")
    logprob_epsilon: float = _like("logprob_epsilon", 1e-6)
    n_train_steps: int = setting(1, integer(1), "Updates per env step.")
    replay_buffer_size: int = _like("buffer_size", 1_000_000)
    replay_start_size: int = _like("learning_starts", 256)
    gradient_clip_value: float | None = _like("gradient_clip_value", 1.0)
    normalize_inputs: bool = setting(False, flag, "Standardise observations by running statistics.")
    transition_preprocessor: Any = setting(
        None, optional(function), "Maps each `(state, action, reward, next_state, done)` to the one to store."
    )
    summaries: bool = setting(True, flag, "Write TensorBoard scalars into `monitor_path`.")
    summaries_every_steps: int | None = setting(
        None, optional(integer(1)), "For `model/…`. None: every step."
    )
    env_summaries_every_episodes: int | None = setting(
        None, optional(integer(1)), "For returns. None: every episode."
    )
    checkpoints: bool = setting(
        True, flag, "Save the actor in `checkpoints/`, and the whole state in `resume/`."
    )
    checkpoint_every_episodes: int = setting(10, integer(1), "Episodes between saves of the actor.")
    checkpoints_max_to_keep: int | None = setting(None, optional(integer(1)), "None: all.")
    checkpoint_path: str | None = setting(None, optional(path), "Another folder for the whole state.")
    checkpoint_freq: int | None = setting(
        10_000, optional(integer(1)), "Steps between saves of the whole state."
    )
    strict_resume: bool = setting(False, flag, "Refuse an env that could not be restored exactly.")
    save_model: bool = setting(True, flag, "Save `checkpoints/actor_final` at the end.")
    test_frequency: int = setting(0, integer(), "Steps between rounds of test episodes. 0: none.")
    n_test_episodes: int = setting(5, integer(1), "Episodes in each round.")
    test_env: Any = setting(None, lambda env: env, "The env for them. None: a new one like the training env.")
    write_train_rewards: bool = setting(False, flag, "Write each episode's return to `train_rewards.txt`.")
    seed: int | None = _like("seed", None)
    progress_bar: bool = setting(False, flag, "Show a progress bar.")
    device: str = _like("device", "cpu")
    precision: str = _like("precision", "float32")
    jit_compile: Any = _like("jit_compile", "auto")
    run_eagerly: bool = _like("run_eagerly", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("test_frequency", "test_env")


_RENAMED = {
    "actor_update_frequency": "policy_delay",
    "critic_target_update_frequency": "target_update_interval",
    "n_train_steps": "gradient_steps",
    "replay_buffer_size": "buffer_size",
    "replay_start_size": "learning_starts",
}
_SCALARS = {
    "predicted_softq_mean": "q_mean",
    "predicted_softq_std": "q_std",
    "softq_targets": "q_target_mean",
    "softq_loss": "critic_loss",
    "actor_loss": "actor_loss",
    "alpha_loss": "ent_coef_loss",
    "alpha": "ent_coef",
    "action_logprob_mean": "log_prob_mean",
}


class SACLearner:
    """SAC on ``env``, with all output in the folder ``monitor_path``. docs/settings.md lists the keys."""

    def __init__(self, env: Any, monitor_path: PathLike, **config: Any) -> None:
        self._config = own = _Config.create("SACLearner", config)
        self.env, self.monitor_path = env, Path(checked("monitor_path", monitor_path, path))
        if self.monitor_path.is_file():
            raise UsageError(f"monitor_path must be a folder, but {self.monitor_path} is a file.")
        settings = {_RENAMED.get(name, name): value for name, value in own.as_dict().items()}
        settings = {
            name: value
            for name, value in settings.items()
            if name in SACConfig.fields() and (name, value) != ("target_entropy", None)
        }
        network = {
            "net_arch": [own.n_hidden_units] * own.n_hidden_layers,
            "activation_fn": own.hidden_layer_activation,
        }
        vector = as_vec_env(env, monitor=True)
        if own.normalize_inputs and find_normalizer(vector):
            raise UsageError("The env has a VecNormalize already. Leave normalize_inputs out.")
        vector = VecNormalize(vector, norm_reward=False) if own.normalize_inputs else vector
        self.model = SAC("MlpPolicy", vector, policy_kwargs=network, conventions="yarll", **settings)
        if own.transition_preprocessor:
            self.model._learner.use_buffer(
                self.model.replay_buffer, lambda buffer: _Preprocessing(buffer, own.transition_preprocessor)
            )
        self._test_env = (
            as_vec_env(_second_env(env) if own.test_env is None else own.test_env, monitor=True)
            if own.test_frequency
            else None
        )
        if self._test_env:
            require_own_env(self.model, self._test_env)
        self._output = _Output(self)

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the settings in force."""
        return self._config.as_dict()

    def learn(self) -> ActWrapper:
        """Train to ``max_steps``, from a checkpoint if there is one, and return ``act``."""
        config, model = self._config, self.model
        self.monitor_path.mkdir(parents=True, exist_ok=True)
        model.set_logger(configure(self.monitor_path, ["tensorboard"] * config.summaries))
        folder = config.checkpoint_path or (self.monitor_path / "resume" if config.checkpoints else None)
        identity = {name: getattr(config, name) for name in ("test_frequency", "n_test_episodes")}
        identity["transition_preprocessor"] = config.transition_preprocessor is not None
        model._run(
            config.max_steps,
            [self._output],
            Resume(folder, config.checkpoint_freq, config.strict_resume, identity),
            restart=not model.num_timesteps,
            log_interval=config.env_summaries_every_episodes or 1,
            progress_bar=config.progress_bar,
            counts_from_zero=True,
        )
        return self.act

    run = learn

    @property
    def act(self) -> ActWrapper:
        return self.model.act

    def action(self, state: Any) -> Array:
        """An exploring action in [-1, 1] for a raw observation."""
        return self._scaled(self.act(state))

    def deterministic_actions(self, states: Any) -> Array:
        """The greedy actions in [-1, 1] for a batch of raw observations."""
        return self._scaled(self.act(states, stochastic=False))

    def get_env_action(self, action: Any) -> Array:
        """An action in [-1, 1], or a batch of them, in env units."""
        actions, array = self.model._learner.actions, np.asarray(action)
        return actions.to_env(array.reshape(-1, actions.size)).reshape(array.shape)

    def _scaled(self, action: Array) -> Array:
        return self.model._learner.actions.from_env(action).reshape(action.shape)

    def get_parameters(self) -> dict[str, Array]:
        return self.model.get_parameters()

    def export(self, directory: PathLike, format: str = "saved_model") -> Path:
        """Write ``directory/<n>/`` for TF Serving, checked against the live policy, and return its path."""
        return self.model.export(directory, format)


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
                    layer._log.path = None  # That file is for the training episodes.
            return second
    raise UsageError("test_frequency needs a second env, and this one cannot be copied. Pass test_env.")


class Transition(NamedTuple):
    state: Any
    action: Any
    reward: float
    next_state: Any
    done: bool


class _Preprocessing:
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


class _Output(Hook):
    """Everything in ``monitor_path`` but the standard log."""

    def __init__(self, owner: SACLearner) -> None:
        self._owner, self._config, self._model = owner, owner._config, owner.model
        self._files = {
            name: Appender(owner.monitor_path / name)
            for name in ("test_results.csv", "test_rewards.txt", "train_rewards.txt")
        }
        self._actors = owner.monitor_path / "checkpoints"
        self._next_test = 0
        self._next_actor = 0  # The episode count at which to save it.
        self._summarised = 0  # The latest step whose updates have been considered for the log.

    def on_start(self, run: Runner) -> None:
        self._episode_started = time.perf_counter()

    def before_step(self, run: Runner) -> None:
        config, clock = self._config, run.learner.clock
        if self._owner._test_env and clock.steps >= self._next_test:
            self._test(self._owner._test_env, clock.steps)
            self._next_test = (clock.steps // config.test_frequency + 1) * config.test_frequency
        if config.checkpoints and clock.episodes >= self._next_actor:
            self._save_actor(clock.episodes - clock.episodes % config.checkpoint_every_episodes)

    def _test(self, env: VecEnv, step: int) -> None:
        returns, _ = evaluate_now(self._model, env, self._config.n_test_episodes, warn=False)
        mean, std = float(np.mean(returns)), float(np.std(returns))
        header = [["", *(f"rew_{i}" for i in range(len(returns))), "rew_mean", "rew_std"]] * (
            not self._next_test
        )
        self._files["test_results.csv"].append(csv_lines([*header, [step, *returns, mean, std]]))
        self._files["test_rewards.txt"].append("".join(f"{each}\n" for each in returns))
        self._model.logger.record("eval/mean_reward", mean)
        self._model.logger.dump(step)

    def _save_actor(self, episode: int) -> None:
        self._model.act.save(self._actors / f"actor_ep{episode}")
        self._next_actor = episode + self._config.checkpoint_every_episodes
        found = (re.fullmatch(r"actor_ep(\d+)", each.name) for each in self._actors.iterdir())
        saved = sorted(number for match in found if match and (number := int(match[1])) <= episode)
        for old in saved[: -(self._config.checkpoints_max_to_keep or len(saved))]:
            (self._actors / f"actor_ep{old}").unlink()

    def on_step(self, run: Runner) -> None:
        config, learner, logger = self._config, run.learner, self._model.logger
        self._summarise(run, run.steps_before)  # A step's updates run with the next step's action.
        for episode in learner.episodes.just_ended:
            if config.write_train_rewards:
                self._files["train_rewards.txt"].append(f"{episode['r']}\n")
            now = time.perf_counter()
            logger.record("diagnostics/episode_duration_seconds", now - self._episode_started)
            self._episode_started = now

    def _summarise(self, run: Runner, step: int) -> None:
        config, logger = self._config, self._model.logger
        due = config.summaries and crossed(self._summarised, step, config.summaries_every_steps or 1)
        self._summarised = step
        if due and (metrics := run.learner.updater.metrics()):
            for theirs, ours in _SCALARS.items():
                if ours in metrics:
                    logger.record(f"model/{theirs}", metrics[ours])
            logger.dump(step)

    def on_end(self, run: Runner) -> None:
        self._summarise(run, run.learner.clock.steps)
        if self._config.save_model:
            self._model.act.save(self._actors / "actor_final")

    def get_state(self) -> State:
        files = {name: file.get_state() for name, file in self._files.items()}
        counts = {
            "next_test": self._next_test,
            "next_actor": self._next_actor,
            "summarised": self._summarised,
        }
        return {"files": files, **counts}

    def set_state(self, state: State) -> None:
        self._next_test, self._next_actor = state["next_test"], state["next_actor"]
        self._summarised = state["summarised"]
        for name, file in self._files.items():
            file.set_state(state["files"][name])
