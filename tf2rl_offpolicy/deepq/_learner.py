"""``DeepqLearner``, and its callback."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._schedules import LinearSchedule
from tf2rl_offpolicy._settings import (
    checked,
    function,
    mapping,
    optional,
)
from tf2rl_offpolicy._spaces import Array, Observations
from tf2rl_offpolicy.algorithms._dqn import DeepQ
from tf2rl_offpolicy.deepq import _folding
from tf2rl_offpolicy.deepq._config import DEEPQ_CONFIG, DeepqConfig, completed, given_in
from tf2rl_offpolicy.deepq._record import Record
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.exploration._epsilon import EpsilonGreedy
from tf2rl_offpolicy.networks import build_q_func, cnn_to_mlp, mlp
from tf2rl_offpolicy.networks._calls import names_cpu
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.serving import ActWrapper
from tf2rl_offpolicy.serving._acting import checked_leaves
from tf2rl_offpolicy.state._archive import File
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.trainer import _defaults, _training
from tf2rl_offpolicy.trainer._own_loop import raw_leaves
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._resume import Resume
from tf2rl_offpolicy.training._run import Run
from tf2rl_offpolicy.training._snapshot import Snapshot
from tf2rl_offpolicy.training._trials import Trials
from tf2rl_offpolicy.training._units import UnitsAdvice

_OWNER = "DeepqLearner's config"
_UNSCALED_MODEL = (
    "This q_func is a built model, which you may call on raw observations, so it is not scaled. Pass a function "
    "that builds it, or scale_observations=True and scale_rewards=True."
)


def load(path: File, device: str = "cpu") -> ActWrapper:
    """``ActWrapper.load``."""
    return ActWrapper.load(path, device)


class DeepqLearner:
    """DQN on ``env``, an env or its id.

    ``q_func`` is ``q_func(input_shape, num_actions) -> keras.Model``, such as ``mlp([64, 64])``, or a built
    Keras model. ``config`` has the keys of ``DEEPQ_CONFIG`` that are to differ. ``callback(locals, globals)``
    is called before each action, and a truthy result stops training.

    In a whole copy of ``DEEPQ_CONFIG``, unchanged keys count as not given. ``BASELINES_CONFIG`` has Baselines' own
    settings. ``debug["q_values"]`` is a function from observations to Q-values.
    """

    def __init__(
        self,
        env: Any,
        q_func: Any,
        config: Mapping[str, Any] | None = DEEPQ_CONFIG,
        callback: Callable[[dict[str, Any], dict[str, Any]], Any] | None = None,
    ) -> None:
        given = given_in(checked("config", config, optional(mapping)) or {})
        DeepqConfig.create(_OWNER, given)  # A mistake in it is reported before an env is made.
        self.env, self.q_func = env, checked("q_func", q_func, function)
        if any(q_func is builder for builder in (mlp, cnn_to_mlp, build_q_func)):
            raise UsageError(f"q_func must be the result of {q_func.__name__}(...), as in mlp([64, 64]).")
        self.callback = checked("callback", callback, optional(function))
        vector = as_vec_env(env, monitor=True)
        observations = Observations(vector.observation_space)
        own = DeepqConfig(**completed(given, observations.has_pictures))
        stored = _defaults.stored_in(own.checkpoint_path, _defaults.OF_INTERFACE)
        self._config = own = dataclasses.replace(own, **_defaults.changes(stored, own.resolved(), given))
        self._defaults = _defaults.to_store(own.resolved(), given)
        if given.get("checkpoint_freq") and own.checkpoint_path is None:
            warnings.warn(
                "checkpoint_freq saves nothing to the disk without a checkpoint_path, so this run could not be "
                "resumed. Add that key to the config.",
                stacklevel=2,
            )

        if not names_cpu(own.device):
            _cap_gpu_memory(own.gpu_memory_fraction)
        # A built model is the user's to call on raw observations, so the trainer leaves it unscaled. But if `run` can
        # fold the scales into its weights before the user sees them, it is passed as a function, which is scaled.
        self._can_fold = (
            own.history == 1 and observations.plain and _folding.can_fold(q_func, observations.leaves[0])
        )
        self._network = (lambda *_: q_func) if self._can_fold and not callback else q_func
        self._trainer = Trainer("DQN", own.for_model(self._network), vector)
        self._trainer.set_up()
        self._run = self._trainer.run
        self._run.schedule.set_horizon(own.max_timesteps)
        self._trials = Trials(self._run, lambda: self._trainer.logger, own.checkpoint_freq, self._write_model)
        self._record = Record(own, self._run, self._trials)
        self._latest: Snapshot | None = None  # The last weights, while `run`'s result stands in their place.
        self._user_holds_weights = getattr(q_func, "has_own_layers", True)
        self.debug = {"q_values": self._q_values}

    def run(self) -> ActWrapper:
        """Train to ``max_timesteps``, from a checkpoint if any, and return ``act`` with the best model."""
        config, run, trials = self._config, self._run, self._trials
        if self._can_fold and not _folding.can_fold(self.q_func, run.observations.leaves[0]):
            self._can_fold, self._latest = False, None  # A layer that would take the scales has been frozen.
            if run.scaling:
                run.scaling.leave_raw()
        if self._latest:
            self._latest.restore(run)
            self._latest = None
        resume = Resume(
            config.checkpoint_path,
            config.checkpoint_freq,
            config.strict_resume,
            config.resume_despite,
            defaults=self._defaults,
        )
        try:
            _training.train(
                self._trainer,
                config.max_timesteps,
                self._hooks(),
                resume,
                restart=not self.t and not run.clock.updates,
                log_interval=4,
                progress_bar=config.progress_bar,
            )
            run.update()
            _training.note_end(self._trainer, config.checkpoint_path)
            if trials.kept:
                self._latest = Snapshot.of(run)
                trials.kept.weights.restore(run)
            if config.checkpoint_freq is not None:  # The file may be a killed run's, with other weights.
                self._write_model(Snapshot.of(run))
        finally:
            if self._can_fold and run.scaling and not run.scaling.is_identity:
                self._latest = self._latest or Snapshot.of(run)
                _folding.fold(run.scaling, self._algorithm.targets["q_net"], run.observations.leaves[0])
        if config.holds_trials:
            print(trials.verdict())
        return self.act

    def _hooks(self) -> list[Hook]:
        config = self._config
        hooks: list[Hook] = [self._record]
        if config.holds_trials:
            hooks.append(self._trials)
        if isinstance(self._network, keras.Layer) and config.scale_observations == "auto":
            hooks.append(UnitsAdvice(_UNSCALED_MODEL, rewards=config.scale_rewards == "auto"))
        if self.callback:
            hooks.append(_BeforeEachStep(self._call_back))
        return hooks

    def _call_back(self) -> bool:
        """Returns whether the callback stops training."""
        run = self._run
        assert self.callback
        if self._user_holds_weights:
            run.update()
        raw = [part[0] for part in run.source.raw] if run.source.envs == 1 else run.source.raw
        known = {
            "self": self,
            "t": self.t,
            "obs": run.observations.join(raw),
            "episode_rewards": self.episode_rewards,
        }
        return bool(self.callback(known, globals()))

    def _write_model(self, weights: Snapshot) -> None:
        if self._config.checkpoint_path is not None:
            with weights.in_place(self._run):
                self._trainer.predictor.act().save(Path(self._config.checkpoint_path, "model"))

    @property
    def config(self) -> dict[str, Any]:
        """A copy of the settings in force."""
        return self._config.as_dict()

    @property
    def act(self) -> ActWrapper:
        """The policy, which follows further training."""
        self._user_holds_weights = True
        return self._current_act()

    def _current_act(self) -> ActWrapper:
        """The policy after the updates that are due, which would otherwise wait for the next action."""
        self._run.update()
        return self._trainer.predictor.act()

    def save(self, save_path: File) -> None:
        """Write the acting function, for ``ActWrapper.load``."""
        self._current_act().save(save_path)

    def export(self, directory: PathLike, format: str = "saved_model", *, force: bool = False) -> Path:
        """Write ``directory/<n>/`` for TF Serving, checked against the live policy, and return its path."""
        return self._current_act().export(directory, format, force=force)

    def get_parameters(self) -> dict[str, Array]:
        """Copies of all weights, by name."""
        self._run.update()
        return self._algorithm.get_parameters()

    def train(
        self, obs: Any, actions: Any, rewards: Any, next_obs: Any, dones: Any, weights: Any = None
    ) -> Array:
        """One update on this batch, given as replay holds it. Returns each sample's TD error."""
        run, normalizer = self._run, self._run.normalizer
        if self._config.history > 1:
            raise UsageError("train takes single observations, so it cannot go with history.")
        run.update()
        observation, next_observation = (raw_leaves(run.observations, each)[0] for each in (obs, next_obs))
        weights = np.ones(len(observation[0])) if weights is None else weights
        rewards, dones, weights = np.ravel(rewards), np.ravel(dones), np.ravel(weights)
        starts = run.actions.choice_starts  # Replay holds indices from 0.
        values = np.reshape(actions, (-1, len(starts))) + starts
        chosen = run.actions.from_env(
            run.actions.join([values[:, part.columns] for part in run.actions.parts])
        )
        if (
            len(
                {len(each) for each in (observation[0], next_observation[0], chosen, rewards, dones, weights)}
            )
            > 1
        ):
            raise UsageError("Every argument of train needs one entry per transition.")
        if not all(
            each.dtype.kind in "biuf" and np.isfinite(each).all() for each in (rewards, dones, weights)
        ):
            raise UsageError("The rewards, dones and weights given to train must be finite numbers.")
        if normalizer:
            observation, next_observation = map(normalizer.normalize_leaves, (observation, next_observation))
            rewards = normalizer.normalize_reward(rewards)
        discount = self._config.gamma * (1 - dones.astype(float))
        return run.learner.update_on(Batch(observation, chosen, rewards, discount, next_observation, weights))

    def update_target(self) -> None:
        """Copy the online network to the target network."""
        self._run.update()
        self._algorithm.move_target()

    def make_replay_buffer(self) -> ReplayBuffer:
        """Replace ``replay_buffer`` by an empty one, and return that."""
        self._trainer.replace_buffer(self._run.replay.new_buffer())
        return self.replay_buffer

    def _q_values(self, observations: Any, state: Any = None) -> Array:
        act = self._current_act()
        return act.greedy_outputs(checked_leaves(self._run.observations, observations)[0], state)[
            "q_values"
        ].copy()

    @property
    def _algorithm(self) -> DeepQ:
        assert isinstance(self._run.algorithm, DeepQ)
        return self._run.algorithm

    @property
    def replay_buffer(self) -> Any:
        """Replay."""
        return self._run.replay.outermost

    @property
    def exploration(self) -> LinearSchedule:
        """The schedule of ε."""
        assert isinstance(self._run.explorer, EpsilonGreedy)
        return self._run.explorer.schedule

    @property
    def beta_schedule(self) -> LinearSchedule | None:
        """The schedule of β, or None without priorities."""
        config, steps = self._config, self._config.prioritized_replay_beta_iters
        if not config.prioritized_replay:
            return None
        return LinearSchedule(
            config.max_timesteps if steps is None else steps, 1.0, config.prioritized_replay_beta0
        )

    @property
    def t(self) -> int:
        """The number of steps taken, which is the index of the next one."""
        return self._run.clock.steps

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
        """The greedy return of the best weights so far. None before the first trial has ended."""
        return self._trials.kept.mean if self._trials.kept else None

    @property
    def saved_episode_num(self) -> int | None:
        """The episode before which the best weights were copied."""
        return self._trials.kept.episode if self._trials.kept else None

    def calc_mean_100ep_reward(self) -> float | None:
        """The mean return of the last 100 finished episodes, rounded to 0.1. None before the first."""
        return self._record.mean()

    def estimate_time_remaining(self) -> str:
        """As in ``"2.50 minutes"``, or ``"Unknown"`` until an episode has ended."""
        return self._record.time_remaining()


def _cap_gpu_memory(share: float) -> None:
    """A GPU's allocator is made once per process, by whichever session or op comes first."""
    if tf.config.list_physical_devices("GPU"):
        options = tf.compat.v1.GPUOptions(per_process_gpu_memory_fraction=share, allow_growth=True)
        tf.compat.v1.Session(graph=tf.Graph(), config=tf.compat.v1.ConfigProto(gpu_options=options)).close()


class _BeforeEachStep(Hook):
    def __init__(self, wants_stop: Callable[[], bool]) -> None:
        self._wants_stop = wants_stop

    def before_step(self, run: Run) -> None:
        if self._wants_stop():
            run.stop()
