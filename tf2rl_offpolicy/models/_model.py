"""``learn`` and ``pretrain``, on top of all else that a model can do."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from tf2rl_offpolicy._errors import InexactResumeWarning, UsageError
from tf2rl_offpolicy._settings import checked, flag, function, integer, optional, path, positive, text
from tf2rl_offpolicy.distributed import Actors
from tf2rl_offpolicy.distributed._runner import RemoteRunner
from tf2rl_offpolicy.envs._base import layers
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.models import _defaults, _portable
from tf2rl_offpolicy.models._callbacks import CallbackHook, as_callback
from tf2rl_offpolicy.models._evaluation_callbacks import EvalCallback
from tf2rl_offpolicy.models._own_loop import OwnLoopModel
from tf2rl_offpolicy.models._rollouts import RolloutModel
from tf2rl_offpolicy.models._saving import SavableModel
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._alarms import Collapse, Divergence
from tf2rl_offpolicy.training._cloning import clone
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._progress import ProgressBar
from tf2rl_offpolicy.training._resume import Checkpointer
from tf2rl_offpolicy.training._runner import Runner
from tf2rl_offpolicy.training._trials import Trials
from tf2rl_offpolicy.training._units import UnitsAdvice

# These change what is shown, not what is learned, so a run may resume with others.
_COSMETIC = (
    "verbose",
    "tensorboard_log",
    "full_tensorboard_log",
    "create_eval_env",
    "optimize_memory_usage",
    "device",
)
# Stable-Baselines3's `learn` calls these methods. Here the runner and the compiled step do their work.
_NOT_CALLED = ("train", "collect_rollouts", "_sample_action", "_store_transition", "_on_step", "_setup_learn")
_EVAL_EPISODES = 5
_CHECKPOINT_FREQ = 10_000
_USE_A_PRESET = (
    'Pass preset="auto", which scales them, or just scale_observations=True and scale_rewards=True.'
)


class Resume(NamedTuple):
    path: PathLike | None = None
    every: int | None = _CHECKPOINT_FREQ
    strict: bool = False
    identity: Mapping[str, Any] = {}  # What an interface adds to the model's settings.
    defaults: Mapping[str, Any] = {}  # The interface's own settings that the user left out.


class OffPolicyAlgorithm(SavableModel, OwnLoopModel, RolloutModel):
    """The base class of ``DQN``, ``SAC``, ``TQC``, ``CrossQ``, ``TD3`` and ``DDPG``. Its settings are attributes."""

    _wrapping: tuple[Any, Any] = (None, None)  # The latest `replay_wrapper`, and what came of it.
    _alarms: Sequence[Hook] = ()  # They follow a run over all the calls that continue it.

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
        n_eval_episodes: int = _EVAL_EPISODES,
        eval_log_path: PathLike | None = None,
        replay_wrapper: Callable[[ReplayBuffer], Any] | None = None,
        checkpoint_path: PathLike | None = None,
        checkpoint_freq: int | None = _CHECKPOINT_FREQ,
        strict_resume: bool = False,
        actors: int | Actors | None = None,
        keep_best: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` env steps, and return the model.

        The log is dumped every ``log_interval`` episodes. With ``checkpoint_path``, the whole state is saved
        there every ``checkpoint_freq`` steps, and the same call again resumes; ``total_timesteps`` is then
        the run's total. ``strict_resume`` refuses an env that could not be restored exactly.
        With ``actors``, a number or an ``Actors``, Dask workers play copies of the env, and this process learns.
        ``keep_best`` holds trials of greedy episodes in the training env, and ends with the best weights.
        """
        total = checked("total_timesteps", total_timesteps, integer())
        restart = checked("reset_num_timesteps", reset_num_timesteps, flag)
        progress_bar = checked("progress_bar", progress_bar, flag)
        if checked("keep_best", keep_best, flag) and actors is not None:
            raise UsageError(
                "keep_best plays in the model's own env, so it cannot go with actors. Use eval_env."
            )
        self._ready_runner()
        folder = checked("checkpoint_path", checkpoint_path, optional(path))
        self._take_defaults(_defaults.stored_in(folder, _defaults.OF_MODEL))
        for name in _NOT_CALLED:
            if getattr(type(self), name, None) is not getattr(OffPolicyAlgorithm, name, None):
                warnings.warn(
                    f"learn does not call {type(self).__name__}.{name}. Use a callback, a replay_wrapper, or "
                    "your own loop with explore, observe and update.",
                    stacklevel=2,
                )
        if checkpoint_path is None and checkpoint_freq not in (None, _CHECKPOINT_FREQ):
            warnings.warn("checkpoint_freq has no effect without a checkpoint_path.", stacklevel=2)
        callbacks = [] if callback is None else [callback]
        callbacks += self._evaluation(eval_env, eval_freq, n_eval_episodes, eval_log_path)
        hooks: list[Hook] = []
        if callbacks:
            known = {
                "log_interval": log_interval,
                "tb_log_name": self._name if tb_log_name is None else tb_log_name,
                "reset_num_timesteps": restart,
                "progress_bar": progress_bar,
            }
            hook = CallbackHook(self, as_callback(callbacks if len(callbacks) > 1 else callbacks[0]), known)
            hooks, progress_bar = [hook], progress_bar and not hook.bars
        trials = Trials(self._learner, lambda: self.logger) if keep_best else None
        hooks = [*([trials] if trials else []), *self._units_advice(), *hooks]
        if replay_wrapper is not None:
            self._wrap_replay(checked("replay_wrapper", replay_wrapper, function))
        self._run(
            total,
            hooks,
            Resume(checkpoint_path, checkpoint_freq, strict_resume),
            restart=restart,
            log_interval=log_interval,
            log_name=tb_log_name,
            progress_bar=progress_bar,
            actors=actors,
        )
        if trials and trials.kept:
            trials.kept.weights.restore(self._learner)
        if trials and (self._config.verbose or not trials.kept):
            print(trials.verdict())
        return self

    def _units_advice(self) -> list[Hook]:
        """For what is unscaled because the user has not thought about it."""
        config, own = self._config, self._learner.algorithm.architecture.made
        observations = not (config.scale_observations or "scale_observations" in self._given or own)
        rewards = not (
            config.scale_rewards or "scale_rewards" in self._given or config.settings_in_reward_units
        )
        return [UnitsAdvice(_USE_A_PRESET, observations=observations, rewards=rewards)]

    def _evaluation(self, env: Any, every: int, episodes: int, folder: PathLike | None) -> list[EvalCallback]:
        wanted = checked("eval_freq", every, integer(-1)) > 0
        if not wanted and env is None and folder is None and episodes == _EVAL_EPISODES:
            return []
        env = self.eval_env if env is None else as_vec_env(env, monitor=True)
        if env is not None and env.num_envs != 1:
            raise UsageError(f"eval_env must be one env, not {env.num_envs}. EvalCallback takes several.")
        if env is None or not wanted:
            raise UsageError(
                "Evaluation needs both eval_freq above 0 and an eval_env (or create_eval_env=True)."
            )
        options: dict[str, Any] = {"log_path": folder, "best_model_save_path": folder}
        return [EvalCallback(env, None, None, episodes, every, verbose=self._config.verbose, **options)]

    def _wrap_replay(self, wrapper: Any) -> None:
        """The same wrapper again keeps the one in place. Another replaces it, so they never nest."""
        learner, kind = self._learner, getattr(wrapper, "__code__", wrapper)  # A lambda is new in each call.
        if self._wrapping != (kind, learner.experience):
            learner.use_buffer(learner.experience.buffer, wrapper)
            self._wrapping = kind, learner.experience

    def _run(
        self,
        total: int,
        hooks: Sequence[Hook],
        resume: Resume,
        *,
        restart: bool,
        log_interval: int | None,
        log_name: str | None = None,
        progress_bar: bool = False,
        counts_from_zero: bool = False,
        actors: int | Actors | None = None,
    ) -> None:
        """The one way in which every interface starts the runner."""
        runner, learner = self._ready_runner(), self._learner
        log_interval = checked("log_interval", log_interval, optional(integer(1)))
        log_name = checked("tb_log_name", self._name if log_name is None else log_name, text)
        every = checked("checkpoint_freq", resume.every, optional(integer(1)))
        if checked("strict_resume", resume.strict, flag) and resume.path is None:
            raise UsageError("strict_resume has no effect without a checkpoint_path.")
        if actors is not None and not isinstance(actors, Actors):
            actors = Actors(checked("actors", actors, integer(1)))
        if actors and resume.strict:
            raise UsageError("A run with actors resumes whole, but not bit for bit. Leave strict_resume out.")
        with self._playing(), contextlib.ExitStack() as stack:
            checkpointer, notes = None, {}
            if resume.path is not None:
                folder = stack.enter_context(Checkpoints(checked("checkpoint_path", resume.path, path)))
                checkpointer = Checkpointer(
                    folder, every, resume.strict, {**self._identity(), **resume.identity}, total
                )
                notes = checkpointer.notes
            end = total + notes.setdefault(
                "first_step", 0 if restart or counts_from_zero else learner.clock.steps
            )
            if checkpointer:
                chosen = self._chosen_settings()
                notes.setdefault(_defaults.OF_MODEL, _defaults.to_store(self._config.as_dict(), chosen))
                notes.setdefault(_defaults.OF_INTERFACE, dict(resume.defaults))
            notes["log_run"] = self._open_log(log_name, restart, notes.get("log_run"))
            if actors:
                runner = stack.enter_context(self._remotely(runner, actors))
            self._reporter = self._new_reporter(log_interval)
            stack.callback(setattr, self, "_reporter", None)
            if restart or not self._alarms:  # With a guide, returns follow the goals that it sets.
                self._alarms = [Divergence(), *([] if learner.guide else [Collapse()])]
            hooks = [_Changes(self), *hooks, *self._alarms, self._reporter]
            hooks += [ProgressBar()] if progress_bar else []
            if restart and not (checkpointer and checkpointer.resuming):
                learner.restart()
                runner.observation = None
            if checkpointer:
                checkpointer.prepare(runner, hooks, self.logger)
                if checkpointer.resuming and (self._config.verbose or progress_bar):
                    print(f"Resuming from step {learner.clock.steps:,} of {end:,}.", file=sys.stderr)
            learner.clock.horizon = self._config.schedule_timesteps or max(end, 1)
            runner.run(end, hooks, checkpointer)

    @contextlib.contextmanager
    def _remotely(self, local: Runner, actors: Actors) -> Iterator[Runner]:
        episodes = self._learner.episodes
        monitored = episodes.monitored
        self._runner = RemoteRunner(self._learner, local.env, self._source, actors, self.logger)
        try:
            yield self._runner
        finally:
            self._runner, local.observation, episodes.monitored = local, None, monitored

    def _identity(self) -> dict[str, Any]:
        assert self._env
        identity = {name: value for name, value in self._described().items() if name not in _COSMETIC}
        if not self._config.prioritized:
            del identity["prioritized_replay_weights"]
        normalizer = self._normalizer._describe()["settings"] if self._normalizer else None
        return {
            "algorithm": self._name,
            "env": self._about()["env"],
            "n_envs": self._env.num_envs,
            "vector env": " around ".join(type(layer).__name__ for layer in layers(self._env)).replace(
                "Subproc", "Dummy"
            ),
            "observation_space": repr(self.observation_space),
            "action_space": repr(self.action_space),
            "VecNormalize": _portable.describe("", normalizer, {}),
            **identity,
        }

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
        for report in clone(self._learner, dataset, epochs, rate, eps, interval):
            for name, value in report.items():
                self.logger.record(f"pretrain/{name}", value)
            self.logger.dump(int(report["epoch"]))
        return self


class _Changes(Hook):
    """Keeps the settings that callbacks have changed during the run."""

    def __init__(self, model: OffPolicyAlgorithm) -> None:
        self._model, self._first = model, model._config

    def get_state(self) -> State:
        changed = self._model._config.changes_since(self._first)
        return {name: _portable.to_json(name, value, {}, {}) for name, value in changed.items()}

    def set_state(self, state: State) -> None:
        for name, value in state.items():
            try:
                self._model._learner.reconfigure({name: _portable.from_json(name, value, {})})
            except _portable.Missing:
                warnings.warn(
                    f"A callback had set {name} to code, which a checkpoint does not hold. Set it again.",
                    InexactResumeWarning,
                    stacklevel=2,
                )
