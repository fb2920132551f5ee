"""An estimate as one page of plots."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

import numpy as np

from tf2rl_offpolicy._errors import UsageError, import_extra
from tf2rl_offpolicy._settings import checked
from tf2rl_offpolicy._settings import path as a_path
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.state._files import PathLike, atomic_write, local

_FORMATS = ("png", "svg", "pdf")
_MOST_ACTIONS, _POINTS, _BINS = 4, 2000, 50
_POLICY, _LOG, _UNTRIED = "#0072b2", "#777777", "#d55e00"


class Evidence(NamedTuple):
    """What the plots show. Arrays have an entry for each row of the log, unless they say otherwise."""

    actions: dict[str, tuple[Array, Array]]  # By component, in env units: the logged action and the policy's.
    untried: Array
    member_values: Array  # Each network's estimate.
    start_values: Array  # By start: the policy's estimated value.
    start_returns: Array  # By start: what the logged policy earned.
    weights: Array  # The weight of each row that was used, in the value.


def format_of(path: PathLike) -> str:
    """It also fails early if Matplotlib is missing."""
    kind = local(checked("path", path, a_path)).suffix.lower().removeprefix(".")
    if kind not in _FORMATS:
        raise UsageError(f"A report's name must end in .png, .svg or .pdf, but is {path}.")
    import_extra("matplotlib", "plot", "A report")
    return kind


def write(estimate: Any, evidence: Evidence, path: PathLike) -> None:
    kind = format_of(path)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.3, 11.7), layout="constrained")
    words, upper, middle, lower = np.ravel(figure.subfigures(4))  # type: ignore[arg-type]
    verdict, _, figures = str(estimate).partition("\n")
    words.text(0.02, 0.92, f"Against the logged policy: {estimate.verdict}", size=16, weight="bold", va="top")
    lines = [*textwrap.wrap(verdict.partition(". ")[2], 100), ""]
    lines += [each for line in figures.splitlines() for each in textwrap.wrap(line, 100)]
    words.text(0.02, 0.78, "\n".join(lines), size=9, va="top", family="monospace", parse_math=False)
    value_axes, start_axes = upper.subplots(1, 2)
    _values(value_axes, estimate, evidence)
    _starts(start_axes, evidence)
    shown = list(evidence.actions.items())[:_MOST_ACTIONS]
    for axes, (name, pair) in zip(middle.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        _actions(axes, name, pair, evidence.untried)
    middle.suptitle("What the policy would have done (orange: untried in such states)", size=10)
    untried_axes, weight_axes = lower.subplots(1, 2)
    _untried(untried_axes, evidence.untried)
    _weights(weight_axes, evidence.weights)
    with atomic_write(local(path)) as file:
        figure.savefig(file, format=kind, dpi=120)


def _spread_out(count: int) -> Array:
    return np.linspace(0, count - 1, min(count, _POINTS)).astype(np.intp)


def _values(axes: Any, estimate: Any, evidence: Evidence) -> None:
    axes.axvline(estimate.logged_value, color=_LOG, label="logged policy")
    axes.plot(evidence.member_values, np.zeros(len(evidence.member_values)), "x", color=_POLICY)
    if estimate.doubly_robust is not None:
        axes.plot(estimate.doubly_robust, 2, "D", color=_POLICY)
    axes.plot(estimate.value, 1, "o", color=_POLICY)
    reach = 3 * np.ptp([*evidence.member_values, estimate.logged_value])  # For an end that is infinite.
    ends = np.nan_to_num(
        [estimate.low, estimate.high], neginf=estimate.value - reach, posinf=estimate.value + reach
    )
    axes.plot(ends, [1, 1], "-" if np.isfinite([estimate.low, estimate.high]).all() else ":", color=_POLICY)
    names = ["each network", "estimate", *([] if estimate.doubly_robust is None else ["doubly robust"])]
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(-0.5, len(names)), xlabel="discounted return")
    axes.set_title("The policy's value", size=10)
    axes.legend(loc="upper left", frameon=False)


def _starts(axes: Any, evidence: Evidence) -> None:
    rows = _spread_out(len(evidence.start_values))
    axes.plot(evidence.start_returns[rows], evidence.start_values[rows], ".", color=_POLICY, alpha=0.4)
    axes.axline([evidence.start_returns.mean()] * 2, slope=1, color=_LOG)
    axes.set(xlabel="the logged policy earned", ylabel="this policy is expected to")
    axes.set_title("From each start (above the line: a gain)", size=10)


def _actions(axes: Any, name: str, pair: tuple[Array, Array], untried: Array) -> None:
    rows, rng = _spread_out(len(untried)), np.random.default_rng(0)
    jitter = 0.25 * (pair[0].dtype.kind != "f")  # Choices would hide each other.
    logged, chosen = (each[rows] + rng.uniform(-jitter, jitter, len(rows)) for each in pair)
    axes.scatter(logged, chosen, 4, np.where(untried[rows], _UNTRIED, _POLICY), alpha=0.4, linewidths=0)
    axes.set(xlabel="logged", ylabel="policy")
    axes.locator_params(nbins=5, integer=bool(jitter))
    axes.set_title(name, size=10, parse_math=False)


def _untried(axes: Any, untried: Array) -> None:
    parts = np.array_split(untried, min(_BINS, len(untried)))
    edges = np.cumsum([0, *map(len, parts)])
    axes.stairs([100 * part.mean() for part in parts], edges, fill=True, color=_UNTRIED)
    axes.set(ylim=(0, 100), xlabel="transition", ylabel="% of states")
    axes.locator_params("x", nbins=4)
    axes.set_title("Untried actions, along the log", size=10)


def _weights(axes: Any, weights: Array) -> None:
    shares = np.cumsum(np.sort(abs(weights))[::-1]) / max(abs(weights).sum(), 1e-300)
    rows = _spread_out(len(shares))
    axes.plot(100 * (rows + 1) / len(shares), 100 * shares[rows], color=_POLICY)
    axes.plot([0, 100], [0, 100], color=_LOG)
    axes.set(xlabel="% of transitions, weightiest first", ylabel="% of the weight")
    axes.set_title("What the value rests on (grey: all alike)", size=10)
