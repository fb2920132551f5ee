"""The public model classes. docs/settings.md lists their settings."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, fraction
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._dqn import DeepQ
from tf2rl_offpolicy.algorithms._sac import SoftActorCritic
from tf2rl_offpolicy.algorithms._td3 import DeepDeterministic, TwinDelayed
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.state._tree import State
from tf2rl_offpolicy.training._logger import Logger

_FIRST = OffPolicyAlgorithm._positional
_REPLAY = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage", "n_steps")

# Stable Baselines 2's names, for the form of SAC that it had.
_V_FORM_TAGS = {
    "rollout/mean 100 episode reward": "rollout/ep_rew_mean",
    "train/current_lr": "train/learning_rate",
    "train/policy_loss": "train/actor_loss",
}


class DQN(OffPolicyAlgorithm):
    """Deep Q-learning, for Discrete actions, with Stable-Baselines3's defaults: plain target, no dueling."""

    _algorithm_class = DeepQ
    _positional = (
        *(*_FIRST, *_REPLAY, "target_update_interval"),
        *("exploration_fraction", "exploration_initial_eps", "exploration_final_eps", "max_grad_norm"),
    )

    @property
    def exploration_schedule(self) -> Callable[[float], float]:
        """ε as a function of the remaining progress. The ``exploration_*`` settings shape it."""
        clock = self._learner.clock
        schedule = self._learner.algorithm.schedule(clock)  # type: ignore[attr-defined]
        return lambda progress_remaining: schedule.value((1 - progress_remaining) * clock.horizon)

    @exploration_schedule.setter
    def exploration_schedule(self, schedule: Any) -> None:
        raise UsageError(
            "Set exploration_initial_eps, exploration_final_eps and exploration_fraction instead. To follow "
            "another curve, have a callback set the first two to the same value."
        )

    @property
    def exploration_rate(self) -> float:
        """ε, which ``predict`` and ``act`` use. Training sets it from its schedule at every step."""
        return self._learner.algorithm.policy.exploration

    @exploration_rate.setter
    def exploration_rate(self, value: float) -> None:
        self._learner.algorithm.policy.exploration = checked("exploration_rate", value, fraction)

    def action_probability(
        self, observation: Any, state: Any = None, mask: Any = None, actions: Any = None, logp: bool = False
    ) -> Array:
        """The chance that ``predict`` takes each action, or each of ``actions``, at the present ε."""
        q_values = self.q_values(observation)
        count, epsilon = q_values.shape[-1], self.exploration_rate
        chances = epsilon / count + (1 - epsilon) * np.eye(count)[q_values.argmax(-1)]
        if actions is not None:
            chosen, rows = self._learner.actions.from_env(actions), chances.reshape(-1, count)
            if len(chosen) != len(rows):
                raise UsageError(f"There are {len(rows)} observations but {len(chosen)} actions.")
            chances = rows[np.arange(len(chosen)), chosen].reshape(q_values.shape[:-1])
        with np.errstate(divide="ignore"):
            return np.log(chances) if logp else chances


class SAC(OffPolicyAlgorithm):
    """Soft Actor-Critic, for Box actions: twin critics and a learned entropy coefficient by default."""

    _algorithm_class = SoftActorCritic
    _positional = (*_FIRST, "action_noise", *_REPLAY, "ent_coef", "target_update_interval", "target_entropy")

    @property
    def log_ent_coef(self) -> Any:
        """The variable that holds log α, or None if α is fixed."""
        return self._learner.algorithm.variables.get("log_ent_coef")

    @property
    def target_entropy(self) -> float:
        wanted = self._config.target_entropy
        return -float(math.prod(self.action_space.shape)) if wanted == "auto" else wanted

    @property
    def alpha(self) -> float:
        """The entropy coefficient as it is now."""
        return float(self._learner.algorithm.alpha())  # type: ignore[attr-defined]

    def _log_more(self, logger: Logger) -> None:
        if self._config.value_network:
            for theirs, ours in _V_FORM_TAGS.items():
                if ours in logger.name_to_value:
                    logger.record(theirs, logger.name_to_value[ours])
        if self._config.full_tensorboard_log:
            for name, value in self.get_parameters().items():
                if "target" not in name:
                    logger.record(f"weights/{name}", value, ("stdout", "log", "csv", "json"))

    def _reconcile(self, state: State, data: State, overrides: Mapping[str, Any]) -> State:
        if not any(
            overrides.get(name, data.get(name)) != data.get(name) for name in ("ent_coef", "init_log_alpha")
        ):
            return state
        parameters = {name: value for name, value in state["parameters"].items() if name != "log_ent_coef"}
        parameters.update(
            {name: value for name, value in self.get_parameters().items() if name == "log_ent_coef"}
        )
        optimizers = {name: each for name, each in state["optimizers"].items() if name != "ent_coef"}
        return {**state, "parameters": parameters, "optimizers": optimizers}


class TD3(OffPolicyAlgorithm):
    """Twin Delayed DDPG, for Box actions. It explores only by ``action_noise``."""

    _algorithm_class = TwinDelayed
    _positional = (
        *_FIRST,
        "action_noise",
        *_REPLAY,
        "policy_delay",
        "target_policy_noise",
        "target_noise_clip",
    )


class DDPG(OffPolicyAlgorithm):
    """Deep Deterministic Policy Gradient: TD3 with one critic, no delay and no target smoothing."""

    _algorithm_class = DeepDeterministic
    _positional = (*_FIRST, "action_noise", *_REPLAY)
