"""The formats of an export: which files a version folder has, and how each is written and run.

Every version is a SavedModel, so that a server which watches the folder can always load the newest. Another
format adds a file for each signature.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from tf2rl_offpolicy._errors import ExportError
from tf2rl_offpolicy.serving import _onnx, _saved_model, _tflite
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.serving._conversion import cause, convertible, silence
from tf2rl_offpolicy.serving._signatures import GREEDY, Arithmetic, Signature, SignatureCall


class _Conversion(NamedTuple):
    runtime: Callable[[], object]  # Imports the runtime, or raises `MissingExtraError`.
    converter: Callable[[], object]  # The same for the converter.
    arithmetic: Arithmetic
    convert: Callable[[str, Signature], bytes]
    runner: Callable[[Path, str], SignatureCall]


_CONVERSIONS = {
    "tflite": _Conversion(
        _tflite.runtime, lambda: tf.lite, _tflite.WithoutFloat64(), _tflite.convert, _tflite.runner
    ),
    "onnx": _Conversion(_onnx.runtime, _onnx.converter, Arithmetic(), _onnx.convert, _onnx.runner),
}
SAVED_MODEL = "saved_model"
FORMATS = (SAVED_MODEL, *_CONVERSIONS)


def require(format: str, converter: bool) -> None:
    """Raise ``MissingExtraError`` unless this format can be run, and with ``converter`` also written."""
    if conversion := _CONVERSIONS.get(format):
        with silence():
            conversion.runtime()
            if converter:
                conversion.converter()


def path_of(folder: Path, format: str, signature: str = GREEDY) -> Path:
    """The file or folder that the format's runtime loads."""
    stem = "model" if signature == GREEDY else signature
    return folder if format == SAVED_MODEL else folder / f"{stem}.{format}"


def write(acting: Acting, exploration: float, folder: Path, format: str) -> None:
    with silence():
        if format == SAVED_MODEL:
            _saved_model.write(acting, exploration, folder)
            return
        conversion = _CONVERSIONS[format]
        try:
            for name, signature in convertible(acting, exploration, conversion.arithmetic).items():
                path_of(folder, format, name).write_bytes(conversion.convert(name, signature))
        except (OSError, MemoryError):
            raise
        except Exception as error:  # The converters' exceptions have no common base.
            raise ExportError(
                f"The policy cannot be converted to {format!r}, so nothing was written: {cause(error)}. "
                "Use other layers, or format='saved_model'."
            ) from error


def runner(path: Path, format: str, signature: str) -> SignatureCall:
    """One signature, in the format's own runtime."""
    return (_saved_model.runner if format == SAVED_MODEL else _CONVERSIONS[format].runner)(path, signature)
