"""What ``torch.save`` writes: a zip with one pickle, and the raw numbers of each tensor."""

from __future__ import annotations

import functools
import io
import math
import zipfile
from typing import Any

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.sb3_files._pickles import Record, as_dict, name_of, unpickle

_DTYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}
# A shared trunk is listed once for each network, so the tensors may be a few times the size of the file.
_MOST_REPEATS = 8


def load(content: bytes) -> Any:
    """Dicts, lists and numbers, with each tensor as a float32 array."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        if sum(each.file_size for each in members.values()) > len(content) or any(
            each.compress_type != zipfile.ZIP_STORED for each in members.values()
        ):
            raise ValueError("its tensors claim to be larger than their file")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("it was saved on a big-endian machine")

        @functools.cache
        def numbers(key: str, kind: str) -> Array:
            return np.frombuffer(archive.read(members[f"data/{key}"]), _DTYPES[kind])

        saved = unpickle(archive.read(members["data.pkl"]), lambda key: numbers(key[2], key[1].name))
    return _Converter(_MOST_REPEATS * len(content)).convert(saved)


class _Converter:
    """Replaces records by arrays and dicts, and stops once it has made ``room`` bytes."""

    def __init__(self, room: int) -> None:
        self._room = room

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ValueError("its tensors claim to be larger than their file")

    def convert(self, value: Any) -> Any:
        self._take(8)
        kind = name_of(value, "torch", "collections")
        if kind == "_rebuild_parameter":
            return self.convert(value.arguments[0])
        if kind == "_rebuild_tensor_v2":
            return self._tensor(value)
        if kind == "OrderedDict" or isinstance(value, dict):
            return {key: self.convert(each) for key, each in as_dict(value).items()}
        return [self.convert(each) for each in value] if isinstance(value, (list, tuple)) else value

    def _tensor(self, record: Record) -> Array:
        numbers, offset, shape, strides = record.arguments[:4]
        self._take(4 * abs(math.prod(shape)))
        size = numbers.itemsize
        # NumPy refuses a view that would reach beyond the numbers.
        view: Array = np.ndarray(
            shape, numbers.dtype, numbers, offset * size, [each * size for each in strides]
        )
        return view.astype(np.float32)
