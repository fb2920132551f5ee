"""Intervals, and the verdict that follows from one."""

from __future__ import annotations

import math
import statistics

CONFIDENCE = 0.9
BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"


def half_width(error: float, samples: int) -> float:
    """That of an interval around a mean of ``samples`` numbers, which has the standard ``error``."""
    if samples < 2:
        return math.inf
    if samples == 2:
        return error * math.tan(math.pi * CONFIDENCE / 2)
    z, n = statistics.NormalDist().inv_cdf((1 + CONFIDENCE) / 2), samples - 1
    # The quantile of Student's t, by Fisher's expansion.
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return error * (z + sum(term / n ** (i + 1) for i, term in enumerate(terms)))


def verdict_on(low: float, high: float) -> str:
    """From the interval of a difference."""
    return BETTER if low > 0 else WORSE if high < 0 else CANNOT_TELL
