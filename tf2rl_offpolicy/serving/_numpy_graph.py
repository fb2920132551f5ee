"""Running a graph of common ops in NumPy.

On one observation a dense network is a few microseconds of arithmetic, and TensorFlow, with XLA or without, spends
many times that on dispatch. The ops here are those of the built-in dense policies.
"""

from __future__ import annotations

import operator
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.serving._graph_file import NodeDef, graph_def_of, nodes_needed
from tf2rl_offpolicy.state._tree import State

Kernel = Callable[..., Any]
_ZERO = np.zeros((), bool)  # A zero that NumPy promotes to any dtype, faster than it does Python's 0.
_QUANTILE = statistics.NormalDist().inv_cdf


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _ndtri(p: Array) -> Array:
    ends = {0: -np.inf, 1: np.inf}
    values = [_QUANTILE(each) if 0 < each < 1 else ends.get(each, np.nan) for each in p.ravel().tolist()]
    return np.array(values, p.dtype).reshape(p.shape)


def _one_index(masks: list[int], i: int, begin: int, end: int, stride: int) -> Any:
    ellipsis, new, shrink, open_begin, open_end = (mask >> i & 1 for mask in masks)
    if ellipsis or new or shrink:
        return ... if ellipsis else None if new else begin
    return slice(None if open_begin else begin, None if open_end else end, stride)


def _strided_slice(attributes: Any, bounds: list[list[int]]) -> Kernel:
    masks = [attributes[f"{name}_mask"].i for name in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")]
    indices = tuple(_one_index(masks, i, *each) for i, each in enumerate(zip(*bounds, strict=True)))
    return operator.itemgetter(indices)


def _split(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    before, start, parts = (slice(None),) * (axis % x.ndim), 0, []
    for size in sizes:
        stop = start + (size if size >= 0 else x.shape[axis] - sum(sizes) - 1)  # A size of -1 takes the rest.
        parts.append(x[(*before, slice(start, stop))])
        start = stop
    return parts


_WITHOUT_ATTRIBUTES: dict[str, Kernel] = {
    "Abs": np.abs,
    "AddV2": np.add,
    "BroadcastTo": np.broadcast_to,
    "Cos": np.cos,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Exp": np.exp,
    "Greater": np.greater,
    "Less": np.less,
    "Log": np.log,
    "Log1p": np.log1p,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Ndtri": _ndtri,
    "Neg": np.negative,
    "OnesLike": lambda x: np.ones(x.shape, x.dtype),
    "Pow": np.power,
    "RealDiv": np.divide,
    "Relu": lambda x: np.maximum(x, _ZERO),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Softmax": _softmax,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Square": np.square,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Sub": np.subtract,
    "Tanh": np.tanh,
}
# By op: the inputs that are sizes, axes or bounds. They must be constants, and are built into the kernel.
_CONSTANT_INPUTS = {
    **dict.fromkeys(("ArgMax", "ConcatV2", "Cumsum", "ExpandDims", "Max", "Mean", "Sum"), slice(-1, None)),
    **dict.fromkeys(("OneHot", "SplitV", "StridedSlice"), slice(1, None)),
    "Split": slice(1),
}
_SEVERAL_RESULTS = {"Split", "SplitV", "Unpack"}
_COPIES = {"Identity", "IdentityN", "StopGradient"}


def _reduction(op: str, axes: Any, keep: bool) -> Kernel:
    ufunc: Any = np.maximum if op == "Max" else np.add
    reduce, axes = ufunc.reduce, tuple(np.ravel(axes).tolist())

    def kernel(x: Array) -> Array:
        result = reduce(x, axes, None, None, keep)
        return result / (x.size // max(result.size, 1)) if op == "Mean" else result

    return kernel


def _kernel(node: NodeDef, constants: list[Any]) -> Kernel | None:
    """The op of ``node`` in NumPy, or None for an op, a dtype or an attribute that is not known here."""
    attributes = node.attr
    names = {key: tf.as_dtype(each.type).name for key, each in attributes.items() if each.type}
    if not {*names.values()} <= {"float32", "int32", "int64", "bool"}:
        return None
    dtypes = {key: np.dtype(name) for key, name in names.items()}
    match node.op:
        case "MatMul" if not (attributes["transpose_a"].b or attributes["transpose_b"].b):
            return np.dot
        case "BiasAdd" if attributes["data_format"].s != b"NCHW":
            return np.add
        case "Const":
            return lambda: tf.make_ndarray(attributes["value"].tensor)
        case "Cast":
            return lambda x, dtype=dtypes["DstT"]: x.astype(dtype)
        case "Shape":
            return lambda x, dtype=dtypes["out_type"]: np.array(x.shape, dtype)
        case "ArgMax":
            return lambda x, dtype=dtypes["output_type"]: x.argmax(constants[0]).astype(dtype, copy=False)
        case "Sum" | "Max" | "Mean" if dtypes["T"].kind == "f":
            return _reduction(node.op, constants[0], attributes["keep_dims"].b)
        case "Cumsum" if not (attributes["exclusive"].b or attributes["reverse"].b):
            return lambda x: np.add.accumulate(x, constants[0], x.dtype)
        case "OneHot" if attributes["axis"].i == -1 and constants[1:] == [1, 0]:
            places = np.arange(constants[0])
            return lambda x, dtype=dtypes["T"]: (x[..., None] == places).astype(dtype)
        case "LeakyRelu":
            return lambda x, alpha=attributes["alpha"].f: np.where(x < 0, alpha * x, x)
        case "ConcatV2":
            return lambda *parts: np.concatenate(parts, constants[0])
        case "ExpandDims":
            return lambda x: np.expand_dims(x, constants[0])
        case "Split":
            count, (axis,) = attributes["num_split"].i, constants
            return lambda x: _split(x, [x.shape[axis] // count] * count, axis)
        case "SplitV":
            return lambda x: _split(x, *constants)
        case "Pack" if attributes["axis"].i == 0:
            return lambda *parts: np.array(parts)
        case "Unpack":
            return lambda x, axis=attributes["axis"].i: np.moveaxis(x, axis, 0)
        case "StridedSlice":
            return _strided_slice(attributes, constants)
    return _WITHOUT_ATTRIBUTES.get(node.op)


@np.errstate(all="ignore")  # Like TensorFlow.
def in_numpy(state: State) -> Callable[[Sequence[Array]], list[Array]] | None:
    """A serialised graph as a function of its inputs, or None if it needs TensorFlow."""
    given = len(state["inputs"]) - len(state["constants"])
    # Each tensor has a slot in a list of values. The slots of tensors that depend on no input are filled now.
    slots = {name.removesuffix(":0"): i for i, name in enumerate(state["inputs"])}
    initial: list[Any] = [*[None] * given, *map(np.asarray, state["constants"])]
    several: dict[str, int] = {}  # The slots of ops whose result is a list.
    steps: list[tuple[Kernel, Kernel, int]] = []  # A kernel, the getter of its arguments, its result's slot.

    def add(name: str, kernel: Kernel, arguments: list[int]) -> None:
        slots[name] = len(initial)
        if all(initial[i] is not None for i in arguments):
            initial.append(kernel(*(initial[i] for i in arguments)))
        else:
            first = arguments[0]  # For one index, `itemgetter` would give no sequence.
            getter = operator.itemgetter(*(arguments if arguments[1:] else [slice(first, first + 1)]))
            steps.append((kernel, getter, len(initial)))
            initial.append(None)

    def slot(tensor: str) -> int:
        name, _, index = tensor.partition(":")
        if name in several and tensor not in slots:
            add(tensor, operator.itemgetter(int(index or 0)), [several[name]])
        return slots[tensor if name in several else tensor.removesuffix(":0")]

    for node in nodes_needed(graph_def_of(state), state["outputs"]):
        if node.name in slots:
            continue
        if any(name.startswith("^") for name in node.input):  # A control dependency, as on an assertion.
            return None
        arguments = [slot(name) for name in node.input]
        if node.op in _COPIES:
            slots.update({f"{node.name}:{i}".removesuffix(":0"): each for i, each in enumerate(arguments)})
            continue
        fixed = _CONSTANT_INPUTS.get(node.op, slice(0))
        constants = [initial[i] for i in arguments[fixed]]
        del arguments[fixed]
        known = all(each is not None for each in constants)
        kernel = _kernel(node, [each.tolist() for each in constants]) if known else None
        if not kernel:
            return None
        add(node.name, kernel, arguments)
        if node.op in _SEVERAL_RESULTS:
            several[node.name] = slots.pop(node.name)
    outputs = [slot(name) for name in state["outputs"]]

    @np.errstate(all="ignore")
    def run(inputs: Sequence[Array]) -> list[Array]:
        values = initial.copy()
        values[:given] = inputs
        for kernel, arguments, result in steps:
            values[result] = kernel(*arguments(values))
        return [values[i] for i in outputs]

    return run
