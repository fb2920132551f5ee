"""What lives on a worker, and the messages between it and the learner. None of this needs TensorFlow."""

from __future__ import annotations

import dataclasses
import pickle
import traceback
from typing import TYPE_CHECKING

from tf2rl_offpolicy._errors import NonFiniteError, UsageError, WorkerError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.state._tree import State

if TYPE_CHECKING:
    from tf2rl_offpolicy.distributed._actor import Actor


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
    fillers: list[Array | None]
    infos: bytes  # Pickled here, since Dask would never answer a call whose result it cannot pickle.
    updates: int  # That the weights had had.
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


class Host:
    """The Dask actor. Dask calls ``collect`` on one thread, and drops the object once its client is gone."""

    def __init__(self) -> None:
        self._actor: Actor | None = None

    def collect(self, request: Request) -> Chunk | Failure | None:
        """None: the worker has been restarted, and the actor is no more."""
        try:
            if request.start:
                self._actor = _start(*request.start)
            return self._actor.collect(request) if self._actor else None
        except (Exception, SystemExit) as error:
            return Failure.of(error)


def require_release(release: str) -> None:
    if release != __version__:
        raise UsageError(
            f"The worker has tf2rl_offpolicy {__version__}, but the run has {release}. Install the same on both."
        )


def _start(release: str, recipe: bytes, seed: int) -> Actor:
    require_release(release)
    from tf2rl_offpolicy.distributed._actor import Actor

    try:
        return Actor(pickle.loads(recipe), seed)
    except ModuleNotFoundError as error:
        error.add_note("Install it on every worker. Only what the main script defines is sent along.")
        raise
