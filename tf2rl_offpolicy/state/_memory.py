"""How much memory this process may use."""

from __future__ import annotations

import os
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FOR_TRAINING = 1 << 29  # Bytes that compiled steps, batches and checkpoints take once a run is under way.
_MARGIN = 0.05


def memory_limit() -> int:
    """The machine's memory in bytes, or its container's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for path in map(Path, _CONTAINER_LIMITS):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def room_for_replay() -> int:
    """The bytes that are left once this process, others and training itself have what they need."""
    free = min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss)
    return int(max(free - _FOR_TRAINING, free / 2) * (1 - _MARGIN))
