"""Making the user's own Keras models, and fitting them for use."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.networks._keras_private import layers_in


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
    for layer in layers_in(model):
        _refuse_loose_variables(name, layer)
        _inline_methods(layer)
        if not layer.trainable and all(each.trainable for each in layers_in(layer)[1:]):
            layer.trainable = True  # As a constructor's argument, False does not reach the layers inside.
            layer.trainable = False
    return model


def require_float32(name: str, model: keras.Model) -> None:
    for variable in (each for each in model.trainable_weights if each.dtype != "float32"):
        raise UsageError(
            f"The model from {name} has the {variable.dtype} weight {variable.path}, but training is in "
            "float32. Leave the layer's dtype out; observations are converted for it."
        )


def _refuse_loose_variables(name: str, layer: Any) -> None:
    for attribute, value in vars(layer).items():
        if isinstance(value, tf.Variable) and value.trainable and value.dtype.is_floating:
            raise UsageError(
                f"In the model from {name}, {type(layer).__name__}.{attribute} is a tf.Variable, which Keras "
                "neither trains nor saves. Make it with self.add_weight(...)."
            )


def _inline_methods(layer: Any) -> None:
    """Undo ``@tf.function`` on a layer's methods. They are compiled as part of every step anyway.

    A trace of their own would keep the weights that it first saw, while the target network, the noisy copy
    and exports all run the same model on other weights.
    """
    for kind in type(layer).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, tf.types.experimental.PolymorphicFunction):
                method = inspect.getattr_static(type(layer), name)
                inlined = _inlined(getattr(method, "python_function", method))
                object.__setattr__(layer, name, types.MethodType(inlined, layer))


def _inlined(function: Any) -> Any:
    with contextlib.suppress(Exception):  # Its source may be out of reach, as at a prompt.
        function = tf.autograph.to_graph(function)  # It may branch on a tensor.

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)  # For what it reaches through super().
        try:
            return function(*args, **kwargs)
        finally:
            tf.config.run_functions_eagerly(before)

    return call
