"""Kernel density estimates by brute force.

For a hundred queries against ten thousand points, a few passes over a float32 matrix take a tenth of the time
of scikit-learn's tree, which would have to be rebuilt for each fit as well.
"""

from __future__ import annotations

import math

import numpy as np

from tf2rl_offpolicy._spaces import Array

KERNELS = ("gaussian", "tophat")

_BLOCK = 1 << 17  # The size of the part of the matrix that is worked on at a time, to stay in the cache.
_NEGLIGIBLE = -60.0  # Below this, exp gives numbers that are slow to compute and change nothing.


def log_density(points: Array, queries: Array, kernel: str, bandwidth: float) -> Array:
    """The log density ``[queries]`` at ``queries`` ``[queries, size]``, estimated from ``points`` ``[count, size]``."""
    count, size = points.shape
    centre = points[0]  # Subtracted, so that the squares below stay small enough for float32.
    columns = (np.ascontiguousarray(points.T) - centre[:, None]) / bandwidth  # NumPy is slow on short rows.
    queries = (queries - centre) / bandwidth
    # −|x − y|²/2 = (x·y − |y|²/2) − |x|²/2, and the bracket is one matrix product: `left @ right`.
    right = np.vstack([columns, -np.square(columns).sum(0) / 2]).astype(np.float32)
    left = np.hstack([queries, np.ones((len(queries), 1))]).astype(np.float32)
    half_norms = np.einsum("ij,ij->i", queries, queries) / 2
    totals, step = np.empty(len(queries)), max(1, _BLOCK // count)
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        block = left[rows] @ right
        if kernel == "tophat":
            with np.errstate(divide="ignore"):
                totals[rows] = np.log((block > half_norms[rows, None] - 0.5).sum(1))
        else:
            nearest = block.max(1, keepdims=True)
            np.exp(np.subtract(block, nearest, out=block).clip(_NEGLIGIBLE, 0, out=block), out=block)
            totals[rows] = np.log(block.sum(1)) + nearest[:, 0] - half_norms[rows]
    # The logarithm of the kernel's integral.
    if kernel == "tophat":
        log_volume = size / 2 * math.log(math.pi) - math.lgamma(size / 2 + 1)
    else:
        log_volume = size / 2 * math.log(2 * math.pi)
    return totals - (math.log(count) + log_volume + size * math.log(bandwidth))
