"""A ``DeepqLearner``'s episode returns, and its progress table."""

from __future__ import annotations

import time

import numpy as np

from tf2rl_offpolicy.deepq._config import DeepqConfig
from tf2rl_offpolicy.logs._writers import table
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run
from tf2rl_offpolicy.training._trials import Trials

_EPISODES_IN_MEAN = 100


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    unit, length = next((each for each in units if seconds >= each[1]), ("seconds", 1))
    return f"{seconds / length:.2f} {unit}"


class Record(Hook):
    state_key = "deepq_returns"
    may_set_weights = False

    def __init__(self, config: DeepqConfig, run: Run, trials: Trials) -> None:
        self._config, self._run, self._trials = config, run, trials
        self.returns = [0.0]  # The last is that of the unfinished episode.
        self._pace: list[tuple[int, float]] = []  # Step and time, at the start and at episode ends.

    def mean(self) -> float | None:
        finished = self.returns[-_EPISODES_IN_MEAN - 1 : -1]
        return round(float(np.mean(finished)), 1) if finished else None

    def time_remaining(self) -> str:
        if not self._pace or self._pace[-1][0] == self._pace[0][0]:
            return "Unknown"
        (first, began), (last, ended) = self._pace[0], self._pace[-1]
        left = max(self._config.max_timesteps - self._run.clock.steps, 0)
        return _duration(left * (ended - began) / (last - first))

    def on_start(self, run: Run) -> None:
        self._pace = [(self._run.clock.steps, time.perf_counter())]

    def on_step(self, run: Run) -> None:
        episodes = run.episodes
        for episode in episodes.just_ended:
            self.returns[-1] = float(episode["r"])
            self.returns.append(0.0)
            self._pace = [*self._pace[-_EPISODES_IN_MEAN:], (self._run.clock.steps, time.perf_counter())]
            if self._config.print_freq and (len(self.returns) - 1) % self._config.print_freq == 0:
                self._print(int(episode["l"]))
        self.returns[-1] = episodes.returns[0]

    def _print(self, length: int) -> None:
        kept = self._trials.kept
        rows = {
            "% time spent exploring": int(100 * self._run.algorithm.policy.exploration),
            "reward - current": self.returns[-2],
            "reward - mean": self.mean(),
            "reward - saved": kept.mean if kept else "none",
            "episode # - current": len(self.returns) - 1,
            "episode # - saved": kept.episode if kept else "none",
            "steps - total": self._run.clock.steps,
            "steps - episode": length,
            "time - ep duration": _duration(self._pace[-1][1] - self._pace[-2][1]),
            "time - remaining": self.time_remaining(),
        }
        print(table(rows), flush=True)

    def get_state(self) -> State:
        return {"returns": np.array(self.returns)}

    def set_state(self, state: State) -> None:
        self.returns = state["returns"].tolist()
