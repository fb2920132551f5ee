"""The two halves of ``learn``, each by itself: ``collect_rollouts`` and ``train``."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer, optional
from tf2rl_offpolicy.models._callbacks import CallbackHook, as_callback
from tf2rl_offpolicy.models._logging import LoggingModel
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.training._evaluation import safe_mean
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._runner import Runner


class RolloutReturn(NamedTuple):
    episode_reward: float  # The mean return of the episodes that ended, or 0.
    episode_timesteps: int
    n_episodes: int
    continue_training: bool


class RolloutModel(LoggingModel):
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
    ) -> RolloutReturn:
        """Play and store, with no updates: ``n_steps`` steps if that is positive, else ``n_episodes``.

        ``train_freq``, in the form that the constructor takes, replaces both. The next call carries on in
        mid-episode. ``replay_buffer`` is the model's own by default.
        """
        n_episodes = checked("n_episodes", n_episodes, integer(-1))
        n_steps = checked("n_steps", n_steps, integer(-1))
        log_interval = checked("log_interval", log_interval, optional(integer(1)))
        if max(n_episodes, n_steps) < 1:
            raise UsageError("Give n_episodes or n_steps above 0.")
        changes = {"learning_starts": learning_starts, "gradient_steps": 0, "train_freq": sys.maxsize}
        if "action_noise" in self._config.fields():
            changes["action_noise"] = action_noise
        elif action_noise is not None:
            raise UsageError(f"{self._name} takes no action_noise.")
        if not self._is_own_env(env):
            self.set_env(env)
        runner, learner, clock = self._ready_runner(), self._learner, self._learner.clock
        if train_freq is not None:
            with self._temporarily({"train_freq": train_freq}):
                count, unit = self._config.cadence
            n_episodes, n_steps = (count, -1) if unit == "episode" else (-1, count * runner.env.num_envs)

        if log_interval and self._config.tensorboard_log is not None and self.logger.dir is None:
            self._open_log(self._name, not clock.steps, None)
        steps, episodes, experience = clock.steps, clock.episodes, learner.experience
        counter = _EpisodeCounter(n_episodes if n_steps <= 0 else None)
        known = {"log_interval": log_interval}
        user = CallbackHook(self, as_callback([] if callback is None else callback), known, whole_run=False)
        with self._temporarily(changes), self._playing():
            try:
                if replay_buffer is not None and replay_buffer is not experience.front:
                    self._use_buffer(replay_buffer)
                learner.owed = clock.rollout_ticks = 0
                end = steps + n_steps if n_steps > 0 else sys.maxsize
                runner.run(
                    end, [counter, user, *([self._new_reporter(log_interval)] if log_interval else [])]
                )
            finally:
                learner._experience = experience
                clock.rollout_ticks = clock.rollout_steps = clock.rollout_episodes = 0
                self._unlearned_since = min(self._unlearned_since, steps)
        mean = safe_mean(counter.returns) if counter.returns else 0.0
        return RolloutReturn(mean, clock.steps - steps, clock.episodes - episodes, not user.stopped)

    def train(self, gradient_steps: int, batch_size: int | None = None) -> dict[str, float]:
        """Run that many updates on replay now, and return their mean metrics."""
        self._require_complete()
        self._require_rate()
        with self._temporarily({} if batch_size is None else {"batch_size": batch_size}):
            self._learner.train(checked("gradient_steps", gradient_steps, integer(1)))
        return self.get_metrics()

    @contextlib.contextmanager
    def _temporarily(self, changes: Mapping[str, Any]) -> Iterator[None]:
        before = {name: getattr(self._config, name) for name in changes}
        self._learner.reconfigure(changes)
        try:
            yield
        finally:
            self._learner.reconfigure(before)


class _EpisodeCounter(Hook):
    def __init__(self, wanted: int | None) -> None:
        self._wanted, self._seen = wanted, 0
        self.returns: list[float] = []

    def on_step(self, run: Runner) -> None:
        self.returns += [episode["r"] for episode in run.learner.episodes.just_ended]
        self._seen += int(run.dones.sum())
        if self._wanted and self._seen >= self._wanted:
            run.total = run.learner.clock.steps
