"""DQN (Mnih et al. 2015).

Its options are the double target (van Hasselt et al. 2016, arXiv 1509.06461), dueling heads, noisy layers and
quantile regression (Dabney et al. 2018, arXiv 1710.10044). They all combine.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._schedules import LinearSchedule
from tf2rl_offpolicy._settings import (
    flag,
    fraction,
    function,
    integer,
    one_of,
    optional,
    positive,
    setting,
    text,
    with_default,
)
from tf2rl_offpolicy._spaces import Actions, Array, Leaves, Space
from tf2rl_offpolicy.algorithms import _losses
from tf2rl_offpolicy.algorithms._base import Algorithm, Clock, Forward, Metrics, Step, penalty
from tf2rl_offpolicy.algorithms._config import Config, Rate
from tf2rl_offpolicy.networks._architecture import Architecture
from tf2rl_offpolicy.networks._calls import Call, compile_function
from tf2rl_offpolicy.networks._discrete import EpsilonGreedyPolicy, expected
from tf2rl_offpolicy.networks._parameter_noise import ParameterNoise, perturbable, threshold_for
from tf2rl_offpolicy.networks._policies import float32
from tf2rl_offpolicy.networks._weights import Target, using
from tf2rl_offpolicy.replay._views import Batch
from tf2rl_offpolicy.state._streams import Streams
from tf2rl_offpolicy.state._tree import State


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQNConfig(Config):
    learning_rate: Rate = with_default(Config, "learning_rate", 1e-4)
    batch_size: int = with_default(Config, "batch_size", 32)
    tau: float = with_default(Config, "tau", 1.0)
    train_freq: Any = with_default(Config, "train_freq", 4)
    target_update_interval: int = setting(
        10_000, integer(1), "Env steps between moves of the target network."
    )
    exploration_fraction: float = setting(0.1, fraction, "The share of the run over which ε falls.")
    exploration_initial_eps: float = setting(1.0, fraction, "The first ε.")
    exploration_final_eps: float = setting(0.05, fraction, "The last ε.")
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
    param_noise_filter_func: Any = setting(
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
        if self.noisy and self.param_noise:
            raise UsageError("noisy and param_noise are two ways to explore by noisy weights. Choose one.")
        shaping = [
            name
            for name in self.policy_kwargs
            if name not in ("q_func", "observation_keys", "normalize_images", "optimizer_kwargs")
        ]
        shaping += [name for name in ("dueling", "noisy", "n_quantiles") if getattr(self, name)]
        shaping += [self.policy] * ("Ln" in self.policy or "Cnn" in self.policy)
        if self.policy_kwargs.get("q_func") is not None and shaping:
            raise UsageError(
                f"q_func is the whole network, so {shaping[0]} has no effect. Leave one of them out."
            )


def _taken(values: Any, action: Any) -> Any:
    """Each row's value of its action, or its quantiles."""
    if values.shape.rank == 2:
        return _losses.value_of(values, action)
    return tf.reduce_sum(values * tf.one_hot(action, values.shape[1])[:, :, None], 1)


class DeepQ(Algorithm[DQNConfig]):
    config_class = DQNConfig
    metric_names = ("loss", "q_mean", "grad_norm")
    policy: EpsilonGreedyPolicy

    def __init__(
        self, config: DQNConfig, observation_space: Space, actions: Actions, streams: Streams, device: str
    ):
        super().__init__(config, observation_space, actions, streams, device)
        if not actions.discrete:
            raise UsageError(
                f"DQN needs a Discrete action space, but the env's is {actions.space}. Use SAC or TD3."
            )
        self.architecture = Architecture(
            config.policy,
            config.policy_kwargs,
            observation_space,
            layers=[] if "Cnn" in config.policy else [64, 64],
            initializer="fan_in" if config.noisy else "glorot_uniform",
            extra=["q_func"],
            noisy_std=config.noisy_std if config.noisy else None,
            float_images=config.convolve_float_images,
        )
        network = self.architecture.q_network(actions.size, config.dueling, config.n_quantiles)
        self.policy = EpsilonGreedyPolicy(self.architecture.inputs, actions, network, config.action_mask_key)
        self._baselines = config.conventions == "baselines"
        self.step_offset = int(self._baselines)
        clipping = (
            {"clip_each_norm": config.max_grad_norm, "clip_global_norm": None} if self._baselines else {}
        )
        self.networks["q_net"], self.targets["q_net"] = network, Target(network)
        self.optimizers["q_net"] = self.adam(network.variables, **clipping)

        self.noise = self._parameter_noise() if config.param_noise else None
        self._elapsed = 0  # Steps, for the target's cadence.
        self._copy_due = False
        self._schedule: tuple[Any, LinearSchedule] | None = None
        self._moves: dict[float, Call] = {}

    def update(self, batch: Batch, step: Step) -> tuple[Metrics, Any]:
        policy, optimizer = self.policy, self.optimizers["q_net"]
        target = _losses.td_target(
            batch.reward,
            batch.discount,
            self._next_value(batch, step),
            self.config.target_clip,
            atoms=bool(self.config.n_quantiles),
        )
        with optimizer.tape() as tape, policy.noise.given(step.noise.get("online")):
            q = _taken(policy.forward(batch.observation, training=True), batch.action)
            if self.config.n_quantiles:
                losses = _losses.quantile_huber(q, target)
                q, target = tf.reduce_mean(q, 1), tf.reduce_mean(target, 1)
            else:
                losses = _losses.huber(q - target)
            loss = _losses.weighted(losses, batch.weight) + penalty(policy.network)
        norm = optimizer.minimize(loss, tape, step.rates["q_net"])
        return {"loss": loss, "q_mean": q, "grad_norm": norm}, q - target

    def _next_value(self, batch: Batch, step: Step) -> Any:
        policy, leaves = self.policy, batch.next_observation
        with policy.noise.given(step.noise.get("target")):
            values = float32(self.targets["q_net"](policy.inputs(leaves)))
        if self.config.double_q:
            return _taken(values, policy.best(policy.noisy_scores(leaves, step.noise.get("choice")), leaves))
        if self.config.n_quantiles:
            return _taken(values, policy.best(expected(values), leaves))
        return tf.reduce_max(policy.masked(values, leaves), 1)

    def act(self, leaves: Sequence[Any], noise: Any) -> Any:
        return self.policy.masked(self.policy.noisy_scores(leaves, noise), leaves)

    def q_values(self, leaves: Sequence[Any], action: Any) -> Any:
        return self.policy.scores(leaves)

    def noise_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        """One draw for each pass, which its batch shares."""
        names = ["online", "target", *["choice"] * self.config.double_q]
        return dict.fromkeys(names, (size,)) if (size := self.policy.noise.size) else {}

    def act_noise_shape(self, envs: int) -> tuple[int, ...] | None:
        return (envs, size) if (size := self.policy.noise.size) else None

    def schedule(self, clock: Clock) -> LinearSchedule:
        config = self.config
        if not self._schedule or self._schedule[0][0] is not config or self._schedule[0][1] != clock.horizon:
            steps = int(config.exploration_fraction * clock.horizon)
            schedule = LinearSchedule(steps, config.exploration_final_eps, config.exploration_initial_eps)
            self._schedule = (config, clock.horizon), schedule
        return self._schedule[1]

    def explore(self, leaves: Leaves, clock: Clock, forward: Forward) -> Array:
        count = len(leaves[0])
        self.policy.exploration = epsilon = self.schedule(clock).value(clock.steps)
        if clock.steps < self.config.learning_starts and not self._baselines:
            return self.any_action(leaves)
        if self.noise:
            forward(None)
            self.noise.threshold = threshold_for(epsilon, self.actions.size)
            self.noise.adapt(leaves)
            return self.noise.choices(leaves)
        size = self.policy.noise.size
        noise = self.rng.standard_normal((count, size), np.float32) if size else None
        if count == 1:  # The common case, in fewer calls.
            random = self.rng.random() < epsilon
            return self.any_action(leaves) if random else forward(noise).argmax(1)
        explores = self.rng.random(count) < epsilon
        return np.where(explores, self.any_action(leaves), forward(noise).argmax(1))

    def after_step(self, steps: int, clock: Clock) -> None:
        self.policy.exploration = self.schedule(clock).value(clock.steps)
        interval, before = self.config.target_update_interval, self._elapsed - self.step_offset
        self._elapsed += steps
        if (before + steps) // interval > before // interval:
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
        if tau not in self._moves:

            def move() -> list[Any]:
                self.targets["q_net"].follow(tau)
                return []

            self._moves = {tau: compile_function(move, [], self.device)}
        self._moves[tau]([])

    def start_episode(self, lane: int) -> None:
        if self.noise:
            self.noise.forget()

    def acting_noise(self) -> State | None:
        noise = self.noise
        return {"chosen": noise.chosen, "scale": noise.scale, "threshold": noise.threshold} if noise else None

    def gauges(self) -> dict[str, float]:
        if self.noise:
            return {
                "rollout/param_noise_scale": self.noise.scale,
                "rollout/param_noise_threshold": self.noise.threshold,
            }
        return {"rollout/exploration_rate": self.policy.exploration}

    def _parameter_noise(self) -> ParameterNoise:
        variables, inputs = self.policy.variables, self.policy.inputs
        chosen = perturbable(self.policy.network, self.config.param_noise_filter_func)
        if not any(chosen):
            raise UsageError(
                "param_noise finds no weights to perturb. Choose some with param_noise_filter_func."
            )

        def q_values(weights: list[Any], leaves: Sequence[Any]) -> Any:
            with using(variables, weights):
                return self.act(leaves, None)

        specs = [
            tf.TensorSpec((None, *leaf.shape), dtype)
            for leaf, dtype in zip(inputs.leaves, inputs.dtypes, strict=True)
        ]
        return ParameterNoise(q_values, [v.value for v in variables], chosen, specs, self.device, self.rng)

    def get_state(self) -> State:
        noise = self.noise and self.noise.get_state()
        return {
            **super().get_state(),
            "elapsed": self._elapsed,
            "copy_due": self._copy_due,
            "param_noise": noise,
        }

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._elapsed, self._copy_due = int(state["elapsed"]), bool(state["copy_due"])
        if self.noise and state["param_noise"]:
            self.noise.set_state(state["param_noise"])
