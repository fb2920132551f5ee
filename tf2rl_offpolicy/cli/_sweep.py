"""``sweep``: seeds times a grid, each an ordinary run folder."""

from __future__ import annotations

import collections
import itertools
import re
import tempfile
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.cli import _claim, _curves, _folder, _jobs, _plot
from tf2rl_offpolicy.cli._config import Plan
from tf2rl_offpolicy.cli._folder import Result
from tf2rl_offpolicy.cli._table import table
from tf2rl_offpolicy.distributed._messages import Failure
from tf2rl_offpolicy.state import _yaml
from tf2rl_offpolicy.state._checkpoints import FolderLock
from tf2rl_offpolicy.state._files import atomic_write
from tf2rl_offpolicy.state._text import csv_lines

_MOST_RUNS = 100_000
_LONGEST_NAME = 120
_SCORES = ("steps", "mean_return", "best_return", "success_rate")


class _Run(NamedTuple):
    name: str  # Its folder, within the sweep's.
    point: dict[str, Any]  # Its values from the grid.
    plan: Plan


def seeds_in(text: str) -> list[int]:
    """``4`` is four seeds from 0. ``0,2,5`` and ``10-14`` name them."""
    parts = re.sub(r"\s*(-|\N{EN DASH}|\.\.)\s*", "-", text).strip(" []").replace(",", " ").split()
    if re.fullmatch(r"\s*[0-9]+\s*", text):
        spans = [range(int(text))]
    else:
        matches = [re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", part) for part in parts]
        spans = [range(int(each[1]), int(each[2] or each[1]) + 1) if each else range(0) for each in matches]
    if not spans or not all(spans) or sum(span.stop - span.start for span in spans) > _MOST_RUNS:
        raise UsageError(
            f"--seeds takes a count from 1 to {_MOST_RUNS:,}, or seeds such as 0,2,5 or 10-14, but got {text!r}."
        )
    return list(dict.fromkeys(itertools.chain(*spans)))


def _split_values(text: str) -> list[str]:
    """``text``, split at the commas that are in no brackets or quotes."""
    pieces, depth = [""], 0
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces if piece.strip()]


def grid_in(axes: Sequence[str], held: set[str]) -> list[dict[str, Any]]:
    """Every combination. The order in which the axes were typed makes no difference."""
    grid: dict[str, list[Any]] = {}
    for axis in axes:
        typed, _, text = axis.partition("=")
        key, pieces = _yaml.setting_name(typed), _split_values(text)
        if len(pieces) == 1 and pieces[0][0] + pieces[0][-1] == "[]":  # The values as one YAML list.
            pieces = _split_values(pieces[0][1:-1])
        if not key or not pieces:
            raise UsageError(f"--grid takes KEY=A,B,..., as in --grid gamma=0.98,0.99, but got {axis!r}.")
        if key in grid or key in held:
            raise UsageError(f"{key} is given twice. Put all of its values into one --grid.")
        values = [_yaml.parse(piece, f"--grid {axis}") for piece in pieces]
        grid[key] = list({repr(value): value for value in values}.values())
    if "seed" in {*grid, *held}:
        raise UsageError("A sweep takes its seeds from --seeds.")
    keys = sorted(grid)
    return [
        dict(zip(keys, values, strict=True)) for values in itertools.product(*(grid[key] for key in keys))
    ]


def _name(point: Mapping[str, Any], seed: int) -> str:
    """A run's folder. The name ignores the rest of the grid, so that an extended sweep finds its earlier runs."""
    full = ",".join(f"{key}={value}" for key, value in point.items())
    safe = re.sub(r"[^\w.,=+-]+", "_", full.replace(", ", "-"))[:_LONGEST_NAME]
    place = safe if safe == full else f"{safe}{zlib.crc32(full.encode()):08x}"
    return Path(place, f"seed{seed}").as_posix()


def _train(plan: Plan, folder: Path, marker: Path) -> Result:
    """One run, on a worker. ``marker`` is a file in the sweep's folder, to test that the worker sees that folder."""
    if not marker.exists():
        raise UsageError(
            f"The worker does not see {marker.parent}. Give a --run-dir that all machines share."
        )
    return _jobs.train(_folder.resuming(plan, folder), folder)


def sweep(
    base: _jobs.Base,
    seeds: str,
    axes: Sequence[str],
    folder: Path | None,
    workers: int | None,
    scheduler: Any,
) -> dict[str, Any]:
    scheduler, chosen = _jobs.checked_scheduler(scheduler, workers), seeds_in(seeds)
    plans = [(point, base.plan(point)) for point in grid_in(axes, base.held)]
    # Seed by seed, so that a sweep that is cut short has compared every point.
    runs = [
        _Run(_name(point, seed), point, _jobs.seeded(plan, seed)) for seed in chosen for point, plan in plans
    ]
    folder = folder or _jobs.default_folder(runs[0].plan, "sweep")
    _claim.require_own_results(folder, ("sweep.csv", "sweep.png"), f"**/seed*/{_folder.CONFIG}")
    with FolderLock(folder):
        results = {
            run.name: found for run in runs if (found := _folder.finished(run.plan, folder / run.name))
        }
        progress = f", of which {len(results)} are finished" if results else ""
        _jobs.say(f"{len(runs)} runs in {folder}{progress}")
        errors: dict[str, str] = {}
        if len(results) < len(runs):
            with _jobs.jobs_on(scheduler, workers, len(runs) - len(results)) as jobs:
                _run_all(jobs, runs, folder.resolve(), results, errors)
        rows = [
            {
                "run": run.name,
                "settings": run.point,
                "seed": run.plan.model["seed"],
                **{name: getattr(results.get(run.name), name, None) for name in _SCORES},
                "error": errors.get(run.name),
            }
            for run in runs
        ]
        _write_table(rows, folder / "sweep.csv")
        picture = _draw([str(folder / name) for name in sorted(results)], folder / "sweep.png")
    points = [_summary(point, [row for row in rows if row["settings"] is point]) for point, _ in plans]
    return {"run_dir": folder, "table": folder / "sweep.csv", "plot": picture, "points": points, "runs": rows}


def _run_all(
    jobs: _jobs.Jobs, runs: Sequence[_Run], folder: Path, results: dict[str, Result], errors: dict[str, str]
) -> None:
    waiting = collections.deque(run for run in runs if run.name not in results)
    with tempfile.NamedTemporaryFile(prefix=".sweep-", dir=folder) as marker:
        while waiting or jobs.running:
            while waiting and jobs.has_room():
                run = waiting.popleft()
                jobs.submit(run.name, _train, run.plan, folder / run.name, Path(marker.name))
            for name, outcome in jobs.ended():
                counted = f"[{len(results) + len(errors) + 1}/{len(runs)}] {name}"
                if isinstance(outcome, Failure):
                    errors[name] = jobs.report(counted, outcome)
                else:
                    results[name], score = outcome, outcome.mean_return
                    _jobs.say(f"{counted}: {'finished' if score is None else f'mean return {score:.1f}'}")


def _write_table(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    flat = [{**row["settings"], **{k: v for k, v in row.items() if k != "settings"}} for row in rows]
    cells = ([str(each) if isinstance(each, (list, dict)) else each for each in row.values()] for row in flat)
    with atomic_write(path) as file:
        file.write(csv_lines([flat[0], *cells]).encode())


def _draw(folders: Sequence[str], path: Path) -> Path | None:
    """Plot the runs in ``folders``. A failure is only a warning, since the runs themselves are done."""
    try:
        if folders:
            _plot.plot(_curves.groups_in(folders), path)
            return path
    except UsageError as error:
        warnings.warn(f"There is no plot: {error}", stacklevel=1)
    return None


def _summary(point: dict[str, Any], rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    scores = [row["mean_return"] for row in rows if row["mean_return"] is not None]
    interval = [each.item() for each in _curves.iqm_interval(scores)] if scores else [None] * 3
    failed = sum(row["error"] is not None for row in rows)
    counts = {"settings": point, "finished": len(rows) - failed, "failed": failed}
    return {**counts, **dict(zip(("iqm", "low", "high"), interval, strict=True))}


def describe(found: Mapping[str, Any]) -> str:
    """The points by their last evaluation, the best first."""
    lines = [("Settings", "Runs", "Failed", "IQM return", "95% interval")]
    for point in sorted(found["points"], key=lambda each: (each["iqm"] is None, -(each["iqm"] or 0))):
        scored = point["iqm"] is not None
        lines.append(
            (
                _jobs.shown(point["settings"]) or "as given",
                *(str(point["finished"]), str(point["failed"])),
                f"{point['iqm']:.4g}" if scored else "",
                f"{point['low']:.4g} to {point['high']:.4g}" if scored and point["finished"] > 1 else "",
            )
        )
    return f"{table(lines)}\nWrote {' and '.join(str(found[key]) for key in ('table', 'plot') if found[key])}"
