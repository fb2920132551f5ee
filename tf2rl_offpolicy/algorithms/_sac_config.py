"""The settings of ``SAC``, which is one algorithm for Box actions and another for Discrete ones."""

from __future__ import annotations

import dataclasses

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy._settings import flag, integer, number, one_of, optional, setting, text
from tf2rl_offpolicy.algorithms._soft import SoftTargetConfig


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
