"""A run's counts of steps and updates, and the schedule by which updates fall due."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from tf2rl_offpolicy._errors import NonFiniteError
from tf2rl_offpolicy._settings import Expected, Settings, integer, one_of, optional, setting
from tf2rl_offpolicy.state._tree import State

OPEN_ENDED_HORIZON = 100_000  # The steps that schedules span where the run's length is not known.


def _train_freq(value: Any) -> int | tuple[int, str]:
    try:
        if isinstance(value, (tuple, list)) and len(value) == 2:
            return integer(1)(value[0]), one_of("step", "episode")(value[1])
        return integer(1)(value)
    except Expected:
        raise Expected("a whole number of at least 1, (n, 'step') or (n, 'episode')") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleSettings(Settings):
    learning_starts: int = setting(
        100, integer(), "Steps of uniform actions before the first update.", host=True
    )
    train_freq: int | tuple[int, str] = setting(
        1, _train_freq, "Train every n steps of the vector env, or `(n, 'episode')`.", host=True
    )
    gradient_steps: int = setting(
        1, integer(-1), "Updates each time; -1 for one per transition collected.", host=True
    )
    schedule_timesteps: int | None = setting(
        None,
        optional(integer(1)),
        "The steps that schedules span. None: those of `learn`, or 100,000 in your own loop.",
        host=True,
    )

    @property
    def cadence(self) -> tuple[int, str]:
        """The length of a rollout: a number, and ``"step"`` or ``"episode"``."""
        return self.train_freq if isinstance(self.train_freq, tuple) else (self.train_freq, "step")


@dataclasses.dataclass(slots=True)
class Clock:
    """Every part may read it, and only the ``Schedule`` writes it.

    A *rollout* is the play between two bursts of updates.
    """

    steps: int = 0  # Transitions, over all envs.
    episodes: int = 0
    updates: int = 0
    horizon: int = OPEN_ENDED_HORIZON  # The step at which schedules end.
    rollout_ticks: int = 0  # Steps of the vector env in this rollout.
    rollout_steps: int = 0  # Transitions in this rollout.
    rollout_episodes: int = 0

    @property
    def progress_remaining(self) -> float:
        return max(0.0, 1 - self.steps / self.horizon)

    def refusal(self, error: NonFiniteError) -> NonFiniteError:
        """The error for a step that has a number which is not finite."""
        return NonFiniteError(f"At step {self.steps + 1}, {error}. Nothing of that step was stored.")


class Schedule:
    """Owns the clock, and the number of updates that are due.

    Rollouts end ``delay`` steps later than in Stable-Baselines3.
    """

    def __init__(self, settings: ScheduleSettings, delay: int = 0) -> None:
        self.clock, self._delay = Clock(), delay
        self.due = 0
        self._is_manual = False
        self.reconfigure(settings)
        self.restart()

    def reconfigure(self, settings: ScheduleSettings) -> None:
        self._settings, self._cadence = settings, settings.cadence
        self.set_horizon(self.clock.horizon)

    def set_horizon(self, steps: int) -> None:
        """Let schedules end at this step, unless ``schedule_timesteps`` says where they end."""
        self.clock.horizon = self._settings.schedule_timesteps or steps

    def set_steps(self, steps: int) -> None:
        self.clock.steps = steps

    def restart(self) -> None:
        """Count from step 0 again. The count of updates goes on."""
        self.clock.steps = self.clock.episodes = self.due = 0
        self.begin_rollout()
        self.clock.rollout_ticks = -self._delay % self._cadence[0]

    def begin_rollout(self) -> None:
        clock = self.clock
        clock.rollout_ticks = clock.rollout_steps = clock.rollout_episodes = 0

    def count(self, transitions: int, episodes: int) -> bool:
        """Count one step of the vector env. Returns whether it is the last of its rollout."""
        clock, (length, unit) = self.clock, self._cadence
        clock.steps += transitions
        clock.episodes += episodes
        clock.rollout_ticks += 1
        clock.rollout_steps += transitions
        clock.rollout_episodes += episodes
        return (clock.rollout_ticks if unit == "step" else clock.rollout_episodes) >= length

    def end_rollout(self, can_learn: bool) -> int:
        """Returns the size of the rollout's burst of updates. It falls due if warm-up is over and ``can_learn``."""
        clock, settings = self.clock, self._settings
        burst = settings.gradient_steps if settings.gradient_steps >= 0 else clock.rollout_steps
        if can_learn and clock.steps - self._delay > settings.learning_starts and not self._is_manual:
            self.due += burst
        clock.rollout_ticks = clock.rollout_steps = clock.rollout_episodes = 0
        return burst

    def imagine_rollout(self) -> int:
        """For learning with no env: make one burst due. Returns the steps that a rollout would have taken."""
        steps = self._cadence[0]
        self.due += self._settings.gradient_steps if self._settings.gradient_steps >= 0 else steps
        return steps

    @contextlib.contextmanager
    def manual(self) -> Iterator[None]:
        """Within this context, updates fall due only by ``add_due``."""
        before, self._is_manual = self._is_manual, True
        try:
            yield
        finally:
            self._is_manual = before

    def add_due(self, updates: int) -> None:
        self.due += updates

    def take_due(self) -> int:
        """The number of updates that are due. The caller has to run them."""
        due, self.due = self.due, 0
        return due

    def count_updates(self, updates: int) -> None:
        self.clock.updates += updates

    def get_state(self) -> State:
        return {"clock": dataclasses.asdict(self.clock), "due": self.due}

    def set_state(self, state: State) -> None:
        for field in dataclasses.fields(Clock):
            setattr(self.clock, field.name, int(state["clock"][field.name]))
        self.due = int(state["due"])


def crossed(before: int, after: int, period: int | None) -> bool:
    """Whether a count passed a multiple of ``period`` on its way from ``before`` to ``after``."""
    return period is not None and after // period > before // period
