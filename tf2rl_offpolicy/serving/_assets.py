"""``assets.extra``: warm-up requests, an example REST body, and the manifest."""

from __future__ import annotations

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array, Leaves, space_to_json
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.serving._acting import Acting

MANIFEST_VERSION = 1


def _field(number: int, *parts: bytes) -> bytes:
    """A length-delimited protobuf field. Four of these spare us a dependency on tensorflow-serving-api."""
    content, length = b"".join(parts), bytearray()
    size = len(content)
    while size >= 0x80:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def _prediction_log(signature: str, inputs: dict[str, Array]) -> bytes:
    """PredictionLog{predict_log{request{model_spec{signature_name}, inputs}}}."""
    entries = (
        _field(2, _field(1, name.encode()), _field(2, tf.make_tensor_proto(value).SerializeToString()))
        for name, value in inputs.items()
    )
    return _field(6, _field(1, _field(1, _field(3, signature.encode())), *entries))


def versions() -> dict[str, str]:
    found = {
        "tf2rl_offpolicy": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
    }
    return found | {name: metadata.version(name) for name in ("keras", "gymnasium", "numpy")}


def write(acting: Acting, exploration: float, about: dict[str, Any], examples: Leaves, folder: Path) -> None:
    folder.mkdir()
    leaves = acting.observations.leaves
    inputs = {leaf.input_name: part for leaf, part in zip(leaves, examples, strict=True)}

    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as records:
        first = {name: part[:1] for name, part in inputs.items()}
        records.write(_prediction_log("serving_default", first))
        records.write(_prediction_log("sample", {**first, "seed": np.zeros(1, np.int64)}))

    rows = [{name: part[i].tolist() for name, part in inputs.items()} for i in range(len(examples[0]))]
    instances = [row["observation"] for row in rows] if acting.observations.plain else rows
    (folder / "example_request.json").write_text(json.dumps({"instances": instances}) + "\n")

    manifest = {
        "format": "tf2rl_offpolicy.export",
        "version": MANIFEST_VERSION,
        **about,
        "observation_space": space_to_json(acting.observations.space),
        "action_space": space_to_json(acting.actions.space),
        "inputs": {
            leaf.input_name: {"dtype": leaf.dtype.name, "shape": [None, *leaf.shape]} for leaf in leaves
        },
        "outputs": acting.outputs,
        "exploration": exploration,
        "versions": versions(),
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
