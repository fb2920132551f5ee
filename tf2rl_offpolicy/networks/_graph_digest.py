"""A digest of what a traced graph computes, whatever its nodes and functions are called."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

_NAMING = ("_class", "_user_specified_name")  # Attributes that hold nothing but names.


def graph_digest(graph_def: tf.compat.v1.GraphDef, interface: Sequence[str]) -> str:
    """Equal for two graphs with the same ops, in the same order, on the same constants.

    Keras numbers its layers and TensorFlow its functions, so two traces of one computation never share names.
    ``interface`` has the names of the graph's input and output tensors.
    """
    library = {function.signature.name: function for function in graph_def.library.function}

    @functools.cache
    def of_function(name: str) -> str:
        if name not in library:  # The name of an op.
            return name
        function = library[name]
        arguments = [argument.name for argument in function.signature.input_arg]
        results = [function.ret[result.name] for result in function.signature.output_arg]
        return _digest(arguments, function.node_def, results, of_function)

    return _digest([], graph_def.node, interface, of_function)


def _digest(
    arguments: Sequence[str], nodes: Sequence[Any], tensors: Iterable[str], of_function: Callable[[str], str]
) -> str:
    numbers = {name: number for number, name in enumerate([*arguments, *(node.name for node in nodes)])}

    def numbered(tensor: str) -> tuple[bool, int, str]:
        node, _, output = tensor.removeprefix("^").partition(":")
        return tensor.startswith("^"), numbers[node], output

    def value(attribute: Any) -> Any:
        if attribute.HasField("func"):
            return of_function(attribute.func.name)
        return [of_function(each.name) for each in attribute.list.func] or attribute.SerializeToString()

    digest = hashlib.sha256(repr([numbered(tensor) for tensor in tensors]).encode())
    for node in nodes:
        data = [numbered(name) for name in node.input if not name.startswith("^")]
        control = sorted(numbered(name) for name in node.input if name.startswith("^"))
        attributes = [(name, value(node.attr[name])) for name in sorted(node.attr) if name not in _NAMING]
        digest.update(repr((of_function(node.op), node.device, data, control, attributes)).encode())
    return digest.hexdigest()
