"""Objects that stand in for parts of a model, in the form that Stable-Baselines3's scripts expect."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._base import Algorithm


class PolicyView:
    """Passes for the Keras model ``network``. It has the ``parts`` of ``model``, and its ``predict`` and ``save``."""

    def __init__(self, network: Any, model: Any, parts: dict[str, Any]) -> None:
        vars(self).update(parts, network=network, predict=model.predict, trainer=model.trainer)

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """What ``MlpPolicy.load`` opens. A name that ends in ``.keras`` or ``.h5`` gets the Keras model instead."""
        if str(path).endswith((".keras", ".h5")):
            self.network.save(path, *args, **kwargs)
        elif self.trainer.run.normalizer or self.trainer.run.wrapper_normalizer:
            raise UsageError(
                "This policy has learned on normalised observations. Use model.save, or model.act.save for a policy "
                "that takes raw ones."
            )
        else:
            self.trainer.predictor.act().save(path, *args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.network)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.network, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.network, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)


class TargetWeight:
    """One weight of a target network, which shares its variable with others."""

    trainable = False

    def __init__(self, algorithm: Algorithm, name: str, like: Array) -> None:
        self._algorithm, self.name, self.shape, self.dtype = algorithm, name, like.shape, like.dtype.name

    def numpy(self) -> Array:
        return self._algorithm.get_parameters()[self.name]

    def assign(self, value: Any) -> None:
        self._algorithm.set_parameters({self.name: value}, exact_match=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)
