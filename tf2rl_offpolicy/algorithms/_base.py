"""What the runner asks of an algorithm. docs/architecture.md walks through adding one."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Actions, Array, Leaves, Space
from tf2rl_offpolicy.algorithms._config import Config, Rate
from tf2rl_offpolicy.networks import _freezing
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._architecture import Architecture
from tf2rl_offpolicy.networks._discrete import pick
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._scaling import PREFIX, Scaling
from tf2rl_offpolicy.networks._weights import Target, named
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State, same_shape

C = TypeVar("C", bound=Config)
Metrics = dict[str, Any]
Forward = Callable[[Array | None], Array]


@dataclasses.dataclass(slots=True)
class Clock:
    steps: int = 0  # Transitions, over all envs.
    episodes: int = 0
    updates: int = 0
    horizon: int = 100_000  # The step at which schedules end.
    rollout_ticks: int = 0  # Steps of the vector env since the last burst of updates fell due...
    rollout_steps: int = 0  # ...and the transitions...
    rollout_episodes: int = 0  # ...and the episodes.

    @property
    def progress_remaining(self) -> float:
        return max(0.0, 1 - self.steps / self.horizon)


class Occasional(NamedTuple):
    """A metric of a part that runs in only some updates."""

    value: Any
    ran: Any


class Step(NamedTuple):
    """What one update gets besides its batch."""

    size: int  # Of the batch.
    number: Any  # This is update number 1, 2, 3, ...
    rates: Mapping[str, Any]  # By optimiser.
    noise: Mapping[str, Any]  # Standard normal, in the shapes of `Algorithm.noise_shapes`.

    def every(self, period: int, part: Callable[[], Metrics | None]) -> Metrics:
        """Run ``part`` in every ``period``-th update."""
        if period == 1:
            return part() or {}
        due = self.number % period == 0
        if tf.executing_eagerly():
            return (part() or {}) if due else {}
        names: list[str] = []

        def run() -> Any:
            metrics = part() or {}
            names.extend(metrics)
            return tf.stack([tf.broadcast_to(each, [self.size]) for each in (1.0, *metrics.values())])

        ran, *values = tf.unstack(tf.cond(due, run, lambda: tf.zeros([1 + len(names), self.size])))
        return {name: Occasional(value, ran[0]) for name, value in zip(names, values, strict=True)}


class Algorithm(abc.ABC, Generic[C]):
    """A subclass builds its parts in ``__init__``, and the base class saves and restores them."""

    config_class: ClassVar[type[Config]]
    policy: Policy
    architecture: Architecture
    metric_names: Sequence[str]  # Those that `update` may return.
    # How many steps later than Stable-Baselines3 updates fall due.
    step_offset = 0
    adam_defaults: ClassVar[Mapping[str, Any]] = {}  # Under the user's `optimizer_kwargs`.

    def __init__(
        self, config: C, observation_space: Space, actions: Actions, streams: Streams, device: str
    ) -> None:
        self.config, self.actions, self.streams, self.device = config, actions, streams, device
        self.rng = streams["exploration"]
        self.networks: dict[str, Any] = {}  # Keras models.
        self.variables: dict[str, Any] = {}  # Keras variables outside any network.
        self.targets: dict[str, Target] = {}  # By the name of the network that they follow.
        self.optimizers: dict[str, Adam] = {}
        self.revision = 0  # It grows whenever `update` must be traced anew.
        self._trainable: list[bool] | None = None

    @classmethod
    def for_actions(cls, actions: Actions) -> type[Algorithm[Any]]:
        """The class to build for this action space, where a model has one for each kind."""
        return cls

    @property
    def logged_names(self) -> list[str]:
        """Its metrics, and the size of the TD errors, which every update returns."""
        return [*self.metric_names, "td_error"]

    def new_scaling(self) -> Scaling | None:
        """What the settings ask to have scaled, for ``policy.scaling``."""
        config, policy = self.config, self.policy
        if not (config.scale_observations or config.scale_rewards):
            return None
        mask = policy.mask.index if policy.mask else None
        leaves = policy.inputs.read if config.scale_observations and "Cnn" not in config.policy else {}
        scaling = Scaling({i: leaf.shape for i, leaf in leaves.items() if leaf.is_readings and i != mask})
        if not config.scale_rewards or config.settings_in_reward_units:
            scaling.values.leave_raw()
        return scaling

    def adam(self, variables: Sequence[Any], **own: float | None) -> Adam:
        """An optimiser for ``variables``, which may include frozen ones."""
        if not variables:
            raise UsageError("The network has no trainable weights.")
        limits = {
            "clip_global_norm": self.config.max_grad_norm,
            "clip_value": self.config.gradient_clip_value,
        }
        options = {
            **self.adam_defaults,
            **(self.architecture.options.optimizer_kwargs or {}),
            **limits,
            **own,
        }
        return Adam(variables, **options)

    def follow_changes(self) -> None:
        """Take up what the user has changed in place since the last call, such as which layers are frozen.

        A weight that several networks share is trained by the first optimiser that has it.
        """
        optimizers = self.optimizers.values()
        flags = [each.trainable for each in self._freezable]
        if flags == self._trainable:
            return
        self._trainable, self.revision = flags, self.revision + 1
        taken: set[int] = set()
        for optimizer in optimizers:
            positions = []
            for position, variable in enumerate(optimizer.candidates):
                if variable.trainable and id(variable.value) not in taken:
                    positions.append(position)
                taken.add(id(variable.value))
            optimizer.train_only(positions)

    @functools.cached_property
    def _freezable(self) -> list[Any]:
        """Layers count too, since a frozen batch norm stops following its batches."""
        layers = [layer for layer in _freezing.layers_of(self.networks).values() if layer.weights]
        return [*layers, *self._online().values()]

    def frozen(self) -> State:
        """The names of the layers and the weights that are not trainable."""
        return _freezing.frozen_in(self.networks, self._online())

    # Tensor code.

    @abc.abstractmethod
    def update(self, batch: Batch, step: Step) -> tuple[Metrics, Any]:
        """One gradient step. Returns metrics, and a TD error for each sample.

        A metric is a scalar, or a value per sample. The host takes the mean of those, and only when it logs.
        """

    @abc.abstractmethod
    def act(self, leaves: Sequence[Any], noise: Any) -> Any:
        """What ``explore`` needs from the networks: float32, with one row per env."""

    @abc.abstractmethod
    def q_values(self, leaves: Sequence[Any], action: Any) -> Any:
        """A value per action, or the value of ``action`` where actions are continuous."""

    # Host code.

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        """The noise of one update. The host draws it, so it is the same on every device and compiled or not."""
        return {}

    def act_noise_shape(self, envs: int) -> tuple[int, ...] | None:
        return None

    def learning_rates(self) -> dict[str, Rate]:
        return dict.fromkeys(self.optimizers, self.config.learning_rate)

    @abc.abstractmethod
    def explore(self, leaves: Leaves, clock: Clock, forward: Forward) -> Array:
        """The actions to take. ``forward(noise)`` runs the updates that are due, then returns ``act``'s result."""

    def any_action(self, leaves: Leaves) -> Array:
        """A uniform legal action for each env."""
        if mask := self.policy.mask:
            return pick(mask.legal_array(leaves), self.rng)
        return self.actions.uniform(self.rng, len(leaves[0]))

    def after_step(self, steps: int, clock: Clock) -> None:
        """Called when ``steps`` more transitions are stored, before the updates that they make due."""

    def after_updates(self) -> None:
        """Called once no update is due."""

    def start_episode(self, lane: int) -> None:
        """Called when one env begins anew."""

    def acting_noise(self) -> State | None:
        """What an ``ActWrapper`` needs to explore by parameter noise, if the algorithm does."""
        return None

    def gauges(self) -> dict[str, float]:
        """Values for the log that the host knows, by tag."""
        return {}

    # State.

    def _online(self) -> dict[str, Any]:
        found = {
            f"{net}/{name}": v
            for net, model in self.networks.items()
            for name, v in named(model.weights).items()
        }
        return {**found, **self.variables}

    def _target_names(self, network: str) -> list[str]:
        copied = set(map(id, self.targets[network].sources))
        return [
            f"{network}_target/{n}"
            for n, v in named(self.networks[network].weights).items()
            if id(v) in copied
        ]

    def parameter_variables(self) -> list[Any]:
        return [
            *self._online().values(),
            *(v for target in self.targets.values() for v in target.variables),
        ]

    def get_parameters(self) -> dict[str, Array]:
        parameters = {name: np.array(variable.numpy()) for name, variable in self._online().items()}
        for network, target in self.targets.items():
            parameters.update(zip(self._target_names(network), target.get_weights(), strict=True))
        if self.policy.scaling:
            parameters.update(self.policy.scaling.get_parameters())
        return parameters

    def set_parameters(self, parameters: Mapping[str, Any], exact_match: bool = True) -> None:
        """All of them, or none: everything is checked first.

        A whole set of weights that comes with no scaling was learned in the env's own units, and keeps those.
        """
        values, scaling = self.get_parameters(), self.policy.scaling
        unscaled = parameters.keys() == {name for name in values if not name.startswith(PREFIX)}
        for name in parameters.keys() - values.keys():
            if name.startswith(PREFIX):
                raise UsageError(
                    "These weights were learned on scaled observations or rewards. Make this model with the same "
                    "scale_observations and scale_rewards, or the same preset."
                )
            raise UsageError(f"The model has no parameter {name!r}. {suggest(name, values)}")
        if exact_match and not unscaled and (missing := [name for name in values if name not in parameters]):
            raise UsageError(
                f"The parameters lack {', '.join(missing)}. Pass exact_match=False to set only some."
            )
        given = {
            name: same_shape(name, value, values[name]).astype(values[name].dtype)
            for name, value in parameters.items()
        }
        for name, variable in self._online().items():
            if name in given:
                variable.assign(given[name])
        for network, target in self.targets.items():
            target.set_weights([given.get(name, values[name]) for name in self._target_names(network)])
        if scaling and unscaled:
            scaling.leave_raw()
        elif scaling:
            scaling.set_parameters({**values, **given})

    def _seeds(self) -> list[Any]:
        """The state of dropout's generators, which Keras counts as variables but not as weights."""
        weights = {id(variable) for variable in self._online().values()}
        return [v for model in self.networks.values() for v in model.variables if id(v) not in weights]

    def get_state(self) -> State:
        self.follow_changes()
        return {
            "frozen": self.frozen(),
            "shared": _freezing.shared_in(self._online()),
            "parameters": self.get_parameters(),
            "optimizers": {name: optimizer.get_state() for name, optimizer in self.optimizers.items()},
            "seeds": [variable.numpy() for variable in self._seeds()],
            "exploration": self.policy.exploration,
        }

    def set_state(self, state: State) -> None:
        self.set_parameters(state["parameters"])
        if state["shared"] != _freezing.shared_in(self._online()):
            _freezing.share(self._online(), state["shared"])
            self._trainable = None
        if state["frozen"] not in (None, self.frozen()):
            _freezing.freeze(self.networks, self._online(), state["frozen"])
        self.follow_changes()
        for name in self.optimizers.keys() & state["optimizers"].keys():
            self.optimizers[name].set_state(state["optimizers"][name])
        for variable, value in zip(self._seeds(), state["seeds"], strict=True):
            variable.assign(value)
        self.policy.exploration = state["exploration"]


def penalty(model: Any) -> Any:
    """The sum of a user's regularisers. Call it right after the model, as Keras's own training does."""
    return sum(tf.cast(loss, tf.float32) for loss in model.losses)
