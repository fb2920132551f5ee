"""The part of a log that ``fit`` leaves out, so that ``estimate_value`` can judge on data that the policy never saw.

It follows from the log alone, so a model need only remember the log's checksum and the share.
"""

from __future__ import annotations

import zlib

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.replay._transitions import Transitions

HOLDOUT, UPDATES = 0.2, 20_000  # The defaults of `fit`.
SHORTEST_TO_SPLIT = 2000  # Transitions. A shorter log has none to spare.

_BLOCKS = 200  # Long episodes are cut into blocks, so that there are about this many.


def checksum(log: Transitions) -> str:
    """Of the observations alone, so that the same rows with another reward count as the same log."""
    sums = sorted(zlib.crc32(np.ascontiguousarray(leaf, np.float32).data) for leaf in log.observation)
    return f"{zlib.crc32(repr(sums).encode()):08x}"


def blocks(begins: Array, longest: int) -> Array:
    """The number of each row's block. A block is an episode, or ``longest`` rows of one."""
    rows = np.arange(len(begins))
    return np.cumsum((rows - np.maximum.accumulate(np.where(begins, rows, 0))) % longest == 0) - 1


def held_out(log: Transitions, share: float) -> Array:
    """Whether each row is held out. A larger share holds out all that a smaller one does."""
    block = blocks(log.previous_rows() < 0, max(1, len(log.reward) // _BLOCKS))
    # Multiples of the golden ratio spread evenly over [0, 1), and fall in step with no daily or weekly cycle.
    return (block + 1) * 0.6180339887498949 % 1 < share
