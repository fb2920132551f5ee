"""``collect_rollouts``: playing and storing, with no updates."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tf2rl_offpolicy._clock import ScheduleSettings
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, integer, optional
from tf2rl_offpolicy.models._callback_hook import CallbackHook
from tf2rl_offpolicy.models._callbacks import as_callback
from tf2rl_offpolicy.replay import ReplayBuffer
from tf2rl_offpolicy.trainer._trainer import Trainer
from tf2rl_offpolicy.training._episodes import safe_mean
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._loop import step_until
from tf2rl_offpolicy.training._run import Run


class RolloutReturn(NamedTuple):
    episode_reward: float  # The mean return of the episodes that ended, or 0.
    episode_timesteps: int
    n_episodes: int
    continue_training: bool


def length(n_episodes: int, n_steps: int, train_freq: Any, envs: int) -> tuple[int, str]:
    """How long to play: a number, and ``"step"`` for transitions or ``"episode"``."""
    n_episodes, n_steps = (
        checked("n_episodes", n_episodes, integer(-1)),
        checked("n_steps", n_steps, integer(-1)),
    )
    if max(n_episodes, n_steps) < 1:
        raise UsageError("Give n_episodes or n_steps above 0.")
    if train_freq is None:
        return (n_steps, "step") if n_steps > 0 else (n_episodes, "episode")
    count, unit = ScheduleSettings(train_freq=train_freq).cadence
    return count * envs if unit == "step" else count, unit


def collect(
    model: Any,
    length: tuple[int, str],
    callback: Any,
    action_noise: Any,
    learning_starts: int,
    buffer: ReplayBuffer | None,
    log_interval: int | None,
) -> RolloutReturn:
    trainer: Trainer = model.trainer
    run, clock, (count, unit) = trainer.run, trainer.run.clock, length
    changes = {"learning_starts": learning_starts, "gradient_steps": 0, "train_freq": sys.maxsize}
    if "action_noise" in run.config.fields():
        changes["action_noise"] = action_noise
    elif action_noise is not None:
        raise UsageError(f"{trainer.name} takes no action_noise.")
    log_interval = checked("log_interval", log_interval, optional(integer(1)))
    if log_interval and run.config.tensorboard_log is not None and trainer.logger.dir is None:
        trainer.logs.open(run.config, trainer.name, is_new=not clock.steps)

    steps, episodes = clock.steps, clock.episodes
    counter = _EpisodeCounter(episodes + count if unit == "episode" else None)
    callback = as_callback([] if callback is None else callback)
    callback_hook = CallbackHook(model, callback, {"log_interval": log_interval}, whole_run=False)
    with temporarily(run, changes), run.replay.restoring_buffer():
        if buffer is not None and buffer is not run.replay.outermost:
            trainer.use_buffer(buffer)
        hooks = [counter, callback_hook]
        if log_interval:
            hooks.append(trainer.new_reporter(log_interval))
        run.schedule.take_due()  # Updates are the caller's to ask for.
        run.schedule.begin_rollout()
        try:
            step_until(steps + count if unit == "step" else sys.maxsize, run, hooks)
        finally:
            run.schedule.begin_rollout()
    mean = safe_mean(counter.returns) if counter.returns else 0.0
    return RolloutReturn(mean, clock.steps - steps, clock.episodes - episodes, not callback_hook.stopped)


@contextlib.contextmanager
def temporarily(run: Run, changes: Mapping[str, Any]) -> Iterator[None]:
    before = {name: getattr(run.config, name) for name in changes}
    run.reconfigure(changes)
    try:
        yield
    finally:
        run.reconfigure(before)


class _EpisodeCounter(Hook):
    """Collects returns, and ends the loop when the run's count of episodes reaches ``last``."""

    def __init__(self, last: int | None) -> None:
        self._last = last
        self.returns: list[float] = []

    def on_step(self, run: Run) -> None:
        self.returns += [episode["r"] for episode in run.episodes.just_ended]
        if self._last and run.clock.episodes >= self._last:
            run.total = run.clock.steps
