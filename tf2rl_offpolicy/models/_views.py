"""Objects that stand in for parts of a model, in the form that Stable-Baselines3's scripts expect."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._base import Algorithm


class PolicyView:
    """Passes for the Keras model ``network``. Its ``predict`` gives actions, and it has the model's ``parts``."""

    def __init__(self, network: Any, predict: Any, parts: dict[str, Any]) -> None:
        vars(self).update(parts, network=network, predict=predict)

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
