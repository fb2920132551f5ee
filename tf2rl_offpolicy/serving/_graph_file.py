"""An acting graph as state: two serialised ``GraphDef``s, the weights that they take, and their scales.

A graph may only compute. One with an op that has state or takes free text, which is how a graph would reach
files, the network or Python, is refused both when it is saved and when it is loaded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Actions, Observations, space_from_json, space_to_json
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._calls import trace
from tf2rl_offpolicy.networks._scaling import Scaling
from tf2rl_offpolicy.serving._acting import Acting
from tf2rl_offpolicy.state._tree import State

# Control flow is marked stateful for what it may contain, and its bodies are checked like everything else.
_HARMLESS = {"Assert", "Const", "NoOp", "If", "While", "Case", "PartitionedCall", "StatefulPartitionedCall"}
# Text attributes that name no file, address or Python function.
_HARMLESS_TEXT = {"equation", "message", "data_format", "method", "interpolation", "fill_mode", "kernel_type"}


@functools.cache
def _only_computes(op: str) -> bool:
    if not hasattr(tf.raw_ops, op):
        return False
    definition = tf.Graph().op_def_for_type(op)
    free_text = {
        attribute.name
        for attribute in definition.attr
        if "string" in attribute.type and not attribute.allowed_values.list.s
    }
    return not (
        definition.is_stateful
        or free_text - _HARMLESS_TEXT
        or any(argument.type == tf.string.as_datatype_enum for argument in definition.input_arg)
    )


def all_nodes(graph_def: Any) -> list[Any]:
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def require_pure(graph_def: Any) -> None:
    names = (function.signature.name for function in graph_def.library.function)
    functions = {name for name in names if not hasattr(tf.raw_ops, name)}
    nodes = all_nodes(graph_def)
    called = {f.name for node in nodes for each in node.attr.values() for f in (each.func, *each.list.func)}
    impure = {op for op in {node.op for node in nodes} - _HARMLESS - functions if not _only_computes(op)}
    for name in sorted(impure | (called - functions - {""})):
        raise UsageError(
            f"The policy uses the op {name}, which is not plain computation by stock TensorFlow. Keep the "
            "network's state in Keras weights, and its Python code and randomness out of inference."
        )


def serialize(function: Callable[..., list[Any]], specs: Sequence[Any]) -> State:
    traced = trace(function, specs)
    graph_def = traced.graph.as_graph_def()
    require_pure(graph_def)
    for node in all_nodes(graph_def):
        node.device = ""
    return {
        "graph": np.frombuffer(graph_def.SerializeToString(deterministic=True), np.uint8),
        "inputs": [tensor.name for tensor in traced.inputs],
        "outputs": [tensor.name for tensor in traced.outputs],
        "constants": [tensor.numpy() for tensor in traced.captured_inputs],
    }


def graph_def_of(state: State) -> Any:
    return tf.compat.v1.GraphDef.FromString(state["graph"].tobytes())


def _deserialize(state: State) -> Callable[..., list[Any]]:
    graph_def = graph_def_of(state)
    require_pure(graph_def)

    def function(*tensors: Any) -> list[Any]:
        arguments = map(tf.convert_to_tensor, [*tensors, *state["constants"]])
        return pruned(*arguments)

    wrapped = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(graph_def, name=""), [])
    pruned = wrapped.prune(
        *([wrapped.graph.as_graph_element(n) for n in state[key]] for key in ("inputs", "outputs"))
    )
    return function


def graphs_of(acting: Acting) -> dict[str, State]:
    weights = [tf.TensorSpec(variable.shape, variable.dtype) for variable in acting.variables]
    n = len(weights)
    if not acting.graphs:  # The dict is filled in place, since frozen copies share it.
        acting.graphs.update(
            greedy=serialize(lambda *a: acting.greedy(a[:n], a[n:]), weights + acting.specs),
            sample=serialize(
                lambda *a: acting.sample(a[:n], a[n:-2], a[-2], a[-1]), weights + acting.sample_specs
            ),
        )
    return acting.graphs


def _node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def nodes_needed(graph_def: Any, outputs: Sequence[str]) -> list[Any]:
    """Those that ``outputs`` depend on. Like all of a traced graph's, each comes after its inputs."""
    unvisited, pending = {node.name: node.input for node in graph_def.node}, list(outputs)
    while pending:
        pending.extend(unvisited.pop(_node_of(pending.pop()), ()))
    return [node for node in graph_def.node if node.name not in unvisited]


def leaves_read(acting: Acting) -> list[int]:
    """The indices of the observation's leaves that any output depends on."""
    indices, read = range(len(acting.dtypes)), set[int]()
    for state in graphs_of(acting).values():
        needed = {node.name for node in nodes_needed(graph_def_of(state), state["outputs"])}
        inputs = state["inputs"][len(acting.variables) :]
        read.update(i for i in indices if _node_of(inputs[i]) in needed)
    return sorted(read or indices)


def acting_to_state(acting: Acting) -> State:
    return {
        "observation_space": space_to_json(acting.observations.space),
        "action_space": space_to_json(acting.actions.space),
        "wrapper_normalizer": acting.wrapper_normalizer.describe() if acting.wrapper_normalizer else None,
        "normalizer": acting.normalizer.describe() if acting.normalizer else None,
        "scaling": acting.scaling.get_parameters() if acting.scaling else None,
        "dtypes": [dtype.name for dtype in acting.dtypes],
        "weights": [np.asarray(variable.numpy()) for variable in acting.variables],
        **{name: getattr(acting, name) for name in ("outputs", "randoms", "adjustable")},
        **graphs_of(acting),
    }


def acting_from_state(state: State, device: str) -> Acting:
    greedy, sample = _deserialize(state["greedy"]), _deserialize(state["sample"])
    with tf.device(device):
        variables = [tf.Variable(weight, trainable=False) for weight in state["weights"]]
    return Acting(
        observations=Observations(space_from_json(state["observation_space"])),
        wrapper_normalizer=Normalizer.from_description(state["wrapper_normalizer"])
        if state["wrapper_normalizer"]
        else None,
        normalizer=Normalizer.from_description(state["normalizer"]) if state["normalizer"] else None,
        scaling=Scaling.from_parameters(state["scaling"]) if state["scaling"] else None,
        dtypes=[np.dtype(name) for name in state["dtypes"]],
        actions=Actions(space_from_json(state["action_space"])),
        variables=variables,
        outputs=list(state["outputs"]),
        greedy=lambda weights, inputs: greedy(*weights, *inputs),
        sample=lambda weights, inputs, *rest: sample(*weights, *inputs, *rest),
        randoms=int(state["randoms"]),
        adjustable=bool(state["adjustable"]),
        device=device,
        frozen=[np.asarray(weight) for weight in state["weights"]],
        graphs={name: state[name] for name in ("greedy", "sample")},
    )
