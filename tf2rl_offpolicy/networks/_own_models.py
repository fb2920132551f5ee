"""Making the user's own Keras models, checking them, and adapting them to run inside a compiled step."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.networks._keras_private import layers_in


def own_model(name: str, factory: Any, arguments: dict[str, Any], **options: Any) -> keras.Model:
    """``factory`` if it is a model, else ``factory(*arguments.values(), **options)``. ``name`` is for messages."""
    model = factory
    if not isinstance(factory, keras.Layer):
        try:
            inspect.signature(factory).bind(*arguments.values(), **options)
        except TypeError as error:
            raise UsageError(
                f"{name} is called as {name}({', '.join([*arguments, *options])}) and must return a "
                f"keras.Model, but it does not take those arguments: {error}."
            ) from None
        except ValueError:  # A built-in, which has no signature to check.
            pass
        model = factory(*arguments.values(), **options)
    if not isinstance(model, keras.Layer):
        raise UsageError(f"{name} must return a keras.Model, but returned {model!r}.")
    for layer in layers_in(model):
        _refuse_loose_variables(name, layer)
        _inline_methods(layer)
        if not layer.trainable and all(each.trainable for each in layers_in(layer)[1:]):
            layer.trainable = True  # Unlike the setter, a constructor does not pass False on to inner layers.
            layer.trainable = False
    return model


def require_float32(name: str, model: keras.Model) -> None:
    if others := [weight for weight in model.trainable_weights if weight.dtype != "float32"]:
        raise UsageError(
            f"The model from {name} has the {others[0].dtype} weight {others[0].path}, but training is in "
            "float32. Leave the layer's dtype out; observations are converted for it."
        )


def _refuse_loose_variables(name: str, layer: keras.Layer) -> None:
    for attribute, value in vars(layer).items():
        if isinstance(value, tf.Variable) and value.trainable and value.dtype.is_floating:
            raise UsageError(
                f"In the model from {name}, {type(layer).__name__}.{attribute} is a tf.Variable, which Keras "
                "neither trains nor saves. Make it with self.add_weight(...)."
            )


def _inline_methods(layer: keras.Layer) -> None:
    """Undo ``@tf.function`` on a layer's methods. They are compiled as part of every step anyway.

    A method with a trace of its own would keep the weights that it first saw, while the target network, the noisy copy
    and exports all run the same model on other weights.
    """
    for kind in type(layer).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, tf.types.experimental.PolymorphicFunction):
                method = inspect.getattr_static(type(layer), name)
                inlined = _inlined(getattr(method, "python_function", method))
                object.__setattr__(layer, name, types.MethodType(inlined, layer))


def _inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    with contextlib.suppress(Exception):  # AutoGraph needs the source, which a prompt does not keep.
        function = tf.autograph.to_graph(function)  # For code that branches on a tensor.

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)  # Inlines the `tf.function`s of base classes too.
        try:
            return function(*args, **kwargs)
        finally:
            tf.config.run_functions_eagerly(before)

    return call
