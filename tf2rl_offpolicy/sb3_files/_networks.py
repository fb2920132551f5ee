"""A saved model's networks as ours: the settings that build them, and their weights in our order and layout.

PyTorch's dense weights are ``[out, in]`` and Keras's ``[in, out]``. It flattens pictures with their channels first
and we with them last. Its critics are separate networks, and ours are one with a leading axis.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array, Leaf, Observations, Space
from tf2rl_offpolicy.sb3_files._model import SavedModel
from tf2rl_offpolicy.sb3_files._pickles import as_dict, as_plain, described, name_of

Tensors = Mapping[str, Array]  # By their names in one of PyTorch's networks, in its order.
Layer = tuple[Array, Array]  # A kernel and a bias.

# PyTorch's activations that have no weights, and that Keras computes in the same way.
ACTIVATIONS = (
    "ReLU",
    "Tanh",
    "ELU",
    "LeakyReLU",
    "GELU",
    "SiLU",
    "Mish",
    "SELU",
    "Sigmoid",
    "Softplus",
    "ReLU6",
)
_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
_SAME_KEYS = ("share_features_extractor", "log_std_init", "use_expln", "clip_mean")
_STRIDES = (4, 2, 1)  # Of the Nature network's convolutions.
_TRUNK = "features_extractor."


def within(tensors: Tensors, prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}


def _layers(tensors: Tensors, prefix: str) -> list[Layer]:
    """The layers whose names start with ``prefix``, still in PyTorch's layout."""
    names = [
        name.removesuffix("weight")
        for name in tensors
        if re.fullmatch(rf"{re.escape(prefix)}(\d+\.)?weight", name)
    ]
    return [(tensors[f"{name}weight"], tensors[f"{name}bias"]) for name in names]


def _channels_last(shape: tuple[int, ...]) -> Array:
    """For each number of a picture ``(channels, height, width)`` as we flatten it: its place as PyTorch does."""
    return np.arange(math.prod(shape)).reshape(shape).transpose(1, 2, 0).ravel()


def _is_pixels(leaf: Leaf) -> bool:
    """Whether Stable-Baselines3 divides it by 255."""
    return leaf.is_image and bool((leaf.space.low == 0).all() and (leaf.space.high == 255).all())


class Networks:
    """``space`` is the observation space in the file, which has its pictures with their channels first."""

    def __init__(self, saved: SavedModel, space: Space, action_space: Space) -> None:
        self._saved, self._leaves = saved, Observations(space).leaves
        self._actions = int(action_space.n) if isinstance(action_space, spaces.Discrete) else 0
        self._action_size = math.prod(action_space.shape or (0,))
        extractor = saved.policy_kwargs.get("features_extractor_class")
        if extractor is not None and name_of(extractor, "stable_baselines3") not in _EXTRACTORS:
            raise UsageError(
                f"its features_extractor_class is {described(extractor)}, which is PyTorch code and cannot come over."
            )
        self._tensors: Tensors = saved.tensors["policy"]
        self._q_name = "quantile_net" if within(self._tensors, "quantile_net.") else "q_net"

    def their_name(self, network: str) -> str:
        """The name in the file of one of our networks, such as ``critic_target``."""
        return network.replace("q_net", self._q_name)

    # Settings.

    def settings(self) -> dict[str, Any]:
        """``policy`` and ``policy_kwargs``, and QR-DQN's ``n_quantiles``. Sizes are read from the weights."""
        given = self._saved.policy_kwargs
        options = {name: as_plain(given[name]) for name in _SAME_KEYS if name in given}
        options |= {"activation_fn": self._activation(), "normalize_images": self._normalizes_images()}
        settings: dict[str, Any] = {"policy": "MlpPolicy", "policy_kwargs": options}

        acting = within(self._tensors, f"{self._q_name}." if self._actions else "actor.")
        if images := self._image_networks(acting):
            size = len(_layers(acting, f"{next(iter(images.values()))}linear.")[0][1])
            is_plain = "" in images
            settings["policy"] = "CnnPolicy" if is_plain else "MultiInputPolicy"
            options["features_extractor_kwargs"] = {"features_dim" if is_plain else "cnn_output_dim": size}
        elif self._leaves[0].path and not any(leaf.is_image or len(leaf.shape) == 3 for leaf in self._leaves):
            settings["policy"] = "MultiInputPolicy"

        *hidden, outputs = (len(bias) for _, bias in self._dense_layers(acting))
        if self._actions:
            options["net_arch"] = hidden
            if self._q_name == "quantile_net":
                settings["n_quantiles"] = outputs // self._actions
            return settings
        critics = self._critics(within(self._tensors, "critic."))
        *critic_hidden, outputs = (len(bias) for _, bias in critics[0])
        options |= {"net_arch": {"pi": hidden, "qf": critic_hidden}, "n_critics": len(critics)}
        if self._saved.algorithm == "TQC":
            options["n_quantiles"] = outputs
        return settings

    def _activation(self) -> str:
        given = self._saved.policy_kwargs.get("activation_fn")
        name = "ReLU" if given is None else name_of(given, "torch")
        if name not in ACTIVATIONS or not isinstance(given, (type, type(None))):
            raise UsageError(
                f"its activation_fn is {described(given)}. Only {', '.join(ACTIVATIONS)} can come over."
            )
        return name

    def _normalizes_images(self) -> bool:
        """We divide more kinds of bytes by 255 than Stable-Baselines3 does, such as a grey picture with two axes."""
        pixels = [leaf for leaf in self._leaves if _is_pixels(leaf)]
        others = [leaf for leaf in self._leaves if leaf.holds_pixels and not _is_pixels(leaf)]
        normalizes = bool(self._saved.policy_kwargs.get("normalize_images", True))
        if normalizes and pixels and others:
            raise UsageError(
                f"it divides {pixels[0].field} by 255 but not {others[0].field}, and here both would be divided."
            )
        return normalizes and not others

    # Weights.

    def weights(self, tensors: Tensors) -> list[Array]:
        """One network's weights, or arrays like them such as Adam's moments, in the order of our network's."""
        trunk, order = self._trunk(tensors)
        critics = self._critics(tensors)
        if critics:
            order = np.concatenate([order, len(order) + np.arange(self._action_size)])
            return trunk + _stacked([_transposed(each, order) for each in critics])
        layers = _transposed(self._dense_layers(tensors), order)
        if self._q_name == "quantile_net":  # From quantile by quantile to action by action.
            columns = np.arange(len(layers[-1])).reshape(-1, self._actions).T.ravel()
            layers[-2:] = [each[..., columns] for each in layers[-2:]]
        return trunk + layers + ([tensors["log_std"]] if "log_std" in tensors else [])

    def _dense_layers(self, tensors: Tensors) -> list[Layer]:
        """Those of a Q-network or an actor. SAC's mean and log deviation are one layer here."""
        if self._actions:
            return _layers(tensors, f"{self._q_name}.")
        *hidden, (kernel, bias) = _layers(tensors, "latent_pi.") + _layers(tensors, "mu.")
        for spread_kernel, spread_bias in _layers(tensors, "log_std."):
            kernel, bias = np.concatenate([kernel, spread_kernel]), np.concatenate([bias, spread_bias])
        return [*hidden, (kernel, bias)]

    def _critics(self, tensors: Tensors) -> list[list[Layer]]:
        prefixes = dict.fromkeys(match[0] for name in tensors if (match := re.match(r"qf\d+\.", name)))
        return [_layers(tensors, prefix) for prefix in prefixes]

    def _image_networks(self, tensors: Tensors) -> dict[str, str]:
        """By the key of each part of the observation that has a Nature network: the start of that network's names."""
        prefixes = {
            leaf.key: _TRUNK + (f"extractors.{leaf.key}." if leaf.path else "") for leaf in self._leaves
        }
        return {key: prefix for key, prefix in prefixes.items() if f"{prefix}cnn.0.weight" in tensors}

    def _trunk(self, tensors: Tensors) -> tuple[list[Array], Array]:
        """The trunk's weights; and for each feature that our trunk gives, its place among PyTorch's."""
        prefixes, networks = self._image_networks(tensors), []
        places: list[Array] = []
        for leaf in self._leaves:
            if leaf.key in prefixes:
                networks.append(_nature_network(tensors, prefixes[leaf.key], leaf.shape))
                order = np.arange(len(networks[-1][-1][1]))
            elif leaf.is_image and leaf.channels_first:
                order = _channels_last(leaf.shape)
            else:
                order = np.arange(spaces.flatdim(leaf.space))
            places.append(order + sum(map(len, places)))
        # Keras lists the first layer of every picture's network, then the second of every one, and so on.
        weights = [array for layers in zip(*networks, strict=True) for layer in layers for array in layer]
        if len(weights) != len(within(tensors, _TRUNK)):
            raise ValueError("its trunk has other weights than the Nature network")
        return weights, np.concatenate(places)


def _nature_network(tensors: Tensors, prefix: str, shape: tuple[int, ...]) -> list[Layer]:
    layers, sides = [], shape[1:]
    for (kernel, bias), stride in zip(_layers(tensors, f"{prefix}cnn."), _STRIDES, strict=True):
        layers.append((kernel.transpose(2, 3, 1, 0), bias))
        sides = tuple((side - kernel.shape[-1]) // stride + 1 for side in sides)
    kernel, bias = _transposed(_layers(tensors, f"{prefix}linear."), _channels_last((len(bias), *sides)))
    return [*layers, (kernel, bias)]


def _transposed(layers: list[Layer], order: Array) -> list[Array]:
    """Kernels and biases in turn, in Keras's layout. The first layer's inputs are put in ``order``."""
    weights = [array for kernel, bias in layers for array in (kernel.T, bias)]
    if len(weights[0]) != len(order):
        raise ValueError(
            f"a layer in it takes {len(weights[0]):,} numbers, but its spaces give {len(order):,}"
        )
    return [weights[0][order], *weights[1:]]


def _stacked(critics: list[list[Array]]) -> list[Array]:
    """Kernels ``[critics, in, out]`` and biases ``[critics, 1, out]``."""
    return [np.stack([np.atleast_2d(each) for each in same]) for same in zip(*critics, strict=True)]


def optimizer_options(saved: SavedModel) -> dict[str, Any] | None:
    """Our ``optimizer_kwargs``, or None if the optimiser is not plain Adam."""
    given = as_dict(saved.policy_kwargs.get("optimizer_kwargs") or {})
    kind = saved.policy_kwargs.get("optimizer_class")
    if (kind is not None and name_of(kind, "torch") != "Adam") or given.get("amsgrad"):
        return None
    return {name: as_plain(given[name]) for name in ("eps", "betas", "weight_decay") if name in given}
