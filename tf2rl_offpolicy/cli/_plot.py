"""``plot``: a panel for each env and metric, and in it a curve for each group of runs."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_offpolicy._errors import UsageError, import_extra
from tf2rl_offpolicy.cli import _curves
from tf2rl_offpolicy.cli._curves import Group
from tf2rl_offpolicy.cli._table import table
from tf2rl_offpolicy.state._files import atomic_write

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_AXIS_NAMES = {
    "eval/mean_reward": "Evaluation return",
    "eval/success_rate": "Evaluation success rate",
    "rollout/ep_rew_mean": "Training return",
    "rollout/success_rate": "Training success rate",
    "return": "Training return",
    "length": "Episode length",
}
_PANELS_ACROSS = 3


def _default_metric(groups: Sequence[Group]) -> str:
    """The metric for which the most runs have the two points that a line needs. Ties go to the earlier one."""
    runs = [run for group in groups for run in group.runs]
    candidates = ("eval/mean_reward", "return", "rollout/ep_rew_mean")
    return max(candidates, key=lambda metric: sum(min(run.points(metric), 2) for run in runs))


def _tick_label(steps: float, _: Any = None) -> str:
    return f"{steps / 1e6:g}M" if steps >= 1e6 else f"{steps / 1e3:g}k" if steps >= 1e3 else f"{steps:g}"


def _draw(axes: Any, group: Group, style: int, metric: str, window: int | None) -> dict[str, Any]:
    steps, values = _curves.aligned(group, metric, window)
    middle, low, high = _curves.iqm_interval(values)
    colour, count = _COLOURS[style % len(_COLOURS)], len(group.runs)
    axes.plot(
        steps,
        middle,
        color=colour,
        linestyle=_DASHES[style // len(_COLOURS) % len(_DASHES)],
        marker="o" if len(steps) == 1 else None,
        label=textwrap.fill(f"{group.label} ({count} {'runs' if count > 1 else 'run'})".lstrip("_"), 60),
    )
    if count > 1:
        axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0)
    last = {"steps": int(steps[-1]), "iqm": middle[-1].item(), "low": low[-1].item(), "high": high[-1].item()}
    return {"env": group.env, "metric": metric, "label": group.label, "runs": count, **last}


def plot(
    groups: Sequence[Group],
    out: Path,
    metrics: Sequence[str] = (),
    window: int | None = None,
    title: str | None = None,
) -> list[dict[str, Any]]:
    """Write the picture, and return where each curve ends."""
    format = out.suffix[1:].lower()
    if format not in _FORMATS or out.is_dir():
        raise UsageError(f"--out must name a file that ends in .png, .svg or .pdf, but is {out}.")
    matplotlib = import_extra("matplotlib", "plot", "plot")
    from matplotlib.figure import Figure

    metrics = list(metrics) or [_default_metric(groups)]
    logged = {metric: _curves.having(groups, metric) for metric in metrics}
    panels = [(env, metric) for env in dict.fromkeys(group.env for group in groups) for metric in metrics]
    panels = [(env, metric) for env, metric in panels if any(each.env == env for each in logged[metric])]
    labels = list(dict.fromkeys(group.label for group in groups))
    across = len(metrics) if len(metrics) > 1 else min(len(panels), _PANELS_ACROSS)
    down, rows = math.ceil(len(panels) / across), []
    # A fixed salt and no date make the same runs give the same file.
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "curves", "font.size": 10}):
        figure = Figure((6.4 if len(panels) == 1 else 5 * across, 3.8 * down), dpi=120, layout="constrained")
        for index, (env, metric) in enumerate(panels):
            axes = figure.add_subplot(down, across, index + 1)
            drawn = [group for group in logged[metric] if group.env == env]
            rows += [_draw(axes, group, labels.index(group.label), metric, window) for group in drawn]
            heading = title if title and len(panels) == 1 else env
            axes.set(
                title=heading, xlabel="Env steps", ylabel=_AXIS_NAMES.get(metric, metric), xlim=(0, None)
            )
            axes.xaxis.set_major_formatter(_tick_label)
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
            axes.legend(fontsize=8, framealpha=0.8, edgecolor="none")
        if title and len(panels) > 1:
            figure.suptitle(title)
        if any(row["runs"] > 1 for row in rows):
            note = "Lines: interquartile mean over runs. Bands: 95% bootstrap interval."
            figure.supxlabel(note, fontsize=8, color="0.4")
        undated: dict[str, Any] = {
            "svg": {"metadata": {"Date": None}},
            "pdf": {"metadata": {"CreationDate": None}},
        }
        with atomic_write(out) as file:
            figure.savefig(file, format=format, **undated.get(format, {}))
    return rows


def describe(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = []
    for row in rows:
        interval = f"{row['low']:.4g} to {row['high']:.4g}" if row["runs"] > 1 else ""
        figures = (str(row["runs"]), f"{row['steps']:,}", f"{row['iqm']:.4g}", interval)
        lines.append((row["env"], row["metric"], row["label"], *figures))
    return table([("Env", "Metric", "Curve", "Runs", "Steps", "IQM", "95% interval"), *lines])
