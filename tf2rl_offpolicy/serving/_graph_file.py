"""An acting graph as state: two serialised ``GraphDef``s, the weights that they take, and their scales.

A graph may only compute. Ops that have state or take free text could reach files, the network or Python, so a
graph with such an op is refused, both when it is saved and when it is loaded.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Observations, space_from_json, space_to_json
from tf2rl_offpolicy.envs._normalize import Normalizer
from tf2rl_offpolicy.networks._calls import trace
from tf2rl_offpolicy.networks._scaling import Scaling
from tf2rl_offpolicy.serving._acting import Acting, TensorFunction
from tf2rl_offpolicy.state._tree import State

GraphDef: TypeAlias = tf.compat.v1.GraphDef
NodeDef: TypeAlias = tf.compat.v1.NodeDef

# Control-flow ops are marked stateful only for what their bodies may hold, and the bodies are checked too.
_HARMLESS = {"Assert", "Const", "NoOp", "If", "While", "Case", "PartitionedCall", "StatefulPartitionedCall"}
# Text attributes that name no file, address or Python function.
_HARMLESS_TEXT = {"equation", "message", "data_format", "method", "interpolation", "fill_mode", "kernel_type"}


@functools.cache
def _only_computes(op: str) -> bool:
    if not hasattr(tf.raw_ops, op):
        return False
    definition = tf.Graph().op_def_for_type(op)
    text = {each.name for each in definition.attr if "string" in each.type and not each.allowed_values.list.s}
    takes_strings = any(argument.type == tf.string.as_datatype_enum for argument in definition.input_arg)
    return not (definition.is_stateful or text - _HARMLESS_TEXT or takes_strings)


def all_nodes(graph_def: GraphDef) -> list[NodeDef]:
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def require_pure(graph_def: GraphDef) -> None:
    names = (function.signature.name for function in graph_def.library.function)
    functions = {name for name in names if not hasattr(tf.raw_ops, name)}
    nodes = all_nodes(graph_def)
    called = {f.name for node in nodes for each in node.attr.values() for f in (each.func, *each.list.func)}
    impure = {op for op in {node.op for node in nodes} - _HARMLESS - functions if not _only_computes(op)}
    if refused := impure | (called - functions - {""}):
        raise UsageError(
            f"The policy uses the op {min(refused)}, which is not plain computation by stock TensorFlow. Keep the "
            "network's state in Keras weights, and its Python code and randomness out of inference."
        )


def serialize(function: TensorFunction, specs: Sequence[tf.TensorSpec]) -> State:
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


def graph_def_of(state: State) -> GraphDef:
    return GraphDef.FromString(state["graph"].tobytes())


def _deserialize(state: State) -> TensorFunction:
    graph_def = graph_def_of(state)
    require_pure(graph_def)
    wrapped = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(graph_def, name=""), [])
    inputs, outputs = (list(map(wrapped.graph.as_graph_element, state[key])) for key in ("inputs", "outputs"))
    pruned = wrapped.prune(inputs, outputs)
    return lambda *tensors: pruned(*map(tf.convert_to_tensor, [*tensors, *state["constants"]]))


def graphs_of(acting: Acting) -> dict[str, State]:
    """``"greedy"`` and ``"sample"``, serialised on first use. Frozen copies share the cache."""
    if not acting.graphs:
        weights = [tf.TensorSpec(variable.shape, variable.dtype) for variable in acting.variables]
        greedy = serialize(acting.greedy, weights + acting.specs)
        acting.graphs.update(greedy=greedy, sample=serialize(acting.sample, weights + acting.sample_specs))
    return acting.graphs


def _node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def nodes_needed(graph_def: GraphDef, outputs: Sequence[str]) -> list[NodeDef]:
    """The nodes that ``outputs`` depend on, in the traced order, in which each comes after its inputs."""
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
        "outputs": acting.outputs,
        "state_size": acting.state_size,
        "randoms": acting.randoms,
        "adjustable": acting.adjustable,
        **graphs_of(acting),
    }


def acting_from_state(state: State, device: str) -> Acting:
    def normalizer(key: str) -> Normalizer | None:
        return Normalizer.from_description(state[key]) if state[key] else None

    with tf.device(device):
        variables = [tf.Variable(weight, trainable=False) for weight in state["weights"]]
    return Acting(
        observations=Observations(space_from_json(state["observation_space"])),
        wrapper_normalizer=normalizer("wrapper_normalizer"),
        normalizer=normalizer("normalizer"),
        scaling=Scaling.from_parameters(state["scaling"]) if state["scaling"] else None,
        dtypes=[np.dtype(name) for name in state["dtypes"]],
        actions=Actions(space_from_json(state["action_space"])),
        variables=variables,
        outputs=list(state["outputs"]),
        greedy=_deserialize(state["greedy"]),
        sample=_deserialize(state["sample"]),
        state_size=int(state["state_size"]),
        randoms=int(state["randoms"]),
        adjustable=bool(state["adjustable"]),
        device=device,
        frozen_weights=[np.asarray(weight) for weight in state["weights"]],
        graphs={name: state[name] for name in ("greedy", "sample")},
    )
