"""What a command does to its own process, and a library must not: threads, the display and standard streams."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from typing import Protocol

from tf2rl_offpolicy._importing import collector_paused

_WITHIN_OPS, _BETWEEN_OPS = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"


class _Workload(Protocol):
    """The part of a run's ``Plan`` that decides its threads."""

    @property
    def sees_pictures(self) -> bool: ...

    @property
    def is_large(self) -> bool: ...


@contextlib.contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    """Point a file descriptor at ``target``. Unlike replacing ``sys.stdout``, this reaches C++ and child processes."""
    sys.stdout.flush()
    kept = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, descriptor)
        os.close(kept)


@contextlib.contextmanager
def output_kept_clean(wanted: bool = True) -> Iterator[None]:
    """Whatever an env prints goes to standard error, so that standard output holds only the result."""
    with contextlib.ExitStack() as stack:
        if wanted:
            stack.enter_context(_redirected(1, 2))
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield


def without_display() -> None:
    """Let envs render with no display. Call it before making any, since MuJoCo reads its setting on import."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        from ctypes.util import find_library

        for library in filter(find_library, ("EGL", "OSMesa")):
            os.environ.setdefault("MUJOCO_GL", library.lower())


def single_threaded(plan: _Workload | None, alone: bool) -> list[str]:
    """The names of TensorFlow's thread counts to set to 1, by the measurements of benchmarks/threads.py.

    ``alone`` is whether the run has the machine to itself.
    """
    if plan is None or not alone:
        return [_WITHIN_OPS, _BETWEEN_OPS]
    if plan.sees_pictures:  # A convolution's rounding depends on its threads, so it always runs on one.
        return [_WITHIN_OPS]
    return [] if plan.is_large else [_WITHIN_OPS, _BETWEEN_OPS]


def start_tensorflow(plan: _Workload | None = None, alone: bool = True) -> None:
    """Import TensorFlow silently, with the threads that suit ``plan``. None is for a process that only acts."""
    if "tensorflow" in sys.modules:
        return
    for name in single_threaded(plan, alone):
        os.environ.setdefault(name, "1")
    with contextlib.ExitStack() as stack:
        if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
            # TensorFlow prints some lines before it reads that variable.
            nowhere = stack.enter_context(open(os.devnull, "wb"))  # noqa: PTH123
            stack.enter_context(_redirected(2, nowhere.fileno()))
        with collector_paused():
            import tensorflow  # noqa: F401
        gc.freeze()  # Or the collector would spend a second on the import's objects at exit.
