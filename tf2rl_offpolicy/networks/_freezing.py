"""Which layers and weights of Keras models are frozen, and which weights two models share, as state."""

from __future__ import annotations

from collections.abc import Mapping

import keras

from tf2rl_offpolicy.networks._keras_private import layers_in, share_value
from tf2rl_offpolicy.state._tree import State


def layers_of(networks: Mapping[str, keras.Model]) -> dict[str, keras.Layer]:
    """Every layer under a name that is the same in every process. A layer comes before those inside it."""
    return {
        f"{name}/{number}": layer
        for name, network in networks.items()
        for number, layer in enumerate(layers_in(network))
    }


def frozen_in(networks: Mapping[str, keras.Model], weights: Mapping[str, keras.Variable]) -> State:
    """The names of the layers and the ``weights`` that are not trainable."""
    return {
        "layers": [name for name, layer in layers_of(networks).items() if not layer.trainable],
        "weights": [name for name, weight in weights.items() if not weight.trainable],
    }


def freeze(networks: Mapping[str, keras.Model], weights: Mapping[str, keras.Variable], frozen: State) -> None:
    """Freeze just what ``frozen_in`` has listed."""
    for name, layer in layers_of(networks).items():
        layer.trainable = name not in frozen["layers"]
    for name, weight in weights.items():
        weight.trainable = name not in frozen["weights"]


def shared_in(weights: Mapping[str, keras.Variable]) -> dict[str, str]:
    """A map from each later name of a shared weight to its first name."""
    first_names: dict[int, str] = {}
    owners = {name: first_names.setdefault(id(weight.value), name) for name, weight in weights.items()}
    return {name: owner for name, owner in owners.items() if name != owner}


def share(weights: Mapping[str, keras.Variable], shared: Mapping[str, str]) -> None:
    """Join the weights that ``shared_in`` has listed. Networks that are rebuilt from configs each get their own."""
    for name, owner in shared.items():
        share_value(weights[name], weights[owner])
