"""Keeps a number of actors going on whichever workers a cluster has.

An actor plays only when asked, and is asked for its next chunk when the learner takes up the last one. So
neither side runs ahead, and a chunk arrives once or not at all: nothing is ever retried.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

from tf2rl_offpolicy._errors import WorkerError
from tf2rl_offpolicy.distributed._cluster import import_dask, workers_of
from tf2rl_offpolicy.distributed._host import Host
from tf2rl_offpolicy.distributed._messages import Chunk, Failure, Request

_ROLL_CALL = 1.0  # Seconds between looks at the cluster's workers.
_PATIENCE = 10.0  # Seconds with too few workers before the user hears of it.
_MOST_FALSE_STARTS = 3


@dataclasses.dataclass
class _Place:
    """One actor's place in the run, which outlasts the workers that fill it."""

    index: int
    worker: str | None = None
    task: Any = None  # The Dask task that holds the `Host`...
    host: Any = None  # ...the handle of that...
    reply: Any = None  # ...and its answer to come.
    asked_at: float = 0.0  # When the answer, or the host, was asked for.
    is_hung: bool = False
    false_starts: int = 0  # Workers that were taken on since the last chunk.

    def vacate(self) -> None:
        """Dask then drops the host, which closes its env."""
        if self.task and self.task.client.status == "running":
            self.task.cancel()
        self.worker = self.task = self.host = self.reply = None
        self.is_hung = False


class Pool:
    """``request(index, new)`` makes the request for an actor, and ``on_loss(index)`` hears of its end."""

    def __init__(
        self,
        client: Any,
        count: int,
        request: Callable[[int, bool], Request],
        on_loss: Callable[[int], None],
        timeout: float | None,
    ) -> None:
        self._timeout = timeout or math.inf
        self._client, self._request, self._on_loss = client, request, on_loss
        self._places = collections.deque(map(_Place, range(count)))  # Those who have waited longest first.
        self._called_at = -_ROLL_CALL
        self._warn_at: float | None = time.monotonic() + _PATIENCE

    @property
    def playing(self) -> int:
        return sum(
            place.worker is not None and not (place.false_starts or place.is_hung) for place in self._places
        )

    def poll(self) -> tuple[int, Chunk] | None:
        """An actor's index and its chunk, if one has arrived."""
        if time.monotonic() - self._called_at >= _ROLL_CALL:
            self._call_roll()
        for place in self._places:
            if place.host and not place.reply:
                self._lose(place)
            elif place.task and not place.host and place.task.done():
                self._begin(place)
        for place in self._places:
            if place.reply and place.reply.done() and (chunk := self._receive(place)):
                self._places.remove(place)
                self._places.append(place)
                self._ask(place, new=False)
                return place.index, chunk
        return None

    def _call_roll(self) -> None:
        workers, self._called_at = workers_of(self._client), time.monotonic()
        for place in self._places:
            if place.worker and place.worker not in workers and not (place.reply and place.reply.done()):
                self._lose(place)
        self._notice_hangs()
        free = sorted(workers.keys() - {place.worker for place in self._places})
        empty = [place for place in self._places if not place.worker]
        for place, worker in zip(empty, free, strict=False):
            place.worker, place.false_starts = worker, place.false_starts + 1
            place.asked_at = self._called_at
            place.task = self._client.submit(Host, actor=True, workers=[worker], pure=False)
        if len(empty) <= len(free):
            self._warn_at = self._called_at + _PATIENCE
        elif self._warn_at and self._called_at > self._warn_at:
            self._warn_at = None
            warnings.warn(
                f"The cluster has {len(workers)} workers for {len(self._places)} actors, and each actor needs "
                "a worker process of its own. The others start when more workers join.",
                stacklevel=1,
            )

    def _notice_hangs(self) -> None:
        """A thread cannot be ended, so a hung actor keeps its worker. The run goes on while another plays."""
        taken = [place for place in self._places if place.worker]
        silent = [
            place
            for place in taken
            if self._called_at - place.asked_at > self._timeout and not (place.reply or place.task).done()
        ]
        for place in silent:
            message = f"Actor {place.index} on {place.worker} has not answered for {self._timeout:g} seconds."
            if len(silent) == len(taken):
                raise WorkerError(
                    f"{message} No other actor plays. If the env is that slow, and not hung, raise Actors' timeout."
                )
            if not place.is_hung:
                place.is_hung = True
                warnings.warn(f"{message} The run goes on with the others.", stacklevel=1)

    def _begin(self, place: _Place) -> None:
        if place.task.status == "finished":
            # Not `task.result()`, which would tie the handle to the default client, whichever that is.
            with self._client.as_current():
                place.host = import_dask().Actor(Host, place.worker, place.task.key)
            self._ask(place, new=True)
            return
        error = place.task.exception() if place.task.status == "error" else None
        if error and not isinstance(error, import_dask().KilledWorker):
            raise WorkerError(
                f"No actor can start on {place.worker}: {error!r}. The scheduler and every worker need "
                "tf2rl_offpolicy installed."
            )
        self._lose(place)

    def _ask(self, place: _Place, *, new: bool) -> None:
        request, place.reply = self._request(place.index, new), None
        place.asked_at, place.is_hung = time.monotonic(), False
        # If the worker is gone already, the next poll finds that, when the learner has stored the last chunk.
        with contextlib.suppress(RuntimeError):
            place.reply = place.host.collect(request)

    def _receive(self, place: _Place) -> Chunk | None:
        try:
            answer = place.reply.result()
        except OSError:
            answer = None
        if isinstance(answer, Failure):
            raise answer.kind(f"Actor {place.index} on {place.worker} failed:\n\n{answer.text}")
        if answer is None:
            self._lose(place)
        else:
            place.false_starts = 0
        return answer

    def _lose(self, place: _Place) -> None:
        worker = place.worker
        place.vacate()
        self._called_at = time.monotonic()  # The scheduler may not know yet.
        if place.false_starts >= _MOST_FALSE_STARTS:
            raise WorkerError(
                f"Actor {place.index} lost {place.false_starts} workers in a row before it had sent anything, "
                f"the last at {worker}. The env may crash its process, or use up the memory."
            )
        warnings.warn(
            f"Actor {place.index} has lost its worker {worker}, and waits for another.", stacklevel=1
        )
        self._on_loss(place.index)

    def close(self) -> None:
        for place in self._places:
            place.vacate()
