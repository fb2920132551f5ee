"""Which layers and weights of Keras models are frozen, and which weights two models share, as state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.state._tree import State


def layers_of(networks: Mapping[str, Any]) -> dict[str, Any]:
    """Every layer under a name that is the same in every process. A layer comes before those inside it."""
    return {
        f"{name}/{number}": layer
        for name, network in networks.items()
        for number, layer in enumerate(network._flatten_layers())
    }


def frozen_in(networks: Mapping[str, Any], weights: Mapping[str, Any]) -> State:
    """The names of the layers and the ``weights`` that are not trainable."""
    return {
        "layers": [name for name, layer in layers_of(networks).items() if not layer.trainable],
        "weights": [name for name, weight in weights.items() if not weight.trainable],
    }


def freeze(networks: Mapping[str, Any], weights: Mapping[str, Any], frozen: State) -> None:
    """Freeze just what ``frozen_in`` has listed."""
    for name, layer in layers_of(networks).items():
        layer.trainable = name not in frozen["layers"]
    for name, weight in weights.items():
        weight.trainable = name not in frozen["weights"]


def shared_in(weights: Mapping[str, Any]) -> dict[str, str]:
    """For each weight that has several names: its first name, by each of the others."""
    first: dict[int, str] = {}
    owners = {name: first.setdefault(id(weight.value), name) for name, weight in weights.items()}
    return {name: owner for name, owner in owners.items() if name != owner}


def share(weights: Mapping[str, Any], shared: Mapping[str, str]) -> None:
    """Join the weights that ``shared_in`` has listed. Networks that are rebuilt from configs each get their own."""
    for name, owner in shared.items():
        if weights[name].value is not weights[owner].value:
            weights[name]._value = weights[owner].value
            if weights[name].value is not weights[owner].value:
                raise UsageError(
                    f"its networks share {name}, which this version of Keras cannot restore. Pass the functions "
                    "that made them in custom_objects."
                )
