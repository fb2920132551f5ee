"""The public model classes. docs/settings.md lists their settings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, fraction
from tf2rl_offpolicy._spaces import Array
from tf2rl_offpolicy.algorithms._crossq import CrossQLearning
from tf2rl_offpolicy.algorithms._dqn import DeepQ
from tf2rl_offpolicy.algorithms._sac import SoftActorCritic
from tf2rl_offpolicy.algorithms._td3 import DeepDeterministic, TwinDelayed
from tf2rl_offpolicy.algorithms._tqc import TruncatedQuantileCritics
from tf2rl_offpolicy.models._model import OffPolicyAlgorithm
from tf2rl_offpolicy.serving._acting import refuse_state
from tf2rl_offpolicy.serving._caller import Caller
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


class _MaybeDiscrete(OffPolicyAlgorithm):
    def action_probability(
        self, observation: Any, state: Any = None, mask: Any = None, actions: Any = None, logp: bool = False
    ) -> Array | None:
        """The chance that ``predict`` takes each Discrete action, or each of ``actions``. For a Box, None."""
        if not self._learner.actions.discrete:
            return super().action_probability(observation, state, mask, actions, logp)
        refuse_state(state)
        leaves, single = self._predictor._leaves(observation)
        exploration = np.float32(self._learner.algorithm.policy.exploration)
        chances = self._probabilities([*self._learner.scaled(leaves), exploration])[0]
        if actions is not None:
            chosen = self._learner.actions.from_env(actions)
            if len(chosen) != len(chances):
                raise UsageError(f"There are {len(chances)} observations but {len(chosen)} actions.")
            chances = chances[np.arange(len(chosen)), chosen]
        chances = np.array(chances[0] if single else chances, np.float64)
        with np.errstate(divide="ignore"):
            return np.log(chances) if logp else chances

    @functools.cached_property
    def _probabilities(self) -> Caller:
        algorithm: Any = self._learner.algorithm
        return Caller(
            lambda *given: [algorithm.policy.probabilities(given[:-1], given[-1])],
            [*self._predictor.acting.specs, tf.TensorSpec([])],
            algorithm.device,
        )


class DQN(_MaybeDiscrete):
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


class _SoftModel(OffPolicyAlgorithm):
    @property
    def log_ent_coef(self) -> Any:
        """The variable that holds log α, or None if α is fixed."""
        return self._learner.algorithm.variables.get("log_ent_coef")

    @property
    def target_entropy(self) -> float:
        return self._learner.algorithm.target_entropy()  # type: ignore[attr-defined]

    @property
    def alpha(self) -> float:
        """The entropy coefficient as it is now."""
        return float(self._learner.algorithm.alpha())  # type: ignore[attr-defined]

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


class SAC(_SoftModel, _MaybeDiscrete):
    """Soft Actor-Critic, for Box or Discrete actions: twin critics and a learned entropy coefficient."""

    _algorithm_class = SoftActorCritic
    _positional = (*_FIRST, "action_noise", *_REPLAY, "ent_coef", "target_update_interval", "target_entropy")

    def _log_more(self, logger: Logger) -> None:
        if self._config.value_network:
            for theirs, ours in _V_FORM_TAGS.items():
                if ours in logger.recorded:
                    logger.record(theirs, logger.recorded[ours])


class TQC(_SoftModel):
    """Truncated Quantile Critics, for Box actions, with the arguments and defaults of sb3-contrib."""

    _algorithm_class = TruncatedQuantileCritics
    _positional = (*SAC._positional, "top_quantiles_to_drop_per_net")


class CrossQ(_SoftModel):
    """SAC with batch renormalisation in place of targets, for Box actions, with sb3-contrib's defaults."""

    _algorithm_class = CrossQLearning
    _positional = (
        *(name for name in _FIRST if name != "tau"),
        *("action_noise", *_REPLAY, "ent_coef", "target_entropy", "policy_delay"),
    )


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
