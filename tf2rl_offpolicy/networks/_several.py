"""Policies for actions with several choices, perhaps beside continuous components. ``Choices`` explains a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy.networks._choices import Choices
from tf2rl_offpolicy.networks._discrete import DiscretePolicy, EpsilonGreedyPolicy
from tf2rl_offpolicy.networks._gaussian import Draw, bounded_log_std, squash
from tf2rl_offpolicy.networks._inputs import Inputs


def mean_over_choices(table: tf.Tensor, weights: tf.Tensor, choices: Choices) -> tf.Tensor:
    """An action's value is the mean of its choices' entries: from [..., batch, total] to [..., batch].

    ``weights`` [batch, total] is the action one-hot, or a policy's probabilities for its expected value.
    """
    return tf.reduce_sum(table * weights, -1) / choices.count


class BranchingPolicy(EpsilonGreedyPolicy):
    """A table of Q-values, whose chosen entries average to the action's value (DecQN; Seyde et al. 2023).

    The best action therefore has the best value of each choice. Each choice explores by itself.
    """

    def __init__(self, inputs: Inputs, actions: Actions, network: keras.Model, mask_key: str | None) -> None:
        super().__init__(inputs, actions, network, mask_key)
        self.choices = Choices(actions.choice_sizes)
        self.randoms = 2 * self.choices.count + self.noise.size

    def best(self, scores: tf.Tensor, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        return self.choices.best(self.masked(scores, leaves))

    def one_hot(self, action: tf.Tensor) -> tf.Tensor:
        return self.choices.one_hot(action)

    def shares(self, legal: tf.Tensor) -> tf.Tensor:
        return self.choices.shares(legal)

    def value_of(self, values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return super().value_of(values, action) / self.choices.count

    def chance_by_choice(self, epsilon: Any) -> Any:
        """The chance that one choice is random, such that at least one is with the chance ``epsilon``.

        With ε for each, an action of many choices would seldom be greedy, and n-step returns would be far off.
        """
        return 1 - (1 - epsilon) ** (1 / self.choices.count)

    def probabilities(self, leaves: Sequence[tf.Tensor], exploration: tf.Tensor) -> tf.Tensor:
        return super().probabilities(leaves, self.chance_by_choice(exploration))

    def sample(self, leaves: Sequence[tf.Tensor], uniform: tf.Tensor, exploration: tf.Tensor) -> tf.Tensor:
        count = self.choices.count
        q_values = self.noisy_scores(
            leaves, tf.math.ndtri(uniform[:, 2 * count :]) if self.noise.size else None
        )
        any_action = self.choices.pick(self.legal(leaves, q_values), uniform[:, count : 2 * count])
        explores = uniform[:, :count] < self.chance_by_choice(exploration)
        return tf.where(explores, any_action, self.best(q_values, leaves))


class ChoicesPolicy(DiscretePolicy):
    """A softmax for each choice, over its legal values. The network gives the table of logits."""

    adjustable = False

    def __init__(self, inputs: Inputs, actions: Actions, network: keras.Model, mask_key: str | None) -> None:
        super().__init__(inputs, actions, network, mask_key)
        self.choices = Choices(actions.choice_sizes)
        self.randoms = self.choices.count + actions.box_size

    def logits(self, outputs: tf.Tensor, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        """Those of the legal values, from the network's ``outputs``."""
        return self.masked(outputs[:, : self.choices.total] if self.actions.box_size else outputs, leaves)

    def chances_and_entropy(
        self, logits: tf.Tensor, leaves: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The table of each value's chance, and the sum of the choices' entropies, [batch]."""
        log_chances = self.choices.log_softmax(logits)
        chances = tf.exp(log_chances)
        return chances, -tf.reduce_sum(chances * log_chances * self.legal(leaves, logits), 1)

    def _action(self, outputs: tf.Tensor, chosen: tf.Tensor, uniform: tf.Tensor | None) -> tf.Tensor:
        """The whole action. ``uniform`` is for drawing what it has beside its choices."""
        return chosen

    def _chances(self, outputs: tf.Tensor, leaves: Sequence[tf.Tensor]) -> tf.Tensor:
        chances = self.choices.softmax(self.logits(outputs, leaves))
        # Some runtimes clamp the argument of exp, which would leave illegal values a tiny chance.
        return chances * self.mask.legal(leaves) if self.mask else chances

    def greedy(self, leaves: Sequence[tf.Tensor], training: bool = False) -> dict[str, tf.Tensor]:
        outputs = self.forward(leaves, training)
        return {"action": self._action(outputs, self.choices.best(self.logits(outputs, leaves)), None)}

    def probabilities(self, leaves: Sequence[tf.Tensor], exploration: tf.Tensor = None) -> tf.Tensor:
        return self._chances(self.forward(leaves), leaves)

    def sample(self, leaves: Sequence[tf.Tensor], uniform: tf.Tensor, exploration: tf.Tensor) -> tf.Tensor:
        outputs, count = self.forward(leaves), self.choices.count
        chosen = self.choices.pick(self._chances(outputs, leaves), uniform[:, :count])
        return self._action(outputs, chosen, uniform)


class MixedPolicy(ChoicesPolicy):
    """The choices come first, and then the Box components, from a squashed Gaussian that depends on what was chosen.

    After the logits, the network gives a table for each component's mean and one for its log deviation. An action's
    Gaussian is the mean of its choices' entries. So a valve may open far in one mode and little in another.
    """

    def gaussian(self, outputs: tf.Tensor, one_hot: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """μ and log σ, each [batch, box size], for the choices that the table ``one_hot`` marks."""
        total = self.choices.total
        tables = tf.reshape(outputs[:, total:], [-1, 2 * self.actions.box_size, total])
        mean, spread = tf.split(mean_over_choices(tables, one_hot[:, None], self.choices), 2, 1)
        return mean, bounded_log_std(spread)

    def draw(self, outputs: tf.Tensor, one_hot: tf.Tensor, noise: tf.Tensor) -> Draw:
        """The Box components for those choices. ``noise`` is standard normal, [batch, box size]."""
        mean, log_std = self.gaussian(outputs, one_hot)
        return squash(mean + tf.exp(log_std) * noise, noise, log_std)

    def _action(self, outputs: tf.Tensor, chosen: tf.Tensor, uniform: tf.Tensor | None) -> tf.Tensor:
        box, log_std = self.gaussian(outputs, self.choices.one_hot(chosen))
        if uniform is not None:
            box += tf.exp(log_std) * tf.math.ndtri(uniform[:, self.choices.count :])
        return tf.concat([tf.tanh(box), tf.cast(chosen, tf.float32)], 1)
