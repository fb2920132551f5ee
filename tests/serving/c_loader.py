"""Runs SavedModels with the loader that TF Serving uses, and no Python part of TensorFlow.

Usage: c_loader.py TENSORFLOW_FOLDER, with a JSON list of jobs on standard input.
"""

import ctypes
import functools
import json
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np

DTYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "int64": 9, "bool": 10}

ctypes.CDLL(f"{sys.argv[1]}/libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(f"{sys.argv[1]}/libtensorflow_cc.so.2", ctypes.RTLD_GLOBAL)


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def call(name, result, *arguments):
    function = getattr(library, f"TF_{name}")
    function.restype = result
    value = function(*arguments)
    return c_void_p(value) if result is c_void_p else value


def checked(name, result, *arguments):
    status = call("NewStatus", c_void_p)
    value = call(name, result, *arguments, status)
    if call("GetCode", c_int, status):
        sys.exit(call("Message", c_char_p, status).decode())
    return value


@functools.cache
def load(folder):
    graph, options, tags = call("NewGraph", c_void_p), call("NewSessionOptions", c_void_p), [b"serve"]
    arguments = (options, None, folder.encode(), array_of(c_char_p, tags), 1, graph, None)
    return checked("LoadSessionFromSavedModel", c_void_p, *arguments), graph


def array_of(kind, items):
    return (kind * len(items))(*items)


def outputs(graph, names):
    parts = (name.split(":") for name in names)
    found = [Output(call("GraphOperationByName", c_void_p, graph, op.encode()), int(i)) for op, i in parts]
    return array_of(Output, found)


def to_tensor(dtype, values):
    array = np.array(values, dtype)
    shape, size = array_of(c_int64, array.shape), c_size_t(array.nbytes)
    tensor = call("AllocateTensor", c_void_p, DTYPES[dtype], shape, array.ndim, size)
    ctypes.memmove(call("TensorData", c_void_p, tensor), array.tobytes(), array.nbytes)
    return tensor


def from_tensor(tensor):
    dtype = next(name for name, code in DTYPES.items() if code == call("TensorType", c_int, tensor))
    shape = [call("Dim", c_int64, tensor, i) for i in range(call("NumDims", c_int, tensor))]
    data = ctypes.string_at(call("TensorData", c_void_p, tensor), call("TensorByteSize", c_size_t, tensor))
    return np.frombuffer(data, dtype).reshape(shape).tolist(), dtype


def run(folder, feeds, fetches):
    session, graph = load(folder)
    tensors = array_of(c_void_p, [to_tensor(dtype, values) for _, dtype, values in feeds])
    results = (c_void_p * len(fetches))()
    checked(
        *("SessionRun", None, session, None),
        *(outputs(graph, [name for name, _, _ in feeds]), tensors, len(feeds)),
        *(outputs(graph, fetches.values()), results, len(fetches)),
        *(None, 0, None),
    )
    return {key: from_tensor(c_void_p(result)) for key, result in zip(fetches, results, strict=True)}


answers = [run(**job) for job in json.load(sys.stdin)]
assert not {"tensorflow", "keras", "tf2rl_offpolicy"} & sys.modules.keys()
json.dump(answers, sys.stdout)
