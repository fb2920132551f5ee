"""The messages between the learner and its actors. None of this needs TensorFlow."""

from __future__ import annotations

import dataclasses
import traceback

from tf2rl_offpolicy._errors import NonFiniteError, UsageError, WorkerError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.state._tree import State


@dataclasses.dataclass
class Request:
    """Asks for one chunk."""

    start: tuple[str, bytes, int] | None  # For a new actor: the learner's release, a recipe and a seed.
    weights: list[Array]
    statistics: State | None  # The normaliser's.
    scaling: dict[str, Array] | None  # The parameters of the policy's own scaling.
    settings: bytes  # Those that a callback may change, as this actor has them.
    steps: int  # The learner's clock.
    horizon: int
    updates: int


@dataclasses.dataclass
class Chunk:
    """Steps of one actor's vector env, raw. Axis 0 is the step, and axis 1 the env."""

    observations: Leaves  # One more than there are steps.
    actions: Array
    rewards: Array
    dones: Array
    only_reset: list[Array | None]  # As `VecEnv.only_reset`.
    infos: bytes  # Pickled here, since Dask would never answer a call whose result it cannot pickle.
    updates: int  # The learner's count, when it sent the weights that played.
    seconds: float
    gauges: dict[str, float]


@dataclasses.dataclass
class Failure:
    """An exception as text, since its class may not exist where the learner runs."""

    kind: type[Exception]
    text: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """The package's own errors say what is wrong. Any other needs its traceback."""
        for kind in (UsageError, NonFiniteError):
            if isinstance(error, kind):
                return cls(kind, "\n".join([str(error), *getattr(error, "__notes__", ())]))
        return cls(WorkerError, "".join(traceback.format_exception(error)).rstrip())
