"""The settings of SAC, and those that its relatives share with it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import (
    Expected,
    either,
    flag,
    integer,
    number,
    one_of,
    optional,
    positive,
    setting,
    text,
    with_default,
)
from tf2rl_offpolicy.algorithms._actor_critic import ActorCriticConfig
from tf2rl_offpolicy.algorithms._config import Rate, rate


def _ent_coef(value: Any) -> float | str:
    try:
        if isinstance(value, str) and value.startswith("auto_"):
            positive(float(value.removeprefix("auto_")))
            return value
        return value if isinstance(value, str) and value == "auto" else number(0)(value)
    except (Expected, ValueError):
        raise Expected("a number of at least 0, 'auto', or 'auto_X' to learn it from X > 0") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftConfig(ActorCriticConfig):
    has_sde = True

    ent_coef: float | str = setting(
        "auto", _ent_coef, "α: a number, `'auto'`, or `'auto_0.1'` to learn it from 0.1.", fixed=True
    )
    target_entropy: float | str = setting(
        "auto",
        either(one_of("auto"), number()),
        "`'auto'` is minus the number of continuous components. Without any, it is ½ log n for n legal actions.",
    )
    policy_delay: int = setting(1, integer(1), "Critic updates per update of the actor and α.")
    sde_support: bool = with_default(ActorCriticConfig, "sde_support", True)
    alpha_learning_rate: Rate | None = setting(None, optional(rate), "None: `learning_rate`.", host=True)
    reward_scale: float = setting(1.0, positive, "Multiplies rewards in the target.")

    @classmethod
    def idle(cls, values: Mapping[str, Any]) -> dict[str, str]:
        idle = super().idle(values)
        if not isinstance(values["ent_coef"], str):
            idle |= dict.fromkeys(("target_entropy", "alpha_learning_rate"), "ent_coef='auto'")
        return idle

    @property
    def learns_alpha(self) -> bool:
        return isinstance(self.ent_coef, str)

    @property
    def settings_in_reward_units(self) -> list[str]:
        in_force = {
            "a fixed ent_coef": not self.learns_alpha and self.ent_coef,
            "reward_scale": self.reward_scale != 1,
        }
        return [*super().settings_in_reward_units, *(name for name, value in in_force.items() if value)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftTargetConfig(SoftConfig):
    target_update_interval: int = setting(1, integer(1), "Updates between moves of the targets.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACConfig(SoftTargetConfig):
    value_network: bool = setting(
        False, flag, "The original form, with a V network and its target.", fixed=True
    )
    action_mask_key: str | None = setting(
        None, optional(text), "The key of the observation that is 1 for each legal action.", fixed=True
    )
    init_log_alpha: float | None = setting(
        None, optional(number()), "The first log α, with `'auto'`.", fixed=True
    )
    logprob_epsilon: float = setting(
        0.0, number(0), "Added to the variance in log π, which bounds it.", fixed=True
    )
    conventions: str = setting(
        "sb3",
        one_of("sb3", "yarll"),
        "`'yarll'` is `SACLearner`'s way: σ by softplus, orthogonal weights, no ½ in the critic loss, and α "
        "instead of log α in the temperature loss, on a fresh sample.",
        fixed=True,
    )
    n_cpu_tf_sess: int | None = setting(
        None,
        optional(integer(1)),
        "TensorFlow's thread count, for the whole process. None: all cores.",
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_log_alpha is not None and self.ent_coef != "auto":
            raise UsageError(f"init_log_alpha needs ent_coef='auto', but ent_coef is {self.ent_coef!r}.")
