"""ONNX files, and running them in ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf2rl_offpolicy._errors import ExportError, import_extra
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.serving._signatures import Signature, SignatureCall

OPSET = 17


def runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Set before the import, or ONNX Runtime sends telemetry.
    return import_extra("onnxruntime", "onnx", "ONNX")


def converter() -> Any:
    runtime()  # tf2onnx may import ONNX Runtime, so telemetry is turned off first.
    return import_extra("tf2onnx", "onnx", "ONNX")


def _input_name(name: str, outputs: Collection[str]) -> str:
    """In ONNX, an input cannot have the name of an output."""
    return f"observation.{name}" if name in outputs else name


def convert(name: str, signature: Signature) -> bytes:
    specs = [tf.TensorSpec.from_spec(spec, f"input_{i}") for i, spec in enumerate(signature.inputs.values())]
    function = tf.function(signature.function, autograph=False)
    model, _ = converter().convert.from_function(function, specs, opset=OPSET)
    graph, known = model.graph, import_extra("onnx.defs", "onnx", "ONNX").has
    if ops := sorted({node.op_type for node in graph.node if not known(node.op_type)}):
        raise ExportError(f"ONNX has no op for the network's {', '.join(ops)}")

    outputs = [each.name for each in graph.output]
    names = {spec.name: _input_name(key, outputs) for spec, key in zip(specs, signature.inputs, strict=True)}
    _rename(graph, names)
    for each in (*graph.input, *graph.output):
        each.type.tensor_type.shape.dim[0].dim_param = "batch"
    graph.name, graph.doc_string = name, ""
    return model.SerializeToString()


def _rename(graph: Any, names: dict[str, str]) -> None:
    for each in (*graph.input, *graph.value_info):
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        node.input[:] = [names.get(each, each) for each in node.input]
        for attribute in node.attribute:
            if attribute.HasField("g"):  # The body of a branch or a loop.
                _rename(attribute.g, names)


def runner(file: Path, name: str) -> SignatureCall:
    options = runtime().SessionOptions()
    options.intra_op_num_threads = 1  # Further threads would spin while idle.
    options.log_severity_level = 4  # Fatal errors only.
    session = runtime().InferenceSession(file.read_bytes(), options, providers=["CPUExecutionProvider"])
    outputs = [each.name for each in session.get_outputs()]

    def run(feeds: dict[str, Array]) -> dict[str, Array]:
        results = session.run(outputs, {_input_name(key, outputs): part for key, part in feeds.items()})
        return dict(zip(outputs, results, strict=True))

    return run
