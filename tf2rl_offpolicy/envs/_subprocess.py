"""Envs stepped side by side, each in a process of its own."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import multiprocessing.util
import os
import pickle
import signal
import sys
import threading
import traceback
import types
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tf2rl_offpolicy._errors import StepError, UsageError, WorkerError
from tf2rl_offpolicy._settings import checked, one_of
from tf2rl_offpolicy.envs._base import Step
from tf2rl_offpolicy.envs._dummy import EnvFactory, require_factories
from tf2rl_offpolicy.envs._member import Member, MemberVecEnv


def _end_with_parent() -> None:
    """End this worker when its parent ends. A busy worker would miss a closed pipe, and a forked one keeps it open."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(connection: Connection, pickled_maker: bytes) -> None:
    """A worker's loop. It gets (method, arguments), and replies (None, result) or (error class, traceback)."""
    # A signal to the whole process group is for the parent, which needs its envs to write a checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    member = None
    with contextlib.suppress(EOFError, ConnectionError):  # The parent is gone.
        while True:
            method, message = None, connection.recv_bytes()
            try:
                method, args = pickle.loads(message)
                if member is None:
                    if method == "close":
                        return
                    make, specs = pickle.loads(pickled_maker)
                    register_specs(specs)
                    member = Member(make())
                reply = cloudpickle.dumps((None, getattr(member, method)(*args)))
            except Exception as error:
                kinds = (StepError, UsageError, AttributeError)
                kind = next((kind for kind in kinds if isinstance(error, kind)), WorkerError)
                reply = pickle.dumps((kind, traceback.format_exc()))
            connection.send_bytes(reply)
            if method == "close":
                return


class _LazyEntryPoint:
    """An entry point that is unpickled only when it is used, since that may import heavy modules."""

    def __init__(self, creator: Any) -> None:
        self._pickled = cloudpickle.dumps(creator)

    @property
    def metadata(self) -> Any:
        return pickle.loads(self._pickled).metadata

    def __call__(self, **kwargs: Any) -> Any:
        return pickle.loads(self._pickled)(**kwargs)


def _portable(entry: Any) -> Any:
    if isinstance(entry, str) and entry.startswith("__main__:"):
        entry = load_env_creator(entry)
    return _LazyEntryPoint(entry) if callable(entry) else entry


def _pickled(spec: EnvSpec) -> bytes | None:
    """``spec`` as a pickle, or None if that fails. A worker that needs such an env gets Gymnasium's own error."""
    vector = None
    with contextlib.suppress(Exception):
        vector = _portable(spec.vector_entry_point)
    with contextlib.suppress(Exception):
        entry = _portable(spec.entry_point)
        return cloudpickle.dumps(dataclasses.replace(spec, entry_point=entry, vector_entry_point=vector))
    return None


def pickled_registry() -> list[bytes]:
    """Gymnasium's registry, each entry pickled on its own, for a process that lacks the envs the user registered."""
    return list(filter(None, map(_pickled, gym.registry.values())))


def register_specs(specs: list[bytes]) -> None:
    """Register what ``pickled_registry`` gave. Equal entries stay, as an actor may be a thread of this process."""
    present = set(pickled_registry())
    for pickled in specs:
        if pickled not in present:
            with contextlib.suppress(ImportError):
                spec = pickle.loads(pickled)
                gym.registry[spec.id] = spec


@contextlib.contextmanager
def _main_hidden() -> Iterator[None]:
    """Keep a new process from running the user's script again, which would import TensorFlow in it."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _stop(connections: list[Connection], processes: list[Any]) -> None:
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.send(("close", ()))
    for connection, process in zip(connections, processes, strict=True):
        process.join(5)
        process.kill()
        process.join()
        connection.close()


class SubprocVecEnv(MemberVecEnv):
    """A vector env with one of its ``processes`` for each env, for envs whose steps are slow.

    ``env_fns`` are sent with cloudpickle, so lambdas and classes from the main script work, and the script
    needs no ``if __name__ == "__main__"``. ``start_method`` is multiprocessing's; the default is ``"spawn"``.
    """

    def __init__(self, env_fns: Sequence[EnvFactory], start_method: str | None = None) -> None:
        require_factories(env_fns)
        method = checked(
            "start_method", start_method or "spawn", one_of(*multiprocessing.get_all_start_methods())
        )
        context: Any = multiprocessing.get_context(method)
        specs = [] if method == "fork" else pickled_registry()
        pickled_makers = [cloudpickle.dumps((make, specs)) for make in env_fns]
        self._connections: list[Connection] = []
        self.processes: list[Any] = []
        self._awaited: list[int] = []  # The envs whose replies have not been read yet.
        for pickled_maker in pickled_makers:
            connection, worker_end = context.Pipe()
            process = context.Process(target=_serve, args=(worker_end, pickled_maker), daemon=True)
            with contextlib.nullcontext() if method == "fork" else _main_hidden():
                process.start()
            worker_end.close()
            self._connections.append(connection)
            self.processes.append(process)
        # Runs at exit ahead of multiprocessing's own clean-up, whose SIGTERM the workers would ignore.
        self._stop = multiprocessing.util.Finalize(
            self, _stop, (self._connections, self.processes), exitpriority=0
        )
        try:
            super().__init__(len(env_fns))
        except BaseException:
            self.close()
            raise

    def _send(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> None:
        if not self._stop.still_active():
            raise UsageError("This SubprocVecEnv is closed.")
        dumps = pickle.dumps if method == "step" else cloudpickle.dumps
        messages = {index: dumps((method, args)) for index, args in arguments.items()}
        while self._awaited:  # Replies that an interrupted call left behind.
            self._reply(self._awaited.pop())
        for index, message in messages.items():
            with contextlib.suppress(OSError):  # A dead worker is reported with the replies.
                self._connections[index].send_bytes(message)
            self._awaited.append(index)

    def _reply(self, index: int) -> tuple[type[Exception] | None, Any]:
        connection, process = self._connections[index], self.processes[index]
        with contextlib.suppress(EOFError, OSError):
            if connection in wait([connection, process.sentinel]):
                message = connection.recv_bytes()
                try:
                    kind, value = pickle.loads(message)
                except Exception as error:
                    return WorkerError, f"The reply of env {index} cannot be unpickled: {error!r}"
                return kind, f"Env {index} raised an error in its worker:\n\n{value}" if kind else value
        process.join(1)
        return WorkerError, f"The worker process of env {index} died (exit code {process.exitcode})."

    def _receive(self) -> list[Any]:
        replies = []
        while self._awaited:
            replies.append(self._reply(self._awaited[0]))
            del self._awaited[0]
        for kind, value in replies:
            if kind:
                raise kind(value)
        return [value for _, value in replies]

    def _call_each(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> list[Any]:
        self._send(method, arguments)
        return self._receive()

    def _alive(self) -> list[int]:
        return [index for index, process in enumerate(self.processes) if process.is_alive()]

    def step_async(self, actions: Any) -> None:
        self.took_step_back = False
        self.call_count += 1
        actions = self._by_env(actions)
        self._send("step", {index: (actions[index],) for index in range(self.num_envs)})

    def step_wait(self) -> Step:
        try:
            return self._batch(self._receive())
        except (WorkerError, UsageError, AttributeError):
            self._call_all("take_back", indices=self._alive())
            self.took_step_back = True
            raise

    def close(self) -> None:
        self._stop()
