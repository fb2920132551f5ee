"""Making the user's own Keras models, and fitting them for use."""

from __future__ import annotations

import inspect
import types
from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError


def own_model(name: str, factory: Any, arguments: dict[str, Any], **options: Any) -> keras.Model:
    """The model that ``factory`` is, or that it makes from ``arguments``, which it is given by position."""
    model = factory
    if not isinstance(factory, keras.Layer):
        try:
            inspect.signature(factory).bind(*arguments.values(), **options)
        except TypeError as error:
            raise UsageError(
                f"{name} is called as {name}({', '.join([*arguments, *options])}) and must return a "
                f"keras.Model, but it does not take those arguments: {error}."
            ) from None
        except ValueError:  # It has no signature to check.
            pass
        model = factory(*arguments.values(), **options)
    if not isinstance(model, keras.Layer):
        raise UsageError(f"{name} must return a keras.Model, but returned {model!r}.")
    for layer in model._flatten_layers():
        _inline_methods(layer)
    return model


def _inline_methods(layer: Any) -> None:
    """Undo ``@tf.function`` on a layer's methods. They are compiled as part of every step anyway.

    A trace of their own would keep the weights that it first saw, while the target network, the noisy copy
    and exports all run the same model on other weights.
    """
    members = {name: each for kind in type(layer).__mro__[::-1] for name, each in vars(kind).items()}
    for name, member in members.items():
        if isinstance(member, tf.types.experimental.PolymorphicFunction):
            try:
                method = tf.autograph.to_graph(member.python_function)  # It may branch on a tensor.
            except Exception:  # Its source is out of reach, as at a prompt.
                method = member.python_function
            object.__setattr__(layer, name, types.MethodType(method, layer))
