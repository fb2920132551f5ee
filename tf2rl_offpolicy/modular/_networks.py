"""The modules that hold Keras models."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, flag, function, sizes
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.modular._blueprint import Blueprint
from tf2rl_offpolicy.modular._module import Module
from tf2rl_offpolicy.networks._layers import Style, building, flat, placeholders
from tf2rl_offpolicy.networks._own_models import own_model
from tf2rl_offpolicy.networks._weights import Target, floats, using
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State, same_shape

_OUTPUT_GAIN = 0.1


def role_of(name: str) -> str | None:
    """The algorithm trains the models whose names begin like this."""
    return next((role for role in ("actor", "critic") if name.startswith(role)), None)


class KerasModel(Module):
    """The Keras model that ``model_fn()`` makes, as ``model``. It is seeded by the agent, and saved with it.

    An ``actor`` takes the state and gives the action before tanh; for SAC, its mean and then its log deviation. A
    ``critic*`` takes ``[state, action]``, with the action in [-1, 1], and gives one value; for DQN it takes the
    state and gives a value per action. A model with another name is yours to train.

    It can be called, and has ``get_weights()``. One that the algorithm trains has an ``agent.<name>_target``, but for
    SAC's actor.
    """

    def __init__(self, name: str, model_fn: Callable[[], keras.Model]) -> None:
        super().__init__(name, locals=locals())
        if isinstance(model_fn, keras.Layer):
            raise UsageError(
                f"model_fn must make a new Keras model, so that it is seeded: lambda: {name}_model()."
            )
        self.model_fn = checked("model_fn", model_fn, function)
        self._model: Any = None
        self._first_weights: list[Array] | None = None
        self._used_as: tuple[Any, int] | None = None  # Its placeholders and outputs in the algorithm.

    @property
    def model(self) -> keras.Model:
        if self._model is None:
            raise UsageError(f"The model {self.module_name!r} is built once it is in an agent.")
        return self._model

    def __call__(self, *inputs: Any, training: bool = False) -> Any:
        return self.model(_tensors(inputs), training=training)

    def get_weights(self) -> list[Array]:
        return list(self.model.get_weights())

    def copy(self, new_name: str) -> Self:
        """A module of its own that makes the same model, and starts from the weights that this one has now."""
        twin = copy.copy(self)
        weights = self._first_weights if self._model is None else self.get_weights()
        vars(twin).update(module_name=new_name, _agent=None, _model=None, _first_weights=weights)
        return twin

    def _seeded(self) -> AbstractContextManager[None]:
        """The context for building. The seed goes by name, so it does not depend on when the module joined."""
        seed = int(Streams(self.config.seed).fresh(self.module_name).integers(2**63))
        return building(seed, "bfloat16" if "bfloat16" in keras.config.dtype_policy().name else "float32")

    def _make(self, inputs: Any, outputs: int) -> Any:
        return own_model("model_fn", self.model_fn, {})

    def on_placeholders(self, inputs: Any, outputs: int) -> Any:
        """The model on the placeholders ``inputs``. It is made on first use, and kept if the core is rebuilt."""
        name = self.module_name
        with self._seeded():
            model = self._make(inputs, outputs) if self._model is None else self._model
            try:
                result = model(inputs)
            except (ValueError, TypeError, RuntimeError) as error:
                wanted = " and ".join(str(tuple(each.shape[1:])) for each in tf.nest.flatten(inputs))
                raise UsageError(
                    f"The model {name!r} must take inputs of shape {wanted}, but: {error}"
                ) from error
        if (found := getattr(result, "shape", None)) != (None, outputs):
            raise UsageError(
                f"The model {name!r} must give {outputs} numbers for each sample, but its output has shape "
                f"{found}. End it with keras.layers.Dense({outputs})."
            )
        last = getattr(model, "layers", None) or [model]
        if role_of(name) == "actor" and getattr(last[-1], "activation", None) is keras.activations.tanh:
            raise UsageError(
                f"The model {name!r} ends in tanh, but the algorithm applies that. Leave it out."
            )
        self._adopt(model)
        self._used_as = inputs, outputs
        return result

    def _adopt(self, model: Any) -> None:
        if self._first_weights is not None:
            if [each.shape for each in self._first_weights] != [tuple(each.shape) for each in model.weights]:
                raise UsageError(
                    f"The copied weights do not fit a model in the place of {self.module_name!r}."
                )
            model.set_weights(self._first_weights)
        model.name = self.module_name  # Keras refuses two of one name in the network that joins them.
        self._model, self._first_weights = model, None

    def _setup(self) -> None:
        if self._model is None and self._used_as:  # It is a copy of one of the algorithm's.
            self.on_placeholders(*self._used_as)
        elif self._model is None:
            with self._seeded():
                model = self._make(None, 0)
            if not model.built:
                raise UsageError(f"The model {self.module_name!r} is not built. Begin it with keras.Input.")
            if getattr(model, "optimizer", None) and not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
            self._adopt(model)

    def _own_variables(self) -> list[Any]:
        """Those that the core does not save."""
        if role_of(self.module_name) and "algorithm" in self.agent.module_dict:
            return []
        optimizer = getattr(self._model, "optimizer", None)
        return [*self._model.variables, *(optimizer.variables if optimizer else ())]

    def get_state(self) -> State:
        return {"variables": [np.asarray(each.numpy()) for each in self._own_variables()]}

    def set_state(self, state: State) -> None:
        name, variables, saved = self.module_name, self._own_variables(), state["variables"]
        if len(saved) != len(variables):
            raise UsageError(
                f"The model {name!r} has {len(variables)} variables, but {len(saved)} were saved."
            )
        values = [
            same_shape(f"A saved weight of {name!r}", *pair) for pair in zip(saved, variables, strict=True)
        ]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def _tensors(inputs: Sequence[Any]) -> Any:
    tensors = [tf.cast(each, tf.float32) for each in inputs]
    return tensors[0] if len(tensors) == 1 else tensors


class _Perceptron(KerasModel):
    """Dense layers with orthogonal weights, each followed by layer norm if asked and then by ``config.activ``."""

    def __init__(self, layers: Sequence[int], layer_norm: bool, name: str) -> None:
        super().__init__(name, keras.Model)
        self.layers: tuple[int, ...] = checked("layers", layers, sizes)
        self.layer_norm: bool = checked("layer_norm", layer_norm, flag)
        self.recorded_arguments = {"layers": self.layers, "layer_norm": self.layer_norm}
        self.required_agent_modules = ["algorithm"]

    def add_to_blueprint(self, blueprint: Blueprint) -> None:
        blueprint.reads("activ")
        if not (role_of(self.module_name) or self._used_as):
            raise UsageError(
                f"The name of {type(self).__name__} {self.module_name!r} must begin with 'actor' or 'critic'. "
                "For a network with another job, use KerasModel."
            )

    def _make(self, inputs: Any, outputs: int) -> Any:
        own = tf.nest.map_structure(lambda each: placeholders(each.shape[1:]), inputs)
        features = Style(self.config.activ, self.layer_norm, "orthogonal").hidden(flat(own), self.layers)
        initializer = keras.initializers.Orthogonal(_OUTPUT_GAIN)
        return keras.Model(
            own, keras.layers.Dense(outputs, kernel_initializer=initializer, dtype="float32")(features)
        )


class Actor(_Perceptron):
    """The standard actor: a perceptron whose input and output fit the env and the algorithm."""

    def __init__(
        self, layers: Sequence[int] = (256, 256), layer_norm: bool = False, name: str = "actor"
    ) -> None:
        super().__init__(layers, layer_norm, name)


class Critic(_Perceptron):
    """The standard critic. Further ones are named ``critic2``, ``critic3`` and so on."""

    def __init__(
        self, layers: Sequence[int] = (256, 256), layer_norm: bool = False, name: str = "critic"
    ) -> None:
        super().__init__(layers, layer_norm, name)


class TargetModel:
    """``agent.<name>_target``: the model run on its lagging weights, which no gradient reaches."""

    def __init__(self, source: KerasModel, target: Target) -> None:
        self._source, self._target = source, target

    def _by_variable(self, values: Sequence[Any]) -> list[Any]:
        found = dict(zip(map(id, self._target.sources), values, strict=True))
        return [found[id(variable)] for variable in floats(self._source.model.weights)]

    def get_weights(self) -> list[Array]:
        return self._by_variable(self._target.get_weights())

    def __call__(self, *inputs: Any) -> Any:
        model, target = self._source.model, self._target
        with using(floats(model.weights), self._by_variable(target.tensors())):
            return model(_tensors(inputs), training=False)


def joined(
    modules: Sequence[KerasModel], keys: Sequence[str], shape: Any, outputs: int, action: int = 0
) -> Any:
    """One network for the core, which gives the ``outputs`` of each module side by side."""
    if isinstance(shape, dict):  # The layers are named too, or Keras warns when it loads the model.
        parts = [keras.Input(shape[key], dtype="float32", name=key.replace("/", ".")) for key in keys]
        observation = dict(zip(keys, parts, strict=True))
    else:
        parts = [observation := placeholders(shape)]
    state = parts[0] if len(parts) == 1 else flat(parts)
    actions = [keras.Input((action,), dtype="float32")] if action else []
    results = [module.on_placeholders([state, *actions] if action else state, outputs) for module in modules]
    return keras.Model([observation, *actions] if action else observation, flat(results))
