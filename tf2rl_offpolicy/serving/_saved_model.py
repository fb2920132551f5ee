"""The SavedModel itself.

It holds plain ``tf.Variable``s and no Keras object: a Keras model saved inside a ``tf.Module`` loads in
Python, but fails in TF Serving's loader with a missing variable.
"""

from __future__ import annotations

import contextlib
import copy
import keyword
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._calls import trace
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.serving._graph_file import all_nodes, require_pure


def write(acting: Acting, exploration: float, folder: Path) -> None:
    names = [leaf.input_name for leaf in acting.observations.leaves]
    if len({*names, "seed"}) <= len(names):
        raise UsageError(f"An export's inputs need different names, and not 'seed', but they are {names}.")
    traced = _argument_names(names)
    specs = [tf.TensorSpec.from_spec(spec, name) for spec, name in zip(acting.specs, traced, strict=True)]

    module = tf.Module()
    with tf.device("CPU:0"):
        module.weights = [tf.Variable(variable.numpy(), trainable=False) for variable in acting.variables]

    def serve(*leaves: Any) -> dict[str, Any]:
        return dict(zip(acting.outputs, acting.greedy(list(module.weights), leaves), strict=True))

    def sample(*inputs: Any) -> dict[str, Any]:
        scale = tf.constant(exploration, tf.float32)
        return {"action": acting.sample(list(module.weights), inputs[:-1], inputs[-1], scale)[0]}

    weights = [tf.TensorSpec(variable.shape, variable.dtype) for variable in acting.variables]
    require_pure(trace(acting.greedy, [weights, acting.specs]).graph.as_graph_def())
    signatures = {
        "serving_default": trace(serve, specs),
        "sample": trace(sample, [*specs, tf.TensorSpec([None], tf.int64, "seed")]),
    }
    tf.saved_model.save(
        module, str(folder), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    )

    file = folder / "saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    _rename_inputs(model.meta_graphs[0], dict(zip(traced, names, strict=True)))
    _leave_xla_to_the_server(model.meta_graphs[0].graph_def)
    file.write_bytes(model.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It describes the file as it was, and is optional.


def _argument_names(names: list[str]) -> list[str]:
    """Python identifiers, made as TensorFlow makes them, so that a loaded signature takes either spelling."""
    swapped = ["".join(letter if letter.isalnum() else "_" for letter in name) for name in names]
    plain = [name if name[:1].isalpha() else f"arg_{name}" for name in swapped]
    folded = [name.lower() for name in (*plain, "seed")]  # Names in a graph ignore case.
    return [
        name
        if name.isascii()
        and not keyword.iskeyword(name)
        and name != "self"
        and folded.count(name.lower()) == 1
        else f"input_{i}_"
        for i, name in enumerate(plain)
    ]


def _rename_inputs(meta_graph: Any, names: dict[str, str]) -> None:
    for signature in meta_graph.signature_def.values():
        inputs = {names.get(key, key): copy.deepcopy(info) for key, info in signature.inputs.items()}
        signature.inputs.clear()
        for name, info in inputs.items():
            signature.inputs[name].CopyFrom(info)


def _leave_xla_to_the_server(graph_def: Any) -> None:
    """A user's layer may force XLA, which a server need not have."""
    for each in (*graph_def.library.function, *all_nodes(graph_def)):
        if "_XlaMustCompile" in each.attr:
            del each.attr["_XlaMustCompile"]


@contextlib.contextmanager
def running(folder: Path) -> Iterator[Callable[[str, dict[str, Array]], dict[str, Array]]]:
    """Runs signatures in a session, as TF Serving does. ``tf.saved_model.load`` accepts broken exports."""
    model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(model.graph_def, name="")
    with contextlib.closing(tf.compat.v1.Session(graph=graph)) as session:
        session.run(
            model.saver_def.restore_op_name,
            {model.saver_def.filename_tensor_name: str(folder / "variables" / "variables")},
        )

        def run(name: str, feeds: dict[str, Array]) -> dict[str, Array]:
            signature = model.signature_def[name]
            fetches = {key: output.name for key, output in signature.outputs.items()}
            return session.run(fetches, {signature.inputs[key].name: value for key, value in feeds.items()})

        yield run
