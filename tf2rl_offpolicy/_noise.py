"""Exploration noise for continuous actions, in the [-1, 1] scale."""

from __future__ import annotations

import abc
import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, number, positive
from tf2rl_offpolicy.state._tree import State


class ActionNoise(abc.ABC):
    """A noise process. A model makes one copy per env and points its ``rng`` at the model's own stream.

    A subclass that draws from ``self.rng``, and reports what it remembers through ``get_state`` and
    ``set_state``, is seeded by the model and resumes exactly.

    The noise is in the [-1, 1] scale. The built-in kinds have ``get_config()``, which gives their arguments.
    """

    def __init__(self) -> None:
        self.rng = np.random.default_rng()

    @abc.abstractmethod
    def __call__(self) -> NDArray[Any]:
        """The next value, with one number for each component of the action."""

    def reset(self) -> None:
        """Start anew, as at the end of an episode."""

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """Restore what ``get_state`` returned."""


def _alias(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class _GaussianNoise(ActionNoise):
    # Stable-Baselines3's names. Scripts set them to change the noise, and would otherwise be ignored in silence.
    _mu, _sigma = _alias("mean"), _alias("sigma")

    def __init__(self, mean: ArrayLike, sigma: ArrayLike) -> None:
        super().__init__()
        try:
            pair = np.broadcast_arrays(np.asarray(mean, np.float64), np.asarray(sigma, np.float64))
            self.mean, self.sigma = map(np.array, pair)
            is_valid = (
                np.isfinite(self.mean).all() and np.isfinite(self.sigma).all() and (self.sigma >= 0).all()
            )
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise UsageError(
                "mean and sigma must be finite, of one shape, with sigma >= 0, "
                f"but are {mean!r} and {sigma!r}."
            )

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON."""
        return {"mean": np.asarray(self.mean).tolist(), "sigma": np.asarray(self.sigma).tolist()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in self.get_config().items())})"


class NormalActionNoise(_GaussianNoise):
    """Independent Gaussian noise."""

    def __call__(self) -> NDArray[Any]:
        return self.mean + self.sigma * self.rng.standard_normal(np.shape(self.mean))


class OrnsteinUhlenbeckActionNoise(_GaussianNoise):
    """Noise that drifts: x ← x + θ(mean − x)dt + σ√dt·ξ."""

    _value: NDArray[Any]
    _theta, _dt = _alias("theta"), _alias("dt")

    def __init__(
        self,
        mean: ArrayLike,
        sigma: ArrayLike,
        theta: float = 0.15,
        dt: float = 1e-2,
        initial_noise: ArrayLike | None = None,
    ) -> None:
        super().__init__(mean, sigma)
        self.theta: float = checked("theta", theta, number(0))
        self.dt: float = checked("dt", dt, positive)
        self.initial_noise = None if initial_noise is None else np.array(initial_noise, np.float64)
        start = self.initial_noise
        if start is not None and (start.shape not in ((), self.mean.shape) or not np.isfinite(start).all()):
            raise UsageError(
                f"initial_noise must be finite, with the shape {self.mean.shape} of mean, but is {start}."
            )
        self.reset()

    def __call__(self) -> NDArray[Any]:
        shock = self.sigma * math.sqrt(self.dt) * self.rng.standard_normal(self.mean.shape)
        self._value = self._value + self.theta * (self.mean - self._value) * self.dt + shock
        return self._value.copy()

    def reset(self) -> None:
        self._value = np.resize(0.0 if self.initial_noise is None else self.initial_noise, self.mean.shape)

    def get_config(self) -> dict[str, Any]:
        initial = None if self.initial_noise is None else self.initial_noise.tolist()
        return {**super().get_config(), "theta": self.theta, "dt": self.dt, "initial_noise": initial}

    def get_state(self) -> State:
        return {"value": np.asarray(self._value)}

    def set_state(self, state: State) -> None:
        self._value = state["value"]


def _attribute_marks(noise: ActionNoise) -> dict[str, Any]:
    """For each attribute a value that changes whenever it does, also if an array is changed in place."""
    return {
        name: value.tobytes() if isinstance(value, np.ndarray) else repr(value)
        for name, value in vars(noise).items()
        if name not in ("rng", "_value")
    }


class NoisePerEnv:
    """Copies of one noise process, one per env, that draw from one generator.

    An attribute that the user changes in ``source``, the original, changes in every copy.
    """

    def __init__(self, noise: ActionNoise, size: int, rng: np.random.Generator) -> None:
        self.source, self._size, self._rng = noise, size, rng
        self._copies: list[ActionNoise] = []
        self._attribute_marks = _attribute_marks(noise)
        self._broadcast(copy.copy(noise))  # Only to refuse a wrong size now, and not at the first step.

    def _broadcast(self, process: ActionNoise) -> None:
        """Check a Gaussian's mean and sigma, and give each one number per component of the action."""
        if isinstance(process, _GaussianNoise):
            checked_copy = NormalActionNoise(process.mean, process.sigma)
            if checked_copy.mean.size not in (1, self._size):
                raise UsageError(
                    f"action_noise has {checked_copy.mean.size} components, but an action has {self._size}. "
                    f"Use mean=np.zeros({self._size}) and sigma=0.1 * np.ones({self._size})."
                )
            process.mean = np.resize(checked_copy.mean, self._size)
            process.sigma = np.resize(checked_copy.sigma, self._size)

    def _processes(self, count: int) -> list[ActionNoise]:
        """The first ``count`` copies, made if need be and brought up to date with ``source``."""
        if (marks := _attribute_marks(self.source)) != self._attribute_marks:
            changed = {
                name: vars(self.source)[name]
                for name in marks
                if marks[name] != self._attribute_marks.get(name)
            }
            for process in self._copies:
                vars(process).update(copy.deepcopy(changed))
                self._broadcast(process)
            self._attribute_marks = marks
        while len(self._copies) < count:
            process = copy.deepcopy(self.source)
            process.rng = self._rng
            self._broadcast(process)
            process.reset()
            self._copies.append(process)
        return self._copies[:count]

    def draw(self, count: int) -> NDArray[Any]:
        """The next noise of the first ``count`` envs: (count, action size)."""
        return np.array([process() for process in self._processes(count)]).reshape(count, -1)

    def reset(self, lane: int) -> None:
        if lane < len(self._copies):
            self._copies[lane].reset()

    def get_state(self) -> State:
        return {"processes": [process.get_state() for process in self._copies]}

    def set_state(self, state: State) -> None:
        self._copies = []
        for process, saved in zip(self._processes(len(state["processes"])), state["processes"], strict=True):
            process.set_state(saved)
