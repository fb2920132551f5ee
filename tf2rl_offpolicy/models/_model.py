"""The model class of Stable-Baselines3. It checks its arguments, and delegates to its trainer."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from tf2rl_offpolicy import _registry
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    checked,
    flag,
    function,
    integer,
    optional,
    positive,
    refuse_unknown,
)
from tf2rl_offpolicy._spaces import Array, Space, require_same_spaces
from tf2rl_offpolicy.distributed import Actors
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._normalize import VecNormalize, find_normalizer
from tf2rl_offpolicy.logged._split import HOLDOUT, UPDATES
from tf2rl_offpolicy.logs._logger import Logger
from tf2rl_offpolicy.models import _fitting, _learning, _policies, _rollouts, _saving
from tf2rl_offpolicy.models._callback_hook import NoCallbacks
from tf2rl_offpolicy.models._learning import EVAL_EPISODES
from tf2rl_offpolicy.models._views import PolicyView, TargetWeight
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.serving._act_wrapper import ActWrapper
from tf2rl_offpolicy.serving._acting import checked_state
from tf2rl_offpolicy.state import _archive
from tf2rl_offpolicy.state._checkpoints import find_model, read_model
from tf2rl_offpolicy.state._files import PathLike, local
from tf2rl_offpolicy.trainer import _defaults, _model_file, _offline, _portable, _training
from tf2rl_offpolicy.trainer._from_sb3 import as_our_file
from tf2rl_offpolicy.trainer._own_loop import OwnLoop
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._cloning import clone
from tf2rl_offpolicy.training._resume import CHECKPOINT_FREQ, Resume
from tf2rl_offpolicy.training._trials import Trials

# The order of Stable-Baselines3's arguments, as far as all of its off-policy models agree on it.
COMMON_POSITIONAL = (
    *("learning_rate", "buffer_size", "learning_starts", "batch_size"),
    *("tau", "gamma", "train_freq", "gradient_steps"),
)
# Stable-Baselines3's `learn` calls these methods. Here the run does their work.
_NOT_CALLED = (
    *("train", "collect_rollouts", "_sample_action", "_store_transition", "_on_step", "_setup_learn"),
    *("_update_learning_rate", "_update_current_progress_remaining", "_update_info_buffer", "_dump_logs"),
)
_OF_TRAINER = ("observation_space", "action_space", "eval_env")  # Attributes that are read and set there.


class OffPolicyAlgorithm:
    """The base class of every model. Make one by ``SAC(policy, env, **settings)``, and likewise the others.

    ``env`` is a Gymnasium id, an env, a vector env of this package or of Gymnasium, or None with ``observation_space``
    and ``action_space``. ``preset="auto"`` starts from settings that suit the env. ``_init_setup_model=False`` leaves
    building to ``setup_model()``.

    Every setting is an attribute. Setting one takes effect at once, and those that shape the model refuse. Changes in
    place take effect too, and are saved: ``model.action_noise.sigma = 0``, or ``trainable = False`` on any layer.

    Attributes:
        num_timesteps (int): The env steps so far. ``n_updates`` and ``n_envs`` are counters too.
        env (VecEnv): The training env. ``eval_env``, ``observation_space`` and ``action_space`` go with it.
        replay_buffer (ReplayBuffer): Replay.
        logger (Logger): The log.
        q_net (keras.Model): Or ``actor``, ``critic`` and ``value``. ``critic`` holds all critics, along a leading axis.
        policy_class (type): The kind of policy. ``policy_base`` is the family in which its name was looked up.
        ep_info_buffer (deque): The last ``stats_window_size`` episodes. ``ep_success_buffer`` has their successes.
    """

    _name: ClassVar[str]  # The algorithm's, in the registry.
    _positional: ClassVar[tuple[str, ...]] = COMMON_POSITIONAL
    # A file's settings, which outrank those of a subclass's constructor.
    _loaded: dict[str, Any] | None = None
    _replay_wrapping: tuple[Any, Any] = (None, None)  # The latest `replay_wrapper`, and what it returned.

    def __init_subclass__(cls, algorithm: str | None = None) -> None:
        """Bind the class to an algorithm, and show that one's settings to ``help`` and ``inspect.signature``."""
        if algorithm is None:
            return
        cls._name = algorithm
        fields, parameter = _registry.algorithm_class(algorithm).config_class.fields(), inspect.Parameter
        own = list(inspect.signature(OffPolicyAlgorithm.__init__).parameters.values())[1:]
        kinds = dict.fromkeys(cls._positional, parameter.POSITIONAL_OR_KEYWORD)
        names = [*cls._positional, *(name for name in fields if name not in ("policy", *cls._positional))]
        settings = [
            parameter(name, kinds.get(name, parameter.KEYWORD_ONLY), default=fields[name].default)
            for name in names
        ]
        keywords = [each for each in own if each.kind is parameter.KEYWORD_ONLY]
        cls.__signature__ = inspect.Signature([*own[:2], *settings, *keywords])  # type: ignore[attr-defined]

    def __init__(
        self,
        policy: Any,
        env: Any = None,
        *args: Any,
        preset: Any = None,
        observation_space: Any = None,
        action_space: Any = None,
        policy_base: type | None = None,
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        if not hasattr(self, "_name"):
            raise TypeError(f"{type(self).__name__} is only a base class. Use a model, such as DQN or SAC.")
        if len(args) > len(self._positional) or settings.keys() & self._positional[: len(args)]:
            raise TypeError(
                f"After policy and env, {self._name} takes only {', '.join(self._positional)} by position, "
                "each once."
            )
        settings.update(zip(self._positional, args, strict=False))
        if self._loaded:
            settings.update(self._loaded)
            policy, env, policy_base, preset = settings.pop("policy"), None, None, None
            observation_space, action_space = settings.pop("observation_space"), settings.pop("action_space")
        settings.update(_policies.resolve(policy, policy_base, settings.get("policy_kwargs")))
        if "use_sde" in settings["policy_kwargs"]:  # Stable-Baselines3 takes it there too.
            inner = settings["policy_kwargs"].pop("use_sde")
            if settings.setdefault("use_sde", inner) != inner:
                raise UsageError("use_sde is given twice, with another value in policy_kwargs. Give it once.")
        self._policy_base = policy_base
        self._trainer = Trainer(
            self._name,
            settings,
            env,
            preset=preset,
            observation_space=observation_space,
            action_space=action_space,
            is_loaded=bool(self._loaded),
        )
        self._trainer.logs.additions.append(self._log_more)
        self._own_loop = OwnLoop(self._trainer)
        trainer = self._trainer
        awaits_log = trainer.config.allow_offline and (
            trainer.observation_space is None or trainer.action_space is None
        )
        if _init_setup_model and not awaits_log:
            self.setup_model()

    @property
    def trainer(self) -> Trainer:
        """What does the model's work. The other interfaces use it too."""
        return self._trainer

    def __getstate__(self) -> NoReturn:
        """A copy would share the compiled step, and so would train this model's weights."""
        raise TypeError(
            f"A model cannot be copied or pickled. Use save and {self._name}.load, with a BytesIO."
        )

    def setup_model(self) -> None:
        """Build the networks and the replay buffer, unless that is done. A subclass may build more."""
        if not self._trainer.is_set_up:
            self._setup_model()

    def _setup_model(self) -> None:
        self._trainer.set_up()

    # Learning.

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        eval_env: Any = None,
        eval_freq: int = -1,
        n_eval_episodes: int = EVAL_EPISODES,
        eval_log_path: PathLike | None = None,
        replay_wrapper: Callable[[ReplayBuffer], Any] | None = None,
        checkpoint_path: PathLike | None = None,
        checkpoint_freq: int | None = CHECKPOINT_FREQ,
        strict_resume: bool = False,
        resume_despite: str | Sequence[str] | None = None,
        actors: int | Actors | None = None,
        keep_best: bool = False,
        log: Any = None,
    ) -> Self:
        """Train for ``total_timesteps`` env steps, and return the model.

        Args:
            callback: A ``BaseCallback``, a list of them, or ``f(locals, globals)``.
            log_interval: Episodes between dumps of the log.
            reset_num_timesteps: False keeps the counters, the open episodes and the TensorBoard run. Schedules
                then span the old steps and the new.
            eval_env: With ``eval_freq``, ``n_eval_episodes`` (5) and ``eval_log_path``, adds an ``EvalCallback``. It
                is optional for a model that has ``create_eval_env=True``.
            replay_wrapper: Takes the buffer, and returns a substitute with
                ``add(obs, action, reward, next_obs, done, info)``, and optionally ``sample``.
            checkpoint_path: The whole state is saved there, and the same call again resumes. ``total_timesteps`` is
                then the run's total, unless ``reset_num_timesteps`` is False.
            checkpoint_freq: Env steps between checkpoints (10,000), besides the first and the last. None: only those.
            strict_resume: Refuse, instead of warning, where a resume would not be exact.
            resume_despite: Accept a changed ``"env"``, ``"code"`` or ``"prefill"``, or ``"lost_replay"``; or a list.
            actors: A number or an ``Actors``. Dask workers play copies of the env, and this process learns.
            keep_best: Hold trials of greedy episodes in the training env, and end with the best weights.
            log: Half of each batch comes from it. None keeps the model's last one, and False drops that.
        """
        total = checked("total_timesteps", total_timesteps, integer())
        restart = checked("reset_num_timesteps", reset_num_timesteps, flag)
        progress_bar = checked("progress_bar", progress_bar, flag)
        folder = _learning.checkpoint_folder(checkpoint_path, checkpoint_freq)
        if checked("keep_best", keep_best, flag) and actors is not None:
            raise UsageError(
                "keep_best plays in the model's own env, so it cannot go with actors. Use eval_env."
            )
        trainer = self._ready_trainer()
        self._refuse_overrides()
        trainer.take_defaults(_defaults.stored_in(folder, _defaults.OF_MODEL))
        self._ready_trainer()  # Other defaults may need other networks.
        if log is False:
            trainer.run.replay.log = None
        else:
            _offline.keep_log(trainer, log)

        callbacks = [] if callback is None else [callback]
        callbacks += _learning.evaluation(trainer, eval_env, eval_freq, n_eval_episodes, eval_log_path)
        known = {
            "log_interval": log_interval,
            "tb_log_name": self._name if tb_log_name is None else tb_log_name,
            "reset_num_timesteps": restart,
            "progress_bar": progress_bar,
        }
        callback_hook = _learning.callback_hook(self, callbacks, known)
        trials = Trials(trainer.run, lambda: self.logger) if keep_best else None
        if replay_wrapper is not None:
            self._wrap_replay(checked("replay_wrapper", replay_wrapper, function))
        has_run = _training.train(
            trainer,
            total,
            [
                hook
                for hook in (trials, _learning.units_advice(trainer), callback_hook or NoCallbacks())
                if hook
            ],
            Resume(folder, checkpoint_freq, strict_resume, resume_despite),
            restart=restart,
            counts_on=not restart,
            log_interval=log_interval,
            log_name=tb_log_name,
            progress_bar=progress_bar and not (callback_hook and callback_hook.bars),
            actors=actors,
            describe=lambda: _saving.describe(self)[0],
        )
        if trials and trials.kept:
            trials.kept.weights.restore(trainer.run)
            _training.note_end(trainer, folder)
        if trials and has_run and (trainer.config.verbose or not trials.kept):
            print(trials.verdict())
        return self

    def fit(
        self,
        log: Any,
        n_updates: int = UPDATES,
        callback: Any = None,
        log_interval: int | None = 1000,
        tb_log_name: str | None = None,
        progress_bar: bool = False,
        *,
        holdout: float = HOLDOUT,
        checkpoint_path: PathLike | None = None,
        checkpoint_freq: int | None = CHECKPOINT_FREQ,
        strict_resume: bool = False,
        resume_despite: str | Sequence[str] | None = None,
    ) -> Self:
        """Learn from ``log`` alone, which is what ``read_log`` returns or any source of ``prefill``.

        Each of ``n_updates`` (20,000) counts as a step, for callbacks, schedules, logs and checkpoints. The share
        ``holdout`` (0.2) of the log is left out, for ``estimate_value`` to judge the policy on. The other arguments are
        ``learn``'s.
        """
        folder = _learning.checkpoint_folder(checkpoint_path, checkpoint_freq)
        resume = Resume(folder, checkpoint_freq, strict_resume, resume_despite)
        _fitting.fit(self, log, n_updates, holdout, callback, resume, log_interval, tb_log_name, progress_bar)
        return self

    def _ready_trainer(self) -> Trainer:
        self._trainer.require_ready()
        if not self._trainer.is_set_up:
            self.setup_model()
        return self._trainer

    def _refuse_overrides(self) -> None:
        for name in _NOT_CALLED:
            own = getattr(type(self), name, None) is not getattr(OffPolicyAlgorithm, name, None)
            if own or name in vars(self):
                raise UsageError(
                    f"learn does not call {type(self).__name__}.{name}, so it would train without your code. Use a "
                    "callback, a replay_wrapper, or your own loop with collect_rollouts and train."
                )

    def _wrap_replay(self, wrapper: Callable[[ReplayBuffer], Any]) -> None:
        """The same wrapper again keeps the one in place. Another replaces it, so they never nest."""
        run, kind = self._trainer.run, getattr(wrapper, "__code__", wrapper)  # A lambda is new in each call.
        if self._replay_wrapping[0] != kind or self._replay_wrapping[1] is not run.replay.outermost:
            run.use_buffer(run.replay.buffer, wrapper)
            self._replay_wrapping = kind, run.replay.outermost

    def pretrain(
        self,
        dataset: Any,
        n_epochs: int = 10,
        learning_rate: float = 1e-4,
        adam_epsilon: float = 1e-8,
        val_interval: int | None = None,
    ) -> Self:
        """Fit the policy to demonstrations, copy it to the targets, and return the model.

        ``dataset`` is an ``ExpertDataset``, or any source of ``prefill``, which then needs only observations and
        actions. The losses are logged every ``val_interval`` epochs (None: a tenth of ``n_epochs``).
        """
        epochs = checked("n_epochs", n_epochs, integer(1))
        interval = checked("val_interval", val_interval, optional(integer(1))) or max(1, epochs // 10)
        rate = checked("learning_rate", learning_rate, positive)
        eps = checked("adam_epsilon", adam_epsilon, positive)
        for report in clone(self._trainer.run, dataset, epochs, rate, eps, interval):
            for name, value in report.items():
                self.logger.record(f"pretrain/{name}", value)
            self.logger.dump(int(report["epoch"]))
        return self

    def prefill(self, source: Any) -> int:
        """Add logged transitions, in env units, to replay: all of them or none. Returns their number."""
        return self._trainer.prefill(source)

    # The halves of `learn`, and the user's own loop.

    def collect_rollouts(
        self,
        env: Any,
        callback: Any = None,
        n_episodes: int = 1,
        n_steps: int = -1,
        action_noise: Any = None,
        learning_starts: int = 0,
        replay_buffer: ReplayBuffer | None = None,
        log_interval: int | None = None,
        *,
        train_freq: Any = None,
    ) -> _rollouts.RolloutReturn:
        """Play and store, with no updates: ``n_steps`` steps if that is positive, else ``n_episodes``.

        ``train_freq``, in the form that the constructor takes, replaces both. The next call carries on in
        mid-episode. ``replay_buffer`` is the model's own by default. The result is
        ``(episode_reward, episode_timesteps, n_episodes, continue_training)``.
        """
        if not self._trainer.is_own_env(env):
            self.set_env(env)
        run = self._ready_trainer().run
        length = _rollouts.length(n_episodes, n_steps, train_freq, run.source.envs)
        self._own_loop.note_unlearned(run.clock.steps)
        return _rollouts.collect(
            self, length, callback, action_noise, learning_starts, replay_buffer, log_interval
        )

    def train(self, gradient_steps: int, batch_size: int | None = None) -> dict[str, float]:
        """Run that many updates on replay now, and return their mean metrics."""
        self._own_loop.require_trainable()
        run = self._trainer.run
        with _rollouts.temporarily(run, {} if batch_size is None else {"batch_size": batch_size}):
            run.update(checked("gradient_steps", gradient_steps, integer(1)))
        return run.metrics()

    def explore(self, observation: Any) -> Any:
        """Your own loop, step 1: the exploring action for a raw observation, or the actions for a batch."""
        return self._own_loop.explore(observation)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        info: Any = None,
    ) -> None:
        """Your own loop, step 2: store a transition, or one per env. ``next_obs`` is never from a reset."""
        self._own_loop.observe(obs, action, reward, next_obs, terminated, truncated, info)

    def update(self) -> dict[str, float]:
        """Your own loop, step 3: run the updates that ``learn`` would run now, and return their metrics.

        With nothing observed since the last call, it runs ``gradient_steps`` updates and counts ``train_freq`` steps
        towards DQN's next target copy. On prefilled logs alone that needs ``allow_offline=True``.
        """
        return self._own_loop.update()

    # Acting.

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        mask: Any = None,
    ) -> tuple[Any, Array | None]:
        """The action in env units for one observation, or the actions for a batch; and the next ``state``.

        Observations are as ``get_env()`` gives them, so already normalised under ``VecNormalize``; ``act``
        takes raw ones. The state is None unless the model has ``history``. ``state=None`` begins an episode, and so
        does a true ``episode_start`` (or ``mask``, its earlier name) for its row.
        """
        starts = mask if episode_start is None else episode_start
        return self._trainer.predictor.predict(observation, state, starts, deterministic)

    def q_values(self, observation: Any, action: Any = None, *, state: Any = None) -> Array:
        """The value of ``action``, which is in env units. With several critics, it is the smallest.

        Without ``action``, it is a value for each Discrete action, or for DQN for each value of each choice. Any other
        model values its own greedy action. ``observation`` and ``state`` are as for ``predict``.
        """
        return self._trainer.predictor.q_values(observation, action, state)

    def action_probability(
        self, observation: Any, state: Any = None, mask: Any = None, actions: Any = None, logp: bool = False
    ) -> Array | None:
        """The chance that ``predict`` takes each of ``actions``, or else each value of each discrete choice.

        With a Box it is None, with a warning: a mean and a deviation do not describe a squashed policy.
        """
        if not self._trainer.run.actions.box_size:
            chances = self._trainer.predictor.probabilities(observation, actions, state, mask)
            with np.errstate(divide="ignore"):
                return np.log(chances) if logp else chances
        if self._trainer.config.history == 1:
            checked_state(state, None, 0, 0)
        if actions is not None:
            raise UsageError(f"{self._name} cannot give the probability of given actions.")
        warnings.warn(
            f"{self._name}'s policy is not a plain Gaussian, so action_probability is None.", stacklevel=2
        )
        return None

    @property
    def act(self) -> ActWrapper:
        """The policy as a function of raw observations. It follows further training."""
        return self._trainer.predictor.act()

    def export(self, directory: PathLike, format: str = "saved_model", *, force: bool = False) -> Path:
        """Write ``directory/<n>/``, checked against this model, and return the path that a runtime loads.

        That is the folder itself for ``"saved_model"``, and the file in it for ``"tflite"`` and ``"onnx"``.
        ``force`` writes an export that clients must call in another way than the folder's last one.
        After ``fit``, the manifest carries ``estimate_value``'s result, which is computed now if there is none yet.
        """
        _fitting.estimate_for_export(self)
        return self.act.export(directory, format, force=force)

    # The env.

    @property
    def env(self) -> VecEnv | None:
        return self._trainer.env

    @env.setter
    def env(self, env: Any) -> None:
        self.set_env(env)

    def get_env(self) -> VecEnv | None:
        """The training env, as a vector env."""
        return self._trainer.env

    def get_vec_normalize_env(self) -> VecNormalize | None:
        """The ``VecNormalize`` around the training env, or None."""
        return find_normalizer(self._trainer.env)

    @staticmethod
    def check_env(env: Any, observation_space: Space, action_space: Space) -> None:
        """Raise ``ValueError`` unless ``env`` has these spaces."""
        require_same_spaces(env, observation_space, action_space)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Train on ``env`` from now on. Replay is kept, and so are the statistics that the policy has learned with.

        ``force_reset=False`` keeps the open episodes, which is possible only if ``env`` is the present one.
        """
        self._trainer.require_idle("set_env")
        if not force_reset:
            if self._trainer.is_own_env(env):
                return
            warnings.warn("A model resets an env that is new to it, despite force_reset=False.", stacklevel=2)
        self._trainer.set_env(env)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed exploration, replay, the action space and the envs' next reset. None does nothing."""
        if seed is not None:
            self._trainer.reseed(seed)

    # Logs.

    @property
    def logger(self) -> Logger:
        return self._trainer.logger

    def set_logger(self, logger: Logger) -> None:
        """Log there from now on, in place of what ``verbose`` and ``tensorboard_log`` ask for."""
        self._trainer.require_idle("set_logger")
        if not isinstance(logger, Logger):
            raise UsageError(f"logger must be what configure(folder, formats) returns, but is {logger!r}.")
        self._trainer.logs.use(logger)

    def dump_logs(self) -> None:
        """Write the standard log now, with whatever else has been recorded."""
        self._trainer.dump_logs()

    def get_metrics(self) -> dict[str, float]:
        """The losses and other means of the latest updates, which the log shows under ``train/``."""
        return self._trainer.run.metrics()

    def _log_more(self, logger: Logger) -> None:
        """For a subclass: record further values just before a dump."""

    # Files.

    def excluded_save_params(self) -> list[str]:
        """What ``save`` leaves out unless it is in ``include``. A subclass may add to it."""
        return self._excluded_save_params()

    def _excluded_save_params(self) -> list[str]:
        """The same hook, under the name that it has in Stable-Baselines3."""
        return list(_saving.LEFT_OUT)

    def stateful_save_params(self) -> list[str]:
        """For a subclass: its attributes that are Keras models, or have ``get_state`` and ``set_state``."""
        return []

    def save(
        self,
        path: _archive.File,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
        *,
        cloudpickle: bool = False,
    ) -> None:
        """Write settings, weights, optimisers, counters and the normaliser to one zip file.

        A path with no extension gets ``.zip``. ``exclude`` and ``include`` name settings and attributes, and
        ``include`` wins. Your own code (schedules, layers) is stored only with ``cloudpickle=True``.
        ``include=["replay_buffer"]`` adds replay. Here and in ``load``, ``path`` may be a binary file object.
        """
        _saving.save(self, path, exclude, include, cloudpickle)

    @classmethod
    def load(
        cls,
        path: _archive.File | None = None,
        env: Any = None,
        device: str | None = None,
        custom_objects: Mapping[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        trusted: bool = False,
        load_path: _archive.File | None = None,
        **settings: Any,
    ) -> Self:
        """Load from ``path``, or else from ``path + ".zip"``. Further keywords override the saved settings.

        The file is ours, a checkpoint or its folder, or a model that Stable-Baselines3 2.x saved. ``load_path`` is
        another name for ``path``. An ``env`` without the saved normaliser gets it.
        ``custom_objects`` supplies your own code: by the name of its setting (``"learning_rate"``,
        ``"encoder"``), or a Keras layer by its class name. ``trusted=True`` instead unpickles what
        ``save(cloudpickle=True)`` stored, which can run any code, so use it only on files that you trust.
        """
        if (path is None) == (load_path is None):
            raise TypeError("load needs one path.")
        file = find_model(path if load_path is None else load_path)  # type: ignore[arg-type]
        refuse_unknown(cls._name, settings, _registry.algorithm_class(cls._name).config_class.fields())
        data = read_model(file := as_our_file(file, cls._name, env))
        if print_system_info:
            print(f"Saved by tf2rl_offpolicy {data.get('written_by')}. Loaded by {_saving.system_info()}.")
        overrides = {**settings, **({"device": device} if device else {})}
        with_eval_env = overrides.pop("create_eval_env", False)
        with _archive.blaming(file):
            contents = _saving.Contents(cls._name, data, overrides, custom_objects or {}, trusted)
            model = cls._construct(contents.settings)
            contents.restore(model)
        trainer = model.trainer
        if with_eval_env:
            trainer.create_eval_env(env)
            trainer.run.reconfigure({"create_eval_env": True})
        if env is not None or contents.env is not None:
            model.set_env(contents.env if env is None else env, force_reset)
        if replay := data["saved"]["replay"]:
            with _archive.blaming(file):
                _model_file.restore_replay(trainer, replay, overrides.get("buffer_size"))
        for name, what in trainer.missing.items():
            warnings.warn(
                f"{_archive.name_of(file)} can act, but not train: {_portable.Missing(name=name, what=what)}",
                stacklevel=2,
            )
        return model

    @classmethod
    def _construct(cls, settings: dict[str, Any]) -> Self:
        """A subclass's constructor may take fewer settings than were saved, so they go past it."""
        model = cls.__new__(cls)
        vars(model)["_loaded"], signature = settings, inspect.signature(cls.__init__)
        defers = any(
            each.kind is each.VAR_KEYWORD or name == "_init_setup_model"
            for name, each in signature.parameters.items()
        )
        try:
            call = signature.bind(
                model, settings["policy"], None, **({"_init_setup_model": False} if defers else {})
            )
        except TypeError as error:
            raise UsageError(
                f"{cls.__name__}(policy, env) must be a valid call, but is not: {error}."
            ) from None
        cls.__init__(*call.args, **call.kwargs)
        return model

    def load_parameters(self, load_path_or_dict: Any, exact_match: bool = True) -> None:
        """Set weights from ``get_parameters()``'s dict or a saved model: all that are given, or none.

        ``set_parameters`` is another name for it.
        """
        algorithm = self._trainer.run.algorithm
        if isinstance(load_path_or_dict, Mapping):
            algorithm.set_parameters(load_path_or_dict, exact_match)
            return
        file = as_our_file(find_model(load_path_or_dict))
        data = read_model(file)
        with _archive.blaming(file):
            algorithm.set_parameters(data["saved"]["learner"]["algorithm"]["parameters"], exact_match)

    set_parameters = load_parameters

    def save_replay_buffer(self, path: _archive.File) -> None:
        """Write replay, with its priorities. A path with no extension gets ``.zip``."""
        if isinstance(path, (str, os.PathLike)) and local(path).is_dir():
            raise UsageError(f"{os.fspath(path)} is a folder. Name the file to write.")
        _archive.write(_archive.with_zip_suffix(path), "replay", self._trainer.run.replay.buffer.get_state())

    def load_replay_buffer(self, path: _archive.File) -> None:
        """Replace replay by a saved one, of the saved size."""
        self._trainer.require_idle("load_replay_buffer")
        file = _archive.find(path)
        state = _archive.read(file, "replay")
        with _archive.blaming(file):
            _model_file.restore_replay(self._trainer, state)

    # Settings, networks and counters, as attributes.

    def _parts(self) -> dict[str, Any]:
        """The networks, their targets and the parts of a curiosity, by their names as attributes."""
        if not self._trainer.is_built:
            return {}
        algorithm, guide = self._trainer.run.algorithm, self._trainer.run.explorer.guide
        targets = {f"{name}_target": target for name, target in algorithm.targets.items()}
        return {**(guide.parts if guide else {}), **algorithm.networks, **algorithm.variables, **targets}

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and "_trainer" in vars(self):
            if name in _OF_TRAINER:
                return getattr(self._trainer, name)
            if name in self._trainer.config.fields() and name != "policy":
                return getattr(self._trainer.config, name)
            if name in (parts := self._parts()):
                return parts[name]
        return super().__getattribute__(name)  # Raises the usual error, or the one from inside a property.

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or "_trainer" not in vars(self):
            super().__setattr__(name, value)
        elif name in _OF_TRAINER:
            setattr(self._trainer, name, value)
        elif field := self._trainer.config.fields().get(name):
            if field.metadata["fixed"]:
                raise UsageError(
                    f"{name} cannot change once a model is made. Pass it to {self._name}(...) or to load."
                )
            self._trainer.run.reconfigure({name: value})
            self._trainer.missing.pop(name, None)
        elif name in self._parts():
            raise UsageError(f"{name} cannot be replaced. Set its weights with set_parameters.")
        else:
            super().__setattr__(name, value)

    @property
    def policy(self) -> Any:
        """The Keras model that acts, but with the ``predict`` of this model, as in Stable-Baselines3."""
        return PolicyView(self._trainer.run.algorithm.policy.network, self, self._parts())

    @property
    def preset(self) -> Any:
        """The constructor's argument. A loaded model has the settings themselves, and None here."""
        return self._trainer.preset

    @property
    def policy_class(self) -> type:
        return getattr(_policies, self._trainer.config.policy)

    @property
    def policy_base(self) -> type:
        return self._policy_base or _policies.BasePolicy

    @property
    def n_envs(self) -> int:
        return self._trainer.env.num_envs if self._trainer.env else self._trainer.run.learner.envs

    @property
    def num_timesteps(self) -> int:
        return self._trainer.run.clock.steps

    @num_timesteps.setter
    def num_timesteps(self, steps: int) -> None:
        self._trainer.run.schedule.set_steps(checked("num_timesteps", steps, integer()))

    @property
    def n_updates(self) -> int:
        return self._trainer.run.clock.updates

    @property
    def lr_schedule(self) -> Callable[[float], float]:
        """``learning_rate`` as a function of the remaining progress. Setting one sets the other."""
        rate = self._trainer.config.learning_rate
        return rate if callable(rate) else lambda progress_remaining: rate

    @lr_schedule.setter
    def lr_schedule(self, schedule: Callable[[float], float]) -> None:
        self.learning_rate = schedule

    @property
    def ep_info_buffer(self) -> Any:
        return self._trainer.run.episodes.recent

    @property
    def ep_success_buffer(self) -> Any:
        return self._trainer.run.episodes.successes

    @property
    def replay_buffer(self) -> Any:
        return self._trainer.run.replay.outermost

    @replay_buffer.setter
    def replay_buffer(self, buffer: ReplayBuffer) -> None:
        self._trainer.require_idle("Setting replay_buffer")
        if not self._trainer.run.replay.has_buffer or buffer is not self.replay_buffer:
            self._trainer.replace_buffer(buffer)

    def get_parameters(self) -> dict[str, Array]:
        """Copies of all weights, targets and non-trainable ones included, under names that never change."""
        return self._trainer.run.algorithm.get_parameters()

    def get_parameter_list(self) -> list[Any]:
        """The variables behind ``get_parameters``, in its order."""
        algorithm = self._trainer.run.algorithm
        online = algorithm.online_variables()
        return [
            online[name] if name in online else TargetWeight(algorithm, name, value)
            for name, value in self.get_parameters().items()
        ]

    # Stable-Baselines3's scripts read these too.

    _n_updates = n_updates
    _vec_normalize_env = property(get_vec_normalize_env)

    @property
    def _episode_num(self) -> int:
        return self._trainer.run.clock.episodes

    @property
    def _total_timesteps(self) -> int:
        return self._trainer.run.clock.horizon

    @property
    def _current_progress_remaining(self) -> float:
        return self._trainer.run.clock.progress_remaining
