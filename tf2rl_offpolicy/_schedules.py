"""Values that change with the step count."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, number, positive


class ConstantSchedule:
    """The same value at every step."""

    def __init__(self, value: float) -> None:
        self._value: float = checked("value", value, number())

    def value(self, t: float) -> float:
        """The value at step ``t``."""
        return self._value


class LinearSchedule:
    """A straight line from ``initial_p`` to ``final_p`` over ``schedule_timesteps``, then ``final_p``."""

    def __init__(self, schedule_timesteps: float, final_p: float, initial_p: float = 1.0) -> None:
        checked("schedule_timesteps", schedule_timesteps, number(0))
        self.schedule_timesteps = schedule_timesteps
        self.final_p: float = checked("final_p", final_p, number())
        self.initial_p: float = checked("initial_p", initial_p, number())

    def value(self, t: float) -> float:
        """The value at step ``t``."""
        if t >= self.schedule_timesteps:
            return self.final_p
        return _linear(self.initial_p, self.final_p, t / self.schedule_timesteps)


def _linear(left: float, right: float, share: float) -> float:
    return left + share * (right - left)


class PiecewiseSchedule:
    """Interpolates between ``(step, value)`` endpoints, by ``interpolation(left, right, share)``.

    Before the first endpoint and after the last the value is ``outside_value``; if that is None, asking
    is an error.
    """

    def __init__(
        self,
        endpoints: Sequence[tuple[float, float]],
        interpolation: Callable[[float, float, float], float] = _linear,
        outside_value: float | None = None,
    ) -> None:
        try:
            self.endpoints = [(step, value) for step, value in endpoints]
            steps = [float(step) for step, _ in self.endpoints]
        except (TypeError, ValueError):
            steps = []
        if not steps or steps != sorted(steps):
            raise UsageError(
                f"endpoints must be (step, value) pairs in order of step, but are {endpoints!r}."
            )
        self.interpolation = interpolation
        self.outside_value = outside_value

    def value(self, t: float) -> float:
        """The value at step ``t``."""
        for (start, left), (end, right) in itertools.pairwise(self.endpoints):
            if start <= t < end:
                return self.interpolation(left, right, (t - start) / (end - start))
        if t == self.endpoints[-1][0]:
            return self.endpoints[-1][1]
        if self.outside_value is not None:
            return self.outside_value
        raise UsageError(f"Step {t} is outside the schedule's endpoints. Give it an outside_value.")


class LinearDecay:
    """A learning rate that goes from ``start`` to ``end`` over the first ``end_fraction`` of a run.

    Unlike a lambda, it can be saved.
    """

    def __init__(self, start: float, end: float = 0.0, end_fraction: float = 1.0) -> None:
        self.start: float = checked("start", start, number(0))
        self.end: float = checked("end", end, number(0))
        self.end_fraction: float = checked("end_fraction", end_fraction, positive)

    def __call__(self, progress_remaining: float) -> float:
        if self.end_fraction != 1:
            progress_remaining = max(0.0, 1 - (1 - progress_remaining) / self.end_fraction)
        return _linear(self.end, self.start, progress_remaining)

    def __repr__(self) -> str:
        fraction = "" if self.end_fraction == 1 else f", {self.end_fraction}"
        return f"LinearDecay({self.start}, {self.end}{fraction})"
