"""The model class of each algorithm, with Stable-Baselines3's order of arguments and its further attributes."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import checked, fraction
from tf2rl_offpolicy.algorithms._sac import SoftActorCritic
from tf2rl_offpolicy.exploration._epsilon import EpsilonGreedy
from tf2rl_offpolicy.logs._logger import Logger
from tf2rl_offpolicy.models._model import COMMON_POSITIONAL, OffPolicyAlgorithm

_REPLAY = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage", "n_steps")
_OF_SAC = (
    *COMMON_POSITIONAL,
    "action_noise",
    *_REPLAY,
    "ent_coef",
    "target_update_interval",
    "target_entropy",
)

# Stable Baselines 2's names, for the form of SAC that it had.
_V_FORM_TAGS = {
    "rollout/mean 100 episode reward": "rollout/ep_rew_mean",
    "train/current_lr": "train/learning_rate",
    "train/policy_loss": "train/actor_loss",
}


class DQN(OffPolicyAlgorithm, algorithm="DQN"):
    """Deep Q-learning, for discrete actions, with Stable-Baselines3's defaults: plain target, no dueling."""

    _positional = (
        *(*COMMON_POSITIONAL, *_REPLAY, "target_update_interval"),
        *("exploration_fraction", "exploration_initial_eps", "exploration_final_eps", "max_grad_norm"),
    )

    @property
    def exploration_schedule(self) -> Callable[[float], float]:
        """ε as a function of the remaining progress. The ``exploration_*`` settings shape it."""
        clock, explorer = self.trainer.run.clock, self.trainer.run.explorer
        assert isinstance(explorer, EpsilonGreedy)
        schedule = explorer.schedule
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
        return self.trainer.run.algorithm.policy.exploration

    @exploration_rate.setter
    def exploration_rate(self, value: float) -> None:
        self.trainer.run.algorithm.policy.exploration = checked("exploration_rate", value, fraction)


class _SoftModel(OffPolicyAlgorithm):
    @property
    def _algorithm(self) -> SoftActorCritic:
        algorithm = self.trainer.run.algorithm
        assert isinstance(algorithm, SoftActorCritic)
        return algorithm

    @property
    def log_ent_coef(self) -> Any:
        """The variable that holds log α, or None if α is fixed."""
        return self.trainer.run.algorithm.variables.get("log_ent_coef")

    @property
    def target_entropy(self) -> float:
        return self._algorithm.target_entropy()

    @property
    def alpha(self) -> float:
        """The entropy coefficient as it is now."""
        return float(self._algorithm.alpha())


class SAC(_SoftModel, algorithm="SAC"):
    """Soft Actor-Critic, for any actions: twin critics and a learned entropy coefficient.

    Like ``TQC`` and ``CrossQ``, it has ``alpha``, the entropy coefficient as it is now; ``log_ent_coef``, its variable;
    and ``target_entropy``, the entropy that it aims at.
    """

    _positional = _OF_SAC

    def _log_more(self, logger: Logger) -> None:
        if self.value_network:
            for theirs, ours in _V_FORM_TAGS.items():
                if ours in logger.recorded:
                    logger.record(theirs, logger.recorded[ours])


class TQC(_SoftModel, algorithm="TQC"):
    """Truncated Quantile Critics, for Box actions, with the arguments and defaults of sb3-contrib."""

    _positional = (*_OF_SAC, "top_quantiles_to_drop_per_net")


class CrossQ(_SoftModel, algorithm="CrossQ"):
    """SAC with batch renormalisation in place of targets, for Box actions, with sb3-contrib's defaults."""

    _positional = (
        *(name for name in COMMON_POSITIONAL if name != "tau"),
        *("action_noise", *_REPLAY, "ent_coef", "target_entropy", "policy_delay"),
    )


class TD3(OffPolicyAlgorithm, algorithm="TD3"):
    """Twin Delayed DDPG, for Box actions. It explores only by ``action_noise``."""

    _positional = (
        *COMMON_POSITIONAL,
        "action_noise",
        *_REPLAY,
        "policy_delay",
        "target_policy_noise",
        "target_noise_clip",
    )


class DDPG(OffPolicyAlgorithm, algorithm="DDPG"):
    """Deep Deterministic Policy Gradient: TD3 with one critic, no delay and no target smoothing."""

    _positional = (*COMMON_POSITIONAL, "action_noise", *_REPLAY)


class IQL(OffPolicyAlgorithm, algorithm="IQL"):
    """Implicit Q-learning, for learning from logs with ``fit``. It takes any actions."""


class CQL(DQN, algorithm="CQL"):
    """Conservative Q-learning, for learning from logs with ``fit``. It takes discrete actions."""


@functools.cache
def model_class(name: str) -> type[OffPolicyAlgorithm]:
    """The class for an algorithm of the registry. One that has none above gets a plain one."""
    return globals().get(name) or types.new_class(name, (OffPolicyAlgorithm,), {"algorithm": name})
