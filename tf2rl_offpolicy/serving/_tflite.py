"""TFLite files of built-in ops, and running them in LiteRT."""

from __future__ import annotations

import re
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import ExportError, import_extra
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.serving import _saved_model
from tf2rl_offpolicy.serving._signatures import Arithmetic, Signature, SignatureCall

_EXTRA_BITS = 2**29  # A float64 has 29 bits of mantissa more than a float32.
_LARGEST = float(np.finfo(np.float32).max)


def _as_two_floats(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A float64 as the sum of two float32s, to 47 bits."""
    bits = tf.bitcast(x, tf.int64)
    rest = bits % _EXTRA_BITS
    high, beyond = (
        tf.clip_by_value(tf.cast(tf.bitcast(each, tf.float64), tf.float32), -_LARGEST, _LARGEST)
        for each in (bits - rest, bits - rest + _EXTRA_BITS)
    )
    return high, tf.cast(rest, tf.float32) / _EXTRA_BITS * (beyond - high)


class WithoutFloat64(Arithmetic):
    """The same arithmetic for TFLite, which can cast a float64 and read its bits, but not compute with it.

    A plain cast loses too much: float32 has no number between 1,000,000 and 1,000,000.06.
    """

    def standardize(self, part: tf.Tensor, mean: Array, std: Array) -> tf.Tensor:
        fits = np.can_cast(part.dtype.as_numpy_dtype, np.float32)
        high, low = (tf.cast(part, tf.float32), 0.0) if fits else _as_two_floats(tf.cast(part, tf.float64))
        with tf.init_scope():
            mean_high, mean_low = (each.numpy() for each in _as_two_floats(tf.constant(mean, tf.float64)))
        # The maximum keeps the converter from adding the mean's two parts up again.
        return (tf.maximum(high - mean_high, -_LARGEST) + (low - mean_low)) / np.float32(std)

    def rescale(self, action: tf.Tensor, actions: Actions) -> tf.Tensor:
        if actions.space.dtype != np.float64:
            return tf.minimum(tf.maximum(action * actions.radius + actions.centre, actions.low), actions.high)
        # Count in whole units of the bounds' last bit. A unit is a power of two, which adds to the exponent.
        unit = np.spacing(np.maximum(abs(actions.low), abs(actions.high)).clip(1e-200))
        centre, exponent = np.round(actions.centre / unit).astype(np.int64), np.log2(unit).astype(np.int64)
        low = np.ceil(actions.low / unit).astype(np.int64)
        high = np.floor(actions.high / unit).astype(np.int64)
        units = tf.cast(action * (actions.radius / unit), tf.int64) + centre
        units = tf.minimum(tf.maximum(units, low), high)
        bits = tf.bitcast(tf.cast(units, tf.float64), tf.int64) + exponent * 2**52
        return tf.bitcast(tf.where(tf.equal(units, 0), units, bits), tf.float64)


def runtime() -> Any:
    return import_extra("ai_edge_litert.interpreter", "tflite", "TFLite")


def convert(name: str, signature: Signature) -> bytes:
    with tempfile.TemporaryDirectory() as folder:  # Only from a SavedModel does a file get a signature.
        _saved_model.save(tf.Module(), {name: signature}, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, [name])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        try:
            return converter.convert()
        except Exception as error:
            if ops := sorted(set(re.findall(r"'tf\.(\w+)' op", str(error)))):
                raise ExportError(f"TFLite has no built-in op for the network's {', '.join(ops)}") from error
            raise


def runner(file: Path, name: str) -> SignatureCall:
    interpreter = runtime().Interpreter(model_content=file.read_bytes())
    # LiteRT's own runner takes the inputs as keywords, and allocates on every call.
    signature = interpreter.get_signature_runner(name)
    inputs = {key: details["index"] for key, details in signature.get_input_details().items()}
    outputs = {key: details["index"] for key, details in signature.get_output_details().items()}
    allocated_rows = None
    lock = threading.Lock()  # The interpreter holds one call's inputs and outputs.

    def run(feeds: dict[str, Array]) -> dict[str, Array]:
        nonlocal allocated_rows
        with lock:
            if allocated_rows != (rows := len(next(iter(feeds.values())))):
                for key, part in feeds.items():
                    interpreter.resize_tensor_input(inputs[key], part.shape, strict=True)
                interpreter.allocate_tensors()
                allocated_rows = rows
            for key, part in feeds.items():
                interpreter.set_tensor(inputs[key], part)
            interpreter.invoke()
            return {key: interpreter.get_tensor(index) for key, index in outputs.items()}

    return run
