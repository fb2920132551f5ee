"""What a run asks of an algorithm. docs/architecture.md walks through adding one."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._actions import Actions
from tf2rl_offpolicy._clock import Clock
from tf2rl_offpolicy._errors import UsageError, suggest
from tf2rl_offpolicy._spaces import Array, Space
from tf2rl_offpolicy.algorithms._config import Config, Rate
from tf2rl_offpolicy.exploration._explorer import Explorer
from tf2rl_offpolicy.networks import _freezing
from tf2rl_offpolicy.networks._adam import Adam
from tf2rl_offpolicy.networks._architecture import Architecture
from tf2rl_offpolicy.networks._policies import Policy
from tf2rl_offpolicy.networks._scaling import PREFIX, Scaling
from tf2rl_offpolicy.networks._weights import Target, named
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State, same_shape

Metrics = dict[str, tf.Tensor]


class Occasional(NamedTuple):
    """A metric of a part that runs in only some updates."""

    value: tf.Tensor
    ran: tf.Tensor  # 1 or 0.


class GradientStep(NamedTuple):
    """What one update gets besides its batch."""

    size: int  # Of the batch.
    number: tf.Tensor  # This is update number 1, 2, 3, ...
    rates: Mapping[str, tf.Tensor]  # The learning rate of each optimiser.
    noise: Mapping[str, tf.Tensor]  # Standard normal, in the shapes of `Algorithm.noise_shapes`.

    def every(self, period: int, part: Callable[[], Metrics | None]) -> Metrics:
        """Run ``part`` in every ``period``-th update."""
        if period == 1:
            return part() or {}
        due = self.number % period == 0
        if tf.executing_eagerly():
            return (part() or {}) if due else {}
        names: list[str] = []

        def run() -> tf.Tensor:
            metrics = part() or {}
            names.extend(metrics)
            return tf.stack([tf.broadcast_to(each, [self.size]) for each in (1.0, *metrics.values())])

        ran, *values = tf.unstack(tf.cond(due, run, lambda: tf.zeros([1 + len(names), self.size])))
        return {name: Occasional(value, ran[0]) for name, value in zip(names, values, strict=True)}


class Algorithm(abc.ABC):
    """Networks, and tensor code for one gradient step. The base class saves and restores what ``build`` makes.

    An ``observation`` in tensor code is a list of leaves, each [batch, ...], as the networks are to get them.
    """

    config_class: ClassVar[type[Config]]
    policy: Policy
    architecture: Architecture
    rollout_delay = 0  # How many steps later than in Stable-Baselines3 updates fall due.
    adam_defaults: ClassVar[Mapping[str, Any]] = {}  # The user's `optimizer_kwargs` override them.

    def __init__(
        self, config: Config, observation_space: Space, actions: Actions, streams: Streams, device: str
    ) -> None:
        self.config, self.observation_space, self.actions = config, observation_space, actions
        self.streams, self.device = streams, device
        self.networks: dict[str, keras.Model] = {}
        self.variables: dict[str, keras.Variable] = {}  # Those outside any network.
        self.targets: dict[str, Target] = {}  # By the name of the network that they follow.
        self.optimizers: dict[str, Adam] = {}
        self.revision = 0  # It grows whenever `update` must be traced anew.
        self._trainable: list[bool] | None = None
        self.build()

    @classmethod
    def variant(cls, config: Config, actions: Actions) -> type[Algorithm]:
        """The class to build for these settings and actions, where one public name stands for several."""
        return cls

    @abc.abstractmethod
    def build(self) -> None:
        """Set ``architecture`` and ``policy``, and fill ``networks``, ``targets``, ``optimizers`` and ``variables``."""

    @abc.abstractmethod
    def new_explorer(self, clock: Clock) -> Explorer: ...

    @abc.abstractmethod
    def metric_names(self) -> list[str]:
        """The metrics that ``update`` may return."""

    @functools.cached_property
    def logged_names(self) -> list[str]:
        """Those metrics, and the size of the TD errors, which every update returns."""
        return [*self.metric_names(), "td_error"]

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

    def adam(self, variables: Sequence[keras.Variable], **own: float | None) -> Adam:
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
        """The variables, and the layers that have any: a frozen batch norm stops following its batches."""
        layers = [layer for layer in _freezing.layers_of(self.networks).values() if layer.weights]
        return [*layers, *self.online_variables().values()]

    def frozen(self) -> State:
        """The names of the layers and the weights that are not trainable."""
        return _freezing.frozen_in(self.networks, self.online_variables())

    # Tensor code.

    @abc.abstractmethod
    def update(self, batch: Batch, step: GradientStep) -> tuple[Metrics, tf.Tensor]:
        """One gradient step. Returns metrics, and the TD errors, [batch].

        A metric is a scalar or [batch]. The host takes its mean, and only when it logs.
        """

    @abc.abstractmethod
    def act(self, observation: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        """The answer to the explorer's query: float32, with one row per env."""

    @abc.abstractmethod
    def q_values(self, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        """For Discrete actions a value of each, [batch, actions]. Otherwise the value of ``action``, [batch]."""

    # Host code.

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        """The noise of one update. The host draws it, so it is the same on every device and compiled or not."""
        return {}

    def act_noise_shape(self, envs: int) -> tuple[int, ...] | None:
        """The shape of ``act``'s noise, if it takes any."""
        return None

    def learning_rates(self) -> dict[str, Rate]:
        return dict.fromkeys(self.optimizers, self.config.learning_rate)

    def acting_variables(self) -> list[keras.Variable]:
        """All that ``act`` reads."""
        return self.policy.variables

    def keep_only_acting_parts(self) -> None:
        """Let go of the optimisers, and of the networks and targets that only updates use."""
        read = set(map(id, self.acting_variables()))
        self.optimizers.clear()
        vars(self).pop("_freezable", None)
        for parts in (self.networks, self.targets):
            for name, part in list(parts.items()):
                if part is not self.policy.network and not read >= set(map(id, part.variables)):
                    del parts[name]

    def count_steps(self, steps: int) -> None:
        """Called when ``steps`` more transitions are stored, before the updates that they make due."""

    def after_updates(self) -> None:
        """Called once no update is due."""

    # State.

    def online_variables(self) -> dict[str, keras.Variable]:
        """All variables but the targets', by their names in ``get_parameters``."""
        found = {
            f"{network}/{name}": variable
            for network, model in self.networks.items()
            for name, variable in named(model.weights).items()
        }
        return {**found, **self.variables}

    def _target_names(self, network: str) -> list[str]:
        copied = set(map(id, self.targets[network].sources))
        return [
            f"{network}_target/{n}"
            for n, v in named(self.networks[network].weights).items()
            if id(v) in copied
        ]

    def get_parameters(self) -> dict[str, Array]:
        parameters = {name: np.array(variable.numpy()) for name, variable in self.online_variables().items()}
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
        for name, variable in self.online_variables().items():
            if name in given:
                variable.assign(given[name])
        for network, target in self.targets.items():
            target.set_weights([given.get(name, values[name]) for name in self._target_names(network)])
        if scaling and unscaled:
            scaling.leave_raw()
        elif scaling:
            scaling.set_parameters({**values, **given})

    def _seeds(self) -> list[keras.Variable]:
        """The state of dropout's generators, which Keras counts as variables but not as weights."""
        weights = {id(variable) for variable in self.online_variables().values()}
        return [v for model in self.networks.values() for v in model.variables if id(v) not in weights]

    def get_state(self) -> State:
        self.follow_changes()
        return {
            "frozen": self.frozen(),
            "shared": _freezing.shared_in(self.online_variables()),
            "parameters": self.get_parameters(),
            "optimizers": {name: optimizer.get_state() for name, optimizer in self.optimizers.items()},
            "seeds": [variable.numpy() for variable in self._seeds()],
            "exploration": self.policy.exploration,
        }

    def state_after_change(self, state: State, changed: Collection[str]) -> State:
        """A saved ``state``, less what does not carry over to a model in which these settings have ``changed``."""
        return state

    def set_state(self, state: State) -> None:
        self.set_parameters(state["parameters"])
        if state["shared"] != _freezing.shared_in(self.online_variables()):
            _freezing.share(self.online_variables(), state["shared"])
            self._trainable = None
        if state["frozen"] not in (None, self.frozen()):
            _freezing.freeze(self.networks, self.online_variables(), state["frozen"])
        self.follow_changes()
        for name in self.optimizers.keys() & state["optimizers"].keys():
            self.optimizers[name].set_state(state["optimizers"][name])
        for variable, value in zip(self._seeds(), state["seeds"], strict=True):
            variable.assign(value)
        self.policy.exploration = state["exploration"]


def penalty(model: keras.Model) -> tf.Tensor:
    """The sum of a user's regularisers. Call it right after the model, as Keras's own training does."""
    return sum(tf.cast(loss, tf.float32) for loss in model.losses)
