"""Adam (Kingma and Ba 2015, arXiv 1412.6980) on packed slots.

Keras's optimiser keeps two variables per weight and updates them one by one, which takes longer than the rest
of a small network's step. This one follows the paper and PyTorch in adding ``eps`` after the bias correction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy.networks._weights import Packed
from tf2rl_offpolicy.state._tree import State, same_shape


def _scale_to(limit: float, norm: Any) -> Any:
    """Exactly 1 within the limit, so that a limit which is never reached changes no bit."""
    return tf.where(norm > limit, limit / (norm + 1e-6), 1.0)


class Adam:
    def __init__(
        self,
        variables: Sequence[Any],
        *,
        eps: float = 1e-8,
        betas: Sequence[float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        clip_global_norm: float | None = None,
        clip_each_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        self.variables = list(variables)
        self._eps, self._betas, self._weight_decay = eps, tuple(betas), weight_decay
        self._clip_global_norm, self._clip_each_norm, self._clip_value = (
            clip_global_norm,
            clip_each_norm,
            clip_value,
        )
        self._mean, self._square = (Packed([variable.shape for variable in variables]) for _ in range(2))
        self._steps = tf.Variable(
            0.0, trainable=False
        )  # It stops at 2^24, long after it has ceased to matter.

    def tape(self) -> Any:
        """A tape that watches this optimiser's variables alone, so that no other gradient is computed."""
        return _Tape([variable.value for variable in self.variables])

    def minimize(self, loss: Any, tape: Any, rate: Any) -> None:
        values = [variable.value for variable in self.variables]
        gradients = tape.gradient(loss, values)
        dense = [
            tf.zeros_like(v) if g is None else tf.convert_to_tensor(g)
            for g, v in zip(gradients, values, strict=True)
        ]
        self.apply(dense, rate)

    def _prepare(self, gradients: list[Any]) -> list[Any]:
        """The gradients, clipped and packed."""
        if self._clip_each_norm:
            gradients = [g * _scale_to(self._clip_each_norm, tf.norm(g)) for g in gradients]
        packed = self._mean.pack(gradients)
        if self._clip_global_norm:
            scale = _scale_to(
                self._clip_global_norm, tf.sqrt(tf.add_n([2 * tf.nn.l2_loss(g) for g in packed]))
            )
            packed = [g * scale for g in packed]
        if self._clip_value:
            packed = [tf.clip_by_value(g, -self._clip_value, self._clip_value) for g in packed]
        if self._weight_decay:
            weights = self._mean.pack([variable.value for variable in self.variables])
            packed = [g + self._weight_decay * weight for g, weight in zip(packed, weights, strict=True)]
        return packed

    def apply(self, gradients: list[Any], rate: Any) -> None:
        packed, (beta1, beta2) = self._prepare(gradients), self._betas
        steps = self._steps.assign_add(1.0)
        first, second = (-tf.math.expm1(steps * math.log(beta)) if beta else 1.0 for beta in self._betas)
        rate, eps = rate * tf.sqrt(second) / first, self._eps * tf.sqrt(second)

        for slot, index in enumerate(self._mean.large):
            tf.raw_ops.ResourceApplyAdam(
                var=self.variables[index].value.handle,
                m=self._mean.variables[slot].handle,
                v=self._square.variables[slot].handle,
                beta1_power=0.0,  # The bias correction is already in the rate and in eps.
                beta2_power=0.0,
                lr=rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=eps,
                grad=packed[slot],
            )
        if self._mean.small:
            gradient, mean, square = packed[-1], self._mean.variables[-1], self._square.variables[-1]
            mean = mean.assign(beta1 * mean + (1 - beta1) * gradient)
            square = square.assign(beta2 * square + (1 - beta2) * gradient * gradient)
            changes = self._mean.unpack([*packed[:-1], rate * mean / (tf.sqrt(square) + eps)])
            for index in self._mean.small:
                self.variables[index].value.assign_sub(changes[index], read_value=False)
        for variable in self.variables:
            if variable.constraint:
                variable.assign(variable.constraint(variable.value))

    def get_state(self) -> State:
        return {"steps": int(self._steps), "mean": self._mean.numpy(), "square": self._square.numpy()}

    def set_state(self, state: State) -> None:
        for name, slots in (("mean", self._mean), ("square", self._square)):
            saved = zip(state[name], self.variables, strict=True)
            slots.assign(
                [same_shape("An optimiser slot", each, like).astype(np.float32) for each, like in saved]
            )
        self._steps.assign(float(state["steps"]))


class _Tape(tf.GradientTape):
    def __init__(self, watched: list[Any]) -> None:
        super().__init__(watch_accessed_variables=False)
        self._to_watch = watched

    def __enter__(self) -> Any:
        super().__enter__()
        self.watch(self._to_watch)
        return self
