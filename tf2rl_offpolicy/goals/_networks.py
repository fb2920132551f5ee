"""The tensor code behind curiosity: goal values, two learned densities and the success classifier."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import NonFiniteError
from tf2rl_offpolicy._spaces import Array, Leaves
from tf2rl_offpolicy.algorithms._base import Algorithm
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._calls import compile_function
from tf2rl_offpolicy.networks._layers import Style, building
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._run import Run


class GreedyValues:
    """Q(s, μ(s)) ``[batch]``, for observations as the networks get them."""

    def __init__(self, algorithm: Algorithm) -> None:
        def values(*leaves: tf.Tensor) -> list[tf.Tensor]:
            action = algorithm.policy.greedy(leaves)["action"]
            q_values = algorithm.q_values(leaves, action)
            return [tf.gather(q_values, action, batch_dims=1) if algorithm.actions.discrete else q_values]

        inputs = algorithm.policy.inputs
        self._dtypes = inputs.dtypes
        pairs = zip(inputs.leaves, self._dtypes, strict=True)
        specs = [tf.TensorSpec((None, *leaf.shape), dtype) for leaf, dtype in pairs]
        self._call = compile_function(values, specs, algorithm.device)

    def __call__(self, leaves: Leaves) -> Array:
        return self._call([tf.constant(part) for part in map(np.asarray, leaves, self._dtypes)])[0]


class Scorer(abc.ABC):
    """Networks that give rows ``[batch, width]`` scores ``[batch]``, and learn from ``[batch, width + labels]``."""

    _adam: Adam | None = None

    def __init__(self, run: Run, name: str, width: int, labels: int = 0) -> None:
        self._name, device = name, run.algorithm.device
        with tf.device(device), building(int(run.streams.fresh(name).integers(2**63)), "float32"):
            self._models = self._build(width)
        rows, labelled_rows = tf.TensorSpec((None, width)), tf.TensorSpec((None, width + labels))
        self._evaluate = compile_function(lambda x: [self._score(x)], [rows], device)
        self._train = compile_function(lambda x: [self._step(x)], [labelled_rows], device)

    @abc.abstractmethod
    def _build(self, width: int) -> list[keras.Model]: ...

    @abc.abstractmethod
    def _score(self, rows: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def _step(self, rows: tf.Tensor) -> tf.Tensor:
        """Learn from ``rows``, and return the loss."""

    def evaluate(self, rows: Array) -> Array:
        return self._evaluate([tf.constant(rows.astype(np.float32))])[0].astype(np.float64)

    def train(self, rows: Array) -> float:
        loss = float(self._train([tf.constant(rows.astype(np.float32))])[0])
        if not math.isfinite(loss):
            raise NonFiniteError(f"the loss of {self._name} is {loss}")
        return loss

    def _minimize(self, loss: Callable[[], tf.Tensor], rate: float) -> tf.Tensor:
        assert self._adam
        with self._adam.tape() as tape:
            mean = tf.reduce_mean(loss())
        self._adam.minimize(mean, tape, tf.constant(rate))
        return mean

    def _variables(self) -> list[keras.Variable]:
        return [variable for model in self._models for variable in model.variables]

    def get_state(self) -> State:
        weights = [each.numpy() for each in self._variables()]
        return {"weights": weights, "adam": self._adam and self._adam.get_state()}

    def set_state(self, state: State) -> None:
        for variable, value in zip(self._variables(), state["weights"], strict=True):
            variable.assign(value)
        if self._adam:
            self._adam.set_state(state["adam"])


def _mlp(width: int, hidden: Sequence[int], outputs: int, layer_norm: bool = True) -> keras.Model:
    style, inputs = Style("gelu", layer_norm, "fan_in"), keras.Input((width,))
    return keras.Model(inputs, style.head(style.hidden(inputs, hidden), outputs))


class Distillation(Scorer):
    """Random network distillation (Burda et al. 2018, arXiv 1810.12894)."""

    _RATE, _DECAY = 0.1, 1e-5

    def __init__(self, run: Run, name: str, width: int, layers: Sequence[int]) -> None:
        self._layers = layers
        super().__init__(run, name, width)

    def _build(self, width: int) -> list[keras.Model]:
        return [_mlp(width, self._layers[:-1], self._layers[-1]) for _ in ("fixed", "predictor")]

    def _score(self, rows: tf.Tensor) -> tf.Tensor:
        fixed, predictor = self._models
        return -tf.reduce_mean(tf.square(fixed(rows) - predictor(rows)), 1)

    def _step(self, rows: tf.Tensor) -> tf.Tensor:
        weights = [variable.value for variable in self._models[1].trainable_variables]
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(self._score(rows))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(self._RATE * (gradient + self._DECAY * weight))
        return loss


class Flow(Scorer):
    """RealNVP (Dinh et al. 2017, arXiv 1605.08803): each layer scales and shifts half of the coordinates."""

    def __init__(self, run: Run, name: str, width: int, pairs: int, rate: float) -> None:
        self._rate = rate
        self._masks = [(np.arange(width) % 2 == i % 2).astype(np.float32) for i in range(2 * pairs)]
        super().__init__(run, name, width)

    def _build(self, width: int) -> list[keras.Model]:
        models = [_mlp(width, [64, 64], 2 * width, layer_norm=False) for _ in self._masks]
        self._adam = Adam([variable for model in models for variable in model.trainable_variables])
        return models

    def _score(self, rows: tf.Tensor) -> tf.Tensor:
        log_determinant = 0.0
        for mask, model in zip(self._masks, self._models, strict=True):
            log_scale, shift = tf.split(model(rows * mask), 2, axis=1)
            log_scale = tf.tanh(log_scale) * (1 - mask)
            rows = rows * tf.exp(log_scale) + shift * (1 - mask)
            log_determinant += tf.reduce_sum(log_scale, 1)
        return log_determinant - tf.reduce_sum(tf.square(rows) + math.log(2 * math.pi), 1) / 2

    def _step(self, rows: tf.Tensor) -> tf.Tensor:
        return self._minimize(lambda: -self._score(rows), self._rate)


class Classifier(Scorer):
    """A binary classifier, whose scores are probabilities. It trains on rows whose last column is the label."""

    _RATE = 1e-3

    def __init__(self, run: Run, name: str, width: int, factory: Callable[[int], keras.Model] | None) -> None:
        self._factory = factory
        super().__init__(run, name, width, labels=1)

    def _build(self, width: int) -> list[keras.Model]:
        model = self._factory(width) if self._factory else _mlp(width, [64, 64], 1)
        model(tf.zeros((1, width)))
        self._adam = Adam(model.trainable_variables)
        return [model]

    def _score(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self._models[0](rows)[:, 0])

    def _step(self, rows: tf.Tensor) -> tf.Tensor:
        def loss() -> tf.Tensor:
            logits = self._models[0](rows[:, :-1], training=True)[:, 0]
            return tf.nn.sigmoid_cross_entropy_with_logits(rows[:, -1], logits)

        return self._minimize(loss, self._RATE)
