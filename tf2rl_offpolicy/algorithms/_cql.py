"""Conservative Q-learning for discrete actions (Kumar et al. 2020, arXiv 2006.04779), for learning from logs.

It is double DQN with a second loss, which lowers the values of actions that the log lacks.
"""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import flag, optional, positive, setting, with_default
from tf2rl_offpolicy.algorithms._base import Metrics
from tf2rl_offpolicy.algorithms._dqn import DeepQ, DQNConfig
from tf2rl_offpolicy.algorithms._offline_config import OfflineConfig
from tf2rl_offpolicy.networks._choices import Choices
from tf2rl_offpolicy.networks._discrete import expected
from tf2rl_offpolicy.replay._views import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQLConfig(OfflineConfig, DQNConfig):
    target_update_interval: int = with_default(DQNConfig, "target_update_interval", 100)
    n_steps: int = with_default(DQNConfig, "n_steps", 3)
    double_q: bool = with_default(DQNConfig, "double_q", True)
    exploration_initial_eps: float = with_default(DQNConfig, "exploration_initial_eps", 0.05)
    conservatism: float = setting(0.5, positive, "The weight of the loss that keeps to logged actions.")
    temperature: float = setting(0.2, positive, "That loss takes Q-values over this for logits.")
    dueling: bool | None = setting(  # type: ignore[assignment]
        None,
        optional(flag),
        "A value head and an advantage head. None: unless you give a `q_func`.",
        fixed=True,
    )

    def __post_init__(self) -> None:
        if self.dueling is None:
            object.__setattr__(self, "dueling", not (self.policy_kwargs or {}).get("q_func"))
        super().__post_init__()


class ConservativeQ(DeepQ):
    config_class = CQLConfig
    config: CQLConfig

    def build(self) -> None:
        if self.actions.box_size:
            raise UsageError(f"CQL needs discrete actions, but these are {self.actions.space}. Use IQL.")
        super().build()
        self.choices = Choices(self.actions.choice_sizes)

    def metric_names(self) -> list[str]:
        return [*super().metric_names(), "conservative_loss"]

    def further_losses(self, values: tf.Tensor, batch: Batch) -> Metrics:
        """c·T·(logsumexp(Q/T) − Q(s, a)/T), over the legal values, and averaged over the choices."""
        config, choices = self.config, self.choices
        logits = self.policy.masked(expected(values) / config.temperature, batch.observation)
        surprise = -tf.reduce_sum(choices.log_softmax(logits) * self.policy.one_hot(batch.action), 1)
        return {"conservative_loss": config.conservatism * config.temperature / choices.count * surprise}
