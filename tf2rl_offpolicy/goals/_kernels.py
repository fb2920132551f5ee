"""Kernel density estimates by brute force.

For a hundred queries against ten thousand points, a few passes over a float32 matrix take a tenth of the time
of scikit-learn's tree, which would have to be rebuilt for each fit as well.
"""

from __future__ import annotations

import math

import numpy as np

from tf2rl_offpolicy._spaces import Array

KERNELS = ("gaussian", "tophat")

_BLOCK = 1 << 17  # Elements at a time, so that they stay in the cache.
_NEGLIGIBLE = -60.0  # Below this, exp gives numbers that are slow to compute and change nothing.


def log_density(points: Array, queries: Array, kernel: str, bandwidth: float) -> Array:
    """At each row of ``queries``, from the rows of ``points``."""
    count, size = points.shape
    centre = points[0]  # So that the squares below stay small.
    columns = (np.ascontiguousarray(points.T) - centre[:, None]) / bandwidth  # NumPy is slow on short rows.
    queries = (queries - centre) / bandwidth
    # -|x - y|²/2 is x·y - |y|²/2, which is one product, less |x|²/2.
    right = np.vstack([columns, -np.square(columns).sum(0) / 2]).astype(np.float32)
    left = np.hstack([queries, np.ones((len(queries), 1))]).astype(np.float32)
    halves = np.einsum("ij,ij->i", queries, queries) / 2
    totals, step = np.empty(len(queries)), max(1, _BLOCK // count)
    for start in range(0, len(queries), step):
        these = slice(start, start + step)
        block = left[these] @ right
        if kernel == "tophat":
            with np.errstate(divide="ignore"):
                totals[these] = np.log((block > halves[these, None] - 0.5).sum(1))
        else:
            nearest = block.max(1, keepdims=True)
            np.exp(np.subtract(block, nearest, out=block).clip(_NEGLIGIBLE, 0, out=block), out=block)
            totals[these] = np.log(block.sum(1)) + nearest[:, 0] - halves[these]
    # The logarithm of the kernel's integral.
    if kernel == "tophat":
        volume = size / 2 * math.log(math.pi) - math.lgamma(size / 2 + 1)
    else:
        volume = size / 2 * math.log(2 * math.pi)
    return totals - (math.log(count) + volume + size * math.log(bandwidth))
