"""The object that Dask keeps on a worker. It imports TensorFlow only when it starts to play."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.distributed._messages import Chunk, Failure, Request

if TYPE_CHECKING:
    from tf2rl_offpolicy.distributed._actor import RemoteActor


class Host:
    """The Dask actor. Dask calls ``collect`` on one thread, and drops the object once its client is gone."""

    def __init__(self) -> None:
        self._actor: RemoteActor | None = None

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


def _start(release: str, recipe: bytes, seed: int) -> RemoteActor:
    require_release(release)
    from tf2rl_offpolicy.distributed._actor import RemoteActor

    try:
        return RemoteActor(pickle.loads(recipe), seed)
    except ModuleNotFoundError as error:
        error.add_note("Install it on every worker. Only what the main script defines is sent along.")
        raise
