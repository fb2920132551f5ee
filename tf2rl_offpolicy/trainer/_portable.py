"""Settings as JSON. What is code is stored as a Keras config where it can be, and else only by name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tf2rl_offpolicy import goals
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy.goals._part import Part
from tf2rl_offpolicy.networks._keras_private import layers_in
from tf2rl_offpolicy.replay import HerReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer
from tf2rl_offpolicy.state._tree import encode

_PARTS = [
    each for each in map(vars(goals).get, goals.__all__) if isinstance(each, type) and issubclass(each, Part)
]
_INSTANCES: dict[str, Any] = {
    each.__name__: each for each in (NormalActionNoise, OrnsteinUhlenbeckActionNoise, LinearDecay, *_PARTS)
}
_CLASSES = {each.__name__: each for each in (ReplayBuffer, PrioritizedReplayBuffer, HerReplayBuffer)}
_KIND = "kind of object"  # A key that no setting has.
OWN_MODELS = ("encoder", "q_func", "actor", "critic")  # The keys of `policy_kwargs` that make Keras models.


def _name_of(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _is_plain(value: Any) -> bool:
    try:
        encode({"": value}, lambda name, array: None)
    except UsageError:
        return False
    return True


def _arguments(value: Any) -> dict[str, Any] | None:
    """What an object of one of our own classes was made from, if that is plain data."""
    if type(value) not in _INSTANCES.values():
        return None
    arguments = value.get_config() if hasattr(value, "get_config") else vars(value)
    return arguments if _is_plain(arguments) else None


def to_json(name: str, value: Any, networks: Mapping[str, Any], code: dict[str, Any]) -> Any:
    """``networks`` has the models that the user's factories made. What is code is also put into ``code``."""
    if value is None or isinstance(value, (bool, int, float, str, np.generic, np.ndarray)):
        return value
    if isinstance(value, (list, tuple)) and all(_is_plain(each) or _arguments(each) for each in value):
        return [to_json(name, item, networks, code) for item in value]
    if isinstance(value, dict):
        return {key: to_json(key, item, networks, code) for key, item in value.items()}
    if arguments := _arguments(value):
        return {_KIND: "instance", "class": type(value).__name__, "arguments": arguments}
    if any(value is each for each in _CLASSES.values()):
        return {_KIND: "class", "class": value.__name__}
    code[name] = value
    if name in networks:
        try:
            config = json.dumps(keras.saving.serialize_keras_object(networks[name]))
        except (NotImplementedError, TypeError, ValueError):
            return {_KIND: "code", "name": _name_of(networks[name])}
        return {_KIND: "network", "name": _name_of(networks[name]), "config": config}
    return {_KIND: "code", "name": _name_of(value)}


def attribute_to_json(name: str, value: Any, code: dict[str, Any]) -> Any:
    """A user's attribute is data or code as a whole, since its keys could be mistaken for settings."""
    if _is_plain(value):
        return value
    if type(value) in _INSTANCES.values():
        return to_json(name, value, {}, code)
    code[name] = value
    return missing_marker(_name_of(value))


def attribute_from_json(name: str, data: Any, supplied: Mapping[str, Any]) -> Any:
    is_data = name not in supplied and not (isinstance(data, dict) and _KIND in data)
    return data if is_data else from_json(name, data, supplied)


class Missing(UsageError):
    """A saved setting is code, and the caller has not supplied it."""

    def __init__(self, message: str = "", name: str = "", what: str = "") -> None:
        super().__init__(
            message
            or f"its {name} is your own code ({what}), which a saved model does not hold. Pass "
            f"custom_objects={{{name!r}: ...}} to load; or save with cloudpickle=True and load with "
            "trusted=True."
        )
        self.what = what


def from_json(name: str, data: Any, supplied: Mapping[str, Any]) -> Any:
    """``supplied`` has the user's objects, by the name of their setting or by their own."""
    if name in supplied:
        return supplied[name]
    if isinstance(data, list):
        return [from_json(name, item, supplied) for item in data]
    if not isinstance(data, dict):
        return data
    kind = data.get(_KIND)
    if kind is None:
        return {key: from_json(key, item, supplied) for key, item in data.items()}
    if kind == "instance":
        return _INSTANCES[data["class"]](**data["arguments"])
    if kind == "class":
        return _CLASSES[data["class"]]
    if kind == "network":
        return _factory(name, data, supplied)
    if data["name"] in supplied and name not in OWN_MODELS:
        return supplied[data["name"]]
    raise Missing(name=name, what=data["name"])


def _factory(name: str, data: Mapping[str, Any], supplied: Mapping[str, Any]) -> Any:
    def make(*_: Any) -> Any:
        try:
            return keras.saving.deserialize_keras_object(
                json.loads(data["config"]), dict(supplied), safe_mode=True
            )
        except (TypeError, ValueError, NotImplementedError) as error:
            cause: BaseException = error
            while cause.__context__:
                cause = cause.__context__
            raise Missing(name=name, what=f"{data['name']}: {str(cause).split('. ')[0].strip()}") from error

    return make


def missing_marker(what: str) -> dict[str, Any]:
    return {_KIND: "code", "name": what}


def is_name_only(data: Any) -> bool:
    return isinstance(data, dict) and data.get(_KIND) == "code"


def describe(name: str, value: Any, networks: Mapping[str, Any]) -> Any:
    """A short form that is the same in every process, for logs and for comparing two runs."""
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {describe(key, value[key], networks)}" for key in sorted(value)) + "}"
    if isinstance(value, (list, tuple, np.ndarray)):
        return "[" + ", ".join(str(describe(name, item, networks)) for item in value) + "]"
    if name in networks:
        return " ".join(_describe_layer(layer) for layer in layers_in(networks[name]))
    if type(value) in _INSTANCES.values() or isinstance(value, (np.generic, Part)):
        return str(value)
    if name.endswith("learning_rate"):
        return "a schedule through " + ", ".join(
            f"{value(progress):g}" for progress in (1.0, 0.75, 0.5, 0.25, 0.01)
        )
    return _name_of(value)


def _describe_layer(layer: Any) -> str:
    details = (
        getattr(layer, key, None)
        for key in ("units", "filters", "kernel_size", "strides", "rate", "activation")
    )
    shown = [
        str(getattr(each, "__name__", each))
        for each in details
        if isinstance(each, (int, float, tuple)) or hasattr(each, "__name__")
    ]
    return type(layer).__name__ + (f"({', '.join(shown)})" if shown else "")
