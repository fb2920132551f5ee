"""What every model is: settings, spaces, a learner, and perhaps an env."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn

import keras
import tensorflow as tf

from tf2rl_offpolicy import _presets
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, refuse_unknown
from tf2rl_offpolicy._spaces import Space, require_same_spaces
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.envs._base import VecEnv, layers
from tf2rl_offpolicy.envs._description import HARMLESS_WRAPPERS, Wrapper, arguments_of
from tf2rl_offpolicy.envs._make import as_vec_env, share_an_env
from tf2rl_offpolicy.envs._normalize import Normalizer, VecNormalize, find_normalizer, wrapper_normalizer
from tf2rl_offpolicy.goals import _picture
from tf2rl_offpolicy.goals._guide import CuriousGuide
from tf2rl_offpolicy.models import _defaults, _policies, _portable
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._learner import Learner
from tf2rl_offpolicy.training._probes import Probe
from tf2rl_offpolicy.training._runner import Runner

_MOST_RETURN_STEPS = 1000


class ModelCore:
    _algorithm_class: ClassVar[type[Algorithm[Any]]]
    _name: ClassVar[str]  # Of the built-in class, in files and logs.
    # Stable-Baselines3's order, as far as all of its off-policy models agree on it.
    _positional: ClassVar[tuple[str, ...]] = (
        *("learning_rate", "buffer_size", "learning_starts", "batch_size"),
        *("tau", "gamma", "train_freq", "gradient_steps"),
    )
    _learner_class: ClassVar[type[Learner]] = Learner
    _built: Learner | None = None
    _is_set_up = False
    # Saved settings and spaces, which outrank what a subclass's constructor passes on.
    _loaded: dict[str, Any] | None = None
    _unlearned_since = sys.maxsize  # The first step that the user's loop has taken since its last update.
    _env_moves = 0  # The env's own count, when this model last played in it.

    def __init_subclass__(cls) -> None:
        """Show every setting to ``help`` and ``inspect.signature``."""
        if "_algorithm_class" not in vars(cls):
            return
        cls._name = cls.__name__
        fields, parameter = cls._algorithm_class.config_class.fields(), inspect.Parameter
        own = list(inspect.signature(ModelCore.__init__).parameters.values())[1:]
        cls.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                *own[:2],
                *(
                    parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=fields[name].default)
                    for name in cls._positional
                ),
                *(
                    parameter(name, parameter.KEYWORD_ONLY, default=field.default)
                    for name, field in fields.items()
                    if name not in ("policy", *cls._positional)
                ),
                *(each for each in own if each.kind is parameter.KEYWORD_ONLY),
            ]
        )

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
        if not hasattr(self, "_algorithm_class"):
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
        for name, value in settings.items():
            if isinstance(value, keras.optimizers.schedules.LearningRateSchedule):
                raise UsageError(
                    f"{name} is a function of the remaining progress (1 to 0), but a Keras schedule counts "
                    "steps. Pass lambda progress: float(schedule((1 - progress) * total_timesteps))."
                )
        self._given, self._source, self._preset = settings, env, preset  # As the user gave them.
        if preset is not None:
            refuse_unknown(self._name, settings, self._algorithm_class.config_class.fields())
            monitor = checked("monitor_wrapper", settings.get("monitor_wrapper", True), flag)
            env = None if env is None else as_vec_env(env, monitor=monitor)
            settings = self._with_preset(preset, env, env.observation_space if env else observation_space)
        self._first_config: Any = self._algorithm_class.config_class.create(self._name, settings)
        if self._first_config.n_steps > _MOST_RETURN_STEPS and not self._loaded:
            raise UsageError(
                f"n_steps is the number of rewards in each target, usually 1 to 10, and at most "
                f"{_MOST_RETURN_STEPS:,}. The length of a run is learn's first argument, or steps for a command."
            )
        self._policy_base = policy_base
        self._runner: Runner | None = None
        self._missing: dict[str, str] = {}  # Settings that a file held only by name.
        self._env: VecEnv | None = None if env is None else self._wrap(env)
        self.eval_env: VecEnv | None = None
        self.observation_space: Any = observation_space
        self.action_space: Any = action_space
        if self._env:
            self._agree_with(self._env)
        if self._config.create_eval_env:
            self._create_eval_env(self._source)
        if _init_setup_model:
            self.setup_model()

    def _with_preset(self, preset: Any, env: VecEnv | None, space: Space | None) -> dict[str, Any]:
        if space is None:
            raise UsageError(
                "A preset depends on the observations, so it needs an env or an observation_space."
            )
        env_id, wrappers = env_and_wrappers(env) if env else (None, [])
        settings = _presets.model_settings(
            preset,
            self._given,
            algo=self._name.lower(),
            env_id=env_id or "",
            is_wrapped=bool(wrappers),
            n_envs=env.num_envs if env else 1,
            observation_space=space,
        )
        config_class = self._algorithm_class.config_class
        settings = {name: value for name, value in settings.items() if name in config_class.fields()}
        return config_class.without_idle(settings, self._given)

    def _chosen_settings(self) -> dict[str, Any]:
        """Those that the user gave to the constructor, or has changed since."""
        return {**self._given, **self._config.changes_since(self._first_config)}

    def _take_defaults(self, stored: State) -> None:
        """Go by a stored run's defaults instead of today's. If those shape the model, it is built anew."""
        changes = self._config.effective(
            _defaults.changes(stored, self._config.as_dict(), self._chosen_settings())
        )
        if not any(self._config.fields()[name].metadata["fixed"] for name in changes):
            self._first_config = dataclasses.replace(self._first_config, **changes)
            if changes:
                self._learner.reconfigure(changes)
            return
        self._first_config = dataclasses.replace(self._config, **changes)
        self._built, self._is_set_up = None, False
        for cached in ("_acts", "_predictor", "_q_values", "_probabilities"):
            vars(self).pop(cached, None)
        self.setup_model()

    def __getstate__(self) -> NoReturn:
        """A copy would share the compiled step, and so would train this model's weights."""
        raise TypeError(
            f"A model cannot be copied or pickled. Use save and {self._name}.load, with a BytesIO."
        )

    def setup_model(self) -> None:
        """Build the networks and the replay buffer, unless that is done. A subclass may build more."""
        if not self._is_set_up:
            self._setup_model()

    def _setup_model(self) -> None:
        learner = self._learner
        if not self._loaded:  # It may be loaded only to act.
            learner.experience  # noqa: B018
        self._is_set_up = True

    @property
    def _learner(self) -> Learner:
        if self._built is None:
            if self.observation_space is None or self.action_space is None:
                raise UsageError(
                    f"{self._name} needs an env, or else both observation_space and action_space."
                )
            _set_threads(getattr(self._first_config, "n_cpu_tf_sess", None))
            learner = self._learner_class(
                self._algorithm_class, self._first_config, self.observation_space, self.action_space
            )
            learner.reports.append(Probe(learner))
            if learner.config.hindsight:
                learner.reports.append(functools.partial(_picture.report, learner))
            if learner.config.goal_curiosity is not None:
                learner.guide = CuriousGuide(learner)
            self._built = learner
            if self._env:
                self._attach(self._env)
        return self._built

    @property
    def _config(self) -> Any:
        return self._built.config if self._built else self._first_config

    def _require_complete(self) -> None:
        for name, what in self._missing.items():
            raise UsageError(f"This model can act, but not train: {_portable.Missing(name=name, what=what)}")

    def _require_rate(self) -> None:
        """Before updates outside ``learn``. Those for a schedule's very last steps may have a rate of 0."""
        since, self._unlearned_since = self._unlearned_since, sys.maxsize
        self._learner.updater.require_rate(min(since, self._learner.clock.steps))

    def _described(self) -> dict[str, Any]:
        made = self._learner.algorithm.architecture.made
        return {name: _portable.describe(name, value, made) for name, value in self._config.as_dict().items()}

    def _use_buffer(self, buffer: Any) -> None:
        """An empty buffer that was made without spaces takes the model's."""
        learner = self._learner
        if not isinstance(buffer, ReplayBuffer):
            raise UsageError(f"replay_buffer must be a ReplayBuffer, but is {buffer!r}.")
        buffer.take_spaces(learner.observations.space, self.action_space)
        learner.use_buffer(buffer)

    # The env.

    def _wrap(self, env: Any) -> VecEnv:
        vector = as_vec_env(env, monitor=self._config.monitor_wrapper)
        text_keys = vector.unwrapped.text_keys
        if text_keys and not self._config.policy_kwargs.get("observation_keys"):
            raise UsageError(
                f"The observation's {text_keys[0]!r} is not supported: a network needs numbers. Leave it out, with "
                f"policy_kwargs={{'observation_keys': {list(vector.observation_space)}}} or with Gymnasium's "
                "FilterObservation."
            )
        if vector.num_envs > 1 and not self._config.support_multi_env:
            raise UsageError(f"The vector env has {vector.num_envs} envs, but support_multi_env is False.")
        return vector

    def _create_eval_env(self, env: Any) -> None:
        if not isinstance(env, str):
            raise UsageError("create_eval_env=True needs env to be an id. Or pass eval_env to learn.")
        self.eval_env = self._wrap(env)

    def _agree_with(self, env: VecEnv) -> None:
        for name in ("observation_space", "action_space"):
            if getattr(self, name) is None:
                setattr(self, name, getattr(env, name))
        require_same_spaces(env, self.observation_space, self.action_space)

    def _attach(self, env: VecEnv) -> None:
        self._runner, self._env = Runner(self._learner, env), env
        self._learner.envs = env.num_envs
        if self._config.seed is not None and not self._learner.clock.steps:
            self._seed_envs(self._config.seed)
        elif self._config.seed is not None:  # Carry on reproducibly, but not with the first episodes again.
            self._seed_envs(
                int(self._learner.streams.fresh("envs", self._learner.clock.steps).integers(2**31))
            )

    def _seed_envs(self, seed: int) -> None:
        self.action_space.seed(seed)
        for env in (self._env, self.eval_env):
            if env:
                env.seed(seed)

    @property
    def env(self) -> VecEnv | None:
        return self._env

    @env.setter
    def env(self, env: Any) -> None:
        self.set_env(env)

    def get_env(self) -> VecEnv | None:
        """The training env, as a vector env."""
        return self._env

    def get_vec_normalize_env(self) -> VecNormalize | None:
        return find_normalizer(self._env)

    _vec_normalize_env = property(get_vec_normalize_env)

    @property
    def _normalizer(self) -> Normalizer | None:
        return self._learner.normalizer

    @property
    def _wrapper_normalizer(self) -> Normalizer | None:
        self._learner.follow_wrapper_statistics()
        return self._learner.wrapper_normalizer

    @staticmethod
    def check_env(env: Any, observation_space: Space, action_space: Space) -> None:
        """Raise ``ValueError`` unless ``env`` has these spaces."""
        require_same_spaces(env, observation_space, action_space)

    def _is_own_env(self, env: Any) -> bool:
        if self._env is None:
            return False
        if isinstance(env, str):
            return bool(env == self._source)
        return any(env is each for each in (self._env, self._source, *getattr(self._env, "envs", ())))

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Train on ``env`` from now on. Replay is kept, and so are the statistics that the policy has learned with.

        ``force_reset=False`` keeps the open episodes, which is possible only if ``env`` is the present one.
        """
        self._require_idle("set_env")
        if not force_reset:
            if self._is_own_env(env):
                return
            warnings.warn("A model resets an env that is new to it, despite force_reset=False.", stacklevel=2)
        vector = self._with_statistics(self._wrap(env)) if self._built else self._wrap(env)
        self._agree_with(vector)
        if self._built:
            self._attach(vector)
        self._env, self._source = vector, env

    def _with_statistics(self, env: VecEnv) -> VecEnv:
        """``env`` with the model's statistics, unless it has gathered its own. The policy is no use without them."""
        learner, found = self._learner, find_normalizer(env)
        learner.follow_wrapper_statistics()
        if learner.wrapper_normalizer:
            if not wrapper_normalizer(env):
                raise UsageError(
                    "The model learned under Gymnasium's NormalizeObservation. Wrap this env in the same way, and it "
                    "gets the model's statistics."
                )
            moments = learner.wrapper_normalizer.obs_rms
            env.unwrapped.give_wrapper_statistics(moments.mean, moments.var, moments.count)
        if not learner.normalizer:
            return env
        description = {**learner.normalizer.describe(), "training": learner.normalizer.training}
        if found is None:
            require_same_spaces(env, learner.observations.space, self.action_space)
            return VecNormalize.around(env, description)
        if found.is_fresh():
            found.take_statistics(description)
        return env

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed exploration, replay, the action space and the envs' next reset. None does nothing."""
        if seed is not None:
            self._learner.reconfigure({"seed": checked("seed", seed, integer())})
            self._learner.streams.reseed(self._config.seed)
            self._seed_envs(self._config.seed)

    # Playing in the env.

    def _require_idle(self, what: str) -> None:
        if self._runner and self._runner.running:
            raise UsageError(
                f"{what} is not possible while the model is learning. Stop it from the callback first."
            )

    def _ready_runner(self) -> Runner:
        self._require_idle("Starting another run")
        if self._env is None:
            raise UsageError("The model has no env to learn from. Pass env to load, or call set_env.")
        self._require_complete()
        if not self._is_set_up:
            self.setup_model()
        assert self._runner
        return self._runner

    @contextlib.contextmanager
    def _playing(self) -> Iterator[None]:
        """Around a run. If someone else has moved the env since the last one, its open episodes are lost."""
        assert self._runner
        env = self._runner.env.unwrapped
        if env.call_count != self._env_moves:
            self._runner.observation = None
        try:
            yield
        finally:
            self._env_moves = env.call_count
            self._learner.follow_wrapper_statistics()

    def _note_play(self, env: VecEnv) -> None:
        """``env`` has been played in, and may be other wrappers around the training env."""
        if self._env and share_an_env(env, self._env):
            self._env.unwrapped.call_count += 1


def env_and_wrappers(env: VecEnv) -> tuple[str | None, list[Wrapper]]:
    """The env's id or class, and from the inside out the wrappers that may change what it gives or takes."""
    *outer, core = layers(env)
    own = [
        Wrapper(type(each).__name__, arguments_of(each))
        for each in outer
        if not isinstance(each, VecNormalize)
    ]
    env_id, inner = core.describe_envs()
    return env_id, [each for each in reversed([*own, *inner]) if each.name not in HARMLESS_WRAPPERS]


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
