"""Callbacks that act after a count of steps or episodes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy.models._callbacks import BaseCallback, EventCallback
from tf2rl_offpolicy.state._files import PathLike, local


class EveryNTimesteps(EventCallback):
    """Calls ``callback`` whenever ``n_steps`` env steps have passed since ``last_time_trigger``."""

    _kept = ("last_time_trigger",)

    def __init__(self, n_steps: int, callback: Any) -> None:
        super().__init__(callback)
        self.n_steps: int = checked("n_steps", n_steps, integer(1))
        self.last_time_trigger = 0

    def _on_training_start(self) -> None:
        self.last_time_trigger = min(self.last_time_trigger, self.num_timesteps)

    def _on_step(self) -> bool:
        if self.num_timesteps - self.last_time_trigger < self.n_steps:
            return True
        self.last_time_trigger = self.num_timesteps
        return self._on_event()


class LogEveryNTimesteps(EveryNTimesteps):
    """Dumps the log whenever ``n_steps`` more env steps have passed. Use it with ``log_interval=None``."""

    def __init__(self, n_steps: int) -> None:
        super().__init__(n_steps, lambda *_: self.model.dump_logs())


class StopTrainingOnMaxEpisodes(BaseCallback):
    """Stops after ``max_episodes`` episodes for each env. ``n_episodes`` is the count so far."""

    _kept = ("n_episodes",)

    def __init__(self, max_episodes: int, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_episodes: int = checked("max_episodes", max_episodes, integer(1))
        self.n_episodes = 0

    def keeps_run_stopped(self) -> bool:
        return self.n_episodes >= self.max_episodes * self.training_env.num_envs

    def _on_step(self) -> bool:
        self.n_episodes += int(self.locals["dones"].sum())
        going = not self.keeps_run_stopped()
        if self.verbose and not going:
            print(f"Stopping after {self.n_episodes} episodes, at step {self.num_timesteps}.")
        return going


class CheckpointCallback(BaseCallback):
    """Saves the model as ``{name_prefix}_{steps}_steps.zip`` every ``save_freq`` calls.

    These are snapshots to keep. To resume a run, use ``learn(checkpoint_path=...)``.
    """

    def __init__(
        self,
        save_freq: int,
        save_path: PathLike,
        name_prefix: str = "rl_model",
        save_replay_buffer: bool = False,
        save_vecnormalize: bool = False,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self.save_freq: int = checked("save_freq", save_freq, integer(1))
        self.save_path, self.name_prefix = str(local(save_path)), name_prefix
        self.save_replay_buffer, self.save_vecnormalize = save_replay_buffer, save_vecnormalize

    def _init_callback(self) -> None:
        Path(self.save_path).mkdir(parents=True, exist_ok=True)

    def _path(self, kind: str, extension: str) -> Path:
        return Path(self.save_path, f"{self.name_prefix}_{kind}{self.num_timesteps}_steps.{extension}")

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq == 0:
            self.model.save(self._path("", "zip"))
            if self.verbose >= 2:
                print(f"Saved {self._path('', 'zip')}")
            # Scripts look for Stable-Baselines3's names. The files are in our format, and are no pickles.
            if self.save_replay_buffer:
                self.model.save_replay_buffer(self._path("replay_buffer_", "pkl"))
            if self.save_vecnormalize and (normalizer := self.model.get_vec_normalize_env()):
                normalizer.save(self._path("vecnormalize_", "pkl"))
        return True
