"""``assets.extra``: warm-up requests, an example REST body, and the manifest."""

from __future__ import annotations

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import FileFormatError, MissingFileError, NewerFormatError
from tf2rl_offpolicy._spaces import Array, Leaves, space_to_json
from tf2rl_offpolicy._version import __version__
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.serving._signatures import GREEDY, SAMPLE, feeds_of
from tf2rl_offpolicy.state._archive import blaming

MANIFEST = Path("assets.extra", "manifest.json")
MANIFEST_FORMAT, MANIFEST_VERSION = "tf2rl_offpolicy.export", 2


def _field(number: int, *parts: bytes) -> bytes:
    """A length-delimited protobuf field. Encoding the warm-up requests here avoids needing tensorflow-serving-api."""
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


def write(acting: Acting, exploration: float, about: dict[str, Any], examples: Leaves, version: Path) -> None:
    folder = version / MANIFEST.parent
    folder.mkdir()
    inputs = feeds_of(acting, examples)

    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as records:
        first_row = {name: part[:1] for name, part in inputs.items()}
        records.write(_prediction_log(GREEDY, first_row))
        records.write(_prediction_log(SAMPLE, {**first_row, "seed": np.zeros(1, np.int64)}))

    rows = [{name: part[i].tolist() for name, part in inputs.items()} for i in range(len(examples[0]))]
    instances = (
        [row["observation"] for row in rows]
        if list(inputs) == ["observation"] and acting.observations.plain
        else rows
    )
    (folder / "example_request.json").write_text(json.dumps({"instances": instances}) + "\n")

    manifest = {
        "format": MANIFEST_FORMAT,
        "version": MANIFEST_VERSION,
        **about,
        "observation_space": space_to_json(acting.observations.space),
        "action_space": space_to_json(acting.actions.space),
        "inputs": {
            name: {"dtype": part.dtype.name, "shape": [None, *part.shape[1:]]}
            for name, part in inputs.items()
        },
        "outputs": [*(part.name for part in acting.actions.parts), *acting.outputs[1:]],
        "exploration": exploration,
        "versions": versions(),
    }
    (version / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def read_manifest(version: Path) -> dict[str, Any]:
    file = version / MANIFEST
    if not file.is_file():
        raise MissingFileError(f"There is no {file}. Copy an export's version folder whole.")
    with blaming(file):
        manifest = json.loads(file.read_bytes())
        if manifest.get("format") != MANIFEST_FORMAT:
            raise FileFormatError(f"{file} was not written by tf2rl_offpolicy.")
        if manifest["version"] > MANIFEST_VERSION:
            raise NewerFormatError(
                f"{file} has format version {manifest['version']}, and this release reads up to version "
                f"{MANIFEST_VERSION}. Upgrade tf2rl_offpolicy."
            )
    return manifest
