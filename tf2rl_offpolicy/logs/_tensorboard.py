"""TensorBoard event files, written directly: a record per dump, where ``tf.summary`` runs an op per value."""

from __future__ import annotations

import contextlib
import dataclasses
import re
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.logs._video import Video, as_bytes, gif
from tf2rl_offpolicy.logs._writers import Writer, scalar
from tf2rl_offpolicy.state._files import PathLike, cut, local, naming, sync
from tf2rl_offpolicy.state._tree import State

_OURS = re.compile(r"events\.out\.tfevents\.(\d+)\.tf2rl_offpolicy\.(\d+)\.\w+")


@dataclasses.dataclass
class HParam:
    """A value to record for TensorBoard's HParams tab, with the tags of the metrics to show beside it."""

    hparam_dict: Mapping[str, Any]
    metric_dict: Mapping[str, float]

    def plain_values(self) -> dict[str, Any]:
        values = (
            (name, each.item() if isinstance(each, np.generic) else each)
            for name, each in self.hparam_dict.items()
        )
        return {name: each if isinstance(each, (bool, int, float)) else str(each) for name, each in values}


@dataclasses.dataclass
class Image:
    """A picture to record: uint8, or floats in [0, 1]. ``dataformats`` is "HWC", "CHW" or "HW" (grey)."""

    image: Any
    dataformats: str = "HWC"


@dataclasses.dataclass
class Figure:
    """A Matplotlib figure to record. With ``close``, pyplot lets go of it at once, and it can still be drawn."""

    figure: Any
    close: bool = True

    def __post_init__(self) -> None:
        if self.close and (pyplot := sys.modules.get("matplotlib.pyplot")):
            pyplot.close(self.figure)

    def image(self) -> Image:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        own_canvas = self.figure.canvas
        canvas: Any = FigureCanvasAgg(self.figure)
        canvas.draw()
        self.figure.set_canvas(own_canvas)
        return Image(np.array(canvas.buffer_rgba())[..., :3])


class _SummaryWriter:
    """The common methods of PyTorch's ``SummaryWriter``. Each writes at once, so there is nothing to flush."""

    def __init__(self, output: Writer) -> None:
        self._output = output

    def add_scalar(self, tag: str, value: Any, global_step: int | None = None) -> None:
        self._output.write_values({tag: value}, global_step or 0)

    add_text = add_histogram = add_scalar

    def add_image(
        self, tag: str, image: Any, global_step: int | None = None, *, dataformats: str = "CHW"
    ) -> None:
        self.add_scalar(tag, Image(image, dataformats), global_step)

    def add_figure(self, tag: str, figure: Any, global_step: int | None = None, close: bool = True) -> None:
        self.add_scalar(tag, Figure(figure, close), global_step)

    def flush(self) -> None: ...


class TensorBoardOutputFormat(Writer):
    """The format ``tensorboard``.

    Its ``writer`` has ``add_scalar``, ``add_text``, ``add_histogram``, ``add_image``, ``add_figure`` and ``flush``.
    """

    format = "tensorboard"

    def __init__(self, folder: PathLike) -> None:
        self.folder = folder = local(folder)
        with naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self._records: Any = None
        self._path = folder
        self._mark = secrets.token_hex(4)  # Ends this run's file names. A resume touches no other files.

    @property
    def writer(self) -> _SummaryWriter:
        return _SummaryWriter(self)

    def _files(self) -> list[Path]:
        return [path for path in self.folder.glob("events.*") if path.suffix == f".{self._mark}"]

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        import tensorflow as tf

        try:
            yield
        except tf.errors.OpError as error:
            self._records = None
            raise OSError(f"The TensorBoard log {self._path} cannot be written: {error.message}") from error

    def _emit(self, **fields: Any) -> None:
        import tensorflow as tf
        from tensorboard.compat.proto.event_pb2 import Event

        with self._naming():
            if self._records is None:
                self._path = self._next_path()
                self._records = tf.io.TFRecordWriter(str(self._path))
                self._emit(file_version="brain.Event:2")
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
            self._records.flush()

    def _next_path(self) -> Path:
        """Readers go by name, so this sorts after the others even if this machine's clock is behind."""
        found = [match for path in self.folder.glob("events.*") if (match := _OURS.fullmatch(path.name))]
        second = max([int(time.time()), *(int(match[1]) for match in found)])
        number = max((int(match[2]) for match in found), default=0) + 1
        return self.folder / f"events.out.tfevents.{second}.tf2rl_offpolicy.{number:05d}.{self._mark}"

    def write_values(self, values: Mapping[str, Any], step: int) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        summary = Summary()
        for tag, value in values.items():
            if (number := scalar(value)) is not None:
                summary.value.add(tag=tag, simple_value=number)
            elif value is not None:
                summary.MergeFromString(_rich_summary(tag, value))
        self._emit(step=int(step), summary=summary)

    def close(self) -> None:
        if self._records is not None:
            records, self._records = self._records, None
            with self._naming():
                records.close()

    def get_state(self) -> State:
        for path in (files := self._files()):
            sync(path)
        return {"mark": self._mark, "sizes": {path.name: path.stat().st_size for path in files}}

    def set_state(self, state: State) -> None:
        """Later events go to a new file, which a running TensorBoard picks up."""
        self.close()
        self._mark = state["mark"]
        for path in self._files():
            if path.name in state["sizes"]:
                cut(path, state["sizes"][path.name])
            else:
                with naming(path):
                    path.unlink()


def _rich_summary(tag: str, value: Any) -> bytes:
    import tensorflow as tf
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams import api
    from tensorboard.plugins.text.summary_v2 import text_pb

    if isinstance(value, str):
        return text_pb(tag, value).SerializeToString()
    if isinstance(value, HParam):
        # With no id, the trial goes by the run's name, not a hash.
        summary = api.hparams_pb(value.plain_values(), trial_id="")
        for name, number in value.metric_dict.items():
            summary.value.add(tag=name, simple_value=number)
        return summary.SerializeToString()
    summary = Summary()
    value = value.image() if isinstance(value, Figure) else value
    if isinstance(value, Image):
        if sorted(value.dataformats) not in (["C", "H", "W"], ["H", "W"]):
            raise UsageError(f"dataformats must be 'HWC', 'CHW' or 'HW', but is {value.dataformats!r}.")
        pixels = np.atleast_3d(
            np.transpose(value.image, [value.dataformats.index(a) for a in "HWC" if a in value.dataformats])
        )
        image = summary.value.add(tag=tag).image
        image.height, image.width, image.colorspace = pixels.shape
        image.encoded_image_string = tf.io.encode_png(as_bytes(pixels)).numpy()
        return summary.SerializeToString()
    if isinstance(value, Video):
        frames, image = value.pixels(), summary.value.add(tag=tag).image
        image.height, image.width, image.colorspace = frames.shape[1:]
        image.encoded_image_string = gif(frames, value.fps)
        return summary.SerializeToString()
    try:
        numbers = np.asarray(value, np.float64).ravel()
        numbers = numbers[np.isfinite(numbers)]
        counts, edges = np.histogram(numbers, 30)
    except (TypeError, ValueError):
        raise UsageError(
            f"TensorBoard cannot show {tag!r}, a {type(value).__name__}. Pass exclude='tensorboard'."
        ) from None
    histogram = summary.value.add(tag=tag).histo
    histogram.min, histogram.max, histogram.num = edges[0], edges[-1], numbers.size
    histogram.sum, histogram.sum_squares = numbers.sum(), numbers @ numbers
    histogram.bucket_limit.extend(edges[1:])
    histogram.bucket.extend(counts)
    return summary.SerializeToString()


def latest_run(root: Path, name: str) -> int:
    """The highest N of the folders ``root/name_N``, or 0."""
    first = root / f"{name}_1"  # The name may have folders in it.
    pattern = rf"{re.escape(first.name[:-1])}(\d+)"
    found = (re.fullmatch(pattern, path.name) for path in first.parent.glob("*"))
    return max((int(match[1]) for match in found if match), default=0)


def run_folder(root: Path, name: str, new: bool) -> Path:
    """``root/name_N``: a new folder, or else the latest."""
    with naming(root):
        root.mkdir(parents=True, exist_ok=True)
        while True:
            latest = latest_run(root, name)
            if latest and not new:
                return root / f"{name}_{latest}"
            try:
                (folder := root / f"{name}_{latest + 1}").mkdir(parents=True)
            except FileExistsError:  # Another run has just taken it.
                continue
            return folder
