"""Learning curves from logs on disk: finding runs, grouping them by settings, and statistics over seeds."""

from __future__ import annotations

import csv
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

from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, UsageError, suggest
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.cli import _folder
from tf2rl_offpolicy.state._files import local
from tf2rl_offpolicy.state._text import open_text

EPISODIC = {"return": "r", "length": "l"}  # The columns of a Monitor's file.

_STEP = "time/total_timesteps"
_EPISODES_SMOOTHED = 20
_MOST_POINTS = 200
_RESAMPLES = 2000
_LONGEST_LABEL = 4  # Settings.
# Runs that differ only in these are repeats of one experiment.
_NOT_COMPARED = (
    *("seed", "versions", "given", "preset", "verbose", "device", "checkpoint_freq", "strict_resume"),
    *("eval_freq", "eval_episodes", "eval_video", "full_tensorboard_log"),
)
_SEED_IN_NAME = re.compile(r"(^|[-_/ .]+)(seed|run|s)?[-_= ]?\d+$|seed\d+$", re.IGNORECASE)


def _read(path: Path) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """A Monitor's note in the first line, if there is one, and the rows. A row still being written is left out."""
    with open_text(path) as file:
        lines = file.readlines()
    try:
        note = json.loads(lines.pop(0)[1:]) if lines and lines[0].startswith("#{") else {}
        rows = list(csv.DictReader(lines, delimiter=max(",;\t", key="".join(lines[:1]).count)))
    except (ValueError, csv.Error) as error:
        raise FileFormatError(f"{path} is not a log: {error}.") from None
    return note, rows[:-1] if rows and None in rows[-1].values() else rows


def _numbers(path: Path, rows: Sequence[dict[str, str]], *names: str) -> Array:
    """A row for each of ``names``. What is not there is NaN."""
    try:
        return np.array(
            [[float((row.get(name) or "nan").replace(",", ".")) for row in rows] for name in names]
        )
    except ValueError as error:
        raise FileFormatError(f"{path} has something other than a number in {names[-1]}: {error}.") from None


@dataclasses.dataclass
class Run:
    path: Path
    progress_file: Path | None
    monitor_files: list[Path]
    config: dict[str, Any] | None

    @classmethod
    def at(cls, path: Path) -> Run | None:
        if path.is_file():
            note, rows = _read(path)
            is_monitor = note or (rows and rows[0].keys() >= {"r", "l"})
            return cls(path, None if is_monitor else path, [path] if is_monitor else [], None)
        progress, monitors = path / "progress.csv", sorted(path.glob("*monitor.csv"))
        if not progress.is_file() and not monitors:
            return None
        return cls(path, progress if progress.is_file() else None, monitors, _folder.read_config(path))

    @functools.cached_property
    def _progress(self) -> list[dict[str, str]]:
        return _read(self.progress_file)[1] if self.progress_file else []

    @functools.cached_property
    def _monitors(self) -> list[tuple[dict[str, Any], list[dict[str, str]]]]:
        return list(map(_read, self.monitor_files))

    @property
    def env(self) -> str:
        if self.config:
            return str(self.config["env"])
        return next((str(note["env_id"]) for note, _ in self._monitors if note.get("env_id")), "")

    def metrics(self) -> list[str]:
        logged = [name for name in self._progress[0] if name and name != _STEP] if self._progress else []
        episodes = next((rows[0] for _, rows in self._monitors if rows), None)
        extra = [name for name in episodes or () if name and name not in ("r", "l", "t")]
        return [*logged, *(EPISODIC if episodes else ()), *extra]

    def points(self, metric: str) -> int:
        return len(self.curve(metric)[0]) if metric in self.metrics() else 0

    def curve(self, metric: str, window: int | None = None) -> tuple[Array, Array]:
        """Steps and values. Each value is the mean of up to ``window`` points that end there."""
        if self.progress_file and self._progress and metric in self._progress[0]:
            steps, values = _numbers(self.progress_file, self._progress, _STEP, metric)
        else:
            steps, values = self._episodes(EPISODIC.get(metric, metric))
            window = window or _EPISODES_SMOOTHED
        known = np.isfinite(steps) & np.isfinite(values)
        steps, totals = steps[known], np.concatenate([[0], np.cumsum(values[known])])
        ends = np.arange(1, len(totals))
        starts = np.maximum(ends - (window or 1), 0)
        return steps, (totals[ends] - totals[starts]) / (ends - starts)

    def _episodes(self, column: str) -> tuple[Array, Array]:
        """The episodes of several envs are joined in the order of their ends."""
        parts = []
        for path, (note, rows) in zip(self.monitor_files, self._monitors, strict=True):
            parts.append(_numbers(path, rows, "t", "l", column))
            parts[-1][0] += note.get("t_start", 0)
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
    """A label and a path may both have equals signs of their own."""
    splits = [(argument[:i], argument[i + 1 :]) for i, sign in enumerate(argument[:-1]) if sign == "="]
    for label, name in [("", argument), *splits]:
        if local(name).exists():
            if not (runs := list(_runs_in(local(name)))):
                raise MissingFileError(f"{name} holds no progress.csv and no monitor.csv. Name a run folder.")
            yield from ((label, run) for run in runs)
            return
    raise MissingFileError(f"There is no {argument}. Name run folders, or a folder that holds them.")


def _drop_unshared(configs: Sequence[dict[str, Any]]) -> None:
    """A setting that only some runs of an algorithm have is from a later release, and is no difference."""
    for config in configs:
        for other in configs:
            for key in config.keys() - other.keys() if other["algo"] == config["algo"] else ():
                del config[key]


def _name_without_seed(run: Run) -> str:
    return _SEED_IN_NAME.sub("", re.sub(r"[./]?(monitor|progress)?\.csv$", "", run.path.resolve().as_posix()))


def groups_in(arguments: Sequence[str]) -> list[Group]:
    """Each argument is a run, a folder of runs or a CSV file, perhaps with ``LABEL=`` before it."""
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


def _label(config: dict[str, Any], everyone: Sequence[Any]) -> str:
    """The algorithm, and then whatever sets these settings apart from the others for it on this env."""
    peers = [each for each in everyone if (each["algo"], each["env"]) == (config["algo"], config["env"])]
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
    for key in keys[_LONGEST_LABEL:]:  # More only where two labels would be the same.
        if len({tuple(map(each.get, [*shown, key])) for each in others}) > len(
            {tuple(map(each.get, shown)) for each in others}
        ):
            shown.append(key)
    settings = [f"{key.rpartition('.')[2]}={own.get(key)}" for key in shown] + ["…"] * (
        len(shown) < len(keys)
    )
    return ", ".join([*words, *settings])


def _iqm(values: Array) -> Array:
    """Along the last axis. A quarter, rounded down, is dropped at each end, so below 4 values it is the mean."""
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
