"""What a command does to its own process, and a library must not: threads, the display and standard streams."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tf2rl_offpolicy.cli._config import Plan

_WITHIN_OPS, _BETWEEN_OPS = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"


@contextlib.contextmanager
def _redirected(descriptor: int, target: int) -> Iterator[None]:
    """Below Python, so that it holds for C++ and for child processes too."""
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
    """MuJoCo reads this as it is imported, so it must come before the first env."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        from ctypes.util import find_library

        for library in filter(find_library, ("EGL", "OSMesa")):
            os.environ.setdefault("MUJOCO_GL", library.lower())


def single_threaded(plan: Plan | None, alone: bool) -> list[str]:
    """The kinds of threads to have only one of, as benchmarks/threads.py measures them."""
    if plan is None or not alone:
        return [_WITHIN_OPS, _BETWEEN_OPS]
    if plan.sees_pictures:  # A convolution's rounding depends on its threads, so it always gets one.
        return [_WITHIN_OPS]
    return [] if plan.is_large else [_WITHIN_OPS, _BETWEEN_OPS]


def start_tensorflow(plan: Plan | None = None, alone: bool = True) -> None:
    """Import it silently, with the threads that suit ``plan``. None is for a process that only acts."""
    if "tensorflow" in sys.modules:
        return
    for name in single_threaded(plan, alone):
        os.environ.setdefault(name, "1")
    with contextlib.ExitStack() as stack:
        if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
            # Some lines come before TensorFlow has read that.
            nowhere = stack.enter_context(open(os.devnull, "wb"))  # noqa: PTH123
            stack.enter_context(_redirected(2, nowhere.fileno()))
        # The collector would spend a second on the imports' objects, which all stay, and another at exit.
        gc.disable()
        stack.callback(gc.enable)
        import tensorflow  # noqa: F401

        gc.freeze()
