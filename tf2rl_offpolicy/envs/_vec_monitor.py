"""Episode returns and lengths of a whole vector env."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf2rl_offpolicy.envs._attributes import saved_as
from tf2rl_offpolicy.envs._base import Step, VecEnv
from tf2rl_offpolicy.envs._monitor import EpisodeLog, reports_episodes
from tf2rl_offpolicy.envs._wrapper import VecEnvWrapper
from tf2rl_offpolicy.state._files import PathLike


@saved_as("VecMonitor", {"log": "_log", "returns": "_returns", "lengths": "_lengths"})
class VecMonitor(VecEnvWrapper):
    """A ``Monitor`` around a whole vector env, with one file for all of its envs.

    If each env has a ``Monitor``, their episodes are the ones logged: on Atari, whole games and not lives.
    """

    is_monitor = True
    _exportable = True

    def __init__(
        self, venv: VecEnv, filename: PathLike | None = None, info_keywords: Sequence[str] = ()
    ) -> None:
        super().__init__(venv)
        self._log = EpisodeLog(filename, None, info_keywords, override=True)
        self._has_inner_recorder = reports_episodes(self.venv)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, np.int64)

    def reset(self) -> Any:
        self._returns[:] = self._lengths[:] = 0
        return self.venv.reset()

    def close(self) -> None:
        self._log.close()
        self.venv.close()

    def log_episode(self, total: float, length: int, extra: Mapping[str, Any]) -> None:
        """Log an episode that was played elsewhere."""
        self._log.add(total, length, extra)

    def step_wait(self) -> Step:
        observations, rewards, dones, infos = self.venv.step_wait()
        stepped = True if self.only_reset is None else ~self.only_reset
        self._returns += rewards * stepped
        self._lengths += stepped
        for i in dones.nonzero()[0]:
            counted: dict[str, Any] = {"r": float(self._returns[i]), "l": int(self._lengths[i])}
            if episode := infos[i].get("episode") if self._has_inner_recorder else counted:
                logged = self._log.add(float(episode["r"]), int(episode["l"]), infos[i])
                infos[i]["episode"] = {**episode, **logged}
            self._returns[i] = self._lengths[i] = 0
        return observations, rewards, dones, infos
