"""The result of ``estimate_value``."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tf2rl_offpolicy.estimation import _report
from tf2rl_offpolicy.estimation._intervals import CONFIDENCE
from tf2rl_offpolicy.state._files import PathLike


@dataclasses.dataclass(frozen=True, kw_only=True)
class Estimate:
    """A policy's mean discounted return, beside that of the policy that wrote the log. Intervals are of 90%.

    Attributes:
        verdict: ``"better"``, ``"worse"`` or ``"cannot tell"``.
        reasons: Why.
        value: The mean discounted return.
        low: The interval's lower end. It is −∞ if the policy often does what the log has not tried.
        high: Its upper end.
        logged_value: What the logged policy earned from the same starts.
        difference_low: With ``difference_high``, the interval of the gain, which decides the verdict.
        untried: The share of the log's states in which the policy's action is unlike all that was logged there.
        effective_transitions: How many of the ``transitions`` the value rests on, in effect.
        doubly_robust: A second estimate, or None unless the log has the probabilities of discrete actions.
        gamma: The discount.
        history: The observations that values were taken to depend on.
        starts: ``"episodes"`` or ``"anywhere"``.
        evidence: What ``report`` draws.
    """

    verdict: str
    reasons: tuple[str, ...]
    value: float
    low: float
    high: float
    logged_value: float
    difference_low: float
    difference_high: float
    untried: float
    effective_transitions: float
    doubly_robust: float | None
    gamma: float
    history: int
    starts: str
    transitions: int
    evidence: _report.Evidence = dataclasses.field(repr=False, compare=False)

    def __str__(self) -> str:
        where = "the episodes' starts" if self.starts == "episodes" else "any moment of the log"
        gain, ends = (
            self.value - self.logged_value,
            f"{self.difference_low:.4g} to {self.difference_high:.4g}",
        )
        lines = [
            f"Verdict: {self.verdict}. " + " ".join(self.reasons),
            f"Discounted return from {where}, with gamma {self.gamma:g} and {CONFIDENCE:.0%} intervals:",
            f"  this policy    {self.value:.5g} ({self.low:.5g} to {self.high:.5g})",
            f"  logged policy  {self.logged_value:.5g}",
            f"  difference     {gain:.4g} ({ends})",
            *([] if self.doubly_robust is None else [f"  doubly robust  {self.doubly_robust:.5g}"]),
            f"The policy's action is untried in {self.untried:.1%} of the logged states.",
            f"The value rests on {self.effective_transitions:,.0f} of {self.transitions:,} transitions in effect, "
            f"with history {self.history}.",
        ]
        return "\n".join(lines)

    def as_dict(self) -> dict[str, Any]:
        """As JSON, in which an end of an interval that is infinite is None."""
        values = {each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.repr}
        finite = {
            name: None for name, each in values.items() if isinstance(each, float) and not math.isfinite(each)
        }
        return {**values, **finite, "reasons": list(self.reasons)}

    def report(self, path: PathLike) -> None:
        """Write one page that shows why, as PNG, SVG or PDF."""
        _report.write(self, self.evidence, path)
