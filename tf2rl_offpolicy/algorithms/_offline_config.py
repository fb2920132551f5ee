"""The defaults of the algorithms that learn from logs. With no env to tune in, they have to suit any log."""

from __future__ import annotations

import dataclasses

from tf2rl_offpolicy._schedules import LinearDecay
from tf2rl_offpolicy._settings import with_default
from tf2rl_offpolicy.algorithms._config import Config, Rate

_NETWORKS = {"net_arch": [64, 64], "layer_norm": True}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfflineConfig(Config):
    learning_rate: Rate = with_default(Config, "learning_rate", LinearDecay(1e-3))
    batch_size: int = with_default(Config, "batch_size", 256)
    learning_starts: int = with_default(Config, "learning_starts", 250)
    scale_observations: bool | str = with_default(Config, "scale_observations", "auto")
    scale_rewards: bool | str = with_default(Config, "scale_rewards", "auto")
    allow_offline: bool = with_default(Config, "allow_offline", True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.policy_kwargs.get("q_func"):
            defaults = Config.fields()["policy_kwargs"].metadata["check"](_NETWORKS)
            object.__setattr__(self, "policy_kwargs", {**defaults, **self.policy_kwargs})

    @property
    def random_steps(self) -> int:
        """An env is a place to refine the policy in, so there is no warm-up of uniform actions."""
        return 0
