"""What every model is: settings, spaces, a learner, and perhaps an env."""

from __future__ import annotations

import inspect
import warnings
from typing import Any, ClassVar

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy._spaces import Array, Space, require_same_spaces
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.envs._base import VecEnv
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.envs._normalize import Normalizer, VecNormalize, find_normalizer
from tf2rl_offpolicy.models import _policies, _portable
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.training._learner import Learner
from tf2rl_offpolicy.training._runner import Runner

# Stable-Baselines3's order, as far as all of its off-policy models agree on it.
_POSITIONAL = (
    "learning_rate",
    "buffer_size",
    "learning_starts",
    "batch_size",
    "tau",
    "gamma",
    "train_freq",
    "gradient_steps",
)


class ModelCore:
    _algorithm_class: ClassVar[type[Algorithm[Any]]]
    _name: ClassVar[str]  # Of the built-in class, in files and logs.
    _built: Learner | None = None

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
                    for name in _POSITIONAL
                ),
                *(
                    parameter(name, parameter.KEYWORD_ONLY, default=field.default)
                    for name, field in fields.items()
                    if name not in ("policy", *_POSITIONAL)
                ),
                *(each for each in own if each.kind is parameter.KEYWORD_ONLY),
            ]
        )

    def __init__(
        self,
        policy: Any,
        env: Any = None,
        *args: Any,
        observation_space: Any = None,
        action_space: Any = None,
        policy_base: type | None = None,
        _init_setup_model: bool = True,
        **settings: Any,
    ) -> None:
        if len(args) > len(_POSITIONAL) or settings.keys() & _POSITIONAL[: len(args)]:
            raise TypeError(
                f"After policy and env, {self._name} takes only {', '.join(_POSITIONAL)} by position, each once."
            )
        settings.update(zip(_POSITIONAL, args, strict=False))
        settings.update(_policies.resolve(policy, policy_base, settings.get("policy_kwargs")))
        self._first_config: Any = self._algorithm_class.config_class.create(self._name, settings)
        self._runner: Runner | None = None
        self._missing: dict[str, str] = {}  # Settings that a file held only by name.
        self._env: VecEnv | None = None if env is None else self._wrap(env)
        self._source = env  # As the user gave it.
        self.eval_env: VecEnv | None = None
        if self._env is None and (observation_space is None or action_space is None):
            raise UsageError(f"{self._name} needs an env, or else both observation_space and action_space.")
        self.observation_space: Any = (
            self._env.observation_space if observation_space is None and self._env else observation_space
        )
        self.action_space: Any = (
            self._env.action_space if action_space is None and self._env else action_space
        )
        if self._env:
            require_same_spaces(self._env, self.observation_space, self.action_space)
        if self._config.create_eval_env:
            if not isinstance(env, str):
                raise UsageError("create_eval_env=True needs env to be an id. Or pass eval_env to learn.")
            self.eval_env = self._wrap(env)
        if _init_setup_model:
            self.setup_model()

    def setup_model(self) -> None:
        """Build the networks and the replay buffer, unless that is done."""
        self._learner.experience  # noqa: B018

    _setup_model = setup_model

    @property
    def _learner(self) -> Learner:
        if self._built is None:
            _set_threads(getattr(self._first_config, "n_cpu_tf_sess", None))
            self._built = Learner(
                self._algorithm_class, self._first_config, self.observation_space, self.action_space
            )
            if self._env:
                self._attach(self._env)
        return self._built

    @property
    def _config(self) -> Any:
        return self._built.config if self._built else self._first_config

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and "_first_config" in vars(self):
            if name in self._config.fields():
                return getattr(self._config, name)
            algorithm = self._learner.algorithm
            found = {
                **algorithm.networks,
                **algorithm.variables,
                **{f"{n}_target": t for n, t in algorithm.targets.items()},
            }
            if name in found:
                return found[name]
        return super().__getattribute__(name)  # Raises the usual error, or the one from inside a property.

    def __setattr__(self, name: str, value: Any) -> None:
        field = (
            None
            if name.startswith("_") or "_first_config" not in vars(self)
            else self._config.fields().get(name)
        )
        if field is None:
            super().__setattr__(name, value)
        elif field.metadata["fixed"]:
            raise UsageError(
                f"{name} cannot change once a model is made. Pass it to {self._name}(...) or to load(...)."
            )
        else:
            self._learner.reconfigure({name: value})
            self._missing.pop(name, None)

    def _require_complete(self) -> None:
        for name, what in self._missing.items():
            raise UsageError(f"This model can act, but not train: {_portable.Missing(name=name, what=what)}")

    def _described(self) -> dict[str, Any]:
        made = self._learner.algorithm.architecture.made
        return {name: _portable.describe(name, value, made) for name, value in self._config.as_dict().items()}

    # The env.

    def _wrap(self, env: Any) -> VecEnv:
        vector = as_vec_env(env, monitor=self._config.monitor_wrapper)
        if vector.num_envs > 1 and not self._config.support_multi_env:
            raise UsageError(f"The vector env has {vector.num_envs} envs, but support_multi_env is False.")
        return vector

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

    @property
    def n_envs(self) -> int:
        return self._env.num_envs if self._env else self._learner.envs

    def get_env(self) -> VecEnv | None:
        """The training env, as a vector env."""
        return self._env

    def get_vec_normalize_env(self) -> VecNormalize | None:
        return find_normalizer(self._env)

    @property
    def _normalizer(self) -> Normalizer | None:
        return self._learner.normalizer

    @staticmethod
    def check_env(env: Any, observation_space: Space, action_space: Space) -> None:
        """Raise ``ValueError`` unless ``env`` has these spaces."""
        require_same_spaces(env, observation_space, action_space)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Train on ``env`` from now on, with its normaliser or with none. Replay is kept.

        ``force_reset=False`` keeps the open episodes, which is possible only if ``env`` is ``get_env()``.
        """
        self._require_idle("set_env")
        if not force_reset:
            if env is not self._env:
                raise UsageError("A new env has to be reset. Leave force_reset at True.")
            return
        vector = self._wrap(env)
        require_same_spaces(vector, self.observation_space, self.action_space)
        if self._normalizer and self._normalizer.norm_obs and not find_normalizer(vector):
            warnings.warn(
                "The model learned from normalised observations, but this env has no VecNormalize.",
                stacklevel=2,
            )
        self._attach(vector)
        self._source = env

    def _require_idle(self, what: str) -> None:
        if self._runner and self._runner.running:
            raise UsageError(
                f"{what} cannot be called while the model is learning. Stop it from the callback first."
            )

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed exploration, replay, the action space and the envs' next reset. None does nothing."""
        if seed is not None:
            self._learner.reconfigure({"seed": checked("seed", seed, integer())})
            self._learner.streams.reseed(self._config.seed)
            self._seed_envs(self._config.seed)

    # What scripts read.

    @property
    def policy(self) -> Any:
        """The Keras model that acts."""
        return self._learner.algorithm.policy.network

    @property
    def policy_class(self) -> type:
        return getattr(_policies, self._config.policy)

    @property
    def num_timesteps(self) -> int:
        return self._learner.clock.steps

    @num_timesteps.setter
    def num_timesteps(self, steps: int) -> None:
        self._learner.clock.steps = checked("num_timesteps", steps, integer())

    @property
    def n_updates(self) -> int:
        return self._learner.clock.updates

    _n_updates = n_updates

    @property
    def _episode_num(self) -> int:
        return self._learner.clock.episodes

    @property
    def _total_timesteps(self) -> int:
        return self._learner.clock.horizon

    @property
    def _current_progress_remaining(self) -> float:
        return self._learner.clock.progress_remaining

    def lr_schedule(self, progress_remaining: float) -> float:
        rate = self._config.learning_rate
        return float(rate(progress_remaining) if callable(rate) else rate)

    @property
    def ep_info_buffer(self) -> Any:
        return self._learner.episodes.recent

    @property
    def ep_success_buffer(self) -> Any:
        return self._learner.episodes.successes

    @property
    def replay_buffer(self) -> Any:
        return self._learner.experience.front

    @replay_buffer.setter
    def replay_buffer(self, buffer: ReplayBuffer) -> None:
        self._require_idle("Setting replay_buffer")
        if not isinstance(buffer, ReplayBuffer):
            raise UsageError(f"replay_buffer must be a ReplayBuffer, but is {buffer!r}.")
        self._learner.use_buffer(buffer)

    def get_parameters(self) -> dict[str, Array]:
        """Copies of all weights, targets and non-trainable ones included, under names that never change."""
        return self._learner.algorithm.get_parameters()

    def get_parameter_list(self) -> list[Any]:
        """The variables behind ``get_parameters``. A target network's small weights share one."""
        return self._learner.algorithm.parameter_variables()

    def prefill(self, source: Any) -> int:
        """Add logged transitions, in env units, to replay: all of them or none. Returns their number."""
        return self._learner.experience.buffer.prefill(source)


def _set_threads(count: int | None) -> None:
    if count is not None:
        try:
            tf.config.threading.set_intra_op_parallelism_threads(count)
            tf.config.threading.set_inter_op_parallelism_threads(count)
        except RuntimeError:
            warnings.warn(
                f"n_cpu_tf_sess={count} comes too late: TensorFlow has started its threads. Make this model first.",
                stacklevel=2,
            )
