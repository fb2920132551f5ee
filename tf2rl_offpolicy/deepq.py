"""The ``deepq`` interface of OpenAI Baselines, as a thin layer on ``DQN``."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._schedules import LinearSchedule
from tf2rl_offpolicy._settings import (
    Settings,
    checked,
    flag,
    function,
    integer,
    mapping,
    number,
    optional,
    path,
    setting,
    with_default,
)
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._dqn import DeepQ, DQNConfig
from tf2rl_offpolicy.models._algorithms import DQN
from tf2rl_offpolicy.models._model import Resume
from tf2rl_offpolicy.networks import build_q_func, cnn_to_mlp, mlp
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.serving import ActWrapper
from tf2rl_offpolicy.state._archive import File
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook, crossed
from tf2rl_offpolicy.training._runner import Runner
from tf2rl_offpolicy.training._writers import table

__all__ = ["DEEPQ_CONFIG", "ActWrapper", "DeepqLearner", "build_q_func", "cnn_to_mlp", "load", "mlp"]


def _same(name: str) -> Any:
    return with_default(DQNConfig, name, DQNConfig.fields()[name].default)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Config(Settings):
    gpu_memory_fraction: float = setting(
        0.7, number(0, 1, above=True), "The share of a GPU's memory to take at most."
    )
    lr: Any = with_default(DQNConfig, "learning_rate", 5e-4)
    max_timesteps: int = setting(1_000_000, integer(1), "Env steps to train for.")
    buffer_size: int = with_default(DQNConfig, "buffer_size", 50_000)
    exploration_fraction: float = _same("exploration_fraction")
    exploration_final_eps: float = with_default(DQNConfig, "exploration_final_eps", 0.02)
    train_freq: int = setting(1, integer(1), "Env steps per update.")
    batch_size: int = _same("batch_size")
    print_freq: int | None = setting(
        100, optional(integer(1)), "Episodes between progress tables. None: never."
    )
    checkpoint_freq: int | None = setting(
        10_000, optional(integer(1)), "Steps between checkpoints and looks for a best model. None: never."
    )
    checkpoint_path: str | None = setting(
        None, optional(path), "The folder to resume from, and for the best `model`."
    )
    learning_starts: int = setting(1000, integer(), "Steps before the first update.")
    gamma: float = _same("gamma")
    target_network_update_freq: int = with_default(DQNConfig, "target_update_interval", 500)
    prioritized_replay: bool = _same("prioritized_replay")
    prioritized_replay_alpha: float = _same("prioritized_replay_alpha")
    prioritized_replay_beta0: float = _same("prioritized_replay_beta0")
    prioritized_replay_beta_iters: int | None = _same("prioritized_replay_beta_iters")
    prioritized_replay_eps: float = _same("prioritized_replay_eps")
    param_noise: bool = _same("param_noise")
    param_noise_filter_func: Any = _same("param_noise_filter_func")
    double_q: bool = with_default(DQNConfig, "double_q", True)
    n_steps: int = _same("n_steps")
    seed: int | None = _same("seed")
    tensorboard_log: str | None = _same("tensorboard_log")
    progress_bar: bool = setting(False, flag, "Show a progress bar.")
    strict_resume: bool = setting(False, flag, "Refuse an env that could not be restored exactly.")
    device: str = _same("device")
    precision: str = _same("precision")
    jit_compile: Any = _same("jit_compile")
    run_eagerly: bool = _same("run_eagerly")


DEEPQ_CONFIG: dict[str, Any] = _Config().as_dict()

_RENAMED = {"lr": "learning_rate", "target_network_update_freq": "target_update_interval"}
_EPISODES_IN_MEAN = 100


def load(path: File) -> ActWrapper:
    """``ActWrapper.load``."""
    return ActWrapper.load(path)


class DeepqLearner:
    """DQN on ``env``, an env or its id.

    ``q_func`` is ``q_func(input_shape, num_actions) -> keras.Model``, such as ``mlp([64, 64])``, or a built
    Keras model. ``config`` has the keys of ``DEEPQ_CONFIG`` that are to differ. ``callback(locals, globals)``
    is called before each action, and a truthy result stops training.
    """

    def __init__(
        self,
        env: Any,
        q_func: Any,
        config: Mapping[str, Any] | None = DEEPQ_CONFIG,
        callback: Callable[[dict[str, Any], dict[str, Any]], Any] | None = None,
    ) -> None:
        self._config = _Config.create(
            "DeepqLearner's config", checked("config", config, optional(mapping)) or {}
        )
        self.env, self.q_func = env, checked("q_func", q_func, function)
        if any(q_func is builder for builder in (mlp, cnn_to_mlp, build_q_func)):
            raise UsageError(f"q_func must be the result of {q_func.__name__}(...), as in mlp([64, 64]).")
        self.callback = checked("callback", callback, optional(function))
        _cap_gpu_memory(self._config.gpu_memory_fraction)
        settings = {_RENAMED.get(name, name): value for name, value in self._config.as_dict().items()}
        settings = {name: value for name, value in settings.items() if name in DQNConfig.fields()}
        self._model = DQN(
            "MlpPolicy", env, policy_kwargs={"q_func": q_func}, conventions="baselines", **settings
        )
        self._learner = self._model._learner
        self._learner.clock.horizon = self._config.max_timesteps
        self._record = _Record(self)
        self._watched = getattr(q_func, "has_own_layers", True)  # Whether the user may hold the weights.
        self.debug = {"q_values": self._q_values}

    def run(self) -> ActWrapper:
        """Train to ``max_timesteps``, from a checkpoint if any, and return ``act`` with the best model."""
        config = self._config
        self._record.put_back_latest()
        self._model._run(
            config.max_timesteps,
            [self._record, *([_Callback(self)] if self.callback else [])],
            Resume(config.checkpoint_path, config.checkpoint_freq, config.strict_resume),
            restart=not self.t and not self._learner.clock.updates,
            log_interval=4,
            progress_bar=config.progress_bar,
            counts_from_zero=True,
        )
        return self.act

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the settings in force."""
        return self._config.as_dict()

    @property
    def act(self) -> ActWrapper:
        self._watched = True
        return self._settled().act

    def _settled(self) -> DQN:
        """A step's update waits for the next action, to share its call, unless a callback looks earlier."""
        self._learner.settle()
        return self._model

    def save(self, save_path: File) -> None:
        """Write the acting function, for ``ActWrapper.load``."""
        self._settled().act.save(save_path)

    def export(self, directory: PathLike, format: str = "saved_model") -> Path:
        """Write ``directory/<n>/`` for TF Serving, checked against the live policy, and return its path."""
        return self._settled().export(directory, format)

    def get_parameters(self) -> dict[str, Array]:
        return self._settled().get_parameters()

    def train(
        self, obs: Any, actions: Any, rewards: Any, next_obs: Any, dones: Any, weights: Any = None
    ) -> Array:
        """One update on this batch, given as replay holds it. Returns each sample's TD error."""
        first, second = (self._settled().act._leaves(each)[0] for each in (obs, next_obs))
        own, normalizer = self._learner.actions, self._learner.normalizer
        columns = [
            np.ravel(each)
            for each in (rewards, dones, np.ones(len(first[0])) if weights is None else weights)
        ]
        chosen = own.from_env(np.asarray(actions) + own.start)
        if len({len(each) for each in (first[0], second[0], chosen, *columns)}) > 1:
            raise UsageError("Every argument of train needs one entry per transition.")
        if not all(each.dtype.kind in "biuf" and np.isfinite(each).all() for each in columns):
            raise UsageError("The rewards, dones and weights given to train must be finite numbers.")
        if normalizer:
            first, second = normalizer._normalize(first), normalizer._normalize(second)
            columns[0] = normalizer.normalize_reward(columns[0])
        discount = self._config.gamma * (1 - columns[1].astype(float))
        return self._learner.updater.run_on(Batch(first, chosen, columns[0], discount, second, columns[2]))

    def update_target(self) -> None:
        """Copy the online network to the target network."""
        self._settled()
        self._algorithm.move_target()

    def make_replay_buffer(self) -> ReplayBuffer:
        """Replace ``replay_buffer`` by an empty one, and return that."""
        self._model.replay_buffer = self._learner.new_buffer()
        return self.replay_buffer

    def _q_values(self, observations: Any) -> Array:
        act = self._settled().act
        return act._run_greedy(act._leaves(observations)[0])[1].copy()

    @property
    def _algorithm(self) -> DeepQ:
        assert isinstance(self._learner.algorithm, DeepQ)
        return self._learner.algorithm

    @property
    def replay_buffer(self) -> Any:
        return self._model.replay_buffer

    @property
    def exploration(self) -> LinearSchedule:
        return self._algorithm.schedule(self._learner.clock)

    @property
    def beta_schedule(self) -> LinearSchedule | None:
        config = self._config
        steps = (
            config.max_timesteps
            if config.prioritized_replay_beta_iters is None
            else config.prioritized_replay_beta_iters
        )
        return (
            LinearSchedule(steps, 1.0, config.prioritized_replay_beta0) if config.prioritized_replay else None
        )

    @property
    def t(self) -> int:
        """The number of steps taken, which is the index of the next one."""
        return self._learner.clock.steps

    @property
    def episode_rewards(self) -> list[float]:
        """Each episode's return. The last entry is that of the unfinished episode."""
        return self._record.returns

    @property
    def num_episodes(self) -> int:
        """The number of the unfinished episode, counting from 1."""
        return len(self.episode_rewards)

    @property
    def saved_mean_reward(self) -> float | None:
        return self._record.best["mean"] if self._record.best else None

    @property
    def saved_episode_num(self) -> int | None:
        return self._record.best["episode"] if self._record.best else None

    def calc_mean_100ep_reward(self) -> float | None:
        """The mean return of the last 100 finished episodes, rounded to 0.1. None before the first."""
        finished = self.episode_rewards[-_EPISODES_IN_MEAN - 1 : -1]
        return round(float(np.mean(finished)), 1) if finished else None

    def estimate_time_remaining(self) -> str:
        speed = self._record.steps_per_second()
        return _duration(max(self._config.max_timesteps - self.t, 0) / speed) if speed else "Unknown"


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    unit, length = next((each for each in units if seconds >= each[1]), ("seconds", 1))
    return f"{seconds / length:.2f} {unit}"


def _cap_gpu_memory(share: float) -> None:
    """A GPU's allocator is made once per process, by whichever session or op comes first."""
    if tf.config.list_physical_devices("GPU"):
        options = tf.compat.v1.GPUOptions(per_process_gpu_memory_fraction=share, allow_growth=True)
        tf.compat.v1.Session(graph=tf.Graph(), config=tf.compat.v1.ConfigProto(gpu_options=options)).close()


class _Callback(Hook):
    def __init__(self, learner: DeepqLearner) -> None:
        self._learner = learner

    def before_step(self, run: Runner) -> None:
        learner = self._learner
        assert learner.callback
        if learner._watched:
            learner._settled()
        raw = [part[0] for part in run._raw] if run.env.num_envs == 1 else run._raw
        known = {
            "self": learner,
            "t": learner.t,
            "obs": run.learner.observations.join(raw),
            "episode_rewards": learner.episode_rewards,
        }
        if learner.callback(known, globals()):
            run.stop()


class _Record(Hook):
    """Episode returns, the progress table, and the best model."""

    def __init__(self, owner: DeepqLearner) -> None:
        self._owner, self._config = owner, owner._config
        self.returns = [0.0]
        self.best: State | None = None
        self._latest: dict[str, Array] | None = None  # While the best weights stand in their place.
        self._pace: list[tuple[int, float]] = []  # Step and time, at the start and at episode ends.

    def steps_per_second(self) -> float | None:
        if len(self._pace) < 2 or self._pace[-1][0] == self._pace[0][0]:
            return None
        return (self._pace[-1][0] - self._pace[0][0]) / max(self._pace[-1][1] - self._pace[0][1], 1e-9)

    def put_back_latest(self) -> None:
        if self._latest:
            self._owner._algorithm.set_parameters(self._latest)
            self._latest = None

    def on_start(self, run: Runner) -> None:
        self._pace = [(self._owner.t, time.perf_counter())]

    def on_step(self, run: Runner) -> None:
        episodes = run.learner.episodes
        for episode in episodes.just_ended:
            self.returns[-1] = float(episode["r"])
            self.returns.append(0.0)
            self._pace = [*self._pace[-_EPISODES_IN_MEAN:], (self._owner.t, time.perf_counter())]
            if self._config.print_freq and (len(self.returns) - 1) % self._config.print_freq == 0:
                self._print(int(episode["l"]))
        self.returns[-1] = episodes.returns[0]
        if crossed(run.steps_before, run.learner.clock.steps, self._config.checkpoint_freq):
            self._keep_if_best()

    def on_end(self, run: Runner) -> None:
        owner = self._owner
        run.learner.settle()
        if self._config.checkpoint_freq and not self._keep_if_best() and self.best:
            self._latest = owner.get_parameters()
            owner._algorithm.set_parameters(self.best["parameters"])
            self._write()  # A run that was killed may have left a later one, which this one never reached.
        if self.best:
            print(
                f"Restored the best model: mean return {self.best['mean']} at episode {self.best['episode']}."
            )

    def _keep_if_best(self) -> bool:
        owner, mean = self._owner, self._owner.calc_mean_100ep_reward()
        ready = owner.num_episodes > _EPISODES_IN_MEAN and owner.t > self._config.learning_starts
        if not ready or (self.best and mean <= self.best["mean"]):
            return False
        parameters = owner._algorithm.get_parameters()  # From before this step's update.
        self.best = {"mean": mean, "episode": owner.num_episodes, "parameters": parameters}
        self._write()
        return True

    def _write(self) -> None:
        if self._config.checkpoint_path is not None:
            self._owner._model.act.save(Path(self._config.checkpoint_path, "model"))

    def _print(self, length: int) -> None:
        owner = self._owner
        rows = {
            "% time spent exploring": int(100 * owner.exploration.value(owner.t)),
            "reward - current": self.returns[-2],
            "reward - mean": owner.calc_mean_100ep_reward(),
            "reward - saved": "none" if owner.saved_mean_reward is None else owner.saved_mean_reward,
            "episode # - current": owner.num_episodes - 1,
            "episode # - saved": owner.saved_episode_num or "none",
            "steps - total": owner.t,
            "steps - episode": length,
            "time - ep duration": _duration(self._pace[-1][1] - self._pace[-2][1]),
            "time - remaining": owner.estimate_time_remaining(),
        }
        print(table(rows), flush=True)

    def get_state(self) -> State:
        return {"returns": np.array(self.returns), "best": self.best}

    def set_state(self, state: State) -> None:
        self.returns, self.best = state["returns"].tolist(), state["best"]
