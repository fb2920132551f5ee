"""How much memory this process may use."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")  # Of cgroup v2: a number of bytes, or "max".
_FOR_TRAINING = 1 << 29  # Bytes that compiled steps, batches and checkpoints take once a run is under way.
_MARGIN = 0.05  # The share of the remaining memory that replay leaves free.


def memory_limit() -> int:
    """The machine's memory in bytes, or its container's limit if that is lower."""
    total = psutil.virtual_memory().total
    limit = _CONTAINER_LIMIT.read_text().strip() if os.access(_CONTAINER_LIMIT, os.R_OK) else "max"
    return min(total, int(limit)) if limit.isdigit() else total


def room_for_replay() -> int:
    """The bytes that are left once this process, others and training itself have what they need."""
    free = min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss)
    return int(max(free - _FOR_TRAINING, free / 2) * (1 - _MARGIN))
