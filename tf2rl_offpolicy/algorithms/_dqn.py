"""DQN (Mnih et al. 2015).

Its options are the double target (van Hasselt et al. 2016, arXiv 1509.06461), dueling heads, noisy layers and
quantile regression (Dabney et al. 2018, arXiv 1710.10044). They all combine.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tf2rl_offpolicy._clock import Clock, crossed
from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    flag,
    function,
    integer,
    one_of,
    optional,
    positive,
    setting,
    text,
    with_default,
)
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Algorithm, GradientStep, Metrics, penalty
from tf2rl_offpolicy.algorithms._config import Config, Rate
from tf2rl_offpolicy.exploration._epsilon import (
    EpsilonByChoice,
    EpsilonGreedy,
    EpsilonSettings,
    PerturbedGreedy,
)
from tf2rl_offpolicy.networks._architecture import Architecture
from tf2rl_offpolicy.networks._calls import Call, compile_function
from tf2rl_offpolicy.networks._discrete import EpsilonGreedyPolicy, expected
from tf2rl_offpolicy.networks._parameter_noise import ParameterNoise, perturbable
from tf2rl_offpolicy.networks._policies import float32
from tf2rl_offpolicy.networks._several import BranchingPolicy
from tf2rl_offpolicy.networks._weights import Target, using
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._tree import State


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(EpsilonSettings, Config):
    learning_rate: Rate = with_default(Config, "learning_rate", 1e-4)
    batch_size: int = with_default(Config, "batch_size", 32)
    tau: float = with_default(Config, "tau", 1.0)
    train_freq: int | tuple[int, str] = with_default(Config, "train_freq", 4)
    target_update_interval: int = setting(
        10_000, integer(1), "Env steps between moves of the target network."
    )
    max_grad_norm: float | None = with_default(Config, "max_grad_norm", 10.0)
    double_q: bool = setting(False, flag, "Choose the next action by the online network.")
    dueling: bool = setting(False, flag, "Separate hidden layers for value and advantages.", fixed=True)
    noisy: bool = setting(
        False, flag, "Explore by learned noise on the dense layers' weights, as well as by ε.", fixed=True
    )
    noisy_std: float = setting(0.5, positive, "Its first scale, over √inputs.", fixed=True)
    n_quantiles: int | None = setting(
        None, optional(integer(1)), "Learn this many quantiles of the return. None: its mean.", fixed=True
    )
    action_mask_key: str | None = setting(
        None, optional(text), "The key of the observation that is 1 for each legal action.", fixed=True
    )
    param_noise: bool = setting(False, flag, "Explore with perturbed weights instead of ε.", fixed=True)
    param_noise_filter_func: Callable[[keras.Variable], bool] | None = setting(
        None,
        optional(function),
        "`f(variable) -> bool` picks the weights to perturb. None: Dense layers.",
        fixed=True,
    )
    conventions: str = setting(
        "sb3",
        one_of("sb3", "baselines"),
        "`'baselines'` is `DeepqLearner`'s way: steps count from 0, ε applies in warm-up too, the target is "
        "copied after a step's update, and each gradient tensor is clipped on its own.",
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_unused("param_noise", "param_noise_filter_func")
        self.refuse_unused("noisy", "noisy_std")
        if self.param_noise and self.history > 1:
            raise UsageError("param_noise cannot go with history. Use noisy, or ε alone.")
        if self.noisy and self.param_noise:
            raise UsageError("noisy and param_noise are two ways to explore by noisy weights. Choose one.")
        shaping = [
            name
            for name in self.policy_kwargs
            if name not in ("q_func", "observation_keys", "normalize_images", "optimizer_kwargs")
        ]
        shaping += [name for name in ("dueling", "noisy", "n_quantiles") if getattr(self, name)]
        if "Ln" in self.policy or "Cnn" in self.policy:
            shaping.append(self.policy)
        if self.policy_kwargs.get("q_func") is not None and shaping:
            raise UsageError(
                f"q_func is the whole network, so {shaping[0]} has no effect. Leave one of them out."
            )


class DeepQ(Algorithm):
    config_class = DQNConfig
    config: DQNConfig
    policy: EpsilonGreedyPolicy

    def build(self) -> None:
        config, actions = self.config, self.actions
        if actions.box_size:
            raise UsageError(
                f"DQN needs a Discrete, MultiDiscrete or MultiBinary action space, but the env's is {actions.space}. "
                f"Use {'SAC' if actions.has_choices else 'SAC or TD3'}."
            )
        if config.param_noise and not actions.discrete:
            raise UsageError(
                f"param_noise needs one Discrete action, but the env's are {actions.space}. Use noisy."
            )
        self.architecture = Architecture(
            config,
            self.observation_space,
            actions,
            layers=[] if "Cnn" in config.policy else [64, 64],
            initializer="fan_in" if config.noisy else "glorot_uniform",
            extra=["q_func"],
            noisy_std=config.noisy_std if config.noisy else None,
        )
        network = self.architecture.q_network(actions.size, config.dueling, config.n_quantiles)
        policy_class = EpsilonGreedyPolicy if actions.discrete else BranchingPolicy
        self.policy = policy_class(self.architecture.inputs, actions, network, config.action_mask_key)
        self._baselines = config.conventions == "baselines"
        self.rollout_delay = int(self._baselines)
        clipping = (
            {"clip_each_norm": config.max_grad_norm, "clip_global_norm": None} if self._baselines else {}
        )
        self.networks["q_net"], self.targets["q_net"] = network, Target(network)
        self.optimizers["q_net"] = self.adam(network.variables, **clipping)

        # The target network moves by this count, which a new `learn` does not restart.
        self.counted_steps = 0
        self._copy_due = False
        self._target_move: tuple[float, Call] | None = None  # A τ, and the compiled move by it.

    def metric_names(self) -> list[str]:
        return ["loss", "q_mean", "grad_norm"]

    def update(self, batch: Batch, step: GradientStep) -> tuple[Metrics, tf.Tensor]:
        policy, optimizer = self.policy, self.optimizers["q_net"]
        target = _losses.td_target(
            batch.reward,
            batch.discount,
            self._next_value(batch, step),
            self.config.target_clip,
            atoms=bool(self.config.n_quantiles),
        )
        with optimizer.tape() as tape, policy.noise.given(step.noise.get("online")):
            values = policy.forward(batch.observation, training=True)
            q, further = policy.value_of(values, batch.action), self.further_losses(values, batch)
            if self.config.n_quantiles:
                losses = _losses.quantile_huber(q, target)
                q, target = tf.reduce_mean(q, 1), tf.reduce_mean(target, 1)
            else:
                losses = _losses.huber(q - target)
            loss = _losses.weighted(sum(further.values(), losses), batch.weight) + penalty(policy.network)
        norm = optimizer.minimize(loss, tape, step.rates["q_net"])
        return {"loss": loss, "q_mean": q, "grad_norm": norm, **further}, q - target

    def further_losses(self, values: tf.Tensor, batch: Batch) -> Metrics:
        """For a subclass: losses by name, each [batch], from the network's ``values`` of all actions."""
        return {}

    def _next_value(self, batch: Batch, step: GradientStep) -> tf.Tensor:
        """The target network's value of the best next action: [batch], or [batch, quantiles]."""
        policy, observation = self.policy, batch.next_observation
        with policy.noise.given(step.noise.get("target")):
            values = float32(self.targets["q_net"](policy.inputs(observation)))
        if self.config.double_q:
            online_values = policy.noisy_scores(observation, step.noise.get("choice"))
            return policy.value_of(values, policy.best(online_values, observation))
        if self.config.n_quantiles or not self.actions.discrete:
            return policy.value_of(values, policy.best(expected(values), observation))
        return tf.reduce_max(policy.masked(values, observation), 1)

    def act(self, observation: Sequence[tf.Tensor], noise: tf.Tensor) -> tf.Tensor:
        return self.policy.masked(self.policy.noisy_scores(observation, noise), observation)

    def q_values(self, observation: Sequence[tf.Tensor], action: tf.Tensor) -> tf.Tensor:
        scores = self.policy.scores(observation)
        return scores if self.actions.discrete else self.policy.value_of(scores, action)

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        """Noisy layers have one draw for each pass, which the whole batch shares."""
        passes = ["online", "target", "choice"] if self.config.double_q else ["online", "target"]
        return dict.fromkeys(passes, (size,)) if (size := self.policy.noise.size) else {}

    def act_noise_shape(self, envs: int) -> tuple[int, ...] | None:
        return (envs, size) if (size := self.policy.noise.size) else None

    def count_steps(self, steps: int) -> None:
        before = self.counted_steps - self.rollout_delay
        self.counted_steps += steps
        if crossed(before, before + steps, self.config.target_update_interval):
            if not self._baselines:
                self.move_target()
            elif before + steps > self.config.learning_starts:
                self._copy_due = True

    def after_updates(self) -> None:
        if self._copy_due:
            self._copy_due = False
            self.move_target()

    def move_target(self) -> None:
        tau = self.config.tau

        def move() -> list[tf.Tensor]:
            self.targets["q_net"].follow(tau)
            return []

        if self._target_move is None or self._target_move[0] != tau:
            self._target_move = tau, compile_function(move, [], self.device)
        self._target_move[1]([])

    def new_explorer(self, clock: Clock) -> EpsilonGreedy:
        arguments = (self.config, self.policy, clock, self.streams["exploration"], not self._baselines)
        if self.config.param_noise:
            return PerturbedGreedy(*arguments, self._parameter_noise())
        return EpsilonGreedy(*arguments) if self.actions.discrete else EpsilonByChoice(*arguments)

    def _parameter_noise(self) -> ParameterNoise:
        variables, inputs = self.policy.variables, self.policy.inputs
        chosen = perturbable(self.policy.network, self.config.param_noise_filter_func)
        if not any(chosen):
            raise UsageError(
                "param_noise finds no weights to perturb. Choose some with param_noise_filter_func."
            )

        def q_values(weights: list[tf.Tensor], observation: Sequence[tf.Tensor]) -> tf.Tensor:
            with using(variables, weights):
                return self.act(observation, None)

        weights, rng = [variable.value for variable in variables], self.streams["exploration"]
        return ParameterNoise(q_values, weights, chosen, inputs.specs(), self.device, rng)

    def get_state(self) -> State:
        return {**super().get_state(), "elapsed": self.counted_steps, "copy_due": self._copy_due}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.counted_steps, self._copy_due = int(state["elapsed"]), bool(state["copy_due"])
