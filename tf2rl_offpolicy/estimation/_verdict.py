"""From the figures of an estimate to its intervals and its verdict.

The thresholds were fixed on the tuning pairs of benchmarks/estimates.py.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tf2rl_offpolicy.estimation._intervals import BETTER, CANNOT_TELL, WORSE, half_width, verdict_on

_MODEL_ERROR = 1.5  # The error that the networks share, as a multiple of their standard deviation.
_GAIN_ERROR = 0.2  # Further error of a difference, as a share of it.
# What untried actions in all states may cost, and may gain, in standard deviations of the returns.
_UNTRIED_COST, _UNTRIED_GAIN = 2.0, 1.0
_MOST_UNTRIED = 0.15  # Beyond this there is no verdict, and the log puts no floor under the value.
_LEAST_EFFECTIVE = 100  # Transitions.
_LEAST_BLOCKS = 10


class Figures(NamedTuple):
    value: float
    logged_value: float
    # The difference once more, as the fitted values alone have it. 0 for the logged policy itself.
    advantage: float
    value_error: float  # The standard error from sampling.
    difference_error: float
    disagreement: float  # The standard deviation of the networks' values.
    return_spread: float  # The standard deviation of the logged returns, over all moments.
    untried: float
    effective: float  # Transitions.
    blocks: int  # Stretches of the log that are nearly independent.
    robust_gap: float  # How far the doubly robust estimate lies from the value, beyond its own interval.
    was_seen: bool  # Whether the policy learned from the very rows that judge it.


class Judgement(NamedTuple):
    verdict: str
    reasons: tuple[str, ...]
    low: float
    high: float
    difference_low: float
    difference_high: float


def judge(figures: Figures) -> Judgement:
    value, difference = figures.value, figures.value - figures.logged_value
    of_model = math.hypot(_MODEL_ERROR * figures.disagreement, _GAIN_ERROR * difference)
    unknown = figures.untried * figures.return_spread
    cost = math.inf if figures.untried > _MOST_UNTRIED else _UNTRIED_COST * unknown

    def reach(error: float, of_untried: float) -> float:
        return max(half_width(math.hypot(error, of_model), figures.blocks) + of_untried, figures.robust_gap)

    below, above = reach(figures.value_error, cost), reach(figures.value_error, _UNTRIED_GAIN * unknown)
    least, most = sorted([difference, figures.advantage])
    error = figures.difference_error
    ends = least - reach(error, cost), most + reach(error, _UNTRIED_GAIN * unknown)
    verdict, doubts = verdict_on(*ends), _doubts(figures)
    if figures.was_seen and verdict != WORSE:
        doubts.append(
            "The policy learned from the very rows that judge it, so it may only have learned their luck. Judge it on "
            "another log, or fit it with a holdout."
        )
    cause = "the policies are too alike, or the log is too short"
    if _MODEL_ERROR * figures.disagreement > error:
        cause = "the networks disagree, as they do if the policy leads to states that the log seldom has"
    reason = {
        BETTER: "The whole interval of the difference is above 0, and the log has tried what the policy does.",
        WORSE: "The whole interval of the difference is below 0, and the log has tried what the policy does.",
        CANNOT_TELL: f"The interval of the difference holds 0: {cause}.",
    }[verdict]
    return Judgement(
        CANNOT_TELL if doubts else verdict, tuple(doubts or [reason]), value - below, value + above, *ends
    )


def _doubts(figures: Figures) -> list[str]:
    doubts = []
    if figures.untried > _MOST_UNTRIED:
        doubts.append(
            f"In {figures.untried:.0%} of the logged states the policy does what the log has not tried there, and "
            "nothing shows what would follow."
        )
    if figures.effective < _LEAST_EFFECTIVE:
        doubts.append(f"The value rests on only {figures.effective:.0f} transitions in effect.")
    if figures.blocks < _LEAST_BLOCKS:
        doubts.append(f"The log has only {figures.blocks} episodes or stretches as long as the horizon.")
    return doubts
