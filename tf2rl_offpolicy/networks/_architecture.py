"""``policy`` and ``policy_kwargs``: from the user's description to Keras models."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    refuse_unknown,
)
from tf2rl_offpolicy._spaces import Space
from tf2rl_offpolicy.networks._inputs import Inputs
from tf2rl_offpolicy.networks._layers import (
    NATURE_CONVOLUTIONS,
    FourierFeatures,
    Style,
    fits,
    flat,
    on_image,
    placeholders,
)
from tf2rl_offpolicy.networks._own_models import own_model, require_float32
from tf2rl_offpolicy.networks._policy_options import (
    LAYER_KEYS,
    OTHER_KEYS,
    Layers,
    PolicyOptions,
    layer_sizes,
)
from tf2rl_offpolicy.networks._settings import NetworkSettings

Trunk = Callable[[Any], keras.KerasTensor]  # From a network's inputs to `[batch, features]`.


class Architecture:
    """Makes one model's networks. ``extra`` names the keys of ``policy_kwargs`` that are special to its algorithm."""

    def __init__(
        self,
        settings: NetworkSettings,
        space: Space,
        actions: Actions,
        *,
        layers: Layers,
        initializer: str,
        extra: Collection[str],
        noisy_std: float | None = None,
    ) -> None:
        policy, policy_kwargs = settings.policy, settings.policy_kwargs
        refuse_unknown("This model's policy_kwargs", policy_kwargs, [*LAYER_KEYS, *OTHER_KEYS, *extra])
        self.options = options = PolicyOptions(**policy_kwargs)
        self.inputs = Inputs(
            space, options.normalize_images, options.observation_keys, settings.history, actions.size
        )
        renormalization = {
            "momentum": options.batch_norm_momentum,
            "epsilon": options.batch_norm_eps,
            "warmup_steps": options.renorm_warmup_steps,
        }
        self.style = Style(
            options.activation_fn,
            options.layer_norm or policy.startswith("Ln"),
            options.initializer or initializer,
            noisy_std,
            renormalization if "batch_norm" in extra and options.batch_norm else None,
        )
        self._policy, self._float_images = (
            policy,
            settings.convolve_float_images and not options.normalize_images,
        )
        self.own_models: dict[str, keras.Model] = {}  # The first from each of the user's factories, by key.

        if not self.inputs.observations.plain and "Cnn" in policy and not options.encoder:
            raise UsageError(
                f"{policy} takes one image. For Dict or Tuple observations, use 'MultiInputPolicy'."
            )
        if isinstance(options.encoder, keras.Layer):
            raise UsageError(
                "encoder must be a function that makes a new keras.Model: each network gets its own."
            )
        if "Cnn" in policy:
            used = {"features_dim", "convolutions"}
        else:
            used = {"cnn_output_dim", "convolutions"} if policy == "MultiInputPolicy" else set()
        for key in options.features_extractor_kwargs or ():
            if options.encoder or key not in used:
                raise UsageError(f"features_extractor_kwargs has {key!r}, which this policy does not use.")
        arch = layer_sizes(layers) if options.net_arch is None else options.net_arch
        self.actor_layers = arch["pi"] if isinstance(arch, Mapping) else arch
        self.critic_layers = arch["qf"] if isinstance(arch, Mapping) else arch

    def own_model(self, name: str, factory: Any, **arguments: Any) -> keras.Model:
        """The checked model from the user's ``factory``. With an ``action_size``, it takes an action too."""
        model = own_model(name, factory, {"input_shape": self.inputs.shape, **arguments})
        zeros, size = self.inputs.zeros(2), arguments.get("action_size")
        try:
            model([zeros, tf.zeros((2, size))] if size else zeros)
        except (ValueError, TypeError, AttributeError, LookupError, tf.errors.OpError) as error:
            raise UsageError(
                f"The model from {name} must take inputs of shape {self.inputs.shape} after the batch axis, "
                f"{'and an action, ' if size else ''}but failed on them: {error}"
            ) from error
        require_float32(name, model)
        self.own_models.setdefault(name, model)
        return model

    def trunk(self) -> Trunk:
        """A new trunk. All networks that are built on one trunk share its weights."""
        features, frequencies = self._features(), self.options.fourier_frequencies
        if not frequencies:
            return features
        return lambda inputs: FourierFeatures(frequencies, dtype="float32")(features(inputs))

    def _features(self) -> Trunk:
        if self.options.encoder:
            encoder = self.own_model("encoder", self.options.encoder)
            return lambda inputs: flat(encoder(inputs))
        dims = self.options.features_extractor_kwargs or {}
        inputs, convs = placeholders(self.inputs.shape), dims.get("convolutions", NATURE_CONVOLUTIONS)
        if "Cnn" in self._policy:
            return keras.Model(
                inputs, on_image(inputs, lambda x: self.style.nature(x, dims.get("features_dim", 512), convs))
            )
        images = [
            leaf.key or "observation"
            for leaf in self.inputs.read.values()
            if leaf.is_image or (self._float_images and leaf.dtype.kind == "f" and len(leaf.shape) == 3)
        ]
        if self._policy != "MultiInputPolicy" or not images:
            return flat
        parts = dict(inputs) if isinstance(inputs, dict) else {"observation": inputs}
        for key in images:
            if fits(parts[key].shape[1:], convs):
                parts[key] = self.style.nature(parts[key], dims.get("cnn_output_dim", 256), convs)
        return keras.Model(inputs, flat(parts))

    def q_network(self, actions: int, dueling: bool, quantiles: int | None = None) -> keras.Model:
        """Observations to ``[batch, actions]``, or to ``[batch, actions, quantiles]``."""
        if self.options.q_func is None:
            if isinstance(self.options.net_arch, dict):
                raise UsageError("DQN has one network, so net_arch must be a list such as [64, 64].")
            inputs = placeholders(self.inputs.shape)
            values = self.style.q_head(self.trunk()(inputs), self.actor_layers, actions, dueling, quantiles)
            return keras.Model(inputs, values)
        model = self.own_model("q_func", self.options.q_func, num_actions=actions)
        found = getattr(model(self.inputs.zeros(2)), "shape", None)
        if found != (2, actions):
            what = "something other than a tensor" if found is None else f"shape {tuple(found[1:])}"
            raise UsageError(
                f"q_func must output one value for each of the env's {actions} actions, but outputs "
                f"{what}. End it with keras.layers.Dense({actions})."
            )
        return model

    def actor(self, trunk: Trunk, outputs: int, with_features: bool = False) -> keras.Model:
        """Observations to ``[batch, outputs]``. ``with_features`` adds the last hidden layer as a second output."""
        if self.options.actor is not None:
            if with_features:
                raise UsageError(
                    "use_sde needs the actor's last hidden layer, so it cannot go with your own actor."
                )
            model = self.own_model("actor", self.options.actor, outputs=outputs)
            if (found := getattr(model(self.inputs.zeros(2)), "shape", None)) != (2, outputs):
                raise UsageError(
                    f"actor must give {outputs} numbers for each observation, but for two its output has shape "
                    f"{found}. End it with keras.layers.Dense({outputs})."
                )
            return model
        inputs = placeholders(self.inputs.shape)
        features = self.style.hidden(trunk(inputs), self.actor_layers)
        head = self.style.head(features, outputs)
        return keras.Model(inputs, [head, features] if with_features else head)

    def value_network(self, trunk: Trunk) -> keras.Model:
        inputs = placeholders(self.inputs.shape)
        return keras.Model(inputs, self.style.head(self.style.hidden(trunk(inputs), self.critic_layers), 1))
