"""A model's ways to learn: ``learn``, your own loop, and cloning. All of them drive the same learner."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tf2rl_offpolicy._errors import InexactResumeWarning, NonFiniteError, UsageError
from tf2rl_offpolicy._settings import checked, flag, integer, optional, path, positive, text
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.envs._base import layers
from tf2rl_offpolicy.envs._make import as_vec_env
from tf2rl_offpolicy.models import _portable
from tf2rl_offpolicy.models._callbacks import CallbackHook, as_callback
from tf2rl_offpolicy.models._evaluation_callbacks import EvalCallback
from tf2rl_offpolicy.models._saving import SavableModel
from tf2rl_offpolicy.replay import ExpertDataset, ReplayBuffer
from tf2rl_offpolicy.state._checkpoints import Checkpoints
from tf2rl_offpolicy.state._files import PathLike
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._cloning import clone
from tf2rl_offpolicy.training._evaluation import safe_mean
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._logger import Logger, configure
from tf2rl_offpolicy.training._progress import ProgressBar
from tf2rl_offpolicy.training._reports import Reporter
from tf2rl_offpolicy.training._resume import Checkpointer
from tf2rl_offpolicy.training._runner import Runner
from tf2rl_offpolicy.training._tensorboard import run_folder

# These change what is shown, not what is learned, so a run may resume with others.
_COSMETIC = (
    "verbose",
    "tensorboard_log",
    "full_tensorboard_log",
    "create_eval_env",
    "optimize_memory_usage",
    "device",
)


class RolloutReturn(NamedTuple):
    episode_reward: float
    episode_timesteps: int
    n_episodes: int
    continue_training: bool


class Resume(NamedTuple):
    path: PathLike | None = None
    every: int | None = 10_000
    strict: bool = False
    identity: Mapping[str, Any] = {}  # What an interface adds to the model's settings.


class OffPolicyAlgorithm(SavableModel):
    """The base class of ``DQN``, ``SAC``, ``TD3`` and ``DDPG``. Settings are attributes, and most can be set."""

    _own_logger = False  # Whether the user has set it.
    _reporter: Reporter | None = None  # Of the user's own loop.
    _explored: tuple[Array, Array] | None = None
    _observed = False  # Since the last `update`.

    @property
    def logger(self) -> Logger:
        if self._logger is None:
            self._logger = configure(None, ["stdout"] * bool(self._config.verbose))
        return self._logger

    def set_logger(self, logger: Logger) -> None:
        """Log there from now on, in place of what ``verbose`` and ``tensorboard_log`` ask for."""
        self._logger, self._own_logger, self._reporter = logger, True, None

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
        n_eval_episodes: int = 5,
        eval_log_path: PathLike | None = None,
        replay_wrapper: Callable[[ReplayBuffer], Any] | None = None,
        checkpoint_path: PathLike | None = None,
        checkpoint_freq: int | None = 10_000,
        strict_resume: bool = False,
    ) -> Self:
        """Train for ``total_timesteps`` env steps, and return the model.

        The log is dumped every ``log_interval`` episodes. With ``checkpoint_path``, the whole state is saved
        there every ``checkpoint_freq`` steps, and the same call again resumes; ``total_timesteps`` is then the
        run's total. ``strict_resume`` refuses an env that could not be restored exactly.
        """
        total = checked("total_timesteps", total_timesteps, integer())
        callbacks = [] if callback is None else [callback]
        eval_env = self.eval_env if eval_env is None and eval_freq > 0 else eval_env
        if (eval_env is not None) != (eval_freq > 0) or (eval_log_path is not None and eval_env is None):
            raise UsageError(
                "Evaluation needs both eval_freq above 0 and an eval_env (or create_eval_env=True)."
            )
        if eval_env is not None:
            eval_env = as_vec_env(eval_env, monitor=True)
            if eval_env.num_envs != 1:
                raise UsageError(
                    f"eval_env must be one env, not {eval_env.num_envs}. EvalCallback takes several."
                )
            paths: dict[str, Any] = {"log_path": eval_log_path, "best_model_save_path": eval_log_path}
            callbacks.append(
                EvalCallback(
                    eval_env,
                    n_eval_episodes=n_eval_episodes,
                    eval_freq=eval_freq,
                    verbose=self._config.verbose,
                    **paths,
                )
            )
        hooks: list[Hook] = []
        if callbacks:
            known = {
                "total_timesteps": total,
                "log_interval": log_interval,
                "reset_num_timesteps": reset_num_timesteps,
            }
            hooks.append(
                CallbackHook(self, as_callback(callbacks if len(callbacks) > 1 else callbacks[0]), known)
            )
        if replay_wrapper and self.replay_buffer is self._learner.experience.buffer:
            self._learner.use_buffer(self.replay_buffer, replay_wrapper)
        resume = Resume(checkpoint_path, checkpoint_freq, strict_resume)
        self._run(
            total,
            hooks,
            resume,
            restart=reset_num_timesteps,
            log_interval=log_interval,
            log_name=tb_log_name,
            progress_bar=progress_bar,
        )
        return self

    def _ready_runner(self) -> Runner:
        self.setup_model()
        self._require_complete()
        self._require_idle("learn")
        if self._runner is None:
            raise UsageError("The model has no env to learn from. Pass env to load, or call set_env.")
        return self._runner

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
    ) -> None:
        """The one way in which every interface starts the runner."""
        runner, learner = self._ready_runner(), self._learner
        log_interval = checked("log_interval", log_interval, optional(integer(1)))
        log_name = checked("tb_log_name", self._name if log_name is None else log_name, text)
        every = checked("checkpoint_freq", resume.every, optional(integer(1)))
        if checked("strict_resume", resume.strict, flag) and resume.path is None:
            raise UsageError("strict_resume has no effect without a checkpoint_path.")
        with contextlib.ExitStack() as stack:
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
            notes["log_run"] = self._open_log(log_name, restart, notes.get("log_run"))
            hooks = [
                _Changes(self),
                *hooks,
                self._new_reporter(log_interval),
                *([ProgressBar()] if progress_bar else []),
            ]
            if restart and not (checkpointer and checkpointer.resuming):
                learner.restart()
                runner.observation = None
            if checkpointer:
                checkpointer.prepare(runner, hooks, self.logger)
                if checkpointer.resuming and (self._config.verbose or progress_bar):
                    print(f"Resuming from step {learner.clock.steps:,} of {end:,}.", file=sys.stderr)
            learner.clock.horizon = self._config.schedule_timesteps or max(end, 1)
            runner.run(end, hooks, checkpointer)

    def _identity(self) -> dict[str, Any]:
        assert self._env
        identity = {name: value for name, value in self._described().items() if name not in _COSMETIC}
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

    def _open_log(self, name: str, new: bool, resumed: str | None) -> str | None:
        """Returns the name of the TensorBoard run, if the model chose one."""
        if self._own_logger:
            return None
        formats, root, folder = ["stdout"] * bool(self._config.verbose), self._config.tensorboard_log, None
        if root is not None:
            formats.append("tensorboard")
            current = Path(self._logger.dir) if self._logger and self._logger.dir else None
            continued = (
                current
                and not new
                and current.parent == Path(root, name).parent
                and current.name.startswith(f"{Path(name).name}_")
            )
            if resumed and (Path(resumed).is_absolute() or ".." in Path(resumed).parts):
                resumed = None
            folder = (
                Path(root, resumed)
                if resumed
                else current
                if continued
                else run_folder(Path(root), name, new)
            )
        pending = self._logger
        self._logger = configure(folder, formats)
        for key, value in pending.name_to_value.items() if pending else ():
            self._logger.record(key, value, pending.name_to_excluded.get(key))  # type: ignore[union-attr]
        return str(folder.relative_to(root)) if folder else None

    def _new_reporter(self, interval: int | None) -> Reporter:
        hyperparameters = {"algorithm": self._name, "env": self._about()["env"], **self._described()}
        return Reporter(self._learner, self.logger, interval, hyperparameters, self._log_more)

    def _log_more(self, logger: Logger) -> None:
        """For a subclass: record further values just before a dump."""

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
    ) -> RolloutReturn:
        """Play and store, with no updates: ``n_steps`` steps if that is positive, else ``n_episodes`` episodes.

        The next call carries on in mid-episode. ``replay_buffer`` is the model's own by default.
        """
        if max(checked("n_episodes", n_episodes, integer(-1)), checked("n_steps", n_steps, integer(-1))) < 1:
            raise UsageError("Give n_episodes or n_steps above 0.")
        if self._env is None or not any(
            env is each for each in (self._env, *getattr(self._env, "envs", ()), self._source)
        ):
            self.set_env(env)
        runner, learner, clock = self._ready_runner(), self._learner, self._learner.clock
        steps, episodes, counter = (
            clock.steps,
            clock.episodes,
            _EpisodeCounter(n_episodes if n_steps <= 0 else None),
        )
        hooks: list[Hook] = [counter, self._new_reporter(log_interval)]
        user = CallbackHook(
            self,
            as_callback([] if callback is None else callback),
            {"log_interval": log_interval},
            whole_run=False,
        )
        changes = {"learning_starts": learning_starts, "gradient_steps": 0, "train_freq": sys.maxsize}
        if action_noise is not None or "action_noise" in self._config.fields():
            changes["action_noise"] = action_noise
        experience = learner.experience
        with self._temporarily(changes):
            try:
                if replay_buffer is not None and replay_buffer is not experience.front:
                    learner.use_buffer(replay_buffer)
                learner.owed = clock.rollout_ticks = 0
                runner.run(steps + n_steps if n_steps > 0 else sys.maxsize, [user, *hooks])
            finally:
                learner._experience = experience
                clock.rollout_ticks = clock.rollout_steps = clock.rollout_episodes = 0
        mean = safe_mean(counter.returns) if counter.returns else 0.0
        return RolloutReturn(mean, clock.steps - steps, clock.episodes - episodes, not user.stopped)

    @contextlib.contextmanager
    def _temporarily(self, changes: Mapping[str, Any]) -> Iterator[None]:
        for name in changes.keys() - self._config.fields().keys():
            raise UsageError(f"{self._name} takes no {name}.")
        before = {name: getattr(self._config, name) for name in changes}
        self._learner.reconfigure(changes)
        try:
            yield
        finally:
            self._learner.reconfigure(before)

    def train(self, gradient_steps: int, batch_size: int | None = None) -> dict[str, float]:
        """Run that many updates on replay now, and return their mean metrics."""
        self._require_complete()
        with self._temporarily({"batch_size": batch_size or self._config.batch_size}):
            self._learner.train(checked("gradient_steps", gradient_steps, integer(1)))
        return self._learner.updater.metrics()

    def explore(self, observation: Any) -> Array:
        """Your own loop, step 1: the exploring action for a raw observation, or the actions for one per env."""
        self._require_complete()
        learner = self._learner
        leaves, single = self.act._leaves(observation)
        if len(leaves[0]) != len(learner.episodes.returns):
            learner.begin_episodes(len(leaves[0]))
        chosen = learner.explore(learner.normalizer._normalize(leaves) if learner.normalizer else leaves)
        self._explored = learner.actions.to_env(chosen), chosen
        return np.array(self._explored[0][0] if single else self._explored[0])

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
        """Your own loop, step 2: store a transition, or one per env. ``next_obs`` is never that of a reset."""
        learner, codec = self._learner, self._learner.observations
        first, second = (
            tuple(
                part.astype(leaf.dtype)
                for part, leaf in zip(codec.as_batch(each)[0], codec.leaves, strict=True)
            )
            for each in (obs, next_obs)
        )
        count, actions = len(first[0]), learner.actions.from_env(action)
        if self._explored and np.array_equal(np.ravel(action), self._explored[0].ravel()):
            actions = self._explored[1]  # The very numbers that `learn` would store, not their round trip.
        rewards, over, cut = (
            np.ravel(np.asarray(reward, np.float64)),
            np.ravel(terminated),
            np.ravel(truncated),
        )
        infos: Any = [{}] * count if info is None else [info] if isinstance(info, Mapping) else info
        if {len(each) for each in (actions, rewards, second[0], over, cut, infos)} != {count}:
            raise UsageError(
                f"There are {count} observations, so every other argument needs {count} entries too."
            )
        if count != len(learner.episodes.returns):
            learner.begin_episodes(count)
        if self._reporter is None:
            self._open_log(self._name, not learner.clock.steps, None)
            self._reporter = self._new_reporter(4)
        finals = {i: tuple(part[i] for part in second) for i in range(count) if over[i] or cut[i]}
        infos = [
            {**each, "TimeLimit.truncated": bool(cut[i] and not over[i])} for i, each in enumerate(infos)
        ]
        monitored, learner.episodes.monitored = learner.episodes.monitored, False
        try:
            codec.require_finite(first)
            learner.observe(first, actions, rewards, second, finals, infos)
        except NonFiniteError as error:
            raise learner.at_step(error) from None
        finally:
            learner.episodes.monitored = monitored
        self._observed = True
        self._reporter.on_step(None)

    def update(self) -> dict[str, float]:
        """Your own loop, step 3: run the updates that ``learn`` would run now. Returns their metrics, if any.

        With nothing observed since the last call, as when learning from logs alone, it runs ``gradient_steps``
        updates and counts ``train_freq`` steps towards DQN's next target copy.
        """
        self._require_complete()
        learner, before = self._learner, self._learner.clock.updates
        if not self._observed and len(learner.experience):
            steps = self._config.cadence[0]
            learner.algorithm.after_step(steps, learner.clock)
            learner.owed += self._config.gradient_steps if self._config.gradient_steps >= 0 else steps
        self._observed = False
        learner.settle()
        return learner.updater.metrics() if learner.clock.updates > before else {}

    def pretrain(
        self,
        dataset: ExpertDataset,
        n_epochs: int = 10,
        learning_rate: float = 1e-4,
        adam_epsilon: float = 1e-8,
        val_interval: int | None = None,
    ) -> Self:
        """Fit the policy to demonstrations, copy it to the targets, and return the model.

        The losses are logged every ``val_interval`` epochs (None: a tenth of ``n_epochs``).
        """
        if not isinstance(dataset, ExpertDataset):
            raise UsageError(f"dataset must be an ExpertDataset, but is a {type(dataset).__name__}.")
        epochs = checked("n_epochs", n_epochs, integer(1))
        interval = checked("val_interval", val_interval, optional(integer(1))) or max(1, epochs // 10)
        rate, eps = (
            checked("learning_rate", learning_rate, positive),
            checked("adam_epsilon", adam_epsilon, positive),
        )
        for report in clone(self._learner, dataset, epochs, rate, eps, interval):
            for name, value in report.items():
                self.logger.record(f"pretrain/{name}", value)
            self.logger.dump(int(report["epoch"]))
        return self


class _EpisodeCounter(Hook):
    def __init__(self, wanted: int | None) -> None:
        self._wanted, self._seen = wanted, 0
        self.returns: list[float] = []

    def on_step(self, run: Runner) -> None:
        self.returns += [episode["r"] for episode in run.learner.episodes.just_ended]
        self._seen += int(run.dones.sum())
        if self._wanted and self._seen >= self._wanted:
            run.total = run.learner.clock.steps


class _Changes(Hook):
    """Keeps the settings that callbacks have changed during the run."""

    def __init__(self, model: OffPolicyAlgorithm) -> None:
        self._model, self._first = model, model._config.as_dict()

    def get_state(self) -> State:
        changed = {
            name: value
            for name, value in self._model._config.as_dict().items()
            if value is not self._first[name] and value != self._first[name]
        }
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
