"""The trainer: a run, with the settings that it was made from, its env and its logs."""

from __future__ import annotations

import dataclasses
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy import _presets, _registry
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._schedules import ConstantSchedule, LinearSchedule
from tf2rl_offpolicy._settings import checked, flag, integer, refuse_unknown
from tf2rl_offpolicy._spaces import Space, require_same_spaces
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.algorithms._config import Config
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.goals import _picture
from tf2rl_offpolicy.goals._guide import CuriousGuide
from tf2rl_offpolicy.logs._logger import Logger
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.trainer import _defaults, _envs, _portable
from tf2rl_offpolicy.trainer._logs import Logs
from tf2rl_offpolicy.trainer._predictor import Predictor
from tf2rl_offpolicy.trainer._start import Start
from tf2rl_offpolicy.training import _prefill
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._local_envs import LocalEnvs
from tf2rl_offpolicy.training._probes import Probe
from tf2rl_offpolicy.training._reports import Reporter, training_values
from tf2rl_offpolicy.training._run import Run
from tf2rl_offpolicy.training._stages import Bookmark

_MOST_RETURN_STEPS = 1000


class Trainer:
    """Every interface stands on one. ``train`` in _training.py steps its run, and _model_file.py stores it.

    ``name`` is the algorithm's in the registry, and ``given`` are the settings that the user has chosen. The run is
    built on first use. A trainer that ``is_loaded`` has its settings from a file.
    """

    def __init__(
        self,
        name: str,
        given: Mapping[str, Any],
        env: Any = None,
        *,
        preset: Any = None,
        observation_space: Any = None,
        action_space: Any = None,
        is_loaded: bool = False,
    ) -> None:
        self.name, self.given, self.preset, self.is_loaded = name, given, preset, is_loaded
        self.algorithm_class: type[Algorithm] = _registry.algorithm_class(name)
        self.given_env = env  # An env, a vector env or an id.
        self.observation_space, self.action_space = observation_space, action_space
        self.missing: dict[str, str] = {}  # The settings that a file held only by name, and those names.
        self.saved_about: dict[str, Any] = {}  # What that file said of its env.
        self.logs = Logs()
        self.bookmarks: dict[Path, Bookmark] = {}  # By checkpoint folder.
        self.alarms: Sequence[Hook] = ()  # They follow a run over all the calls that continue it.
        self.is_set_up = False
        self._run: Run | None = None

        _refuse_schedules_by_step(given)
        settings = given
        if preset is not None:
            refuse_unknown(name, given, self.algorithm_class.config_class.fields())
            monitor = checked("monitor_wrapper", given.get("monitor_wrapper", True), flag)
            env = None if env is None else as_vec_env(env, monitor=monitor)
            settings = self._with_preset(env)
        # A loaded model has its own weights by now, and the file that it started from may be gone.
        self._start = None if is_loaded or given.get("start_from") is None else Start(given["start_from"])
        if self._start:
            if env is None and observation_space is None and action_space is None:
                # A later log seldom has the very range of actions that the saved policy has.
                self.observation_space, self.action_space = self._start.spaces()
            chosen = [key for key, value in given.items() if key != "policy_kwargs" or value]
            settings = {
                **settings,
                **self._start.defaults(self.algorithm_class.config_class, settings, chosen),
            }
        self._first_config = self.algorithm_class.config_class.create(name, settings)
        if self.config.n_steps > _MOST_RETURN_STEPS and not is_loaded:
            raise UsageError(
                f"n_steps is the number of rewards in each target, usually 1 to 10, and at most "
                f"{_MOST_RETURN_STEPS:,}. The length of a run is learn's first argument, or steps for a command."
            )
        self.env: VecEnv | None = None if env is None else _envs.as_training_env(env, self.config)
        self.eval_env: VecEnv | None = None
        if self.env:
            self._take_spaces(self.env)
        if self.config.create_eval_env:
            self.create_eval_env(self.given_env)

    # Settings.

    def _with_preset(self, env: VecEnv | None) -> dict[str, Any]:
        if _registry.ALGORITHMS[self.name].is_offline and self.preset == "auto":
            return dict(self.given)  # Its defaults are for any data already.
        space: Space | None = env.observation_space if env else self.observation_space
        if space is None:
            raise UsageError(
                "A preset depends on the observations, so it needs an env or an observation_space."
            )
        env_id, wrappers = _envs.id_and_wrappers(env) if env else (None, [])
        settings = _presets.model_settings(
            self.preset,
            self.given,
            algo=self.name.lower(),
            env_id=env_id or "",
            is_wrapped=bool(wrappers),
            n_envs=env.num_envs if env else 1,
            observation_space=space,
        )
        config_class = self.algorithm_class.config_class
        settings = {name: value for name, value in settings.items() if name in config_class.fields()}
        return config_class.without_idle(settings, self.given)

    @property
    def config(self) -> Config:
        return self._run.config if self._run else self._first_config

    def chosen_settings(self) -> dict[str, Any]:
        """Those that the user has given, or has changed since."""
        return {**self.given, **self.config.changes_since(self._first_config)}

    def described_settings(self) -> dict[str, Any]:
        """All settings, in a short form that is the same in every process."""
        made = self.run.algorithm.architecture.own_models
        return {name: _portable.describe(name, value, made) for name, value in self.config.as_dict().items()}

    def take_defaults(self, stored: State) -> None:
        """Go by a stored run's defaults instead of today's. If those shape the model, the run is built anew."""
        changes = self.config.effective(
            _defaults.changes(stored, self.config.as_dict(), self.chosen_settings())
        )
        if changes.keys() & self.config.names_of("fixed"):
            self._first_config = dataclasses.replace(self.config, **changes)
            self._run, self.is_set_up = None, False
        elif changes:
            self._first_config = dataclasses.replace(self._first_config, **changes)
            self.run.reconfigure(changes)

    def require_complete(self) -> None:
        if self.missing:
            name, what = next(iter(self.missing.items()))
            raise UsageError(f"This model can act, but not train: {_portable.Missing(name=name, what=what)}")

    # The run.

    @property
    def is_built(self) -> bool:
        return self._run is not None

    @property
    def run(self) -> Run:
        return self._run or self._build()

    @property
    def predictor(self) -> Predictor:
        self.run  # noqa: B018  # The predictor is made with it.
        return self._predictor

    def _build(self) -> Run:
        if self.observation_space is None or self.action_space is None:
            raise UsageError(f"{self.name} needs an env, or else both observation_space and action_space.")
        _set_threads(getattr(self.config, "n_cpu_tf_sess", None))
        run = Run(self.algorithm_class, self.config, self.observation_space, self.action_space)
        run.reports.append(Probe(run))
        if run.config.hindsight:
            run.reports.append(lambda logger, since: _picture.report(run, logger, since))
        if run.config.goal_curiosity is not None:
            run.explorer.guide = CuriousGuide(run)
        self._run, self._predictor = run, Predictor(run, self.about, self.logs.folder)
        if self.env:
            self._attach(self.env)
        if self._start:
            self._start.apply(run, self._predictor.act())
            self.saved_about = self._start.about()
        return run

    def set_up(self) -> None:
        """Build the networks and the replay buffer now, so that a mistake in the settings shows at once."""
        replay = self.run.replay
        if not (replay.has_buffer or self.is_loaded):  # A model may be loaded only to act.
            replay.use(replay.new_buffer())
        self.is_set_up = True

    def require_idle(self, what: str) -> None:
        if self._run and self._run.is_running:
            raise UsageError(
                f"{what} is not possible while the model is learning. Stop it from the callback first."
            )

    def require_ready(self, needs_env: bool = True) -> None:
        """Refuse to start playing, unless that is possible."""
        self.require_idle("Starting another run")
        if self.env is None and needs_env:
            raise UsageError("The model has no env to learn from. Pass env to load, or call set_env.")
        self.require_complete()

    def reseed(self, seed: int) -> None:
        seed = checked("seed", seed, integer())
        self.run.reconfigure({"seed": seed})
        self.run.streams.reseed(seed)
        self._seed_envs(seed)

    # Replay.

    def use_buffer(self, buffer: Any) -> None:
        """An empty buffer that was made without spaces takes the model's."""
        if not isinstance(buffer, ReplayBuffer):
            raise UsageError(f"replay_buffer must be a ReplayBuffer, but is {buffer!r}.")
        buffer.take_spaces(self.run.observations.space, self.action_space)
        self.run.use_buffer(buffer)

    def replace_buffer(self, buffer: Any) -> None:
        """``use_buffer`` for good: its size becomes the setting."""
        self.require_idle("Replacing the replay buffer")
        self.use_buffer(buffer)
        self.run.reconfigure({"buffer_size": buffer.buffer_size})

    def prefill(self, source: Any) -> int:
        """A buffer whose size the user has not chosen grows to hold the log."""
        may_grow = "buffer_size" not in self.chosen_settings() and not self.is_loaded
        count = _prefill.prefill(self.run, source, may_grow)
        if may_grow:
            self._first_config = dataclasses.replace(self._first_config, buffer_size=self.config.buffer_size)
        return count

    # The env.

    def create_eval_env(self, env: Any) -> None:
        if not isinstance(env, str):
            raise UsageError("create_eval_env=True needs env to be an id. Or pass eval_env to learn.")
        self.eval_env = _envs.as_training_env(env, self.config)

    def is_own_env(self, env: Any) -> bool:
        if self.env is None:
            return False
        if isinstance(env, str):
            return bool(env == self.given_env)
        return any(env is each for each in (self.env, self.given_env, *getattr(self.env, "envs", ())))

    def set_env(self, env: Any) -> None:
        self.require_idle("set_env")
        vector = _envs.as_training_env(env, self.config)
        if self._run:
            vector = _envs.with_statistics(vector, self._run)
        self._take_spaces(vector)
        if self._run:
            self._attach(vector)
        self.env, self.given_env = vector, env

    def _take_spaces(self, env: VecEnv) -> None:
        if self.observation_space is None:
            self.observation_space = env.observation_space
        if self.action_space is None:
            self.action_space = env.action_space
        require_same_spaces(env, self.observation_space, self.action_space)

    def _attach(self, env: VecEnv) -> None:
        run, seed = self.run, self.config.seed
        source = LocalEnvs(env, run.actions, run.clock)
        run.expect(source.observations, source.normalizer, env)
        self.env, run.source, run.learner.envs = env, source, env.num_envs
        if seed is not None:
            # A run that is under way goes on reproducibly, but not with its first episodes again.
            self._seed_envs(run.streams.fresh_seed("envs", run.clock.steps) if run.clock.steps else seed)

    def _seed_envs(self, seed: int) -> None:
        self.action_space.seed(seed)
        for env in (self.env, self.eval_env):
            if env:
                env.seed(seed)

    def about(self) -> dict[str, Any]:
        """For an export's manifest. The caller of the export has to apply ``wrappers_outside`` as training did."""
        run = self.run
        has_wrapper_statistics = bool(run.wrapper_normalizer)
        normalizes = (run.normalizer and run.normalizer.norm_obs) or (run.scaling and run.scaling.maps())
        return {
            "env": None,
            "wrappers_outside": [],
            "wrappers": [],
            "offline": False,
            **self.saved_about,
            **(_envs.about(self.env, has_wrapper_statistics) if self.env else {}),
            "estimate": self._current_estimate(),
            "algorithm": self.name,
            "steps": run.clock.steps,
            "gamma": self.config.gamma,
            "history": self.config.history,
            "precision": self.config.precision,
            "normalizes_observations": bool(has_wrapper_statistics or normalizes),
            "has_wrapper_statistics": has_wrapper_statistics,
        }

    def note_estimate(self, estimate: Mapping[str, Any]) -> None:
        """Files and exports carry the estimate for as long as the policy stays as it is."""
        self.saved_about = {**self.saved_about, "estimate": {**estimate, "weights": self._policy_checksum()}}

    def _current_estimate(self) -> dict[str, Any] | None:
        estimate = self.saved_about.get("estimate")
        return estimate if estimate and estimate["weights"] == self._policy_checksum() else None

    def _policy_checksum(self) -> str:
        arrays = [np.asarray(each) for each in self.run.algorithm.policy.variables]
        arrays += self.run.scaling.get_parameters().values() if self.run.scaling else []
        return f"{zlib.crc32(b''.join(each.tobytes() for each in arrays)):08x}"

    # Logs.

    @property
    def logger(self) -> Logger:
        logger = self.logs.logger(self.config)
        logger.latest = self._latest_values
        return logger

    def _latest_values(self) -> dict[str, float]:
        run = self._run
        return {**run.explorer.gauges(), **training_values(run)} if run and run.clock.updates else {}

    def new_reporter(self, interval: int | None) -> Reporter:
        """The standard log, dumped every ``interval`` episodes."""
        shown = {"algorithm": self.name, "env": self.about()["env"], **self.described_settings()}
        return Reporter(
            self.run, self.logger, interval, shown | self.logs.other_settings, self.logs.additions
        )

    def dump_logs(self) -> None:
        (self.logs.reporter or self.new_reporter(None)).dump()


def _refuse_schedules_by_step(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if isinstance(value, (LinearSchedule, ConstantSchedule)):
            raise UsageError(
                f"{name} is Baselines' {type(value).__name__}, which counts steps. Import Stable-Baselines3's from "
                "tf2rl_offpolicy.sb3, or use LinearDecay."
            )
        if isinstance(value, keras.optimizers.schedules.LearningRateSchedule):
            raise UsageError(
                f"{name} is a function of the remaining progress (1 to 0), but a Keras schedule counts "
                "steps. Pass lambda progress: float(schedule((1 - progress) * total_timesteps))."
            )


def _set_threads(count: int | None) -> None:
    if count is not None:
        try:
            tf.config.threading.set_intra_op_parallelism_threads(count)
            tf.config.threading.set_inter_op_parallelism_threads(count)
        except RuntimeError:
            warnings.warn(
                f"n_cpu_tf_sess={count} comes too late: TensorFlow has started its threads. Make this model "
                "before anything else uses TensorFlow.",
                stacklevel=2,
            )
