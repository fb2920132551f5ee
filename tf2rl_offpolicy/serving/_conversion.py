"""What the TFLite and ONNX converters share: rewriting a graph into ops that both have, and muting their logs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy.serving._acting import Acting, TensorFunction
from tf2rl_offpolicy.serving._graph_file import GraphDef, NodeDef, all_nodes, graph_def_of, graphs_of
from tf2rl_offpolicy.serving._signatures import Arithmetic, Signature, signatures
from tf2rl_offpolicy.state._tree import State

# Polynomials for erfinv(x) / x in single precision (Giles 2010), with the highest power first.
_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
_TAIL = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)
# erfc by formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
_ERF_SCALE, _ERF = 0.3275911, (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


def _polynomial(coefficients: Sequence[float], x: tf.Tensor) -> tf.Tensor:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)


def _ndtri(p: tf.Tensor) -> tf.Tensor:
    w = -tf.math.log(4 * p * (1 - p))
    ratio = tf.where(w < 5, _polynomial(_CENTRE, w - 2.5), _polynomial(_TAIL, tf.sqrt(tf.abs(w)) - 3))
    return math.sqrt(2) * ratio * (2 * p - 1)


def _erfc(x: tf.Tensor) -> tf.Tensor:
    tail = _polynomial(_ERF, 1 / (1 + _ERF_SCALE * tf.abs(x))) * tf.exp(-x * x)
    return tf.where(x < 0, 2 - tail, tail)


def _softplus(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(x) + tf.math.log(1 + tf.exp(-tf.abs(x)))


# Replacements for ops that a converter lacks, and for Softplus, which overflows once converted.
STAND_INS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "Ndtri": _ndtri,
    "Erfc": _erfc,
    "Erf": lambda x: 1 - _erfc(x),
    "Softplus": _softplus,
}


def _widen(graph_def: GraphDef, dtype: tf.DType) -> None:
    """Make every value of ``dtype`` a float32, since neither runtime computes in half precision."""
    narrow, wide = dtype.as_datatype_enum, tf.float32.as_datatype_enum
    signatures = [function.signature for function in graph_def.library.function]
    arguments = [each for signature in signatures for each in (*signature.input_arg, *signature.output_arg)]
    attributes = [each for node in all_nodes(graph_def) for each in node.attr.values()]
    for each in (*arguments, *attributes):
        if each.type == narrow:
            each.type = wide
    for each in attributes:
        if each.tensor.dtype == narrow:
            each.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(each.tensor).astype(np.float32)))
        if narrow in each.list.type:
            each.list.type[:] = [wide if kind == narrow else kind for kind in each.list.type]


def _stand_in(node: NodeDef) -> Callable[[tf.Tensor], list[tf.Tensor]] | None:
    if node.op in STAND_INS:
        return lambda x: [STAND_INS[node.op](x)]
    if node.op == "Unpack" and node.attr["T"].type == tf.int64:  # TFLite lacks it; MultiDiscrete uses it.
        return lambda x: [tf.gather(x, i, axis=node.attr["axis"].i) for i in range(node.attr["num"].i)]
    return None


def _insert_stand_ins(graph_def: GraphDef) -> None:
    for node in list(graph_def.node):
        if function := _stand_in(node):
            with tf.Graph().as_default() as graph, tf.name_scope(f"{node.name}_stand_in"):
                tf.identity_n(function(tf.raw_ops.Placeholder(dtype=node.attr["T"].type)))
            argument, *body, results = graph.as_graph_def().node
            for each in body:
                each.input[:] = [node.input[0] if name == argument.name else name for name in each.input]
            results.name = node.name
            node.CopyFrom(results)
            graph_def.node.extend(body)


def _rewritten(state: State) -> TensorFunction:
    graph_def = graph_def_of(state)
    _widen(graph_def, tf.bfloat16)
    _widen(graph_def, tf.float16)
    _insert_stand_ins(graph_def)

    def function(*tensors: tf.Tensor) -> list[tf.Tensor]:
        arguments = map(tf.convert_to_tensor, [*tensors, *state["constants"]])
        inputs = dict(zip(state["inputs"], arguments, strict=True))
        return tf.graph_util.import_graph_def(graph_def, inputs, state["outputs"])

    return function


def convertible(acting: Acting, exploration: float, arithmetic: Arithmetic) -> dict[str, Signature]:
    """The signatures in ops that the converters have, with the weights as constants."""
    greedy, sample = (_rewritten(graphs_of(acting)[name]) for name in ("greedy", "sample"))
    rewritten = dataclasses.replace(acting, greedy=greedy, sample=sample)
    return signatures(rewritten, [each.numpy() for each in acting.variables], exploration, arithmetic)


def cause(error: Exception) -> str:
    """The start of a converter's or a runtime's message, which may run to pages."""
    return str(getattr(error, "message", error)).strip().partition("\n")[0][:300].rstrip(".")


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Mute logging, warnings and the C++ error stream. The converters and LiteRT have no switch for all three."""
    level, handlers = logging.root.manager.disable, logging.root.handlers[:]
    if sys.stderr:
        sys.stderr.flush()
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(setattr, logging.root, "handlers", handlers)  # absl adds one when it first logs.
        stack.callback(logging.disable, level)
        logging.disable()
        devnull, stderr = os.open(os.devnull, os.O_WRONLY), os.dup(2)
        stack.callback(os.close, devnull)
        stack.callback(os.close, stderr)
        stack.callback(os.dup2, stderr, 2)
        os.dup2(devnull, 2)
        yield
