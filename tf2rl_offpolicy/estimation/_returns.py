"""Sums along a log's episodes: what the logged policy earned, and the doubly robust estimate."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.logged._moments import Moments


def sums_ahead(moments: Moments, terms: Array, factors: Array, at_end: Array | float = 0.0) -> Array:
    """By row: x = term + factor·x', where x' is the next row's x, or after an episode's last row its ``at_end``."""
    is_last = moments.next >= len(terms)
    terms, factors = (terms + is_last * factors * at_end).tolist(), np.where(is_last, 0, factors).tolist()
    sums, total = np.empty(len(terms)), 0.0
    for row in reversed(range(len(terms))):
        sums[row] = total = terms[row] + factors[row] * total
    return sums


def standard_error(influences: Array, blocks: Array) -> float:
    """Of a sum of ``influences``, which are independent from block to block and have a mean of 0."""
    sums = np.bincount(blocks, influences)
    return math.sqrt((sums @ sums) * len(sums) / max(len(sums) - 1, 1))


class DoublyRobust(NamedTuple):
    value: float
    error: float  # Its standard error.
    # Whether enough episodes followed the policy for long enough to correct the fitted values.
    is_informative: bool


_LEAST_EFFECTIVE = 100  # Episodes.
_MOST_LOST = 0.2  # The share by which the mean importance weight may miss 1.


def doubly_robust(
    moments: Moments,
    chosen: Array,
    discount: Array,
    values: Array,
    errors: Array,
    starts: Array,
    blocks: Array,
) -> DoublyRobust:
    """The estimate of Jiang and Li (2016, arXiv 1511.03722): each start's value, plus its episode's errors.

    An error counts for as long as the log did what the policy would, divided by the chance of that.
    """
    log, count = moments.log, len(discount)
    assert log.action_probability is not None
    ratio = (chosen[:count] == log.action).reshape(count, -1).all(1) / log.action_probability
    with np.errstate(over="ignore", invalid="ignore"):
        estimates = (values[:count] + sums_ahead(moments, ratio * errors, ratio * discount))[starts]
        # The same sum for a value that is known to be 1 shows how much of the future the weights have kept.
        ends = np.where(moments.next >= count, 1, 1 - discount)
        kept = sums_ahead(moments, ratio * ends, ratio * discount)[starts]
        effective = kept.sum() ** 2 / max(kept @ kept, 1e-300)
        error = standard_error(
            (estimates - estimates.mean()) / len(starts), np.unique(blocks[starts], return_inverse=True)[1]
        )
    is_informative = effective >= _LEAST_EFFECTIVE and abs(kept.mean() - 1) <= _MOST_LOST
    return DoublyRobust(float(estimates.mean()), error, bool(is_informative))
