"""The SavedModel itself.

It holds plain ``tf.Variable``s and no Keras object: a Keras model saved inside a ``tf.Module`` loads in
Python, but fails in TF Serving's loader with a missing variable.
"""

from __future__ import annotations

import copy
import keyword
import shutil
import tempfile
from pathlib import Path

import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._calls import trace
from tf2rl_offpolicy.networks._tensorflow_private import parse_saved_model, require_unforked
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.serving._graph_file import GraphDef, all_nodes
from tf2rl_offpolicy.serving._signatures import Arithmetic, Signature, SignatureCall, signatures


def write(acting: Acting, exploration: float, folder: Path) -> None:
    module = tf.Module()
    with tf.device("CPU:0"):
        module.weights = [tf.Variable(variable.numpy(), trainable=False) for variable in acting.variables]
    save(module, signatures(acting, module.weights, exploration, Arithmetic()), folder)


def save(module: tf.Module, signatures: dict[str, Signature], folder: Path) -> None:
    names = list({name: None for each in signatures.values() for name in each.inputs if name != "seed"})
    arguments = dict(zip(names, _argument_names(names), strict=True))
    traced = {}
    for key, (inputs, function) in signatures.items():
        specs = [tf.TensorSpec.from_spec(spec, arguments.get(name, name)) for name, spec in inputs.items()]
        traced[key] = trace(function, specs)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), traced, options)

    file = folder / "saved_model.pb"
    model = parse_saved_model(file.read_bytes())
    _rename_inputs(model.meta_graphs[0], {argument: name for name, argument in arguments.items()})
    _leave_xla_to_the_server(model.meta_graphs[0].graph_def)
    file.write_bytes(model.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # Optional, and stale after the edits above.


def _argument_names(names: list[str]) -> list[str]:
    """Python identifiers, made as TensorFlow makes them, so that a loaded signature takes either spelling."""
    swapped = ["".join(letter if letter.isalnum() else "_" for letter in name) for name in names]
    plain = [name if name[:1].isalpha() else f"arg_{name}" for name in swapped]
    folded = [name.lower() for name in (*plain, "seed")]  # Names in a graph ignore case.
    reserved = {*keyword.kwlist, "self"}
    usable = [name.isascii() and name not in reserved and folded.count(name.lower()) == 1 for name in plain]
    return [name if usable[i] else f"input_{i}_" for i, name in enumerate(plain)]


def _rename_inputs(meta_graph: tf.compat.v1.MetaGraphDef, names: dict[str, str]) -> None:
    for signature in meta_graph.signature_def.values():
        inputs = {names.get(key, key): copy.deepcopy(info) for key, info in signature.inputs.items()}
        signature.inputs.clear()
        for name, info in inputs.items():
            signature.inputs[name].CopyFrom(info)


def _leave_xla_to_the_server(graph_def: GraphDef) -> None:
    """Drop the demands for XLA that a user's layers may make, since a server need not have it."""
    for each in (*graph_def.library.function, *all_nodes(graph_def)):
        if "_XlaMustCompile" in each.attr:
            del each.attr["_XlaMustCompile"]


def runner(folder: Path, name: str) -> SignatureCall:
    """Runs a signature in a session on the CPU, as TF Serving does. ``tf.saved_model.load`` accepts broken exports."""
    require_unforked()
    model = _meta_graph(folder)
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(model.graph_def, name="")
    session = tf.compat.v1.Session(graph=graph, config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
    saver, signature = model.saver_def, model.signature_def[name]
    # TensorFlow reads the variables' path as a pattern, in which a name such as "net=[64]" matches nothing.
    with tempfile.TemporaryDirectory() as plain:
        shutil.copytree(folder / "variables", plain, dirs_exist_ok=True, copy_function=shutil.copyfile)
        session.run(saver.restore_op_name, {saver.filename_tensor_name: str(Path(plain, "variables"))})
    inputs = {key: info.name for key, info in signature.inputs.items()}
    outputs = {key: info.name for key, info in signature.outputs.items()}

    def run(feeds: dict[str, Array]) -> dict[str, Array]:
        require_unforked()
        return session.run(outputs, {inputs[key]: part for key, part in feeds.items()})

    return run


def _meta_graph(folder: Path) -> tf.compat.v1.MetaGraphDef:
    return parse_saved_model((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def tensors_of(folder: Path, name: str) -> dict[str, str]:
    """The dtype and shape of each input and output of a signature, as ``{"input x": "float32[-1, 3]"}``."""
    signature = _meta_graph(folder).signature_def[name]
    return {
        f"{side} {key}": f"{tf.as_dtype(info.dtype).name}{[axis.size for axis in info.tensor_shape.dim]}"
        for side, tensors in (("input", signature.inputs), ("output", signature.outputs))
        for key, info in tensors.items()
    }
