"""``learn`` and ``pretrain``, on top of all else that a model can do."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from tf2rl_offpolicy._errors import InexactResumeWarning, UsageError
from tf2rl_offpolicy._noise import ActionNoise
from tf2rl_offpolicy._settings import checked, flag, function, integer, optional, path, positive, text
from tf2rl_offpolicy.distributed import Actors
from tf2rl_offpolicy.distributed._runner import RemoteRunner
from tf2rl_offpolicy.envs._base import layers
from tf2rl_offpolicy.envs._fingerprint import code_in
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.models import _defaults, _portable
from tf2rl_offpolicy.models._callbacks import CallbackHook, as_callback
from tf2rl_offpolicy.models._evaluation_callbacks import EvalCallback
from tf2rl_offpolicy.models._own_loop import OwnLoopModel
from tf2rl_offpolicy.models._rollouts import RolloutModel
from tf2rl_offpolicy.models._saving import SavableModel
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._files import PathLike, local
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._alarms import Collapse, Divergence
from tf2rl_offpolicy.training._cloning import clone
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._progress import ProgressBar
from tf2rl_offpolicy.training._resume import CHECKPOINT_FREQ, Checkpointer, Resume
from tf2rl_offpolicy.training._runner import Runner
from tf2rl_offpolicy.training._stages import Bookmark, Course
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
_NOT_CALLED = (
    *("train", "collect_rollouts", "_sample_action", "_store_transition", "_on_step", "_setup_learn"),
    *("_update_learning_rate", "_update_current_progress_remaining", "_update_info_buffer", "_dump_logs"),
)
_EVAL_EPISODES = 5
_USE_A_PRESET = (
    'Pass preset="auto", which scales them, or just scale_observations=True and scale_rewards=True.'
)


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
        checkpoint_freq: int | None = CHECKPOINT_FREQ,
        strict_resume: bool = False,
        resume_despite: str | Sequence[str] | None = None,
        actors: int | Actors | None = None,
        keep_best: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` env steps, and return the model.

        The log is dumped every ``log_interval`` episodes. With ``checkpoint_path``, the whole state is saved
        there every ``checkpoint_freq`` steps, and the same call again resumes; ``total_timesteps`` is then
        the run's total, unless ``reset_num_timesteps`` is False. ``strict_resume`` refuses an env that could not be
        restored exactly. ``resume_despite`` accepts a changed ``"env"`` or ``"prefill"``, or ``"lost_replay"``.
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
        self._refuse_overrides()
        if checkpoint_path is None and checkpoint_freq not in (None, CHECKPOINT_FREQ):
            raise UsageError(
                "checkpoint_freq saves nothing without a checkpoint_path. Give the run's folder."
            )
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
        has_run = self._run(
            total,
            hooks,
            Resume(checkpoint_path, checkpoint_freq, strict_resume, resume_despite),
            restart=restart,
            log_interval=log_interval,
            log_name=tb_log_name,
            progress_bar=progress_bar,
            actors=actors,
        )
        if trials and trials.kept:
            trials.kept.weights.restore(self._learner)
            self._note_end(folder)
        if trials and has_run and (self._config.verbose or not trials.kept):
            print(trials.verdict())
        return self

    def _refuse_overrides(self) -> None:
        for name in _NOT_CALLED:
            own = getattr(type(self), name, None) is not getattr(OffPolicyAlgorithm, name, None)
            if own or name in vars(self):
                raise UsageError(
                    f"learn does not call {type(self).__name__}.{name}, so it would train without your code. Use a "
                    "callback, a replay_wrapper, or your own loop with collect_rollouts and train."
                )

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
    ) -> bool:
        """The one way in which every interface starts the runner. False: this call's steps were taken long ago."""
        runner, learner = self._ready_runner(), self._learner
        log_interval = checked("log_interval", log_interval, optional(integer(1)))
        log_name = checked("tb_log_name", self._name if log_name is None else log_name, text)
        every = checked("checkpoint_freq", resume.every, optional(integer(1)))
        if checked("strict_resume", resume.strict, flag) and resume.path is None:
            raise UsageError("strict_resume has no effect without a checkpoint_path.")
        if resume.despite and resume.path is None:
            raise UsageError("resume_despite has no effect without a checkpoint_path.")
        if actors is not None and not isinstance(actors, Actors):
            actors = Actors(checked("actors", actors, integer(1)))
        if actors and resume.strict:
            raise UsageError("A run with actors resumes whole, but not bit for bit. Leave strict_resume out.")
        with self._playing(), contextlib.ExitStack() as stack:
            if actors:
                runner = stack.enter_context(self._remotely(runner, actors))
            counts_on = not (restart or counts_from_zero)
            checkpointer, end, changes = (
                None,
                total + (learner.clock.steps if counts_on else 0),
                _Changes(self),
            )
            if resume.path is not None:
                bookmark = self._bookmark(checked("checkpoint_path", resume.path, path))
                stack.enter_context(bookmark.folder)
                resume = resume._replace(every=every, identity={**self._identity(), **resume.identity})
                checkpointer = Checkpointer(
                    bookmark, runner, resume, lambda: self._file_state()[0], total, counts_on
                )
                if checkpointer.course is Course.PASS:
                    changes.set_state(checkpointer.pass_over())
                    return False
                end, notes, chosen = checkpointer.end, checkpointer.notes, self._chosen_settings()
                notes.setdefault(_defaults.OF_MODEL, _defaults.to_store(self._config.as_dict(), chosen))
                notes.setdefault(_defaults.OF_INTERFACE, dict(resume.defaults))
                notes["log_run"] = self._open_log(log_name, restart, notes.get("log_run"))
            else:
                self._open_log(log_name, restart, None)
            self._reporter = self._new_reporter(log_interval)
            stack.callback(setattr, self, "_reporter", None)
            if restart or not self._alarms:  # With a guide, returns follow the goals that it sets.
                self._alarms = [Divergence(), *([] if learner.guide else [Collapse()])]
            hooks = [changes, *hooks, *self._alarms, self._reporter]
            hooks += [ProgressBar()] if progress_bar else []
            begins = restart and (not checkpointer or checkpointer.course is Course.BEGIN)
            if (
                self._config.schedule_timesteps
                and end - runner.env.num_envs >= self._config.schedule_timesteps
            ):
                learner.updater.require_rate(end)
            if begins:
                learner.restart()
                runner.observation = None
                for each in self._bookmarks.values():
                    each.lead = 0
            if checkpointer:
                checkpointer.prepare(hooks, self.logger)
                stack.callback(bookmark.note, learner)
            learner.clock.horizon = self._config.schedule_timesteps or max(end, 1)
            runner.run(end, hooks, checkpointer)
        return True

    @functools.cached_property
    def _bookmarks(self) -> dict[Path, Bookmark]:
        return {}

    def _bookmark(self, folder: PathLike) -> Bookmark:
        """The model's place in ``folder``. It is forgotten if another has written there since."""
        key = local(folder).resolve()
        known = self._bookmarks.get(key)
        if not (
            known
            and known.file
            and known.folder.folder.resolve() == key
            and known.folder.is_newest(known.file)
        ):
            self._bookmarks[key] = Bookmark(Checkpoints(folder))
        return self._bookmarks[key]

    def _note_end(self, folder: PathLike | None) -> None:
        """An interface has finished a run in its own way, as by going back to the best weights."""
        if folder is not None:
            self._bookmark(folder).note(self._learner)

    @contextlib.contextmanager
    def _remotely(self, local: Runner, actors: Actors) -> Iterator[Runner]:
        episodes = self._learner.episodes
        monitored = episodes.monitored
        self._runner = RemoteRunner(self._learner, local.env, self._source, actors, lambda: self.logger)
        try:
            yield self._runner
        finally:
            self._runner, local.observation, episodes.monitored = local, None, monitored

    def _identity(self) -> dict[str, Any]:
        assert self._env
        left_out = {*_COSMETIC, *self._config.idle(self._config.as_dict())}
        identity = {name: value for name, value in self._described().items() if name not in left_out}
        for name in (
            "action_noise",
            "replay_buffer_class",
            "replay_buffer_kwargs",
            "param_noise_filter_func",
        ):
            identity |= code_in(f"code.{name}", getattr(self._config, name, None))
        identity |= code_in("code.activation_fn", self._config.policy_kwargs.get("activation_fn"))
        identity["frozen"] = ", ".join(self._learner.algorithm.frozen()["weights"])
        if self._learner.prefilled:
            identity["prefill.rows"] = (
                f"checksum {' '.join(f'{each:08x}' for each in self._learner.prefilled)}"
            )
        normalizer = self._normalizer.describe()["settings"] if self._normalizer else None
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

    may_set_weights = False

    def __init__(self, model: OffPolicyAlgorithm) -> None:
        self._model, self._first = model, model._config
        self._first_noise = self._noise_arguments()

    def _noise_arguments(self) -> Any:
        """A callback may change the noise in place, as by setting its ``sigma``."""
        return _portable.to_json("action_noise", getattr(self._model._config, "action_noise", None), {}, {})

    def get_state(self) -> State:
        changed = self._model._config.changes_since(self._first)
        state = {name: _portable.to_json(name, value, {}, {}) for name, value in changed.items()}
        if (noise := self._noise_arguments()) != self._first_noise:
            state["action_noise"] = noise
        return state

    def set_state(self, state: State) -> None:
        for name, saved in state.items():
            try:
                value, present = _portable.from_json(name, saved, {}), getattr(self._model._config, name)
                if isinstance(value, ActionNoise) and type(value) is type(present):
                    vars(present).update(vars(value))  # In place, since the script may hold the object.
                else:
                    self._model._learner.reconfigure({name: value})
            except _portable.Missing:
                warnings.warn(
                    f"A callback had set {name} to code, which a checkpoint does not hold. Set it again.",
                    InexactResumeWarning,
                    stacklevel=2,
                )
