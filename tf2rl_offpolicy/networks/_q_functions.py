"""Builders of ``q_func(input_shape, num_actions) -> keras.Model``."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._settings import checked, flag, integer, refuse_unknown, sizes
from tf2rl_offpolicy.networks import _policy_options
from tf2rl_offpolicy.networks._architecture import Trunk
from tf2rl_offpolicy.networks._inputs import InputShape
from tf2rl_offpolicy.networks._layers import (
    NATURE_CONVOLUTIONS,
    Convolutions,
    Style,
    flat,
    on_image,
    placeholders,
)
from tf2rl_offpolicy.networks._own_models import own_model

QFunction = Callable[[InputShape, int], keras.Model]


def _q_function(trunk: Trunk, hiddens: Sequence[int], dueling: bool, layer_norm: bool) -> QFunction:
    hiddens, dueling = checked("hiddens", hiddens, sizes), checked("dueling", dueling, flag)
    style = Style(layer_norm=checked("layer_norm", layer_norm, flag))

    def q_func(input_shape: InputShape, num_actions: int) -> keras.Model:
        inputs = placeholders(input_shape)
        return keras.Model(inputs, style.q_head(flat(trunk(inputs)), hiddens, int(num_actions), dueling))

    # Whether the trunk is the user's model, as `build_q_func` binds it. `DeepqLearner` reads this.
    q_func.has_own_layers = isinstance(trunk, functools.partial)  # type: ignore[attr-defined]
    return q_func


def mlp(hiddens: Sequence[int] = (), layer_norm: bool = False) -> QFunction:
    """Dense layers, each with optional layer norm and a ReLU, then a linear head. No ``hiddens``: a linear model."""
    return _q_function(lambda inputs: inputs, hiddens, False, layer_norm)


def cnn_to_mlp(
    convs: Sequence[Sequence[int]], hiddens: Sequence[int], dueling: bool = False, layer_norm: bool = False
) -> QFunction:
    """Convolutions given as (filters, kernel size, stride), with "same" padding and ReLU, then heads."""
    return _q_function(_conv_only(convs), hiddens, dueling, layer_norm)


def _conv_only(convs: Convolutions = NATURE_CONVOLUTIONS) -> Trunk:
    convs = checked("convs", convs, _policy_options.convolutions)
    return lambda inputs: on_image(inputs, lambda image: Style().convolutions(image, convs, "same"))


def _cnn(features_dim: int = 512) -> Trunk:
    features_dim = checked("features_dim", features_dim, integer(1))
    return lambda inputs: on_image(inputs, lambda image: Style().nature(image, features_dim))


def _mlp(num_layers: int = 2, num_hidden: int = 64, activation: Any = "tanh") -> Trunk:
    layers = [checked("num_hidden", num_hidden, integer(1))] * checked("num_layers", num_layers, integer())
    style = Style(checked("activation", activation, _policy_options.activation))
    return lambda inputs: style.hidden(flat(inputs), layers)


_TRUNKS: dict[str, Callable[..., Trunk]] = {"mlp": _mlp, "cnn": _cnn, "conv_only": _conv_only}


def build_q_func(
    network: str | Callable[..., keras.Model],
    hiddens: Sequence[int] = (256,),
    dueling: bool = True,
    layer_norm: bool = False,
    **network_kwargs: Any,
) -> QFunction:
    """A trunk, then dense heads.

    ``network`` is ``"mlp"`` (``num_layers=2, num_hidden=64, activation="tanh"``), ``"cnn"`` (the Nature
    network, ``features_dim=512``), ``"conv_only"`` (``convs``), or your own
    ``network(input_shape, **network_kwargs) -> keras.Model``.
    """
    if isinstance(network, keras.Layer) and network_kwargs:
        raise UsageError(f"The network is built already, so {next(iter(network_kwargs))} has no effect.")
    if callable(network):
        trunk = functools.partial(_own_trunk, network, network_kwargs)
        return _q_function(trunk, hiddens, dueling, layer_norm)
    if not isinstance(network, str) or network not in _TRUNKS:
        note = "Recurrent networks are not supported. " if "lstm" in str(network) else ""
        raise UsageError(f"There is no network {network!r}. {note}{suggest(network, _TRUNKS)}")
    refuse_unknown(f"The network {network!r}", network_kwargs, inspect.signature(_TRUNKS[network]).parameters)
    return _q_function(_TRUNKS[network](**network_kwargs), hiddens, dueling, layer_norm)


def _own_trunk(network: Callable[..., keras.Model], kwargs: dict[str, Any], inputs: Any) -> Any:
    shape = {k: x.shape[1:] for k, x in inputs.items()} if isinstance(inputs, dict) else inputs.shape[1:]
    return own_model("network", network, {"input_shape": shape}, **kwargs)(inputs)
