"""Adam (Kingma and Ba 2015, arXiv 1412.6980), with its moments packed into few variables.

Keras's optimiser keeps two variables per weight and updates them one by one, which takes longer than the rest
of a small network's step. As in the paper and in PyTorch, ``eps`` is added after the bias correction.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.networks._ordering import after
from tf2rl_offpolicy.networks._weights import Packing
from tf2rl_offpolicy.state._tree import State, same_shape

_AT_ONCE = 6  # How many small weights may be ready for their change together. _ordering.py says why.


def _clip_factor(limit: float, norm: tf.Tensor) -> tf.Tensor:
    """The factor that clips ``norm``. Within the limit it is exactly 1, so an unreached limit changes no bit."""
    return tf.where(norm > limit, limit / (norm + 1e-6), 1.0)


class Adam:
    """Trains those of ``variables`` that are not frozen. A frozen weight's moments are kept until it thaws."""

    def __init__(
        self,
        variables: Sequence[keras.Variable],
        *,
        eps: float = 1e-8,
        betas: Sequence[float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        clip_global_norm: float | None = None,
        clip_each_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        self.candidates = list(variables)
        self._eps, self._betas, self._weight_decay = eps, tuple(betas), weight_decay
        self._clip_global_norm, self._clip_each_norm = clip_global_norm, clip_each_norm
        self._clip_value = clip_value
        self._allocate([i for i, variable in enumerate(self.candidates) if variable.trainable])

    def train_only(self, positions: list[int]) -> None:
        """From now on, train the candidates at ``positions``. Whatever has traced this optimiser must trace anew."""
        if positions != self._positions:
            state = self.get_state()
            with tf.device(self._small.device):
                self._allocate(positions)
            self.set_state(state)

    def _allocate(self, positions: list[int]) -> None:
        self._positions, self.variables = positions, [self.candidates[i] for i in positions]
        self._frozen_moments: dict[int, tuple[Array, Array]] = {}  # By position among the candidates.
        self._packing = packing = Packing([variable.shape for variable in self.variables])
        # The moments are the running means of the gradient and of its square. Each large weight has two variables.
        self._large = [
            [tf.Variable(tf.zeros(packing.shapes[i]), trainable=False) for _ in range(2)]
            for i in packing.large
        ]
        # The small weights share one. Its last column averages a gradient of 1, giving the bias corrections 1 − β^t.
        self._small = tf.Variable(tf.zeros([2, packing.small_size + 1]), trainable=False)

    @contextlib.contextmanager
    def tape(self) -> Iterator[tf.GradientTape]:
        """A tape that watches this optimiser's variables alone, so that no other gradient is computed."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in self.variables])
            yield tape

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape, rate: tf.Tensor) -> tf.Tensor:
        """Step down the mean of ``loss``, a scalar or ``[batch]``. Returns the gradient's norm before any clipping."""
        if not self.variables:
            return tf.zeros(())
        values = [variable.value for variable in self.variables]
        gradients = tape.gradient(loss, values, tf.ones_like(loss) / tf.cast(tf.size(loss), tf.float32))
        dense = [
            tf.zeros_like(v) if g is None else tf.convert_to_tensor(g)
            for g, v in zip(gradients, values, strict=True)
        ]
        self.apply(dense, rate)
        return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(each) for each in self._packing.pack(dense)]))

    def _clipped_and_packed(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        if self._clip_each_norm:
            gradients = [g * _clip_factor(self._clip_each_norm, tf.norm(g)) for g in gradients]
        packed = self._packing.pack(gradients)
        if self._clip_global_norm:
            norm = tf.sqrt(tf.add_n([2 * tf.nn.l2_loss(g) for g in packed]))
            scale = _clip_factor(self._clip_global_norm, norm)
            packed = [g * scale for g in packed]
        if self._clip_value:
            packed = [tf.clip_by_value(g, -self._clip_value, self._clip_value) for g in packed]
        if self._weight_decay:
            weights = self._packing.pack([variable.value for variable in self.variables])
            packed = [g + self._weight_decay * weight for g, weight in zip(packed, weights, strict=True)]
        return packed

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        packed, packing = self._clipped_and_packed(gradients), self._packing
        gradient = tf.concat([packed[-1], [1.0]], 0) if packing.small else tf.ones([1])
        betas = np.array(self._betas)[:, None]
        powers = tf.where([[True], [False]], gradient, gradient * gradient)
        small = self._small * betas.astype(np.float32) + powers * (1 - betas).astype(np.float32)
        self._small.assign(small, read_value=False)
        mean_bias, square_bias = small[0, -1], small[1, -1]

        if packing.small:
            change = rate * (small[0, :-1] / mean_bias) / (tf.sqrt(small[1, :-1] / square_bias) + self._eps)
            changes = packing.unpack([*packed[:-1], change])
            weights = [self.variables[index].value for index in packing.small]
            for i, index in enumerate(packing.small):
                change = after(weights[i - _AT_ONCE], changes[index]) if i >= _AT_ONCE else changes[index]
                weights[i].assign_sub(change, read_value=False)
        for index, (mean, square), gradient in zip(packing.large, self._large, packed, strict=False):
            tf.raw_ops.ResourceApplyAdam(
                var=self.variables[index].value.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=0.0,  # The bias correction is in the rate and in epsilon.
                beta2_power=0.0,
                lr=rate * tf.sqrt(square_bias) / mean_bias,
                beta1=self._betas[0],
                beta2=self._betas[1],
                epsilon=self._eps * tf.sqrt(square_bias),
                grad=gradient,
            )
        for variable in self.variables:
            if variable.constraint:
                variable.assign(variable.constraint(variable.value))

    def get_state(self) -> State:
        """The moments weight by weight, so that saved state does not depend on the packing."""
        small = self._small.numpy()
        packed = ([*(pair[row] for pair in self._large), small[row, :-1]] for row in range(2))
        with tf.device(self._small.device):
            means, squares = ([each.numpy() for each in self._packing.unpack(parts)] for parts in packed)
        moments = dict(zip(self._positions, zip(means, squares, strict=True), strict=True))
        moments.update(self._frozen_moments)
        positions = sorted(moments)
        return {
            "corrections": small[:, -1].copy(),
            "positions": positions,
            "mean": [moments[i][0] for i in positions],
            "square": [moments[i][1] for i in positions],
        }

    def set_state(self, state: State) -> None:
        """A weight that has no moments in ``state`` starts from zeros."""
        positions = state.get("positions", self._positions)
        if len(positions) != len(state["mean"]):  # A file of format 1, whose frozen weights cannot be told.
            return
        moments = {
            i: (self._checked(mean, i), self._checked(square, i))
            for i, mean, square in zip(positions, state["mean"], state["square"], strict=True)
        }
        rows = []
        for row in range(2):
            slots = [
                moments[i][row] if i in moments else np.zeros(self.candidates[i].shape, np.float32)
                for i in self._positions
            ]
            for pair, index in zip(self._large, self._packing.large, strict=True):
                pair[row].assign(slots[index])
            small = [slots[i].ravel() for i in self._packing.small]
            rows.append(np.concatenate([*small, [state["corrections"][row]]]))
        self._small.assign(np.array(rows, np.float32))
        self._frozen_moments = {i: pair for i, pair in moments.items() if i not in self._positions}

    def _checked(self, slot: Array, position: int) -> Array:
        return same_shape("An optimiser slot", slot, self.candidates[position]).astype(np.float32)
