"""Telling the console when a run goes wrong with no error: its returns collapse, or its values run away."""

from __future__ import annotations

import math
import sys

import numpy as np

from tf2rl_offpolicy._clock import crossed
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._best import Score
from tf2rl_offpolicy.training._hooks import Hook
from tf2rl_offpolicy.training._run import Run

# Returns are compared in blocks, each of at least this many episodes and this share of the run.
_BLOCK_EPISODES, _BLOCK_SHARE = 5, 1 / 50
_STANDARD_ERRORS = 4  # A smaller fall may be noise.
_LOST_SHARE = 2 / 3  # Of what had been gained since the first block.
_BAD_BLOCKS = 3  # In a row. Learning has brief dips.

_VALUE_PERIOD = 500  # Steps between looks at the values.
_BEYOND = 3  # Times the largest value that the rewards allow.
_LEAST_RUNAWAY = 10.0  # In the networks' own units. Fresh networks give about 1, however small rewards are.
_REPLAY_ROWS = 256


def _say(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr, flush=True)


class Collapse(Hook):
    """Says so when returns have lost most of what they had gained, and again if that recurs after a recovery."""

    state_key = "collapse"
    may_set_weights = False

    def __init__(self) -> None:
        self._block: list[float] = []  # The open block's returns.
        self._began = 0  # The step at which it began.
        self._first: float | None = None  # The first block's mean.
        self._latest = 0.0  # The latest whole block's mean.
        self._peak, self._peak_step = Score(), 0
        self._bad = 0  # Blocks in a row that are far below the peak.

    def on_episode_end(self, run: Run) -> None:
        clock = run.clock
        self._block += [float(episode["r"]) for episode in run.episodes.just_ended]
        if len(self._block) >= _BLOCK_EPISODES and clock.steps - self._began >= _BLOCK_SHARE * clock.horizon:
            self._compare(Score.of(self._block), clock.steps)
            self._block, self._began = [], clock.steps

    def _compare(self, now: Score, step: int) -> None:
        self._first = now.mean if self._first is None else self._first
        self._latest = now.mean
        if now.mean > self._peak.mean:
            self._peak, self._peak_step = now, step
        fall, gain = self._peak.mean - now.mean, self._peak.mean - self._first
        error = math.sqrt(sum(each.std**2 / each.episodes for each in (now, self._peak)))
        # With no gain to lose, a fall must be large beside the returns themselves.
        size = gain if gain > _STANDARD_ERRORS * error else max(gain, 2 * abs(self._first))
        if fall > max(_STANDARD_ERRORS * error, _LOST_SHARE * size):
            self._bad += 1
            if self._bad == _BAD_BLOCKS:
                self._report(step)
        elif self._bad < _BAD_BLOCKS or fall <= (1 - _LOST_SHARE) * size:
            self._bad = 0

    def on_end(self, run: Run) -> None:
        if 0 < self._bad < _BAD_BLOCKS and run.clock.steps >= run.clock.horizon:
            self._report(run.clock.steps)
            self._bad = _BAD_BLOCKS

    def _report(self, step: int) -> None:
        _say(
            f"Training has collapsed by step {step:,}: the mean return is {self._latest:.4g}, and was "
            f"{self._peak.mean:.4g} at step {self._peak_step:,}. A lower learning rate or a larger replay buffer "
            "may prevent that."
        )

    def get_state(self) -> State:
        return {
            "block": np.array(self._block),
            "began": self._began,
            "first": self._first,
            "latest": self._latest,
            "peak": list(self._peak),
            "peak_step": self._peak_step,
            "bad": self._bad,
        }

    def set_state(self, state: State) -> None:
        self._block, self._began, self._bad = state["block"].tolist(), state["began"], state["bad"]
        self._first, self._latest = state["first"], state["latest"]
        self._peak, self._peak_step = Score(*state["peak"]), state["peak_step"]


class Divergence(Hook):
    """Says so, once, when predicted values are beyond what any policy could earn."""

    may_set_weights = False

    def __init__(self) -> None:
        self._said = False

    def on_step(self, run: Run) -> None:
        if crossed(run.steps_before, run.clock.steps, _VALUE_PERIOD):
            self._look(run)

    def on_end(self, run: Run) -> None:
        self._look(run)

    def _look(self, run: Run) -> None:
        metrics = run.learner.metrics()
        if self._said or abs(output := metrics.get("q_mean", 0)) < _LEAST_RUNAWAY:
            return
        value, zero = run.in_reward_units(output), run.in_reward_units(0.0)
        entropy_bonus = run.in_reward_units(metrics.get("ent_coef", 0) * run.actions.size) - zero
        gamma, clock = run.config.gamma, run.clock
        horizon = 1 / (1 - gamma) if gamma < 1 else clock.steps
        most = (run.replay.largest_reward + entropy_bonus) * horizon
        if abs(value) > _BEYOND * most and len(run.replay.buffer):  # Replay may hold larger, logged rewards.
            most = max(most, float(abs(run.replay.spread(_REPLAY_ROWS).reward).max()) * horizon)
        if abs(value) > _BEYOND * most:
            self._said = True
            _say(
                f"Training has diverged by step {clock.steps:,}: the mean predicted value is {value:.4g}, but the "
                f"rewards so far add up to {most:.4g} at most. A lower learning rate, a target network that moves "
                "more slowly, or scaled observations may prevent that."
            )
