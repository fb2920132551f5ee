"""The logger of Stable-Baselines3: values are recorded by key, and dumped together."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, integer
from tf2rl_offpolicy.logs._tensorboard import Figure, HParam, Image, TensorBoardOutputFormat
from tf2rl_offpolicy.logs._video import Video
from tf2rl_offpolicy.logs._writers import (
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    SeqWriter,
    Writer,
    scalar,
)
from tf2rl_offpolicy.state._files import PathLike, local, naming
from tf2rl_offpolicy.state._tree import ARRAY_KINDS, State

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50

# By format: its class, and the name of its file, with a place for a suffix.
_IN_FILES: dict[str, tuple[Callable[[Path], Writer], str]] = {
    "log": (HumanOutputFormat, "log{}.txt"),
    "csv": (CSVOutputFormat, "progress{}.csv"),
    "json": (JSONOutputFormat, "progress{}.json"),
}
_FORMATS = ("stdout", *_IN_FILES, "tensorboard")

Exclude = str | Sequence[str] | None
ONLY_TENSORBOARD: Exclude = ("stdout", "log", "csv", "json")


class _Values(dict[str, Any]):
    def __missing__(self, key: str) -> float:
        return 0.0  # As in Stable-Baselines3, where a loss may be read before the first update.


class Logger:
    """Collects values by key, and writes them together. Make one with ``configure``. A model's is ``model.logger``.

    Attributes:
        dir (str): The folder, or None. ``get_dir()`` gives it too.
        output_formats (list): A writer for each format. ``close()`` closes their files.
        recorded (dict): What has been recorded since the last dump, with its ``name_to_count`` and
            ``name_to_excluded``.
        latest (Callable): Gives the values that a model has ready, which ``name_to_value`` adds.
        level (int): As ``set_level`` has set it.
    """

    def __init__(self, folder: PathLike | None, output_formats: Sequence[KVWriter]) -> None:
        self.dir = None if folder is None else os.fspath(folder)
        self.output_formats, self.level = list(output_formats), INFO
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
        """Set ``key`` for the next dump. ``exclude`` names formats that are not to show it.

        An array becomes a histogram in TensorBoard.
        """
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
        """Write what has been recorded, and forget it."""
        try:
            for writer in self.output_formats if self.level < DISABLED else ():
                writer.write(self.recorded, self.name_to_excluded, step)
        except OSError:
            self.has_lost_row = True
            raise
        finally:
            self.clear()

    def clear(self) -> None:
        self.recorded.clear()
        self.name_to_excluded.clear()
        self.name_to_count.clear()

    def log(self, *args: Any, level: int = INFO) -> None:
        """A line of text, for ``stdout`` and ``log``. ``debug``, ``info``, ``warn`` and ``error`` set its level."""
        if level >= self.level:
            for writer in self.output_formats:
                if isinstance(writer, SeqWriter):
                    writer.write_sequence(list(map(str, args)))

    debug = functools.partialmethod(log, level=DEBUG)
    info = functools.partialmethod(log, level=INFO)
    warn = functools.partialmethod(log, level=WARN)
    error = functools.partialmethod(log, level=ERROR)

    def set_level(self, level: int) -> None:
        """Drop lines below ``DEBUG``, ``INFO``, ``WARN`` or ``ERROR``. At ``DISABLED``, dumps are dropped too."""
        self.level = checked("level", level, integer())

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
            if isinstance(writer, Writer) and writer.format in state["writers"]:
                writer.set_state(state["writers"][writer.format])


def chart(logger: Logger, values: Mapping[str, Any], step: int) -> None:
    """Write ``values`` to TensorBoard alone, at once, and leave what has been recorded for the next dump."""
    for writer in logger.output_formats:
        if isinstance(writer, TensorBoardOutputFormat) and logger.level < DISABLED:
            try:
                writer.write_values(values, step)
            except OSError:
                logger.has_lost_row = True
                raise


def _packed(value: Any) -> Any:
    """A recorded value as state. What no format can show becomes None."""
    value = value.image() if isinstance(value, Figure) else value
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
    names = dict.fromkeys([format_strings] if isinstance(format_strings, str) else format_strings)
    folder = None if folder is None else local(folder)
    return Logger(folder, [make_output_format(name, folder) for name in names if name])


def make_output_format(_format: str, log_dir: PathLike | None, log_suffix: str = "") -> Writer:
    """The writer of a format, by its name. ``log_suffix`` goes into the name of its file."""
    if _format not in _FORMATS:
        raise UsageError(f"There is no log format {_format!r}. {suggest(_format, _FORMATS)}")
    if _format == "stdout":
        return HumanOutputFormat()
    if log_dir is None:
        raise UsageError(f"The log format {_format!r} needs a folder.")
    if _format == "tensorboard":
        return TensorBoardOutputFormat(log_dir)
    with naming(folder := local(log_dir)):
        folder.mkdir(parents=True, exist_ok=True)
    make, name = _IN_FILES[_format]
    return make(folder / name.format(log_suffix))
