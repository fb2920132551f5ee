"""Importing TensorFlow faster."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """A context for an import that may load TensorFlow.

    That makes half a million objects and no garbage, yet the collector would spend a second going through them.
    """
    if "keras" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if "keras" in sys.modules and not gc.get_freeze_count():
            gc.freeze()  # With the next line, this makes the objects count as old, so that none is looked at soon.
            gc.unfreeze()
        gc.enable()
