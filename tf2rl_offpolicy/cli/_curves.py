"""Learning curves from logs on disk: finding runs, grouping them by settings, and statistics over seeds."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import MissingFileError, UsageError, suggest
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.cli import _folder
from tf2rl_offpolicy.state._archive import blaming
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.state._table import Columns, numbered_lines, possible_headers

EPISODIC = {"return": "r", "length": "l"}  # The columns of a Monitor's file.

_STEP = "time/total_timesteps"
_EPISODES_SMOOTHED = 20
_MOST_POINTS = 200
_RESAMPLES = 2000
_LONGEST_LABEL = 4  # The settings that a label shows, unless more are needed to tell groups apart.
# Runs that differ only in these are repeats of one experiment.
_NOT_COMPARED = (
    *("seed", "versions", "given", "preset", "verbose", "device", "checkpoint_freq", "strict_resume"),
    *("eval_freq", "eval_episodes", "eval_video", "full_tensorboard_log"),
)
_SEED_IN_NAME = re.compile(r"(^|[-_/ .]+)(seed|run|s)?[-_= ]?\d+$|seed\d+$", re.IGNORECASE)


class _Log:
    """A progress or monitor file, which a run may still be writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with blaming(path):
            lines = [line for _, line in itertools.islice(numbered_lines(path), 3)]
            self.note: dict[str, Any] = {}  # The JSON object in the first line of a Monitor's file.
            if lines and lines[0].startswith("#{"):
                self.note = json.loads(lines.pop(0)[1:])
            headers = (each for each in possible_headers(path) if each.text == lines[0])
            self.header = next(headers, None) if lines else None
        self.names: list[str] = []  # Empty for a log with no rows.
        if len(lines) > 1:
            self.names = self.header.names if self.header else [lines[0].strip()]

    def numbers(self, *names: str) -> Array:
        """The columns ``names``, of shape (names, rows). A missing cell or column is NaN."""
        found = [name for name in names if name in self.names]
        if not self.header or not found:
            return np.empty((len(names), 0))
        indices = list(map(self.names.index, found))
        with blaming(self.path):
            blocks = Columns(self.path, self.header, indices, truth_values=indices, has_gaps=True).blocks()
            table = np.concatenate([np.empty((0, len(found))), *(block for block, _ in blocks)]).T
        return np.array([table[found.index(name)] if name in found else table[0] * np.nan for name in names])


@dataclasses.dataclass
class Run:
    """The logs and settings of one run."""

    path: Path
    progress_file: Path | None
    monitor_files: list[Path]
    config: dict[str, Any] | None

    @classmethod
    def at(cls, path: Path) -> Run | None:
        if path.is_file():
            log = _Log(path)
            is_monitor = log.note or {"r", "l"} <= set(log.names)
            return cls(path, None if is_monitor else path, [path] if is_monitor else [], None)
        progress, monitors = path / "progress.csv", sorted(path.glob("*monitor.csv"))
        if not progress.is_file() and not monitors:
            return None
        return cls(path, progress if progress.is_file() else None, monitors, _folder.read_config(path))

    @property  # The header is read anew each time, because a run adds columns as it goes.
    def _progress(self) -> _Log | None:
        return _Log(self.progress_file) if self.progress_file else None

    @functools.cached_property
    def _monitors(self) -> list[_Log]:
        return list(map(_Log, self.monitor_files))

    @property
    def env(self) -> str:
        if self.config:
            return str(self.config["env"] or self.config.get("log"))
        return next((str(log.note["env_id"]) for log in self._monitors if log.note.get("env_id")), "")

    def metrics(self) -> list[str]:
        progress = self._progress
        logged = [name for name in progress.names if name and name != _STEP] if progress else []
        episodes = next((log.names for log in self._monitors if log.names), None)
        extra = [name for name in episodes or () if name and name not in ("r", "l", "t")]
        return [*logged, *(EPISODIC if episodes else ()), *extra]

    def points(self, metric: str) -> int:
        return len(self.curve(metric)[0]) if metric in self.metrics() else 0

    def curve(self, metric: str, window: int | None = None) -> tuple[Array, Array]:
        """Steps and values. Each value is the mean of up to ``window`` points that end there."""
        if (progress := self._progress) and metric in progress.names:
            steps, values = progress.numbers(_STEP, metric)
        else:
            steps, values = self._episodes(EPISODIC.get(metric, metric))
            window = window or _EPISODES_SMOOTHED
        known = np.isfinite(steps) & np.isfinite(values)
        steps, totals = steps[known], np.concatenate([[0], np.cumsum(values[known])])
        ends = np.arange(1, len(totals))
        starts = np.maximum(ends - (window or 1), 0)
        return steps, (totals[ends] - totals[starts]) / (ends - starts)

    def _episodes(self, column: str) -> tuple[Array, Array]:
        """The step at which each episode ended, and its value in ``column``. Several envs' files are merged by time."""
        parts = []
        for log in self._monitors:
            ends, lengths, values = log.numbers("t", "l", column)
            parts.append([ends + log.note.get("t_start", 0), lengths, values])
        times, lengths, values = np.concatenate(parts, axis=1)
        order = np.argsort(times, kind="stable") if len(parts) > 1 else slice(None)
        return np.cumsum(lengths[order]), values[order]


@dataclasses.dataclass
class Group:
    """Runs that differ only in their seed."""

    label: str
    runs: list[Run]

    @property
    def env(self) -> str:
        return self.runs[0].env


def _runs_in(path: Path, depth: int = 3) -> Iterator[Run]:
    if run := Run.at(path):
        yield run
    elif depth:
        for child in sorted(path.glob("[!.]*/")):
            yield from _runs_in(child, depth - 1)


def _flat(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict) and str(key).endswith("kwargs"):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None and f"{prefix}{key}" not in _NOT_COMPARED:
            yield f"{prefix}{key}", f"{value:g}" if isinstance(value, float) else str(value).replace("'", "")


def _labelled_runs(argument: str) -> Iterator[tuple[str, Run]]:
    """The runs that ``PATH`` or ``LABEL=PATH`` names, each with the label. Both parts may contain equals signs."""
    splits = [(argument[:i], argument[i + 1 :]) for i, sign in enumerate(argument[:-1]) if sign == "="]
    for label, name in [("", argument), *splits]:
        if local(name).exists():
            if not (runs := list(_runs_in(local(name)))):
                raise MissingFileError(f"{name} holds no progress.csv and no monitor.csv. Name a run folder.")
            yield from ((label, run) for run in runs)
            return
    raise MissingFileError(f"There is no {argument}. Name run folders, or a folder that holds them.")


def _drop_unshared(configs: Sequence[dict[str, Any]]) -> None:
    """Remove the settings that only some runs of an algorithm have. Those come from a later release."""
    for config in configs:
        for other in configs:
            for key in config.keys() - other.keys() if other["algo"] == config["algo"] else ():
                del config[key]


def _name_without_seed(run: Run) -> str:
    return _SEED_IN_NAME.sub("", re.sub(r"[./]?(monitor|progress)?\.csv$", "", run.path.resolve().as_posix()))


def groups_in(arguments: Sequence[str]) -> list[Group]:
    """The runs in ``arguments``, grouped. Each is a run, a folder of runs or a CSV file, perhaps after ``LABEL=``."""
    runs = {(label, run.path.resolve()): run for each in arguments for label, run in _labelled_runs(each)}
    unlabelled = [run for (label, _), run in runs.items() if not label]
    configs = [run.config for run in unlabelled if run.config]
    _drop_unshared(configs)
    folders = [Path(_name_without_seed(run)).parent for run in unlabelled if not run.config]
    groups: dict[tuple[str, Any], Group] = {}
    for (label, _), run in runs.items():
        key: Any = label
        if not label and run.config:
            key, label = frozenset(_flat(run.config)), _label(run.config, configs)
        elif not label:
            key = label = Path(_name_without_seed(run)).relative_to(os.path.commonpath(folders)).as_posix()
        groups.setdefault((run.env, key), Group(label, [])).runs.append(run)
    return list(groups.values())


def _label(config: dict[str, Any], configs: Sequence[Any]) -> str:
    """The algorithm, and the presets and settings in which ``config`` differs from its other runs on this env."""
    peers = [each for each in configs if (each["algo"], each["env"]) == (config["algo"], config["env"])]
    presets = [set(each.get("preset") or ()) for each in peers]
    words = [
        config["algo"],
        *(name for name in config.get("preset") or () if name not in set.intersection(*presets)),
    ]
    own = dict(_flat(config))
    others = [dict(_flat(each)) for each in peers if each.get("preset") == config.get("preset")]
    keys = [
        key for key in dict.fromkeys(itertools.chain(*others)) if len({each.get(key) for each in others}) > 1
    ]
    shown = keys[:_LONGEST_LABEL]
    for key in keys[_LONGEST_LABEL:]:
        if len({tuple(map(each.get, [*shown, key])) for each in others}) > len(
            {tuple(map(each.get, shown)) for each in others}
        ):
            shown.append(key)
    settings = [f"{key.rpartition('.')[2]}={own.get(key)}" for key in shown]
    if len(shown) < len(keys):
        settings.append("…")
    return ", ".join([*words, *settings])


def _iqm(values: Array) -> Array:
    """The interquartile mean over the last axis: a quarter of the values, rounded down, is dropped at each end."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def iqm_interval(values: Any) -> tuple[Array, Array, Array]:
    """The interquartile mean over the last axis, and its 95% percentile bootstrap interval."""
    values = np.asarray(values, np.float64)
    draws = np.random.default_rng(0).integers(values.shape[-1], size=(_RESAMPLES, values.shape[-1]))
    low, high = np.percentile(_iqm(values[..., draws]), [2.5, 97.5], axis=-1)
    return _iqm(values), low, high


def having(groups: Sequence[Group], metric: str) -> list[Group]:
    """``groups`` without the runs that have not logged ``metric``, such as one that has only just begun."""
    runs = [run for group in groups for run in group.runs]
    lacking = [run for run in runs if not run.points(metric)]
    if len(lacking) == len(runs):
        known = {name for run in runs for name in run.metrics()} - {metric}
        fix = suggest(metric, known) if known else "Nothing has been logged yet."
        raise UsageError(f"No run has values of {metric!r} by step. {fix}")
    if lacking:
        names = ", ".join(str(run.path) for run in lacking)
        warnings.warn(f"These have no {metric!r}, and are left out: {names}", stacklevel=1)
    kept = (Group(each.label, [run for run in each.runs if run not in lacking]) for each in groups)
    return [each for each in kept if each.runs]


def aligned(group: Group, metric: str, window: int | None) -> tuple[Array, Array]:
    """The steps that every run covers, and at each of them a value for each run."""
    curves = [run.curve(metric, window) for run in group.runs]
    last = min(steps.max() for steps, _ in curves)
    first = min(last, max(steps.min() for steps, _ in curves))
    grid = np.unique(np.concatenate([steps for steps, _ in curves]).clip(first, last))
    if len(grid) > _MOST_POINTS:
        grid = np.linspace(first, last, _MOST_POINTS)
    return grid, np.stack([np.interp(grid, *curve) for curve in curves], axis=1)
