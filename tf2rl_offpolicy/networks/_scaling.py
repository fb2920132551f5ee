"""The change of units between an env and the networks, so that learning does not depend on the env's units.

Each feature of an observation is standardised. Values are learned as (Q − offset) / unit, which takes the
reward (r − (1 − Γ)·offset) / unit for a transition with the bootstrap factor Γ. Neither changes which policy is
best. The arithmetic is NumPy's, in float64: float32 would lose a small change on top of a large reading.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._spaces import Array, Leaves

PREFIX = "scaling/"  # The start of the statistics' names among a model's parameters.

_CLIP = 10.0  # Standard deviations.
_NO_CLIP = float(np.finfo(np.float32).max)
_ROUNDING = 1e-6  # A spread below this share of the rewards' size is float32's noise.
_LARGEST_REWARD = 30.0  # A cap on the largest reward, in spreads. A rare one would otherwise be hundreds.
_SPREADS_PER_UNIT = 3.0  # A value adds up many rewards. With 3, most TD errors are within Huber's bend at 1.


class FeatureScale:
    """The running mean and variance of each feature of one leaf, and the map that follows from them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.set_parameters(
            {"mean": np.zeros(shape), "variance": np.zeros(shape), "count": 0.0, "raw": np.zeros(shape)}
        )

    def get_parameters(self) -> dict[str, Any]:
        return {"mean": self._mean, "variance": self._variance, "count": self.count, "raw": self._raw}

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        self._mean, self._variance = parameters["mean"], parameters["variance"]
        self.count, self._raw = float(parameters["count"]), parameters["raw"]
        self._derive_map()

    def _derive_map(self) -> None:
        """Set ``shift`` and ``divisor``. A constant feature maps to 0, since the size of its changes is unknown."""
        raw, varies = (self._raw > 0) | (self.count == 0), self._variance > 0
        self.shift: Array = np.where(raw, 0.0, self._mean)
        self.divisor: Array = np.where(raw | ~varies, 1.0, np.sqrt(self._variance))
        self._high: Array = np.where(raw, _NO_CLIP, _CLIP * varies)
        self._low = -self._high
        self.varies: Array = raw | varies
        self.is_identity = bool(raw.all())

    def leave_raw(self, features: Array | bool = True) -> None:
        self._raw = np.maximum(self._raw, features)
        self._derive_map()

    def add(self, values: Array) -> None:
        """Count ``values`` ``[rows, *leaf.shape]``, by Chan's formula for joining two sets of moments."""
        origin = values[0].astype(np.float64)
        offsets = values - origin  # Exactly 0 for a constant feature, so its variance is exactly 0 too.
        total = self.count + len(values)
        share, change = len(values) / total, origin + offsets.mean(0) - self._mean
        self._variance = (1 - share) * (self._variance + share * change**2) + share * offsets.var(0)
        self._mean, self.count = self._mean + share * change, total
        self._derive_map()

    def __call__(self, values: Array) -> Array:
        scaled = (values - self.shift) / self.divisor
        return np.minimum(np.maximum(scaled, self._low), self._high).astype(np.float32)


class ValueScale:
    """The ``offset`` and ``unit`` of values, from running sums over the rewards r and over d = 1 − Γ.

    The offset Σr / Σd is the value of an average state (Naik et al. 2024, arXiv 2405.09999), so the network need
    not spend its first updates on a constant. The unit follows the spread of the centred rewards r − d·offset.
    """

    def __init__(self) -> None:
        self.set_parameters(
            {"offset": 0.0, "unit": 1.0, "raw": 0.0, "sums": np.zeros((3, 3)), "largest": 0.0}
        )

    def get_parameters(self) -> dict[str, Any]:
        statistics = {"raw": self._raw, "sums": self._sums, "largest": self._largest}
        return {"offset": self.offset, "unit": self.unit, **statistics}

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        self.offset, self.unit = float(parameters["offset"]), float(parameters["unit"])
        self._raw, self._largest = float(parameters["raw"]), float(parameters["largest"])
        self._sums: Array = parameters["sums"]  # [3, 3]: the sum of xxᵀ, for x = (1, r, d).

    @property
    def count(self) -> float:
        return float(self._sums[0, 0])

    @property
    def is_identity(self) -> bool:
        return (self.offset, self.unit) == (0, 1)

    def leave_raw(self) -> None:
        self.offset, self.unit, self._raw = 0.0, 1.0, 1.0

    def add(self, reward: Array, discount: Array) -> None:
        """Count one-step transitions. ``reward`` and ``discount`` are ``[rows]``."""
        columns = np.stack([np.ones(len(reward)), reward, 1 - discount.astype(np.float64)])
        self._sums = self._sums + (columns[:, None] * columns).sum(2)
        self._largest = max(self._largest, float(abs(reward).max()))
        if self._raw or not self._largest:
            return
        (_, r, d), (_, rr, rd), (*_, dd) = (self._sums / self.count).tolist()
        self.offset = r / d if d else 0.0
        spread = math.sqrt(max(rr - 2 * self.offset * rd + self.offset**2 * dd, 0))
        if spread <= _ROUNDING * self._largest:
            spread = self._largest
        self.unit = _SPREADS_PER_UNIT * max(spread, (self._largest - abs(r)) / _LARGEST_REWARD)

    def rewards(self, reward: Array, discount: Array) -> Array:
        return (reward - (1 - discount.astype(np.float64)) * self.offset) / self.unit

    def to_env(self, values: Any) -> Any:
        """A network's values in the units of the env's rewards: arrays, tensors or floats."""
        return values if self.is_identity else values * self.unit + self.offset


class Scaling:
    """The scales of one policy: ``features`` by index of leaf, and ``values``."""

    def __init__(self, shapes: Mapping[int, tuple[int, ...]]) -> None:
        self.features = {i: FeatureScale(shape) for i, shape in shapes.items()}
        self.values = ValueScale()

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Array]) -> Scaling:
        means = {name.split("/")[1]: mean for name, mean in parameters.items() if name.endswith("/mean")}
        scaling = cls({int(leaf): mean.shape for leaf, mean in means.items()})
        scaling.set_parameters(parameters)
        return scaling

    def _parts(self) -> dict[str, FeatureScale | ValueScale]:
        return {**{f"{PREFIX}{i}": each for i, each in self.features.items()}, f"{PREFIX}values": self.values}

    @property
    def is_new(self) -> bool:
        """Whether no data has been counted yet. Until then, the scaling is the identity."""
        return not any(part.count for part in self._parts().values())

    @property
    def is_identity(self) -> bool:
        return all(part.is_identity for part in self._parts().values())

    def leave_raw(self) -> None:
        for part in self._parts().values():
            part.leave_raw()

    def maps(self) -> dict[int, tuple[Array, Array]]:
        """The shift and the divisor of each leaf that is scaled, by the leaf's index."""
        return {i: (each.shift, each.divisor) for i, each in self.features.items() if not each.is_identity}

    def observations(self, leaves: Leaves) -> Leaves:
        parts = list(leaves)
        for i, scale in self.features.items():
            if not scale.is_identity:
                parts[i] = scale(parts[i])
        return tuple(parts)

    def get_parameters(self) -> dict[str, Array]:
        return {
            f"{prefix}/{name}": np.array(value, np.float64)
            for prefix, part in self._parts().items()
            for name, value in part.get_parameters().items()
        }

    def set_parameters(self, parameters: Mapping[str, Array]) -> None:
        for prefix, part in self._parts().items():
            part.set_parameters({name: parameters[f"{prefix}/{name}"] for name in part.get_parameters()})
