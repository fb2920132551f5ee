"""The logger of Stable-Baselines3: values are recorded by key, and dumped together."""

from __future__ import annotations

import collections
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy.logs._tensorboard import HParam, Image, TensorBoardWriter
from tf2rl_offpolicy.logs._video import Video
from tf2rl_offpolicy.logs._writers import (
    CsvWriter,
    JsonWriter,
    TableFileWriter,
    TableWriter,
    Writer,
    scalar,
)
from tf2rl_offpolicy.state._files import PathLike, local, naming
from tf2rl_offpolicy.state._tree import ARRAY_KINDS, State

_IN_FOLDER: dict[str, Callable[[Path], Writer]] = {
    "log": TableFileWriter,
    "csv": CsvWriter,
    "json": JsonWriter,
    "tensorboard": TensorBoardWriter,
}

Exclude = str | Sequence[str] | None
ONLY_TENSORBOARD: Exclude = ("stdout", "log", "csv", "json")


class _Values(dict[str, Any]):
    def __missing__(self, key: str) -> float:
        return 0.0  # As in Stable-Baselines3, where a loss may be read before the first update.


class Logger:
    """Make one with ``configure``. A model's is ``model.logger``."""

    def __init__(self, folder: PathLike | None, output_formats: Sequence[Writer]) -> None:
        self.dir = None if folder is None else os.fspath(folder)
        self.output_formats = list(output_formats)
        self.recorded: dict[str, Any] = _Values()
        self.latest: Callable[[], Mapping[str, Any]] = dict  # Gives the values that a model has ready.
        self.name_to_count: collections.Counter[str] = collections.Counter()
        self.name_to_excluded: dict[str, tuple[str, ...]] = {}
        self.has_lost_row = False  # Whether a file has refused a dump, so that the logs lack a row.

    @property
    def name_to_value(self) -> dict[str, Any]:
        """What the next dump is to show. As in Stable-Baselines3, the latest updates' losses are among it.

        Those are worked out only when somebody looks, since that takes longer than a small network's update.
        """
        for key, value in self.latest().items():
            self.record(key, value)
        return self.recorded

    def record(self, key: str, value: Any, exclude: Exclude = None) -> None:
        """Set ``key`` for the next dump. ``exclude`` names formats that are not to show it."""
        self.recorded[key] = value
        self.name_to_excluded[key] = (
            () if exclude is None else (exclude,) if isinstance(exclude, str) else tuple(exclude)
        )

    def record_mean(self, key: str, value: float | None, exclude: Exclude = None) -> None:
        """Like ``record``, but the dump shows the mean of the values since the last one."""
        if value is not None:
            self.name_to_count[key] += 1
            mean = self.recorded.get(key, 0.0)
            self.record(key, mean + (float(value) - mean) / self.name_to_count[key], exclude)

    def dump(self, step: int = 0) -> None:
        values, excluded = self.recorded, self.name_to_excluded
        try:
            for writer in self.output_formats:
                if shown := {k: v for k, v in values.items() if writer.format not in excluded.get(k, ())}:
                    writer.write(shown, step)
        except OSError:
            self.has_lost_row = True
            raise
        finally:
            self.clear()

    def clear(self) -> None:
        self.recorded.clear()
        self.name_to_excluded.clear()
        self.name_to_count.clear()

    def log(self, *args: Any) -> None:
        """A line of text, for the formats ``stdout`` and ``log``."""
        for writer in self.output_formats:
            writer.write_text(" ".join(map(str, args)))

    info = warn = error = log

    def get_dir(self) -> str | None:
        return self.dir

    def close(self) -> None:
        for writer in self.output_formats:
            writer.close()

    def get_state(self) -> State:
        return {
            "pending": [
                [key, _packed(value), self.name_to_excluded.get(key), self.name_to_count[key]]
                for key, value in self.recorded.items()
            ],
            "writers": {
                writer.format: writer.get_state()
                for writer in self.output_formats
                if isinstance(writer, Writer)
            },
        }

    def set_state(self, state: State) -> None:
        """Take the files back to where they were, so that the steps run again are not logged twice."""
        self.clear()
        for key, value, exclude, count in state["pending"]:
            self.record(key, _unpacked(value), exclude)
            self.name_to_count[key] = count
        for writer in self.output_formats:
            if writer.format in state["writers"]:
                writer.set_state(state["writers"][writer.format])


def chart(logger: Logger, values: Mapping[str, Any], step: int) -> None:
    """Write ``values`` to TensorBoard alone, at once, and leave what has been recorded for the next dump."""
    for writer in logger.output_formats:
        if writer.format == TensorBoardWriter.format:
            try:
                writer.write(values, step)
            except OSError:
                logger.has_lost_row = True
                raise


def _packed(value: Any) -> Any:
    """A recorded value as state. What no format can show becomes None."""
    if isinstance(value, HParam):
        return {
            "hparams": value.plain_values(),
            "metrics": {k: float(v) for k, v in value.metric_dict.items()},
        }
    if isinstance(value, Image):
        return {"image": np.asarray(value.image), "dataformats": value.dataformats}
    if isinstance(value, Video):
        return {"frames": value.pixels(), "fps": value.fps}
    if isinstance(value, str):
        return value
    if (number := scalar(value)) is not None:
        return number
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in ARRAY_KINDS else None


def _unpacked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "hparams" in value:
        return HParam(value["hparams"], value["metrics"])
    return Image(**value) if "image" in value else Video(**value)


def configure(folder: PathLike | None = None, format_strings: Sequence[str] | None = None) -> Logger:
    """A logger for ``model.set_logger``.

    The formats are ``stdout``, ``log``, ``csv``, ``json`` and ``tensorboard``. All but the first need a
    folder. The default is ``stdout``, and with a folder also ``log`` and ``csv``.
    """
    if format_strings is None:
        format_strings = ["stdout"] if folder is None else ["stdout", "log", "csv"]
    folder = None if folder is None else local(folder)
    writers: list[Writer] = []
    for name in dict.fromkeys([format_strings] if isinstance(format_strings, str) else format_strings):
        if name == "stdout":
            writers.append(TableWriter(lambda: sys.stdout))
        elif name not in _IN_FOLDER:
            raise UsageError(f"There is no log format {name!r}. {suggest(name, ['stdout', *_IN_FOLDER])}")
        elif folder is None:
            raise UsageError(f"The log format {name!r} needs a folder.")
        else:
            with naming(folder):
                folder.mkdir(parents=True, exist_ok=True)
            writers.append(_IN_FOLDER[name](folder))
    return Logger(folder, writers)
